experiment_name: transfer
compute: azureml:gpu
environment:
  image: mcr.microsoft.com/azureml/openmpi4.1.0-ubuntu22.04
  conda_file: conda.yml
code: src
command: >-
  PYTHONPATH=${{inputs.common}} python train.py --data ${{inputs.pictures}} --weights ${{inputs.weights}}
  --steps ${{inputs.steps}} --batch ${{inputs.batch}} --lr ${{inputs.lr}}
inputs:
  common: {type: uri_folder, path: ../common}
  pictures: {type: uri_folder, path: azureml://datastores/data/paths/insects/, mode: download}
  weights: {type: uri_file, path: azureml://datastores/data/paths/resnet18/model.safetensors, mode: download}
  steps: 300
  batch: 16
  lr: 0.02
distribution:
  type: pytorch
limits:
  timeout: 1800
gpuyard:
  checkpoints: true
