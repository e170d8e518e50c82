"""Estimate pi on each node. Whatever a job writes to ./outputs comes back with `gpuyard download`."""

import argparse
import os
import random
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--samples", type=int, required=True)
samples = parser.parse_args().samples

rank, nodes = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
points = random.Random(rank)
estimate = 4 * sum(points.random() ** 2 + points.random() ** 2 < 1 for _ in range(samples)) / samples
print(f"Hello from node {rank} of {nodes}: pi is about {estimate:.3f}")
if rank == 0:
    Path("outputs/pi.txt").write_text(f"{estimate}\n")
