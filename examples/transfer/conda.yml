channels:
  - conda-forge
dependencies:
  - python=3.12
  - pip
  - pip:
      - torch==2.8.0
      - torchvision==0.23.0
      - safetensors
      - azureml-mlflow
