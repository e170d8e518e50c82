name: again
trigger: {type: cron, expression: "0 3 * * 1-5"}
create_job: azureml:earlier
