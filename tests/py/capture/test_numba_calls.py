"""A `numba.njit` function keeps Numba's result, whether it is inlined or called."""

import math

import numpy as np
import pytest
from capture.harness import agree, counts, whole

numba = pytest.importorskip("numba")


@numba.njit
def clamp(value):
    return min(max(value, -1.0), 1.0)


@numba.njit
def distance(points, i, j):
    total = 0
    for axis in range(points.shape[1]):
        total += clamp(points[i, axis] - points[j, axis]) ** 2
    return math.sqrt(total), i + j


@numba.njit
def swap(values, i, j):
    values[i], values[j] = values[j], values[i]


def test_helpers_are_inlined():
    def f(points):
        level, order = 0, np.arange(len(points))
        for i in range(1, len(points)):
            length, k = distance(points, i, i - 1)
            level = clamp(level + length - 1)
            swap(order, i, k % 7)
        return level, length, k, order

    whole(f, (np.random.default_rng(0).random((50, 3)),))


@numba.njit
def ratio(a, b):
    return a / b


@numba.njit
def root(a, b):
    return math.sqrt(a - 1) + b


@numba.njit
def wrapped(a, b):
    return int(a) * 2**40 * 2**40 + int(b)


@numba.njit
def larger(a, b):
    return max(a / 1 * math.inf, b)


@numba.njit
def both(a, b):
    return (a >= 0) + (b >= 0)


@pytest.mark.parametrize("helper", [ratio, root, wrapped, larger, both])
def test_where_python_differs_numba_decides(helper):
    def f(x):
        results = np.zeros(len(x))
        for i in range(len(x)):
            results[i] = helper(x[i], x[-1 - i])
        return results

    agree(f, lambda: (np.arange(20.0)[::-1].copy(),))


SCALE = 2.0


@numba.njit
def scaled_in_place(values):
    for k in range(len(values)):
        values[k] = values[k] * SCALE % 7
    return values.sum()


def test_other_helpers_are_called_from_the_loop(monkeypatch):
    def f(x):
        total = 0.0
        for _ in range(30):
            y = x + 1
            total += scaled_in_place(y) + scaled_in_place(x)
            x += y
        return total

    f(np.ones(3))
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    compiled = agree(f)
    assert counts(compiled) == (1, 0) and compiled.stats.fallbacks == 2
