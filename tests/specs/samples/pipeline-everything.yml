type: pipeline
display_name: Everything
tags: {team: vision}
identity: {type: user_identity}
settings: {default_compute: "azureml:cpu", default_datastore: "azureml:data", continue_on_step_failure: no, force_rerun: true}
inputs:
  data: {type: uri_folder, path: data, mode: download}
  lr: 0.1
  label: hello
  nodes: 2
  cluster: gpu
outputs:
  model: {type: mlflow_model, mode: upload, name: net}
  staged: {type: mlflow_model}
  report:
jobs:
  prepare:
    display_name: Prepare
    description: An inline step
    tags: {stage: first}
    properties: {owner: me}
    code: src
    command: python train.py ${{inputs.data}} ${{inputs.count}} ${{outputs.rows}}
    environment: {image: "python:3.12"}
    environment_variables: {MODE: fast}
    compute: azureml:gpu
    resources: {instance_count: 2, shm_size: 4g, instance_type: big, docker_args: --x}
    distribution: {type: tensorflow, worker_count: 2}
    limits: {timeout: 60}
    identity: {type: managed, client_id: c}
    queue_settings: {job_tier: spot}
    services: {board: {type: tensor_board, log_dir: logs, nodes: all}}
    inputs:
      data: ${{parent.inputs.data}}
      label: ${{parent.inputs.label}}
      count: 3
      ratio: 0.5
      flag: false
      word: hi
      local: {type: uri_file, path: data/rows.csv, mode: download}
      pinned: {type: mltable, path: "azureml:table:1"}
    outputs:
      rows:
      kept: {type: uri_file, path: "azureml://datastores/data/paths/kept.csv", mode: upload, name: kept, version: "1"}
      report: ${{parent.outputs.report}}
  train:
    component: file:parts/train.yml
    comment: A component in a file
    display_name: Train
    description: Described
    tags: {stage: second}
    compute: ${{parent.inputs.cluster}}
    resources: {instance_count: "${{parent.inputs.nodes}}"}
    limits: {timeout: 120}
    environment_variables: {LABEL: "${{parent.inputs.label}}"}
    inputs:
      data: {path: "${{parent.jobs.prepare.outputs.rows}}", mode: ro_mount}
      lr: ${{parent.inputs.lr}}
      epochs: 5
    outputs:
      model: {path: "${{parent.outputs.model}}", mode: rw_mount}
  inline:
    component:
      command: echo ${{inputs.word}}
      environment: azureml:tools@latest
      inputs: {word: {type: string}}
      outputs: {out: {type: uri_file}}
    distribution: {type: mpi, process_count_per_instance: 2}
    inputs: {word: hi}
    outputs: {out: {mode: upload}}
  pinned: {component: "azureml:tool:1", inputs: {a: 1}, outputs: {o: {mode: upload}, e: null}}
  newest: {component: azureml:tool@latest, compute: "azureml:serverless"}
  standard: {component: "azureml:tool@default"}
  shared: {component: "azureml://registries/r/components/c/versions/1"}
  stage:
    type: pipeline
    component: parts/stage.yml
    inputs: {data: "${{parent.inputs.data}}"}
    outputs: {model: "${{parent.outputs.staged}}"}
  tune:
    type: sweep
    trial: parts/train.yml
    compute: azureml:gpu
    inputs: {data: "${{parent.inputs.data}}"}
    outputs: {model: null}
    sampling_algorithm: {type: random, seed: 1}
    search_space: {lr: {type: uniform, min_value: 0.1, max_value: 0.5}, epochs: {type: choice, values: [1, 2]}}
    objective: {goal: maximize, primary_metric: accuracy}
    early_termination: {type: median_stopping, evaluation_interval: 1}
    limits: {max_total_trials: 4, timeout: 600, trial_timeout: 60}
  last:
    command: echo ${{inputs.model}} ${{inputs.kept}}
    environment: azureml://registries/azureml/environments/sklearn-1.5/labels/latest
    inputs:
      model: ${{parent.jobs.tune.outputs.model}}
      kept: ${{parent.jobs.prepare.outputs.kept}}
      unknown: ${{parent.jobs.pinned.outputs.o}}
      moded: {type: uri_folder, path: "${{parent.jobs.prepare.outputs.rows}}", mode: download}
