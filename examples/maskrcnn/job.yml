experiment_name: maskrcnn
compute: azureml:gpu
environment:
  build:
    path: image
code: src
command: >-
  PYTHONPATH=${{inputs.common}} python train.py --data ${{inputs.coco}}
  --steps ${{inputs.steps}} --batch ${{inputs.batch}} --lr ${{inputs.lr}} --smoke ${{inputs.smoke}}
inputs:
  common: {type: uri_folder, path: ../common}
  coco: {type: uri_folder, path: azureml:coco@latest, mode: ro_mount}
  steps: 500
  batch: 2
  lr: 0.02
  smoke: false
resources:
  instance_count: 1
  shm_size: 256g  # Loaders hand images and masks over in shared memory.
distribution:
  type: pytorch
  process_count_per_instance: 8
limits:
  timeout: 7200
gpuyard:
  checkpoints: true
