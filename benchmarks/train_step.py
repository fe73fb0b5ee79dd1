"""Races one training step of a multilayer perceptron, gradient and update, against `jax.jit(jax.grad(...))`.

Run it as `python -m benchmarks.train_step`. Both get the same source. Each has its own process, and is checked against
backpropagation written out in NumPy. The exit status is 1 if Stepwell is the slower on any network.
"""

import argparse
import importlib.util
import itertools
import statistics
import sys
from typing import Any, NamedTuple

import numpy as np

from .measuring import MIN_CALLS, Function, describe_machine, in_child, table_row, timed_call
from .race import STEADY_SECONDS, Timing, ported

Layers = list[tuple[np.ndarray, np.ndarray]]

RATE = 0.1


class Network(NamedTuple):
    batch: int
    widths: tuple[int, ...]


NETWORKS = {
    "small": Network(32, (64, 64, 64, 10)),
    "mnist": Network(128, (784, 512, 256, 10)),
    "wide": Network(512, (1024, 1024, 1024, 100)),
}


def loss(layers: Layers, x: np.ndarray, targets: np.ndarray) -> Any:
    for weights, bias in layers[:-1]:
        x = np.maximum(x @ weights + bias, 0)
    logits = x @ layers[-1][0] + layers[-1][1]
    logits = logits - logits.max(axis=1, keepdims=True)
    log_probabilities = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
    return -(targets * log_probabilities).sum(axis=1).mean()


def backpropagation(layers: Layers, x: np.ndarray, targets: np.ndarray) -> Layers:
    inputs = [x]
    for weights, bias in layers[:-1]:
        inputs.append(np.maximum(inputs[-1] @ weights + bias, 0))
    logits = inputs[-1] @ layers[-1][0] + layers[-1][1]
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    error, gradients = (odds / odds.sum(axis=1, keepdims=True) - targets) / len(x), []
    for (weights, _), entering in zip(layers[::-1], inputs[::-1], strict=True):
        gradients.insert(0, (entering.T @ error, error.sum(axis=0)))
        if entering is not x:
            error = (error @ weights.T) * (entering > 0)
    return gradients


def descent(gradient: Function) -> Function:
    def step(layers: Layers, x: np.ndarray, targets: np.ndarray) -> Layers:
        slopes = gradient(layers, x, targets)
        return [(w - RATE * dw, b - RATE * db) for (w, b), (dw, db) in zip(layers, slopes, strict=True)]

    return step


def arguments_of(network: Network) -> tuple[Layers, np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    layers = [
        (rng.standard_normal((m, n), np.float32) * (2 / m) ** 0.5, np.zeros(n, np.float32))
        for m, n in itertools.pairwise(network.widths)
    ]
    targets = np.eye(network.widths[-1], dtype=np.float32)[rng.integers(network.widths[-1], size=network.batch)]
    return layers, rng.standard_normal((network.batch, network.widths[0]), np.float32), targets


def prepared(contender: str, arguments: Any) -> tuple[Function, Any]:
    """The step, and its arguments as the contender's own arrays."""
    package = importlib.import_module(contender)
    if contender == "stepwell":
        return package.compile(descent(package.grad(loss)), fullgraph=True), arguments
    if contender == "jax":
        step = package.jit(descent(package.grad(ported(loss, lambda each: each, np=package.numpy))))
        return lambda *args: package.block_until_ready(step(*args)), package.device_put(arguments)
    return descent(backpropagation), arguments


def measure(network: Network, contender: str) -> Timing:
    original = arguments_of(network)
    step, (layers, x, targets) = prepared(contender, original)
    first, updated = timed_call(step, (layers, x, targets))
    times: list[float] = []
    while len(times) < MIN_CALLS or sum(times) < STEADY_SECONDS:
        times.append(timed_call(step, (layers, x, targets))[0])
    # After the timing, which the threads of NumPy's BLAS would disturb.
    for before, after, slope in zip(
        *(itertools.chain(*each) for each in (original[0], updated, backpropagation(*original))), strict=True
    ):
        error = np.linalg.norm((before - np.asarray(after)) / RATE - slope) / np.linalg.norm(slope)
        assert error < 1e-2, f"{contender}'s gradient is off by {error:.1%}"
    return Timing(first, statistics.median(times))


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.train_step", description=__doc__.partition("\n")[0])
    parser.add_argument("--only", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    options = parser.parse_args()
    if not importlib.util.find_spec("jax"):
        parser.error("this race needs JAX: pip install jax")
    contenders = ["numpy", "stepwell", "jax"]
    print(describe_machine(contenders))
    print("Median time of a float32 step in ms, and (first call in s)\n")
    print(table_row("", [*contenders, "jax / stepwell"]))
    speed_ups = []
    for name in options.only:
        row = {contender: in_child(measure, NETWORKS[name], contender) for contender in contenders}
        speed_ups.append(row["jax"].steady / row["stepwell"].steady)
        cells = [f"{timing.steady * 1e3:.3f} ({timing.first:.2f})" for timing in row.values()]
        print(table_row(name, [*cells, f"{speed_ups[-1]:.2f}"]), flush=True)
    return int(min(speed_ups) < 1)


if __name__ == "__main__":
    sys.exit(main())
