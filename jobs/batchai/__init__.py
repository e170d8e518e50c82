"""Azure Batch AI's job, cluster and project files, turned into a job file and stack config."""
