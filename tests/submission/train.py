"""Noisy gradient descent with momentum. Its weights depend on every step and on all of its saved state."""

import json
import os
import pickle
import random
import sys
import time
from pathlib import Path

folder, pause_at = Path(os.environ["GPUYARD_CHECKPOINTS"]), int(sys.argv[1])
first = os.environ.get("RANK", "0") == "0"
saved = max((int(marker.stem) for marker in folder.glob("*.done")), default=0)
fresh = (random.Random(0), [0.0, 0.0], [0.0, 0.0])
noise, weights, speed = pickle.loads((folder / f"{saved}.state").read_bytes()) if saved else fresh
print(f"resuming at {saved}", flush=True)

for step in range(saved + 1, 11):
    x = noise.uniform(-1, 1)
    error = weights[0] * x + weights[1] - (3 * x + 1 + noise.gauss(0, 0.1))
    speed = [0.9 * old + gradient for old, gradient in zip(speed, (error * x, error), strict=True)]
    weights = [weight - 0.1 * change for weight, change in zip(weights, speed, strict=True)]
    if first and step % 5 == 0:
        (folder / f"{step}.state").write_bytes(pickle.dumps((noise, weights, speed)))
        (folder / f"{step}.done").touch()
    if step == pause_at and not saved:
        time.sleep(600)

if first:
    print("weights", json.dumps(weights))
