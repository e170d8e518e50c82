# A small neural network on handwritten digits, data-parallel on two nodes. `gpuyard demo` runs this.
display_name: digits
experiment_name: digits
compute: azureml:gpu
code: src
command: python train.py --data ${{inputs.digits}} --epochs ${{inputs.epochs}} --lr ${{inputs.lr}}
inputs:
  digits:
    type: uri_folder
    path: azureml://datastores/data/paths/digits/
  epochs: 30
  lr: 0.1
environment:
  image: mcr.microsoft.com/azureml/openmpi4.1.0-ubuntu22.04
  conda_file: conda.yml
environment_variables:
  OMP_NUM_THREADS: 1  # The matrices are too small to share out.
resources:
  instance_count: 2
distribution:
  type: pytorch  # Sets RANK, WORLD_SIZE and MASTER_ADDR; PyTorch itself is not needed.
  process_count_per_instance: 1
limits:
  timeout: 900
