"""The JSON Schema of a job file: Azure ML's format, plus the `gpuyard:` key."""
