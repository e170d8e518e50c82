"""A job file, from YAML to a checked `Spec`."""
