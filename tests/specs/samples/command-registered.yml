command: echo hello
environment:
  image: python:3.12
  conda_file: {dependencies: [python=3.12]}
compute: azureml:serverless
distribution: {type: ray, port: 1, include_dashboard: true, head_node_additional_args: --x}
resources: {locations: [eastus], max_instance_count: 3}
parent_job_name: other
