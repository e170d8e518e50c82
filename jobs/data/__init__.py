"""Moving files between this machine and datastores: one engine for data sets, code snapshots and job outputs."""
