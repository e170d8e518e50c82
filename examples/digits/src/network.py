"""A network with one hidden layer, from 8x8 pixels to ten digits."""

import numpy as np

Weights = dict[str, np.ndarray]


def initial(hidden: int = 64) -> Weights:
    random = np.random.default_rng(0)  # The same on every node.
    return {
        "w1": random.normal(0, (2 / 64) ** 0.5, (64, hidden)),
        "b1": np.zeros(hidden),
        "w2": random.normal(0, (2 / hidden) ** 0.5, (hidden, 10)),
        "b2": np.zeros(10),
    }


def forward(weights: Weights, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    hidden = np.maximum(images @ weights["w1"] + weights["b1"], 0)
    scores = hidden @ weights["w2"] + weights["b2"]
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return hidden, odds / odds.sum(axis=1, keepdims=True)


def backward(weights: Weights, images: np.ndarray, labels: np.ndarray) -> tuple[float, Weights]:
    """The mean cross-entropy and its gradient."""
    hidden, probabilities = forward(weights, images)
    loss = -np.log(probabilities[np.arange(len(labels)), labels]).mean()
    at_scores = (probabilities - np.eye(10)[labels]) / len(labels)
    at_hidden = at_scores @ weights["w2"].T * (hidden > 0)
    gradient = {"w1": images.T @ at_hidden, "b1": at_hidden.sum(0), "w2": hidden.T @ at_scores, "b2": at_scores.sum(0)}
    return loss, gradient
