"""Races the compiled solvers against LAPACK, as NumPy and SciPy call it. Run it as `python -m benchmarks.solvers`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg

from .measuring import describe_machine, in_child, steady_seconds, table_row, with_progress

OPERATIONS: dict[str, Callable[[np.ndarray, np.ndarray], Any]] = {
    "solve": lambda a, b: np.linalg.solve(a, b),
    "inv": lambda a, b: np.linalg.inv(a),
    "slogdet": lambda a, b: np.linalg.slogdet(a)[1],
    "cholesky": lambda a, b: np.linalg.cholesky(a),
    "solve_triangular": lambda a, b: scipy.linalg.solve_triangular(a, b),
}
SHAPES = [(4, 4), (16, 16), (32, 32), (64, 64), (500, 500), (2000, 3, 3), (200, 16, 16)]


def seconds(contender: str) -> list[list[float]]:
    import stepwell

    def timed(operation: Callable[..., Any], shape: tuple[int, ...]) -> float:
        stepwell.reset()
        root = np.random.default_rng(0).standard_normal(shape)
        arguments = root @ root.mT + np.eye(shape[-1]), root[..., :1].copy()
        return steady_seconds(operation if contender == "lapack" else stepwell.compile(operation), arguments, 0.05)

    return [[timed(operation, shape) for shape in SHAPES] for operation in OPERATIONS.values()]


def main() -> None:
    print(describe_machine(["stepwell", "numpy", "scipy"]))
    print("Stepwell's microseconds on float64, and (its speed over LAPACK's)\n")
    ours, theirs = (np.array(in_child(seconds, who)) for who in with_progress(["stepwell", "lapack"], "contenders"))
    print(table_row("", ("x".join(map(str, shape)) for shape in SHAPES)))
    for name, times, leads in zip(OPERATIONS, ours, theirs / ours, strict=True):
        print(table_row(name, (f"{1e6 * time:,.1f} ({lead:.2f})" for time, lead in zip(times, leads, strict=True))))


if __name__ == "__main__":
    main()
