"""Keeping a cluster's nodes between jobs, and letting them go."""
