type: command
name: everything
display_name: Everything
description: Each key of a command job
experiment_name: samples
tags: {team: vision, empty: null}
properties: {owner: me}
code: src
command: python train.py ${{inputs.text}} ${{ inputs.folder }} ${{outputs.model}}
environment: file:parts/environment.yml
environment_variables: {MODE: fast, N: 8, CACHE: true}
compute: azureml:gpu
inputs:
  text: hello
  whole: 3
  fraction: 0.5
  flag: true
  wrapped: {value: 7}
  folder: {path: data}
  file: {type: uri_file, path: ./data/rows.csv, mode: download, datastore: data}
  stored: {type: uri_folder, path: "azureml://datastores/data/paths/a/b/", mode: ro_mount}
  pinned: {type: uri_file, path: "azureml:rows:2", mode: direct}
  newest: {type: mltable, path: azureml:table@latest, mode: eval_mount}
  bare: {type: uri_folder, path: "rows:3"}
  web: {type: uri_file, path: "https://example.org/rows.csv"}
  lake: {type: uri_folder, path: "abfss://c@a.dfs.core.windows.net/p"}
  model: {type: mlflow_model, path: azureml:net@latest}
  custom: {type: custom_model, path: "azureml:net:4"}
  shared: {type: mlflow_model, path: "azureml://registries/r/models/m/versions/1"}
  earlier: {type: uri_folder, path: "azureml://jobs/j/outputs/o"}
outputs:
  empty:
  model: {type: mlflow_model, name: net, version: 5, mode: upload}
  placed: {type: uri_file, path: "azureml://datastores/data/paths/${{name}}/x.csv", mode: rw_mount}
  table: {type: mltable, mode: direct}
  triton: {type: triton_model, mode: mount}
resources:
  instance_count: 2
  shm_size: 8g
  docker_args: --ipc=host
  properties: {AISuperComputer: {interactive: true}}
distribution: {type: PyTorch, process_count_per_instance: 1}
limits: {timeout: 93784}
identity: {type: managed, client_id: c, object_id: o}
services:
  board: {type: tensor_board, log_dir: logs, nodes: all}
  shell: {type: ssh, ssh_public_keys: key, nodes: all}
  code: {type: vs_code}
  lab: {type: jupyter_lab, port: 8888, properties: {a: b}}
  other: {type: custom, port: 1}
