"""A program serves every size that its dimensions declare, or export says which would do."""

import inspect
import itertools
import re

import numpy as np
import pytest
from promise import assert_equal, assert_same_call
from shipping import numbers

import stepwell as sw

N, M = sw.Dim("n"), sw.Dim("m")


def ends_and_middles(x):
    return x[:4] * 2, x[-3:] + 1, x[1:] - x[:-1], x[2:] + x[1:-1] + x[:-2], x[: len(x) - 3] * 1, np.pad(x[::2], 1)


def other_layouts(x):
    return x.T.reshape(-1) * 1, np.ravel(x.T) * 1, np.ascontiguousarray(x.T) * 1, x.reshape(len(x), 3, 1) + 1


def sizes_as_numbers(x):
    n = x.shape[0]
    return n // 2, n * n, np.arange(n) * 2, np.concatenate([x, x[: n // 2]]), x.sum(axis=0), np.zeros((n, n)), min(n, 3)


def needs_a_row(x):
    return x[0] + x[-1] + x[len(x) - 1] + x.max()


@pytest.mark.parametrize("function", [ends_and_middles, other_layouts, sizes_as_numbers, needs_a_row])
@pytest.mark.parametrize("example", [1, 9])
def test_every_size_is_served(function, example):
    program = sw.export(function, (numbers(example, 3),), dynamic_shapes=({0: N},))
    for size in (0, 1, 2, 3, 4, 5, 9, 70):
        assert_same_call(program, function, numbers(size, 3))


def test_loop_over_a_dimension():
    def running(x):
        total = np.zeros(3)
        for row in range(len(x)):
            total += x[row] * row
        return total

    program = sw.export(running, (numbers(2, 3),), dynamic_shapes=({0: N},))
    for size in (0, 1, 40):
        assert_same_call(program, running, numbers(size, 3))


@pytest.mark.parametrize("example", [(3, 3), (1, 1), (0, 4)])
def test_dimensions_that_are_alike_only_in_the_example(example, strict):
    def function(x, y):
        return (x[:, None] * y).T.reshape(len(x), len(y)) + 1, np.concatenate([x, y])

    program = sw.export(function, tuple(map(numbers, example)), dynamic_shapes=([N], [M]), strict=strict)
    for n, m in itertools.product((0, 1, 3, 4), repeat=2):
        assert_same_call(program, function, numbers(n), numbers(m))


def test_derived_dimensions(strict, reloaded):
    def function(edges, pairs):
        return (edges[1:] - edges[:-1]) * pairs.reshape(-1, 2).sum(axis=1), pairs.shape[0] // 2

    shapes = {"edges": (N + 1,), "pairs": {-1: 2 * N}}
    program = reloaded(sw.export(function, (numbers(4), numbers(6)), dynamic_shapes=shapes, strict=strict))
    for n in (0, 1, 11):
        assert_same_call(program, function, numbers(n + 1), numbers(2 * n))
    with pytest.raises(sw.ShapeError, match=r"axis 0 of pairs has size 8, but must be 2 \* Dim\('n'\).*edges.*n = 3"):
        program(numbers(4), numbers(8))
    with pytest.raises(sw.ShapeError, match=r"axis 0 of edges has size 0, which does not fit Dim\('n'\) \+ 1"):
        program(numbers(0), numbers(0))


def adds_a_row(x):
    return x + np.ones(12)


def branches(x):
    if x.shape[0] > 4:
        return x * 2
    return x


def has_a_limit(x):
    if len(x) > 1_000_000:
        raise ValueError("too long")
    return x + 1


def takes_the_eighth(x):
    return x[7]


def in_fours(x):
    return x.reshape(-1, 4) * 2


def scales_the_first_five(x):
    return x[:5] * np.arange(5)


def squeezes(x):
    return np.squeeze(x) + 1


