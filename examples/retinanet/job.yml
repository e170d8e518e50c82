experiment_name: retinanet
compute: azureml:gpu
environment: azureml://registries/azureml/environments/acpt-pytorch-2.8-cuda12.6/labels/latest
command: |
  set -o pipefail
  PYTHONPATH=${{inputs.common}} python ${{inputs.scripts}}/train.py --data ${TMPDIR:-/tmp}/coco \
    --steps ${{inputs.steps}} --batch ${{inputs.batch}} --lr ${{inputs.lr}} --smoke ${{inputs.smoke}} \
    2>&1 | tee ${{outputs.logs}}/rank-$OMPI_COMM_WORLD_RANK-$(date +%s).log
inputs:
  scripts: {type: uri_folder, path: azureml://datastores/scripts/paths/retinanet/}
  common: {type: uri_folder, path: ../common}
  archives: {type: uri_folder, path: azureml://datastores/data/paths/coco-zips/}
  steps: 90000
  batch: 2
  lr: 0.01
  smoke: false
outputs:
  logs:
    type: uri_folder
    path: azureml://datastores/logs/paths/retinanet/${{name}}/
resources:
  instance_count: 2
  shm_size: 32g
distribution:
  type: mpi
  process_count_per_instance: 4  # One for each GPU, as Horovod expects.
limits:
  timeout: 86400
gpuyard:
  setup: |
    for archive in train2017 annotations_trainval2017; do
      python -m zipfile --extract ${{inputs.archives}}/$archive.zip ${TMPDIR:-/tmp}/coco
    done
    echo "COCO is on this node's disk"
  checkpoints: true
  retries: 3
