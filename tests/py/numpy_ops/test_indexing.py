"""Subscripts for reading and writing, and the functions that index."""

import numpy as np
import pytest
from layouts import assert_same_calls, assert_same_order, numbers
from promise import assert_same, assert_same_call

import stepwell as sw

LAYOUTS = [("C", float), ("F", np.int32), ("strided", complex)]


def sw_ir(function, *args):
    return sw.compile(function, fullgraph=True, dynamic=True).lower(*args).ir("sw")


@pytest.mark.parametrize(("layout", "dtype"), LAYOUTS)
def test_basic_subscripts_are_views(layout, dtype):
    def f(x):
        y = x + 1
        views = (
            x[1],
            x[-1, ::-2],
            x[None, ..., 1:100, None],
            x[:, 3:1],
            x[0, 1, ...],
            x[()],
            y[::2, -1],
            y[-9:2, 3:0:-1],
        )
        return views, x[1, 2, -1], x[np.int8(1), 0, 0], x[np.array(1)], y[0, 0, 0][None], len(x)

    assert_same_order(f, lambda: (numbers(3, 4, 5, dtype=dtype, layout=layout),))


def test_slice_bounds_that_are_known_only_at_run_time():
    def f(x, bounds):
        a, b = bounds[0], bounds[1]
        return x[a:b], x[a:b:-1], x[a::3], x[:b:-2]

    ends = [-(2**63), -9, -5, -1, 0, 2, 5, 9, 2**63 - 1]
    pairs = [(a, b) for a in ends for b in ends]
    assert assert_same_calls(f, lambda pair: (numbers(5), np.array(pair)), pairs) == 1


def test_steps_far_longer_than_the_axis():
    def f(x, steps):
        return x[:: steps[0]], x[:: -(2**65)]

    compiled = sw.compile(f, fullgraph=True)
    for step in (2, 2**63 - 1, -1, 0):
        assert_same_call(compiled, f, numbers(5, 3), np.array([step]), may_exit=step < 0)


def test_one_further_graph_serves_all_short_stencils():
    def f(x):
        return x[2:] + x[1:-1] + x[:-2], x[1:] - x[:-1], np.roll(x, -1)

    assert assert_same_calls(f, lambda n: (numbers(n),), [20, 7, 1, 0, 2, 3]) == 2


@pytest.mark.parametrize(("layout", "dtype"), LAYOUTS)
def test_basic_writes(layout, dtype):
    def f(x, row):
        before = x.copy()
        x[1:] += x[:-1]
        x[::-1] = x
        x[:, 0] = 7
        x[0, -1] = row[1]
        x[1] = row[None, None]
        x[2, :2] = [row[0], 2]
        return before

    assert_same(f, lambda: (numbers(3, 4, dtype=dtype, layout=layout), numbers(4, dtype=np.int16)))


def test_a_scalar_must_fit_its_element():
    def f(x, values):
        x[0] = 1
        x[1] = values[0]

    assert_same_calls(f, lambda v: (np.zeros(2, np.int8), np.array([v])), [-128.9, 127.9, 128.0, np.nan, np.inf])


def test_updating_a_view_writes_once():
    def f(x, at):
        x[at[0]] += 1
        x[1:, ::2] *= 2

    text = sw_ir(f, numbers(6, 7), np.arange(5))
    assert (text.count("sw.write"), text.count("sw.check")) == (2, 1)


def test_loop_indices_need_no_checks():
    def substitute(a, b):
        for i in range(len(b)):
            b[i] = (b[i] - (a[i, :i] * b[:i]).sum()) / a[i, i]
        for i in range(len(b) - 2, -1, -1):
            b[i] -= b[i + 1]

    def make(n):
        return np.tri(n), numbers(n)

    assert "sw.check" not in sw_ir(substitute, *make(9))
    assert_same_calls(substitute, make, [9, 1, 0])


def test_an_index_out_of_range_keeps_earlier_writes():
    def f(x, at):
        for k in range(len(at)):
            x[at[k]] = k + 10

    cases = [[0, -1, -5], [1, 5, 2], [1, -6, 2], [3, -(2**63), 0]]
    assert_same_calls(f, lambda at: (numbers(5), np.array(at)), cases)
    with pytest.raises(IndexError, match="index -6 is out of bounds for axis 0 with size 5"):
        sw.compile(f, fullgraph=True)(numbers(5), np.array([1, -6]))


@pytest.mark.parametrize(("layout", "dtype"), LAYOUTS)
def test_array_subscripts_place_their_axes_as_numpy_does(layout, dtype):
    def f(x, i, grid):
        adjacent = x[i], x[:, grid], x[1:, i, [0]], x[:, 0, i], x[grid, i, i]
        return adjacent, x[i, :, i], x[0, :, i], x[:, i, ..., i], x[None, i, None, 0], x[[]], x[True, i]

    indices = np.array([2, -3, 0], np.int16), np.asfortranarray([[0, 1, 2], [2, 1, 1]], np.uint8)
    assert_same_order(f, lambda: (numbers(3, 4, 5, dtype=dtype, layout=layout), *indices))


def test_all_indices_are_checked_before_any_write():
    def f(x, rows, columns):
        x[rows, 1] = [1, 2, 3]
        x[rows[:, None], columns] += 0.5
        return x[:, columns]

    cases = [([0, -3, 0], [3, -4]), ([0, 1, 3], [0, 0]), ([0, 1, 2], [0, -5]), ([-4, 1, 2], [0, 1])]
    assert_same_calls(f, lambda case: (numbers(3, 4), *map(np.array, case)), cases)


