"""Races `np.fft.fftn`, compiled, against NumPy's own and FFTW. Run it as `python -m benchmarks.fourier`."""

import os
import statistics
from collections.abc import Callable
from typing import Any

import numpy as np

from .measuring import describe_machine, in_child, steady_seconds, table_row, with_progress

SHAPES = [(2**k,) for k in range(6, 21, 2)] + [(2**k, 2**k) for k in range(3, 11)] + [(1000,), (1009,), (300, 200)]
DTYPES = ("complex128", "complex64")
CONTENDERS = ("stepwell", "fftw", "numpy")
_PLANNING_SECONDS = 1.0


def transform(x: np.ndarray) -> np.ndarray:
    return np.fft.fftn(x)


def _stepwell(x: np.ndarray) -> float:
    import stepwell

    stepwell.reset()
    compiled = stepwell.compile(transform, fullgraph=True)
    np.testing.assert_allclose(compiled(x), transform(x), atol=100 * np.finfo(x.dtype).eps * np.sqrt(x.size))
    # A hot function compiles a faster way to be called, which would use up the first measurement's time.
    steady_seconds(compiled, (x,), patience=0.05)
    return steady_seconds(compiled, (x,), patience=0.05)


def _fftw(x: np.ndarray) -> float:
    """A measured plan into an array that exists already, on one thread or on all, whichever is faster."""
    import pyfftw

    def timed(threads: int) -> float:
        given, result = (pyfftw.empty_aligned(x.shape, x.dtype) for _ in range(2))
        options = {"flags": ["FFTW_MEASURE"], "threads": threads, "planning_timelimit": _PLANNING_SECONDS}
        plan = pyfftw.FFTW(given, result, axes=range(x.ndim), **options)
        given[...] = x
        return steady_seconds(plan.execute, (), patience=0.05)

    return min(map(timed, {1, len(os.sched_getaffinity(0))}))


def seconds(contender: str) -> list[list[float]]:
    timers: dict[str, Callable[[Any], float]] = {"stepwell": _stepwell, "fftw": _fftw}
    timed = timers.get(contender, lambda x: steady_seconds(transform, (x,), patience=0.05))
    arrays = [np.random.default_rng(0).standard_normal((*shape, 2)).view(complex)[..., 0] for shape in SHAPES]
    return [[timed(x.astype(dtype)) for dtype in DTYPES] for x in arrays]


def main() -> None:
    print(describe_machine(["stepwell", "numpy", "pyfftw"]))
    print("Stepwell's microseconds, and (its speed over FFTW's, and over NumPy's)\n")
    ours, *others = (np.array(in_child(seconds, who)) for who in with_progress(CONTENDERS, "contenders"))
    leads = np.stack(others, -1) / ours[..., None]
    print(table_row("", DTYPES))
    for shape, times, row in zip(SHAPES, ours, leads, strict=True):
        cells = (f"{1e6 * time:,.1f} ({a:.2f}, {b:.1f})" for time, (a, b) in zip(times, row, strict=True))
        print(table_row(" x ".join(map(str, shape)), cells))
    means = [[statistics.geometric_mean(column) for column in lead.T] for lead in leads.swapaxes(0, 1)]
    print(table_row("geometric mean", (f"({a:.2f}, {b:.1f})" for a, b in means)))


if __name__ == "__main__":
    main()
