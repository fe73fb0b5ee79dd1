"""A small network for the C program beside it. docs/export.md has the commands that build the two."""

import numpy as np

import stepwell as sw


class Classifier(sw.Module):
    def __init__(self, features: int, width: int, classes: int) -> None:
        random = np.random.default_rng(0)
        self.hidden = random.normal(size=(features, width)).astype(np.float32)
        self.output = random.normal(size=(width, classes)).astype(np.float32) / width

    def forward(self, x: np.ndarray, labels: np.ndarray) -> dict[str, np.ndarray]:
        scores = np.tanh(x @ self.hidden) @ self.output
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        chances = odds / odds.sum(axis=1, keepdims=True)
        return {"best": chances.argmax(axis=1), "loss": -np.log(chances[np.arange(len(x)), labels]).mean()}


model = Classifier(features=16, width=64, classes=5)
