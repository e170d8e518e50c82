command: echo hello
environment:
  build: {path: docker, dockerfile_path: Dockerfile}
resources: {instance_type: Standard_NC24ads_A100_v4, instance_count: "2", docker_args: [--a, --b]}
queue_settings: {job_tier: spot, priority: high}
distribution: {type: tensorflow, worker_count: 2, parameter_server_count: 1}
identity: {type: user_identity}
