experiment_name: mnist
compute: azureml:gpu
environment: azureml://registries/azureml/environments/acpt-pytorch-2.8-cuda12.6/labels/latest
command: |
  set -o pipefail
  PYTHONPATH=${{inputs.common}} python ${{inputs.scripts}}/train.py --data ${{inputs.mnist}} \
    --steps ${{inputs.steps}} --batch ${{inputs.batch}} --lr ${{inputs.lr}} \
    --checkpoint-every ${{inputs.checkpoint_every}} 2>&1 | tee ${{outputs.logs}}/rank-$RANK.log
inputs:
  scripts: {type: uri_folder, path: azureml://datastores/scripts/paths/mnist/}
  common: {type: uri_folder, path: ../common}
  mnist: {type: uri_folder, path: azureml://datastores/data/paths/mnist/, mode: download}
  steps: 2000
  batch: 64
  lr: 0.01
  checkpoint_every: 500
outputs:
  logs:
    type: uri_folder
    path: azureml://datastores/logs/paths/mnist/${{name}}/
resources:
  instance_count: 2
distribution:
  type: pytorch
  process_count_per_instance: 1  # So a rank is a node's index, and its shard's.
limits:
  timeout: 3600
gpuyard:
  checkpoints: true
