"""Score a trained model: evaluate.py MODEL.npz HELD-OUT.npz. Fails below 95%."""

import sys

import numpy as np
from src.network import forward

weights, held_out = dict(np.load(sys.argv[1])), np.load(sys.argv[2])
_, probabilities = forward(weights, held_out["images"])
accuracy = (probabilities.argmax(axis=1) == held_out["labels"]).mean()
print(f"Accuracy on {len(probabilities)} held-out digits: {accuracy:.1%}")
sys.exit(0 if accuracy >= 0.95 else 1)
