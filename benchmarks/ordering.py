"""Races sorting, selection and searching against NumPy. Run it as `python -m benchmarks.ordering`."""

import statistics
from collections.abc import Callable
from typing import Any

import numpy as np

from .measuring import describe_machine, in_child, steady_seconds, table_row, with_progress

KNOTS = np.linspace(-3, 3, 1000) ** 3

# Each works along the last axis, if it takes one.
OPERATIONS: dict[str, Callable[[np.ndarray], Any]] = {
    "argmax": lambda x: x.argmax(-1),
    "x[x > 0]": lambda x: x[x > 0],
    "nonzero": lambda x: np.nonzero(x > 0),
    "median": lambda x: np.median(x, -1),
    "percentile": lambda x: np.percentile(x, [5, 50, 95], -1),
    "sort": lambda x: np.sort(x),
    "argsort": lambda x: np.argsort(x),
    "partition": lambda x: np.partition(x, x.shape[-1] // 3),
    "argpartition": lambda x: np.argpartition(x, x.shape[-1] // 3),
    "unique": lambda x: np.unique(x),
    "searchsorted": lambda x: np.searchsorted(KNOTS, x),
}
CASES = [
    ("float64", (1000,)),
    ("float32", (1_000_000,)),
    ("float64", (4_000_000,)),
    ("float32", (2000, 2000)),
    ("float64", (100_000, 9)),
]


def seconds(contender: str) -> list[list[float]]:
    import stepwell

    def timed(operation: Callable[[np.ndarray], Any], x: np.ndarray) -> float:
        stepwell.reset()
        return steady_seconds(operation if contender == "numpy" else stepwell.compile(operation, fullgraph=True), (x,))

    arrays = [np.random.default_rng(0).standard_normal(shape).astype(dtype) for dtype, shape in CASES]
    return [[timed(operation, x) for x in arrays] for operation in OPERATIONS.values()]


def main() -> None:
    print(describe_machine(["stepwell", "numpy"]))
    print("Stepwell's microseconds on random numbers, and (its speed over NumPy's)\n")
    ours, theirs = (np.array(in_child(seconds, who)) for who in with_progress(["stepwell", "numpy"], "contenders"))
    speed_ups = theirs / ours
    print(table_row("", (f"{dtype} {'x'.join(map(str, shape))}" for dtype, shape in CASES)))
    for name, times, row in zip(OPERATIONS, ours, speed_ups, strict=True):
        print(
            table_row(name, (f"{1e6 * time:,.1f} ({speed_up:.2f})" for time, speed_up in zip(times, row, strict=True)))
        )
    print(table_row("geometric mean", (f"({statistics.geometric_mean(column):.2f})" for column in speed_ups.T)))


if __name__ == "__main__":
    main()
