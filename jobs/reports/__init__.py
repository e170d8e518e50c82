"""Reports over many jobs: what they achieved and what they cost."""
