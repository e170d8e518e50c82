command: echo hello
code: https://account.blob.core.windows.net/code/v1
environment: azureml:tools@latest
compute: gpu
distribution: {type: mpi, process_count_per_instance: 1}
identity: {type: aml_token}
