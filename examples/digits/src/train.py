"""Data-parallel training: each rank learns from its own shard, and all take the step of the mean gradient."""

import argparse
from pathlib import Path

import network
import numpy as np
import team

STEPS_PER_EPOCH = 45

parser = argparse.ArgumentParser()
parser.add_argument("--data", type=Path, required=True)
parser.add_argument("--epochs", type=int, required=True)
parser.add_argument("--lr", type=float, required=True)
args = parser.parse_args()

digits = np.load(args.data / "digits.npz")
images, labels = digits["images"][team.RANK :: team.SIZE], digits["labels"][team.RANK :: team.SIZE]
print(f"rank {team.RANK} of {team.SIZE} has {len(labels)} digits", flush=True)

links, weights, random = team.meet(), network.initial(), np.random.default_rng(team.RANK)
ends = np.cumsum([array.size for array in weights.values()])
for epoch in range(1, args.epochs + 1):
    losses = []
    for batch in np.array_split(random.permutation(len(labels)), STEPS_PER_EPOCH):
        loss, gradient = network.backward(weights, images[batch], labels[batch])
        mean = team.average(links, np.concatenate([*(part.ravel() for part in gradient.values()), [loss]]))
        *parts, mean_loss = np.split(mean, ends)
        for array, part in zip(weights.values(), parts, strict=True):
            array -= args.lr * part.reshape(array.shape)
        losses.append(mean_loss)
    if epoch == 1 or epoch % 5 == 0:
        print(f"epoch {epoch:3}  loss {np.mean(losses):.4f}", flush=True)

if team.RANK == 0:
    np.savez("outputs/model.npz", **weights)
