"""Loops over whole arrays: stencils that update their own input, and work that every turn would repeat."""

import re

import numpy as np
import pytest
from promise import assert_same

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


def test_a_stencil_of_any_height():
    fast = sw.compile(over_a_plane, fullgraph=True, dynamic=True)
    for rows in range(4, 70):
        got, want = whole_numbers(rows, 9), whole_numbers(rows, 9)
        fast(got), over_a_plane(want)
        np.testing.assert_array_equal(got, want)


def test_a_stencil_needs_no_second_array():
    text = sw.compile(over_a_plane, fullgraph=True).lower(whole_numbers(2002, 2002)).ir("vector")
    lengths = [int(length) for length in re.findall(r"memref.alloc\(%c(\d+)", text)]
    assert 0 < max(lengths) <= 2000 * 2000 // 4


def test_what_changes_in_a_loop_is_not_hoisted():
    def steps(x, w, count):
        for turn in range(count):
            x = (x @ w + w.sum(0)) % 5
            w[turn] += 1
        return x

    assert_same(steps, whole_numbers(300, 100), whole_numbers(100, 100), 3)


@pytest.mark.parametrize("count", [0, 3, 5])
def test_a_hoisted_product_keeps_a_loop_that_never_runs_or_fails(count):
    def steps(xs, w, out, count):
        for turn in range(count):
            out += xs[turn] @ w - w.sum(0)
        return out

    assert_same(steps, whole_numbers(4, 300, 70), whole_numbers(70, 100), np.zeros((300, 100)), np.int64(count))
