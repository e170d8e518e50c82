# Two nodes each estimate pi and say so; the first saves its estimate.
display_name: hello
experiment_name: hello
compute: azureml:cpu
code: src
command: python hello.py --samples ${{inputs.samples}}
inputs:
  samples: 100000
environment:
  image: python:3.12-slim
resources:
  instance_count: 2
distribution:
  type: pytorch  # Sets RANK and WORLD_SIZE; PyTorch itself is not needed.
  process_count_per_instance: 1
limits:
  timeout: 600
