"""New arrays: of one value, of ranges, and from the blocks of others."""

import numpy as np
import pytest
from layouts import assert_same_calls, assert_same_order, numbers
from promise import assert_same

import stepwell as sw


def test_filled_arrays():
    def f(x, n):
        new = np.zeros(n), np.ones((n, 2), "i1", "F"), np.full((2, 4), x[0]), np.full(n, 2.5, int), np.zeros(())
        like = np.zeros_like(x), np.ones_like(x, bool), np.full_like(x, n, order="C"), np.empty_like(x).shape
        return new, like, np.eye(n, 4, 1), np.identity(2, complex), np.tri(n, 4, -1, int), np.triu(x, 1), np.tril(x)

    assert_same_order(f, lambda: (numbers(3, 4, dtype=np.float32, layout="F"), 3))


def test_sizes_are_checked():
    def f(sizes):
        return np.zeros((sizes[0], sizes[1]))

    assert_same_calls(f, lambda sizes: (np.array(sizes),), [(2, 3), (0, 3), (-1, 3), (2**40, 2**40)])


def test_ranges_equal_numpy_to_the_bit():
    def f(a, b, n):
        spaced = np.linspace(a, b, n), np.linspace(a, b, n, False), np.linspace(np.float32(a), b, n)
        stepped = np.arange(a, b, 0.07), np.arange(b, a, -0.3, np.float32), np.arange(0, n, 0.1)
        return *spaced, *stepped, np.linspace(-2, 0.6, 200), np.linspace(a, b, n, dtype=int)

    compiled = sw.compile(f, fullgraph=True, dynamic=True)
    for args in [(-1.2, 7.3, 101), (0.1, 0.1, 5), (3.3, -2.0, 1), (0.0, 5e-324, 9), (1.0, 2.0, 0)]:
        assert [(x.dtype, x.tobytes()) for x in compiled(*args)] == [(x.dtype, x.tobytes()) for x in f(*args)]


def test_integer_ranges():
    def f(start, stop, step):
        return np.arange(stop), np.arange(start, stop, step), np.arange(start, stop, dtype=np.int8)

    cases = [(2, 9, 3), (9, 2, 3), (9, -2, -4), (127, 128, 1), (127, 130, 1), (0, 4, 0)]
    assert_same_calls(f, lambda case: case, cases)


def test_grids():
    def f(x, y):
        grids = np.meshgrid(x, y), np.meshgrid(x, y, x, indexing="ij", sparse=True), np.indices((len(x), 2))
        return grids, np.logspace(0, 2, len(x)), np.triu_indices(len(x), 1), np.linspace(0, 1, len(x), retstep=True)

    assert_same_calls(f, lambda n: (numbers(n), np.arange(2)), [6, 0])


@pytest.mark.parametrize(("layout", "dtype"), [("C", float), ("F", np.int16), ("strided", np.complex64)])
def test_joining(layout, dtype):
    def f(x, v):
        joined = np.concatenate((x, x[:1] * 2)), np.concatenate([x, v], None), np.append(v, 0.5)
        stacked = np.stack([x, -x], -1), np.vstack([v, x]), np.hstack([v, 1]), np.dstack([x]), np.column_stack([v, x.T])
        return joined, stacked, np.split(x, 2, 1), np.array_split(v, 3), np.hsplit(x, [1, -1])

    assert_same_order(f, lambda: (numbers(3, 4, dtype=dtype, layout=layout), numbers(4, dtype=np.float32)))


def test_joined_sizes_must_match():
    def f(x, y):
        return np.concatenate([x, y[y[:, 0] > 0]])

    assert_same_calls(f, lambda shape: (numbers(2, 5), numbers(*shape)), [(6, 5), (0, 5), (6, 4)])


def test_roll():
    def f(x, shift):
        return np.roll(x, shift), np.roll(x, shift, 1), np.roll(x, (1, -2), (0, 1))

    assert_same_calls(f, lambda case: (numbers(case[0], 7), case[1]), [(5, 2), (5, -30), (1, 7), (0, 1)])


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric", "wrap"])
def test_pad(mode):
    def f(x, width):
        return np.pad(x, ((width, 1), (2, width)), mode)

    cases = [(5, 2), (5, 23), (1, 3), (0, 1), (5, 0), (5, -1)]
    assert_same_calls(f, lambda case: (numbers(case[0], 6), case[1]), cases)


def test_repeating():
    def f(x, counts):
        padded = np.pad(x, 1, constant_values=((1, 2), (3, x[0, 0]))), np.pad(x, (0, 2), "wrap")
        return padded, np.tile(x, (2, 1, 3)), np.tile(x, 1), np.repeat(x, 2), x.repeat(3, 0), np.repeat(x, counts, 1)

    assert_same_order(f, lambda: (numbers(2, 4, layout="F"), np.array([2, 0, 0, 3])))
    assert_same(np.repeat, numbers(2), np.array([1, -1]))
