type: pipeline
compute: azureml:cpu
inputs: {seconds: 60, word: hi}
outputs: {model: {type: mlflow_model}}
jobs:
  replaced:
    component: parts/train.yml
    environment: azureml:other:1
    inputs:
      data: {type: uri_folder, path: azureml:rows@latest}
      kind: ${{parent.inputs.word}}-x
    outputs:
      model: {path: "${{parent.outputs.model}}", name: net, version: "2"}
    limits: {timeout: "${{parent.inputs.seconds}}"}
    resources: {instance_count: 1, docker_args: [--a], properties: {a: {b: c}}}
    runsettings: {priority: 1}
  variables:
    component:
      command: env
      environment: azureml:AzureML-sklearn-1.0:1
      environment_variables: {MODE: fast}
      resources: {instance_count: 1, accelerator: any}
  tune:
    type: sweep
    trial: azureml:tool:1
    environment_variables: {MODE: fast}
    resources: {instance_type: big}
    sampling_algorithm: bayesian
    search_space: {lr: {type: uniform, min_value: 0.1, max_value: 0.5}}
    objective: {goal: maximize, primary_metric: accuracy}
    early_termination: {type: bandit, slack_amount: 0.5}
    limits: {max_total_trials: 4}
