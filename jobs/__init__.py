"""Run Azure ML jobs on a gpuyard platform."""
