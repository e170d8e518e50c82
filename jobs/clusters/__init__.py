"""Clusters as they are now: nodes, prices, and keeping nodes warm."""