@pytest.mark.parametrize(("layout", "dtype"), LAYOUTS[::2])
def test_masks(layout, dtype):
    def f(x, rows):
        mask = x.real > 0
        picked = x[mask], x[rows], x[:, mask[0]], x[rows, 1, ::2], np.nonzero(mask), np.argwhere(mask[0])
        x[rows] = x[rows][::-1]
        x[:, mask[1]] = 3
        x[mask] = picked[0][::-1]
        return picked, np.flatnonzero(rows)

    assert_same_order(f, lambda: (numbers(3, 4, 5, dtype=dtype, layout=layout), np.array([True, False, True])))


def test_elementwise_writes_through_a_mask_need_no_compaction():
    def f(x, y):
        x[x < -2] = 0
        x[y > 0] = np.abs(y[y > 0]) * 2 + x[y > 0]
        x[x > 3] -= 1

    def make(n):
        return numbers(n, 6), -numbers(n, 6)[::-1].copy()

    text = sw_ir(f, *make(5))
    assert not any(op in text for op in ("sw.scatter", "sw.scan", "sw.check"))
    assert_same_calls(f, make, [5, 0, 1])


def test_values_must_match_what_a_mask_picks():
    def f(x, mask, values):
        x[mask] = values

    masks = [[1, 1, 0, 1, 0], [0, 1, 0, 1, 0], [0] * 5, [1, 1, 1]]
    assert_same_calls(f, lambda mask: (numbers(5), np.array(mask, bool), numbers(3)), masks)


@pytest.mark.parametrize("subscript", [1.0, (0, 0, 0), (..., ...), ([0, 1], [0, 1, 1]), 2, (0, 2**70), [0.5]])
def test_bad_subscripts(subscript):
    with pytest.raises(IndexError):
        sw.compile(lambda x: x[subscript], fullgraph=True)(numbers(2, 3))


def test_take_and_its_relatives():
    def f(x, i):
        taken = np.take(x, i), x.take(i * 3, 1, mode="wrap"), np.take(x, i * 3, 0, mode="clip"), np.take(x, 5)
        along = np.take_along_axis(x, i[:, None], 1), x[np.ix_(i > 0, i)]
        return taken, along, np.compress(i, x, 1), np.extract(x > 0, x), np.choose(i % 3, [x[0, :3], 1, i])

    assert_same_order(f, lambda: (numbers(3, 4, layout="F"), np.array([2, 0, -1])))


def test_put_and_its_relatives():
    def f(x, i):
        np.copyto(x, 9, where=x > 3)
        x[0].fill(0.5)
        np.fill_diagonal(x, [1, 2])
        x.put(i * 5, 8, mode="wrap")
        np.put(x, i, [-1, -2])
        np.put_along_axis(x, i[:, None] % 4, 7, 1)

    assert_same_calls(f, lambda i: (numbers(3, 4, layout="F"), np.array(i)), [[5, -1, 7], [1, 12, 2]])


def test_ufunc_at_repeats_its_updates():
    def f(x, small, i, rows):
        np.add.at(x, i, rows)
        np.subtract.at(x, (i, i), 1)
        np.maximum.at(x, (slice(None), i), 2.0)
        np.negative.at(x, i)
        np.add.at(small, i, 200)
        np.minimum.at(small, i, 300)

    def make(i):
        return numbers(3, 5), np.arange(3, dtype=np.uint8), np.array(i), numbers(4, 5)

    assert_same_calls(f, make, [[0, 2, -1, 2], [0, 1, 3, 0]])


def test_an_empty_mask_fits_an_axis_of_any_length():
    def f(x, y):
        x += 1
        x[y[y > 0] > 1] = 7
        return x[y[y > 0] < 5]

    compiled = sw.compile(f)
    for y in ([0, 0, 0], [1, 2, 0], [1, 2, 9]):
        assert_same_call(compiled, f, np.zeros(3), np.array(y), may_exit=True)


VIEWS = {
    "C": lambda a: a,
    "F": np.asfortranarray,
    "reversed": lambda a: a[::-1, ::-1],
    "F, with reversed rows": lambda a: np.asfortranarray(a)[::-1],
    "a row": lambda a: a[0, ::-1],
}


@pytest.mark.parametrize("of_values", VIEWS)
@pytest.mark.parametrize("of_indices", VIEWS)
def test_a_repeated_index_keeps_the_value_that_numpy_stores_last(of_indices, of_values):
    def f(i, v):
        line, grid, rows, column = np.zeros(4), np.zeros((4, 4)), np.zeros((4, 2)), np.zeros((1, 4))
        line[i], grid[i, i], rows[i], column[:, i] = v, v, v[..., None], v
        return line, grid, rows, column

    def make():
        i, v = np.random.default_rng(1).integers(0, 4, (5, 6)), np.arange(30, dtype=np.float32).reshape(5, 6)
        i, v = VIEWS[of_indices](i), VIEWS[of_values](v)
        return i, v[0] if v.ndim > i.ndim else v

    assert_same(f, make)
    assert_same(f, make, dynamic=True)


def test_stores_out_of_c_order_from_the_target_itself():
    def f(x, i):
        x[i[::-1], i[::-1]] = x[0, ::-1]

    assert_same_call(sw.compile(f), f, lambda: (numbers(3, 3), np.array([1, 1, 2])), may_exit=True)
