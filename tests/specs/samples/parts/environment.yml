name: ignored
version: 3
description: An environment in a file of its own
tags: {team: vision}
image: python:3.12
conda_file: conda.yml
os_type: linux
inference_config:
  liveness_route: {port: 80, path: /live}
  readiness_route: {port: 80, path: /ready}
  scoring_route: {port: 80, path: /score}
