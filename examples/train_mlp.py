"""Trains a small network to tell three spirals apart. The gradient and the update compile to one graph."""

import itertools

import numpy as np

import stepwell as sw

Layers = list[tuple[np.ndarray, np.ndarray]]

CLASSES = 3


def spirals(count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    labels, radius = rng.integers(CLASSES, size=count), rng.uniform(0.1, 1, count)
    angle = 2 * np.pi * labels / CLASSES + 5 * radius + rng.normal(0, 0.2, count)
    return np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=1), labels


def scores(layers: Layers, x: np.ndarray) -> np.ndarray:
    for weights, bias in layers[:-1]:
        x = np.tanh(x @ weights + bias)
    weights, bias = layers[-1]
    return x @ weights + bias


def cross_entropy(layers: Layers, x: np.ndarray, labels: np.ndarray) -> np.floating:
    z = scores(layers, x)
    z -= z.max(axis=1, keepdims=True)
    return np.mean(np.log(np.exp(z).sum(axis=1)) - z[np.arange(len(x)), labels])


@sw.compile(fullgraph=True)
def train_step(layers: Layers, x: np.ndarray, labels: np.ndarray) -> np.floating:
    loss, gradients = sw.value_and_grad(cross_entropy)(layers, x, labels)
    for (weights, bias), (grad_weights, grad_bias) in zip(layers, gradients, strict=True):
        weights -= 0.3 * grad_weights
        bias -= 0.3 * grad_bias
    return loss


def main() -> float:
    """Returns the accuracy on points that the network has not seen."""
    rng = np.random.default_rng(0)
    layers = [(rng.normal(0, m**-0.5, (m, n)), np.zeros(n)) for m, n in itertools.pairwise([2, 32, 32, CLASSES])]
    for step in range(2001):
        loss = train_step(layers, *spirals(128, rng))
        if step % 400 == 0:
            print(f"step {step:4}: loss {loss:.4f}")
    x, labels = spirals(2000, rng)
    accuracy = float(np.mean(scores(layers, x).argmax(axis=1) == labels))
    print(f"accuracy on new points: {accuracy:.1%}")
    return accuracy


if __name__ == "__main__":
    main()
