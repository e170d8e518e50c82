- id: gpuyard-validate
  name: Check Azure ML job files
  description: Checks each changed job file offline, and passes over other YAML files.
  entry: gpuyard validate --skip-others
  language: python
  types: [yaml]
