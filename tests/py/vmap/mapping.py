"""`vmap` against a Python loop."""

import numpy as np
from promise import assert_equal

import stepwell as sw


class RanInPython(AssertionError):
    pass


def looped(function, in_axes=0):
    """For flat arguments, and results that are an array or a tuple of them."""

    def loop(*args):
        axes = in_axes if isinstance(in_axes, tuple) else (in_axes,) * len(args)
        size = next(arg.shape[axis] for arg, axis in zip(args, axes, strict=True) if axis is not None)
        results = [function(*map(_element, args, axes, [number] * len(args))) for number in range(size)]
        return tuple(map(np.stack, zip(*results, strict=True))) if type(results[0]) is tuple else np.stack(results)

    return loop


def _element(arg, axis, number):
    if axis is not None:
        return np.take(arg, number, axis)
    return arg.copy() if isinstance(arg, np.ndarray) else arg


def native(function, dynamic=False):
    """`function`, compiled. A call fails unless native code saw it through, since Python's `vmap` is a loop too."""
    calls = []

    def backend(graph, examples):
        def run(*inputs):
            calls.append(graph.compiled()(*inputs))
            return calls[-1]

        return run

    compiled = sw.compile(function, backend=backend, fullgraph=True, dynamic=dynamic)

    def call(*args, **kwargs):
        calls.clear()
        result = compiled(*args, **kwargs)
        if not calls:
            raise RanInPython
        return result

    return call


def assert_maps(function, *args, in_axes=0, dynamic=False, depth=1):
    mapped, plain, before = function, function, [np.copy(arg) for arg in args]
    for _ in range(depth):
        mapped, plain = sw.vmap(mapped, in_axes), looped(plain, in_axes)
    with np.errstate(all="ignore"):
        assert_equal(native(mapped, dynamic)(*args), plain(*args))
    assert_equal([np.asarray(arg) for arg in args], before, "arguments")


def numbers(*shape, dtype=float, seed=0):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng([seed, *shape]).integers(-6, 7, shape).astype(dtype)
