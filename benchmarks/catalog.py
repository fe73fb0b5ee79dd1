"""The list of benchmarks. A function joins it by the `benchmark` decorator, which leaves the function as it is."""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])
MakeArguments = Callable[[np.random.Generator, int], tuple[Any, ...]]


@dataclass(frozen=True)
class Benchmark:
    function: Callable[..., Any]
    make_arguments: MakeArguments
    race_size: int
    test_size: int

    def arguments(self, size: int) -> tuple[Any, ...]:
        """Fresh arguments, with the same values every time."""
        return self.make_arguments(np.random.default_rng(0), size)


_registered: dict[str, Benchmark] = {}


def benchmark(make_arguments: MakeArguments, *, race_size: int, test_size: int) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        _registered[function.__name__] = Benchmark(function, make_arguments, race_size, test_size)
        return function

    return register


def all_benchmarks() -> dict[str, Benchmark]:
    """The array kernels, then the programs, by name."""
    importlib.import_module(".kernels", __package__)
    programs = importlib.import_module(".programs", __package__)
    for module in pkgutil.iter_modules(programs.__path__):
        importlib.import_module(f".{module.name}", programs.__name__)
    return dict(_registered)


def assert_agrees(got: Any, want: Any) -> None:
    """Equal shapes and dtypes, equal integers, and floats within what a long chain of roundings allows."""
    if isinstance(want, tuple):
        for pair in zip(got, want, strict=True):
            assert_agrees(*pair)
        return
    got, want = np.asarray(got), np.asarray(want)
    if want.dtype.kind in "fc":
        tolerance = 1e-4 if want.dtype == np.float32 else 1e-9
        scale = np.abs(want[np.isfinite(want)]).max(initial=0)
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * min(scale, 1), strict=True)
    else:
        np.testing.assert_array_equal(got, want, strict=True)
