"""gpuyard timed beside its peers. Run one with `python -m benchmarks.NAME [--quick]`."""