def writes_to_what_may_be_a_view(x):
    (x[:, None] * np.ones(3)).T.reshape(-1)[:] = 0


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (adds_a_row, "None"),
        (branches, "Dim('n', min=5)"),
        (has_a_limit, "Dim('n', max=1000000)"),
        (takes_the_eighth, "Dim('n', min=8)"),
        (in_fours, "4 * Dim('n')"),
        (scales_the_first_five, "Dim('n', min=5)"),
        (squeezes, "Dim('n', min=2)"),
        (writes_to_what_may_be_a_view, "Dim('n', min=2)"),
    ],
)
def test_narrowing_names_the_line_and_a_dim_that_works(function, advice, strict):
    with pytest.raises(sw.ShapeError) as caught:
        sw.export(function, (numbers(12),), dynamic_shapes=([N],), strict=strict)
    lines, first = inspect.getsourcelines(function)
    assert re.search(rf"Dim\('n'\) \(axis 0 of x\).*: use {re.escape(advice)}(,|\n)", str(caught.value))
    assert f"{__file__}:{first + 1}, in {function.__name__}\n    {lines[1].strip()}" in str(caught.value)
    sw.export(function, (numbers(12),), dynamic_shapes=([eval(advice, {"Dim": sw.Dim})],), strict=strict)


@pytest.mark.parametrize(
    ("function", "size", "advice"),
    [
        (lambda x, y: x + y, 6, "use Dim('n') in place of m"),
        (lambda x, y: np.concatenate([x, x]) + y, 12, "use 2 * Dim('n') in place of m"),
        (lambda x, y: x if len(x) * len(y) else y, 9, "use Dim('n', min=1) and Dim('m', min=1)"),
        (lambda x, y: x if len(x) < len(y) else y, 9, "in a way that no Dim can say"),
    ],
)
def test_dimensions_that_the_code_relates(function, size, advice, strict):
    with pytest.raises(sw.ShapeError, match=re.escape(advice)):
        sw.export(function, (numbers(6), numbers(size)), dynamic_shapes=([N], [M]), strict=strict)


def test_a_narrowing_that_export_misses_is_caught_by_the_call(reloaded):
    def function(x):
        return x + 1 if (len(x) * len(x)) % 1009 != 869 else x

    program = reloaded(sw.export(function, (numbers(3),), dynamic_shapes=([sw.Dim("n", max=1000)],)))
    assert_equal(program(numbers(299)), numbers(299) + 1)
    with pytest.raises(sw.ShapeError, match=r"test_dims.py:\d+ was not exported for x of shape \(377,\)"):
        program(numbers(377))


def test_calls_that_break_a_constraint():
    batch = sw.Dim("batch", min=2, max=8)
    program = sw.export(
        lambda x, y: x + y["b"],
        (numbers(4, 3), {"b": numbers(4, 1)}),
        dynamic_shapes=([batch, None], {"b": {0: batch}}),
    )
    for x, y, message in [
        ((9, 3), (9, 1), "axis 0 of x has size 9, which does not fit Dim('batch', min=2, max=8)"),
        ((1, 3), (1, 1), "axis 0 of x has size 1, which does not fit"),
        ((4, 3), (5, 1), "axis 0 of y['b'] has size 5, but must be Dim('batch', min=2, max=8), and axis 0 of x makes"),
        ((4, 2), (4, 1), "axis 1 of x has size 2, but must be 3"),
        ((4,), (4, 1), "x must have 2 axes, not shape (4,)"),
    ]:
        with pytest.raises(sw.ShapeError, match=re.escape(message)):
            program(numbers(*x), {"b": numbers(*y)})


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"z": [N]}, "names 'z', but the arguments are x, k"),
        (([N],), "an entry for each of x, k"),
        ({"x": [N, None]}, "have 1 entries"),
        ({"x": {1: N}}, "axis 1 of x, which has 1 axes"),
        ({"x": ["n"]}, "must be a Dim, a size or None"),
        ({"k": [N]}, "k is a constant"),
        ({"x": [sw.Dim("n", max=3)]}, "has size 5, which does not fit"),
        ({"x": [2 * N]}, "has size 5, which does not fit"),
    ],
)
def test_wrong_dynamic_shapes(shapes, message):
    with pytest.raises(sw.StepwellError, match=message):
        sw.export(lambda x, k: x * k, (numbers(5), 2), dynamic_shapes=shapes)


def test_wrong_dims():
    for make in (lambda: sw.Dim("a b"), lambda: sw.Dim("n", min=3, max=2), lambda: N * N, lambda: N + M, lambda: N * 0):
        with pytest.raises(sw.ExportError):
            make()
    with pytest.raises(sw.ExportError, match="have the same name"):
        sw.export(np.outer, (numbers(2), numbers(2)), dynamic_shapes=([N], [sw.Dim("n", max=9)]))
    assert repr(2 * (N + 2) - 1) == "2 * Dim('n') + 3"
