"""An operator that reuses a large temporary gives its result that temporary's memory order."""

import types

import numpy as np
import pytest
from layouts import assert_same_order, memory_order, numbers

import stepwell as sw


def doubled(x):
    result = x * 2
    return result


def kept_in(box, x):
    box.array = x * 2
    return box.array


def with_a_view_in(views, x):
    result = x * 2
    views.append(result[0])
    return result


def reused(f, c):
    operators = f * 2 + c, c + f * 2, f * 2 - c, f * 2 / (c + 0.5), (f > 0) & (c > 0), c * 2 + f * 2
    return operators, doubled(f) + c, np.abs(f) * c, f.astype(float) + c, [f * 2].pop() + c, np.tile(c, (1, 1)) + f * 2


def not_reused(f, c):
    named = f * 2
    operators = c - f * 2, f * 2 % (c + 0.5), f * 2 > c, np.add(f * 2, c), f.astype("f4") + c, f * 2 + c[:1]
    referred_to = named + c, kept_in(types.SimpleNamespace(), f) + c, with_a_view_in([named], f) + c
    return operators, referred_to, (c * 2).T + c, (f * 2)[...] + c, (f * 2)[::-1] + c


def indexed(f, c):
    index = np.arange(len(c))
    return c[:, index] + c, c[index] + f * 2, c[index, :] + f * 2, c[index[:, None], index] + f * 2


@pytest.mark.parametrize(("function", "size"), [(reused, 512), (reused, 8), (not_reused, 512), (indexed, 512)])
def test_memory_order(function, size):
    assert_same_order(function, lambda: (numbers(size, size, layout="F"), numbers(size, size)))


def test_the_size_is_guarded():
    def f(a, b):
        return a.T * 2 + b

    compiled = sw.compile(f, fullgraph=True, dynamic=True)
    for rows in (20, 127, 128, 300, 30):
        a, b = numbers(256, rows), numbers(rows, 256)
        assert memory_order(compiled(a, b)) == memory_order(f(a, b)) == ([1, 0] if rows >= 128 else [0, 1])
    assert compiled.stats.graphs == 2


def test_a_loop_whose_array_changes_order():
    def f(u, a, n):
        for _ in range(n):
            u = a.T * 0.5 + u
        return u

    assert_same_order(f, lambda: (numbers(200, 200), numbers(200, 200), 9))


def test_a_result_of_a_branch_is_not_taken_for_a_named_array():
    def f(a, b):
        return (b * 2 if b[0, 0] > 0 else b * 3) + a.T * 2

    assert_same_order(f, lambda: (numbers(200, 200), numbers(200, 200)))


def test_a_result_of_a_graph_break_is_not_taken_for_a_named_array():
    opaque = sw.disable(doubled)

    def f(a, b):
        return opaque(b) + a.T * 2, b + a.T * 2

    a, b = numbers(200, 200), numbers(200, 200)
    assert [*map(memory_order, sw.compile(f)(a, b))] == [*map(memory_order, f(a, b))]
