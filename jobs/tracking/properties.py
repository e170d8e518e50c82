"""The names of the job properties that submitting writes and tracking reads."""

RUN = "gpuyard.run"
"""The name of the first attempt."""
ATTEMPT = "gpuyard.attempt"
"""Which attempt this is, counting from 1."""
RETRIES = "gpuyard.retries"
"""How many attempts may follow the first."""

# Microsoft's own, which the studio shows.
COMMIT = "mlflow.source.git.commit"
DIRTY = "azureml.git.dirty"
