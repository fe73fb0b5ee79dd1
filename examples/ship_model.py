"""Exports a model with a dynamic batch, swaps one of its parts, saves it, and runs the file."""

import tempfile
from pathlib import Path

import numpy as np

import stepwell as sw


class Linear(sw.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        self.weight = np.random.default_rng(inputs).normal(size=(inputs, outputs)).astype(np.float32)
        self.bias = np.zeros(outputs, np.float32)

    def forward(self, x: np.ndarray) -> np.ndarray:
        return x @ self.weight + self.bias


class Relu(sw.Module):
    def forward(self, x: np.ndarray) -> np.ndarray:
        return np.maximum(x, 0)


class Network(sw.Module):
    def __init__(self) -> None:
        self.first, self.activation, self.second = Linear(8, 32), Relu(), Linear(32, 2)

    def forward(self, x: np.ndarray) -> np.ndarray:
        return self.second(self.activation(self.first(x)))


def main() -> None:
    network, x = Network(), np.linspace(-1, 1, 40, dtype=np.float32).reshape(5, 8)
    shapes = {"x": {0: sw.Dim("batch", max=1024)}}
    program = sw.export(network, (x,), dynamic_shapes=shapes, preserve_module_call_signature=("activation",))
    print("exported:", program(x[:1]))
    print("with tanh:", sw.swap_modules(program, {"activation": np.tanh})(x[:1]))

    with tempfile.TemporaryDirectory() as folder:
        program.save(path := Path(folder, "network.swp"))
        loaded = sw.load(path)
    np.testing.assert_allclose(loaded(x), network(x), rtol=1e-4)
    print("loaded:", loaded(x[:1]))
    try:
        loaded(np.zeros((2000, 8), np.float32))
    except sw.ShapeError as error:
        print("refused:", error)


if __name__ == "__main__":
    main()
