"""Rolls and thin pads, which fuse into their users, whose loops are then cut where an index wraps or clamps."""

import numpy as np
import pytest
from promise import assert_same

import stepwell as sw


def whole_numbers(*shape, dtype=np.float64):
    return np.random.default_rng(shape).integers(0, 9, shape).astype(dtype)


def around(x):
    return x[2:, 1:-1] + x[:-2, 1:-1] + x[1:-1, 2:] + 2 * x[1:-1, :-2]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("dtype", ["u1", "f8"])
def test_rolls_in_maps_and_reductions(dtype, dynamic):
    def rolled(x, shift):
        left, twice = np.roll(x, -1, 1), np.roll(np.roll(x, shift, 1), (3, -70), (0, 1))
        return left + twice, (x * left).sum(), (left * 3).max(1), (twice * x).sum(0), np.roll(x.T, 5, 0) + 1

    assert_same(rolled, whole_numbers(37, 301, dtype=dtype), 150, dynamic=dynamic)


def test_a_roll_of_a_line_that_threads_share():
    assert_same(lambda x: (np.roll(x, 1) - np.roll(x, 123_457), (x * np.roll(x, -2)).sum()), whole_numbers(700_001))


def test_a_roll_into_its_own_source():
    def rotate(x):
        x[:] = np.roll(x, 1, 1) + np.roll(x, -1, 0)

    assert_same(rotate, whole_numbers(40, 50))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("mode", ["constant", "edge", "wrap", "reflect", "symmetric"])
def test_thin_pads(mode, dynamic):
    def padded(x):
        uneven = np.pad(x, ((0, 4), (3, 1)), mode)
        return around(np.pad(x, 1, mode)), uneven, uneven.sum(0), np.roll(uneven, 2, 1).sum(1)

    assert_same(padded, whole_numbers(5, 131, dtype="f4"), dynamic=dynamic)


def test_comparisons_of_an_index_that_wraps():
    def marked(x, start):
        index = np.arange(len(x))
        return np.where(index + start < 0, x, -x), np.where(start - index >= 7, x, -x), x * (index < 40)

    for start in (2**63 - 30, -(2**63) + 50, 60):
        assert_same(marked, whole_numbers(100), np.int64(start))


@pytest.mark.parametrize("border", [lambda x: np.pad(x, 1), lambda x: np.pad(x, 1, "edge"), lambda x: np.roll(x, 1, 1)])
def test_a_border_needs_no_temporary_and_no_gather(border):
    text = sw.compile(lambda x: around(border(x)), fullgraph=True).lower(whole_numbers(300, 500)).ir("vector")
    assert "vector.load" in text
    assert "memref.alloc" not in text
    assert "vector.gather" not in text
