# Small on purpose. Not gpuyard's own Python version, and one package from each of conda and pip.
channels:
  - conda-forge
dependencies:
  - python=3.12
  - six
  - pip:
      - tomli-w==1.2.0
