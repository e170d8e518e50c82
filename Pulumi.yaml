name: gpuyard
description: A GPU training platform on Azure Machine Learning
runtime:
  name: python
  options:
    virtualenv: .venv
template:
  description: Storage, a workspace and autoscaling GPU clusters on Azure Machine Learning
  config:
    azure-native:location:
      description: The Azure region to deploy to
      default: eastus
