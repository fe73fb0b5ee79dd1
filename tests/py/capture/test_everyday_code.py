"""Lists, dicts and library calls as scientists write them. The loops are too long to be unrolled."""

import copy
import itertools
import sys
from dataclasses import dataclass

import numpy as np
import pytest
from harness import agree, vector, whole
from promise import assert_same_call

import stepwell as sw

ITERATIONS = 300
clipped = np.vectorize(lambda value, limit: value if value < limit else limit)


@dataclass
class Body:
    position: np.ndarray
    speed: float


def remade_state(x):
    first = state = {"body": Body(x, 0.0), "counts": [0, 1], "rate": {"value": 0.5}}
    for _ in range(ITERATIONS):
        body, counts = state["body"], state["counts"]
        body = Body(body.position[::-1] + state["rate"]["value"], body.speed + body.position[0])
        state = {"body": body, "counts": [counts[1], counts[0] + 2], "rate": state["rate"]}
    return vars(state["body"]), state["counts"], state["rate"] is first["rate"], first["counts"]


def walk(x):
    moves, weights = [(1, 0), (0, 1), (-1, 0.5), (0, -1)], (0.5, 0.25, 2.0)
    east = north = 0
    for i in range(ITERATIONS):
        across, up = moves[int(x[i % 4]) - 2]
        east, north = east + across * weights[i % 3], north + up
    return east, north


def log_of_steps(x):
    total, totals, rows = 0, [], []
    for i in range(ITERATIONS):
        totals.append(total)
        rows.append((i, total, i > 3))
        total += x[i % 4]
    return totals, rows, np.array(rows), np.sqrt(totals)


def recurrence(x):
    u = [1, 0.5]
    for i in range(ITERATIONS):
        u.append(u[i] / 2 + u[-1] / x[3])
    return u[0], u[-3], sum(u), max(u)


def comprehensions(x):
    table = np.array([[x[0] * i - j for j in range(ITERATIONS)] for i in range(ITERATIONS)])
    return table, [value for value in np.tile(x, 2) if value > 2], np.concatenate([x * i for i in range(ITERATIONS)])


def pairs(x):
    total = 0
    for i, j in itertools.combinations(range(1, 60, 2), 2):
        total = (total * 7 + 100 * i + j) % 1000003
    for number, ((i,), value) in zip(itertools.count(5, -2), np.ndenumerate(np.tile(x, ITERATIONS))):
        total += number * value + i
    return total


def mapped(x):
    grid = np.outer(np.arange(ITERATIONS), x)
    halves = np.vectorize(lambda value: value / 2, otypes=[int])(grid)
    return clipped(grid, 7), halves, np.apply_along_axis(lambda row, k: row[:k] - row[-1], 1, grid, 2)


def library_calls(x):
    y, z = copy.deepcopy(x), copy.copy(x + 0j)
    z.imag = 2
    np.putmask(y, x > 2, [7, 8, 9])
    np.place(z, x > 1, [7, 8])
    return y, z, 3 in x, int(x[1]) in range(0, 9, 2), np.gradient(x, x * x), np.piecewise(x, [x < 2], [np.negative, 5])


@pytest.mark.parametrize(
    "function", [remade_state, walk, log_of_steps, recurrence, comprehensions, pairs, mapped, library_calls]
)
def test_it_is_one_graph_that_leaves_nothing_to_python(function):
    compiled, entered = whole(function, (vector(),)), []
    sys.setprofile(lambda frame, *_: entered.append(frame.f_code))
    try:
        compiled(vector())
    finally:
        sys.setprofile(None)
    assert compiled.stats.graphs == 1
    assert function.__code__ not in entered


def changed_through_another_name(x):
    first = state = [x[0]]
    for _ in range(5):
        first[0] += 1
        state = [state[0] * 2]
    return state


def asked_for_its_identity(x):
    first = state = [x[0]]
    same = 0
    for _ in range(5):
        same += state is first
        state = [state[0] * 2]
    return same


def kept_under_two_names(x):
    a, b = [x[0]], [x[1]]
    for _ in range(5):
        a = b = [a[0] + b[0]]
    a[0] = 0
    return b


def changed_once_appended(x):
    rows = []
    for i in range(33):
        rows.append(row := [x[0], i])
        row[1] = 0
    return rows


@pytest.mark.parametrize(
    "function", [changed_through_another_name, asked_for_its_identity, kept_under_two_names, changed_once_appended]
)
def test_a_container_whose_copy_would_show_is_not_copied(function):
    agree(function, repeats=1, fullgraph=True)


def test_a_loop_of_no_iterations_leaves_the_very_object():
    def f(x, n):
        first = state = [x]
        for _ in range(n):
            state = [state[0] + 1]
        return state is first

    whole(f, (vector(), 9), (vector(), 0), dynamic=True)


def test_an_index_beyond_a_list():
    agree(lambda x: [1, 2, 3][int(x[3])], repeats=1, fullgraph=True)


def test_a_collected_number_that_does_not_fit_its_dtype():
    def f(x):
        return np.array([int(x[0]) + 9 * i for i in range(33)], dtype=np.uint8)

    assert_same_call(sw.compile(f), f, vector())
