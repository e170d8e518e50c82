name: again
trigger: {type: recurrence, frequency: month, interval: 1}
create_job: {type: pipeline, job: "azureml:earlier", inputs: {lr: 0.2}}
