name: stage
type: pipeline
display_name: Stage
inputs:
  data: {type: uri_folder}
  lr: {type: number, default: 0.5}
outputs:
  model: {type: mlflow_model}
jobs:
  train:
    component: ./train.yml
    inputs: {data: "${{parent.inputs.data}}", lr: "${{parent.inputs.lr}}"}
    outputs: {model: "${{parent.outputs.model}}"}
  report:
    command: echo ${{inputs.model}} ${{inputs.lr}}
    environment: azureml:tools:1
    inputs: {model: "${{parent.jobs.train.outputs.model}}", lr: "${{parent.inputs.lr}}"}
