type: pipeline
component: azureml:stage:1
settings: {default_compute: serverless}
inputs: {lr: 0.1}
