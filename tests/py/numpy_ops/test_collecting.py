"""Loops that append to lists, and loops over grids of indices."""

import itertools

import numpy as np
import pytest
from promise import assert_same_call

import stepwell as sw


def trajectory(x, n):
    states = [x]
    for _ in range(n):
        states.append(states[-1][::-1] + 1)
    return np.array(states), np.stack(states, 1), np.vstack(states), states[-1], len(states)


def history(x, n):
    errors, steps, halves = [], [], [None]
    while x.sum() < n:
        x += 1
        errors.append(x.max())
        steps.append(len(errors))
        halves.append(len(errors) / 2)
    return errors, steps, halves, np.array(errors), np.sum(errors)


def peaks(x, n):
    return np.array([i for i in range(n) if x[i % 3] > 0])


def snapshots(x, n):
    frames = []
    for step in range(n):
        x += 1
        if step % 7 == 0:
            frames.append(x.copy())
    return np.array(frames)


def until_large(x, n):
    sums = []
    for _ in range(20):
        x = x * 2
        sums.append(x.sum())
        if sums[-1] > n:
            break
    return sums


def nested(x, n):
    return np.array([np.array([x[j % 3] * i for j in range(9)]) for i in range(n)])


def grids(x, n):
    total = 0
    for i, j in np.ndindex(n, 3):
        total += x[j] * i
    for i, j, k in itertools.product(range(n, 0, -9), range(1, 3), range(n % 5)):
        total = total * 3 % 1009 + i - j * k
    return total


@pytest.mark.parametrize("function", [trajectory, history, peaks, snapshots, until_large, nested, grids])
def test_one_graph_serves_any_number_of_iterations(function):
    compiled = sw.compile(function, fullgraph=True, dynamic=True)
    for n in (1003, 17, 4):
        assert_same_call(compiled, function, np.arange(3.0), n)
    assert compiled.stats.graphs == 1
    assert_same_call(compiled, function, np.arange(3.0), 0, may_exit=function in (peaks, snapshots, nested))


def changed_on_the_next_turn(x, n):
    states = []
    for _ in range(n):
        x += 1
        states.append(x)
    return np.array(states)


def changed_afterwards(x, n):
    states = []
    for _ in range(n):
        x = x + 1
        states.append(x)
    x[0] = 0
    return np.array(states)


def returned_arrays(x, n):
    states = []
    for _ in range(n):
        x = x + 1
        states.append(x)
    return states, x


def mixed_types(x, n):
    totals, total = [], 0
    for i in range(n):
        totals.append(total)
        total += x[i % 3]
    return totals


def chosen_by_a_branch(x, n):
    return [x[i % 3] for i in range(n)] if x[0] > 0 else [float(x[i % 3]) for i in range(n)]


def gone_through(x, n):
    for item in [x[i % 3] for i in range(n)]:
        x = x + item
    return x


def ragged(x, n):
    return np.concatenate([x[: i % 3] for i in range(n)])


def reordered(x, n):
    items = [x[i % 3] for i in range(n)]
    items.reverse()
    return items, items[2]


@pytest.mark.parametrize(
    "function",
    [
        *(changed_on_the_next_turn, changed_afterwards, returned_arrays, mixed_types),
        *(chosen_by_a_branch, gone_through, ragged, reordered),
    ],
)
def test_other_lists_are_unrolled(function):
    assert_same_call(sw.compile(function, fullgraph=True), function, np.arange(3.0), 33)


def test_python_takes_over_in_the_middle():
    def f(x):
        items, cells = [x[i % 3] for i in range(99)], np.ndindex((2, 3))
        first = next(cells)
        sw.graph_break()
        return items, first, list(cells), type(cells)

    assert_same_call(sw.compile(f), f, np.arange(3.0))


def test_a_list_that_one_branch_grows_and_returns():
    def f(x, n):
        if x[0] > 0:
            return 0.0
        items = []
        for i in range(n):
            items.append(x[i % 3])
        return items

    assert_same_call(sw.compile(f, fullgraph=True), f, np.arange(3.0) + 1, 33)
