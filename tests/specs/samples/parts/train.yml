$schema: https://azuremlschemas.azureedge.net/latest/commandComponent.schema.json
name: train
version: 2
type: command
display_name: Train
description: Fits a model
tags: {team: vision}
is_deterministic: false
code: ../src
environment: file:environment.yml
inputs:
  data: {type: uri_folder, description: Rows, mode: download}
  extra: {type: uri_file, optional: true}
  lr: {type: number, default: 0.01, min: 0, max: 1.5}
  epochs: {type: integer, default: 3, optional: true}
  fast: {type: boolean, default: true}
  kind: {type: string, default: small, enum: [small, large]}
outputs:
  model: {type: mlflow_model, description: The result, mode: upload}
command: >-
  python train.py ${{inputs.data}} --lr ${{inputs.lr}} --fast ${{inputs.fast}} --kind ${{inputs.kind}}
  $[[--extra ${{inputs.extra}}]] $[[--epochs ${{inputs.epochs}}]] --out ${{outputs.model}}
resources: {instance_count: 2, shm_size: 4g}
distribution: {type: pytorch, process_count_per_instance: 1}
