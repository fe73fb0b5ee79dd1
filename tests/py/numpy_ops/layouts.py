"""Arguments in several memory layouts, and a check that also compares the memory order of results."""

import numpy as np
from promise import arrays_in, assert_same_call

import stepwell as sw


def numbers(*shape, dtype=float, layout="C"):
    """Distinct whole numbers of both signs, so that a misplaced element shows."""
    count = int(np.prod(shape))
    values = (np.random.default_rng(count).permutation(count) - count // 2).reshape(shape)
    array = (values + 1j * values[::-1] if np.dtype(dtype).kind == "c" else values).astype(dtype)
    if layout == "strided":
        return np.repeat(array, 2, axis=-1)[..., ::-2]
    return np.asarray(array, order=layout)


def memory_order(array):
    axes = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
    return [axis for axis in axes if array.shape[axis] > 1 and array.size]


def assert_same_order(function, make):
    """As `assert_same`, for the arguments that `make` gives, and with the results' axes in the same order."""
    got = assert_same_call(sw.compile(function, fullgraph=True), function, make)
    want = function(*make())
    assert [memory_order(a) for a in arrays_in(got)] == [memory_order(a) for a in arrays_in(want)]
    return got, want


def assert_same_calls(function, make, values):
    """One dynamic function keeps the promise for `make(value)` of each value. Returns how many graphs that took."""
    compiled = sw.compile(function, fullgraph=True, dynamic=True)
    for value in values:
        assert_same_call(compiled, function, lambda value=value: make(value))
    return compiled.stats.graphs
