type: pipeline
component: parts/stage.yml
compute: azureml:cpu
inputs: {data: {type: uri_folder, path: data}}
outputs: {model: {type: mlflow_model}}
