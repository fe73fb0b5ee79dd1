"""`as_strided`, `broadcast_shapes` and assignment to `.shape`, against NumPy."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from promise import assert_same, assert_same_call

import stepwell as sw

pytestmark = pytest.mark.filterwarnings("ignore:Setting the shape:DeprecationWarning")


def test_windows_of_any_length_share_one_graph():
    def f(x, width):
        y = x[1:] - x[:-1]
        frames = as_strided(y, ((len(y) - width) // 3 + 1, width), (3 * y.strides[0], y.itemsize))
        return (frames**2).sum(axis=1), as_strided(x[4:], (3, 3), (-8, 8), writeable=False), as_strided(x, (2, 4))

    compiled = sw.compile(f, fullgraph=True, dynamic=True)
    for size, width in ((40, 5), (57, 6)):
        assert_same_call(compiled, f, np.arange(size) ** 2.0, width)
    assert compiled.stats.graphs == 1


def test_writes_through_distinct_elements():
    def f(m):
        rows, columns = m.strides
        as_strided(m, (4,), (rows + columns,))[:] += 100
        blocks = as_strided(m, (2, 2, 2, 2), (2 * rows, 2 * columns, rows, columns))
        blocks[0] *= blocks[1]
        return blocks.max(axis=(2, 3))

    assert_same(f, np.arange(16.0).reshape(4, 4).T)


def overlapping_write(x):
    as_strided(x, (3, 3), (8, 8))[...] += np.arange(9.0).reshape(3, 3)


@pytest.mark.parametrize(
    "function",
    [overlapping_write, lambda x: as_strided(x, (9,)) + 1, lambda x: as_strided(x, (2,), (4,)).view("i8") + 1],
)
def test_other_strided_views_are_left_to_numpy(function):
    assert_same_call(sw.compile(function), function, lambda: (np.arange(20.0)[:6],), may_exit=True)


def test_broadcast_shapes():
    assert_same(lambda x, y: np.broadcast_shapes(x.shape, y.shape, 1), np.ones((3, 1)), np.ones(4), dynamic=True)


def test_assigning_a_shape_changes_every_name_but_no_view():
    def f(x):
        y = x * 2
        alias, view, totals = y, y[:], np.zeros(3)
        y.shape = (3, -1)
        alias[1] = 0
        for i in range(len(x)):
            z = x + i
            z.shape = 4, 3
            totals += z[1]
        return alias, view, totals

    assert_same(f, np.arange(12.0))


def of_an_argument(x):
    x.shape = 3, 4
    return x.sum(axis=0)


def under_a_condition(x):
    y = x + 1
    if x[0] > 0:
        y.shape = 3, 4
    return y


def after_a_merge(x):
    y, z = x + 1, x + 2
    either = y if x[0] == 0 else z
    y.shape = 3, 4
    return either


def needing_a_copy(x):
    y = (x + 1).reshape(3, 4).T
    y.shape = 12


def before_a_side_exit(x):
    y = x + 1
    x[0] = 2**40
    length = len(y)
    y.shape = 3, 4
    return y, length, int(x[0]) ** 2


@pytest.mark.parametrize(
    "function", [of_an_argument, under_a_condition, after_a_merge, needing_a_copy, before_a_side_exit]
)
def test_other_assignments_to_shape(function):
    assert_same_call(sw.compile(function), function, np.arange(12.0), may_exit=True)
