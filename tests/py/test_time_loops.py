"""Loops over whole arrays: stencils that update their own input, work that iterations repeat, and tiles in time."""

import re

import numpy as np
import pytest
from promise import assert_same, assert_same_call

import stepwell as sw


def whole_numbers(*shape, dtype=np.float64):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


def along_a_line(u):
    u[3:-2] = u[:-5] - u[5:]


def over_a_plane(u):
    u[1:-1, 1:-1] += u[2:, 1:-1] - u[:-2, 2:] + u[1:-1, :-2]


def from_one_side(u):
    u[2:, ::2] = u[:-2, ::2] * 2 + u[1:-1, :1]


def with_its_change(u):
    new = u[:-2, 1:-1] + u[2:, 2:]
    change = np.abs(new - u[1:-1, 1:-1]).sum()
    u[1:-1, 1:-1] = new
    return change


def in_a_volume(u):
    u[1:-1, 1:-1, 1:-1] = u[2:, :-2, :-2] + u[:-2, 2:, 2:]


STENCILS = [
    (along_a_line, (300_001,)),
    (over_a_plane, (419, 301)),
    (from_one_side, (643, 400)),
    (with_its_change, (323, 401)),
    (in_a_volume, (35, 50, 61)),
]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(("stencil", "shape"), STENCILS)
def test_a_stencil_reads_only_old_values(stencil, shape, dynamic):
    assert_same(stencil, whole_numbers(*shape), dynamic=dynamic)


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_a_stencil_whose_tasks_meet_anywhere(threads, fresh_context):
    """The heights give a last tile that is shorter than the halo, both in a task of its own and after other tiles."""

    def far(u):
        u[3:-3] = u[:-6] - u[6:] + u[2:-4]

    fresh_context(threads)
    fast, grid = sw.compile(far, fullgraph=True, dynamic=True), whole_numbers(2000, 2100, dtype=np.int32)
    for rows in [2000, *range(8, 250)]:
        got, want = grid[:rows].copy(), grid[:rows].copy()
        fast(got), far(want)
        assert (got == want).all(), rows


def test_a_stencil_of_any_height():
    fast = sw.compile(over_a_plane, fullgraph=True, dynamic=True)
    for rows in range(4, 70):
        got, want = whole_numbers(rows, 9), whole_numbers(rows, 9)
        fast(got), over_a_plane(want)
        np.testing.assert_array_equal(got, want)


def test_a_stencil_needs_no_second_array(fresh_context):
    used = fresh_context(2)
    sw.compile(over_a_plane, fullgraph=True)(grid := whole_numbers(2002, 2002))
    assert 0 < used.fields.scratch_bytes < grid.nbytes // 16


def test_what_changes_in_a_loop_is_not_hoisted():
    def steps(x, w, count):
        for iteration in range(count):
            x = (x @ w + w.sum(0)) % 5
            w[iteration] += 1
        return x

    assert_same(steps, whole_numbers(300, 100), whole_numbers(100, 100), 3)


@pytest.mark.parametrize("count", [0, 3, 5])
def test_a_hoisted_product_keeps_a_loop_that_never_runs_or_fails(count):
    def steps(xs, w, out, count):
        for iteration in range(count):
            out += xs[iteration] @ w - w.sum(0)
        return out

    assert_same(steps, whole_numbers(4, 300, 70), whole_numbers(70, 100), np.zeros((300, 100)), np.int64(count))


def ensemble(x, v, count):
    time = 0.5
    for iteration in range(3, count, 2):
        x, v = (x + v + iteration) % 7, (v - x * time) % 5
        time += 1
    return x, v, time


def from_one_start(x, _, count):
    a = b = np.zeros(x.shape)
    for _ in range(count):
        a, b = (a + b + x) % 9, (a - b) % 4
    return a, b


def keeping_its_start(x, v, count):
    start = state = x * 2
    for _ in range(count):
        state = (state + v) % 11
    state += 1
    return start, state


def while_its_start_changes(x, v, count):
    state = v
    for _ in range(count):
        v[1:] += 1
        state = (state + x) % 11
    return state


def row_by_row(x, v, count):
    for iteration in range(count):
        x[:, 1:] += v[:, :-1] - v.max(1, keepdims=True)
        v[...] = (x + iteration) % 3


def across_rows(x, v, count):
    for _ in range(count):
        x[...] = (v[::-1] + v[0]) % 5
        v[...] = x + 1


def until_done(x, v, count):
    while count > 0:
        x = (x * 2 + v) % 13
        count -= 1 + int(x[0, 0]) % 2
    return x


@pytest.mark.parametrize(
    "loop", [ensemble, from_one_start, keeping_its_start, while_its_start_changes, row_by_row, across_rows, until_done]
)
def test_a_loop_over_arrays_of_any_length(loop):
    fast = sw.compile(loop, fullgraph=True, dynamic=True)
    for count in (75, 0, 5):
        assert_same_call(fast, loop, whole_numbers(131, 70), whole_numbers(131, 70)[::-1].copy(), count)


@pytest.mark.parametrize("loop", [ensemble, row_by_row])
def test_tiles_run_ahead_in_time(loop):
    arguments = whole_numbers(131, 70), whole_numbers(131, 70) + 1, 75
    assert_same(loop, *arguments)
    kernel = sw.compile(loop, fullgraph=True).lower(*arguments).ir("vector").rpartition("@stepwell_kernel")[2]
    assert re.search(r"scf.for .* : i64 {", kernel)


def horner(x, coefficients):
    total = np.zeros_like(x)
    for coefficient in coefficients:
        total = total * x + coefficient
    return total


def filtered(image, taps):
    total = np.zeros((76, 95))
    for i in range(5):
        for j in range(6):
            total += taps[i, j] * image[i : i + 76, j : j + 95]
    return total


@pytest.mark.parametrize(("loop", "shape"), [(horner, (12,)), (filtered, (5, 6))])
def test_a_short_elementwise_loop_is_one_pass(loop, shape):
    arguments = whole_numbers(80, 100), whole_numbers(*shape)
    assert_same(loop, *arguments)
    assert sw.compile(loop, fullgraph=True).lower(*arguments).ir("linalg").count("linalg.generic") == 1


def test_only_the_short_run_of_a_loop_is_unrolled():
    def both(x, few, many):
        return horner(x, few) + horner(x, many)

    arguments = np.sign(whole_numbers(80, 100)), whole_numbers(7), whole_numbers(1000)
    assert_same(both, *arguments)
    assert sw.compile(both, fullgraph=True).lower(*arguments).ir("sw").count("scf.for") == 1


def test_a_short_stencil_loop_is_not_unrolled():
    def spread(x):
        for _ in range(6):
            x = x + np.roll(x, 1, 0)
        return x

    assert "scf.for" in sw.compile(spread, fullgraph=True).lower(whole_numbers(80, 100)).ir("sw")
