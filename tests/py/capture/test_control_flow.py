"""Branches and loops on values that are known only at run time stay inside one graph."""

import math
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
from harness import agree, counts, vector, whole

import stepwell as sw

UP, DOWN, MIXED = vector(6), -vector(6), np.array([1.0, -2.0, 3.0, 9.0, -5.0, 2.0])
Pair = namedtuple("Pair", "low high")


def if_else(x):
    if x.sum() > 0:  # noqa: SIM108
        y = x * 2
    else:
        y = x - 1
    return y + 1


def boolean_operators(x):
    a = x[0] > 0 and x[1] > 0
    b = x[2] or x[3]
    return a, b, not a, (x[0] if -3 < x[1] < x[2] else x[5])


def elif_chain(x):
    if (x[0] > 0 and x[1] > 0) or x[3] > 8:
        return x[0]
    elif x[0] < -9 or not x[1] < 0:
        return x[1]
    elif x[2] < 0:
        x[0] = 7.0
    return x[0] + 1


def break_continue_else(x):
    total = 0.0
    for value in x:
        if value < 0:
            continue
        if value > 8:
            break
        total += value
    else:
        total = -total
    return total


def while_with_continue(x):
    i, total = 0, 0.0
    while i < len(x):
        i += 1
        if x[i - 1] < 0:
            continue
        total += x[i - 1]
    return total, i


def while_true(x):
    iterations = 0
    while True:
        x = x / 2
        iterations += 1
        if np.abs(x).max() < 0.1:
            break
    return x, iterations


def return_from_nested_loops(x):
    for i in range(len(x)):
        for j in range(i):
            if x[i] + x[j] == 10:
                return i, j
    return None


def _first_negative(x):
    for position, value in enumerate(x):
        if value < 0:
            return position
    return -1


def return_from_inlined_loop(x):
    return x * _first_negative(x) + _first_negative(-x)


def zip_and_reversed(x):
    total = 0.0
    for k, (a, b) in enumerate(zip(x, reversed(x[1:])), 2):  # noqa: B905
        total += k * a - b
    for i in reversed(range(1, len(x))):
        x[i - 1] += x[i]
    return total


def swapped_buffers(x):
    a, b = x.copy(), np.zeros_like(x)
    for _ in range(7):
        b[1:] = a[:-1] + 1
        a, b = b, a
    return a, b


def generator_expressions(x):
    n = len(x)
    dot = sum(x[i] * x[n - 1 - i] for i in range(n) if x[i] > 0)
    return dot, any(v > 8 for v in x), all(v > 0 for v in x), max(abs(v) for v in x), math.prod(v for v in x)


def builtins_on_arrays(x):
    return sum(x), any(x > 5), all(x > 0), min(x), max(x[0], x[1], 0.0)


def carried_named_tuple(x):
    span = Pair(0.0, 0.0)
    for value in x:
        span = Pair(min(span.low, value), max(span.high, value))
    return span


def carried_cell_and_items(x):
    total, state, box = 0.0, {"count": 0}, [0.0, 1.0]

    def add(value):
        nonlocal total
        total += value

    for value in x:
        add(value)
        if value > 0:
            state["count"] += 1
            box[1] *= value
    return total, state, box


def break_in_unrolled_loop(x):
    for position, limit in enumerate([0.5, 1.5, 2.5, 8.5]):  # noqa: B007
        if x[3] < limit:
            break
        x = x - 1
    return x, position


def lists_made_in_arms(x):
    if x[0] > 0:  # noqa: SIM108
        result = [x[0], {"a": x[1]}]
    else:
        result = [x[2], {"a": x[3]}]
    result.append(1)
    return result


def maybe_none(x):
    best = None
    for value in x:
        if value > 0 and (best is None or value < best):
            best = value
    return best


def maybe_unbound(x):
    if x[0] > 0:
        y = x[1]
    return y


def raises_in_loop(x):
    for i in range(len(x)):
        assert x[i] != 9, "nine"
        if x[i] < -5:
            raise ValueError(f"{x[i]} is too small")
        x[i] = 0


def indexes_a_list_in_loop(x):
    weights, seen = [1, 2, 3, 4, 5, 6], []
    for k in range(6):
        for i in range(len(x)):
            x[i] += weights[k]
        seen.append(x.sum())
    return seen


def rank_grows_in_loop(x):
    for _ in range(5):
        x = x[None] * 2
    return x


def pure_loop_gives_a_size(x):
    n = 1
    while n < len(x):
        n *= 2
    return np.zeros(n) + x[0], [k * k for k in range(n)]


@pytest.mark.parametrize(
    "function",
    [
        *(if_else, boolean_operators, elif_chain, break_continue_else, while_with_continue, while_true),
        *(return_from_nested_loops, return_from_inlined_loop, zip_and_reversed, swapped_buffers),
        *(generator_expressions, builtins_on_arrays, carried_named_tuple, carried_cell_and_items),
        *(break_in_unrolled_loop, lists_made_in_arms, maybe_none, maybe_unbound, raises_in_loop),
        *(indexes_a_list_in_loop, rank_grows_in_loop, pure_loop_gives_a_size),
    ],
)
def test_one_graph_serves_every_path(function):
    assert counts(whole(function, (UP,), (DOWN,), (MIXED,))) == (1, 0)


def test_a_constant_trip_count_does_not_change_the_graph_size():
    def smooth(x, steps):
        for _ in range(steps):
            x = x * 0.5 + 1
        return x

    compiled = sw.compile(smooth, fullgraph=True)
    few, many = compiled.lower(UP, 10), compiled.lower(UP, 10**9)
    assert "scf.for" in str(many)
    assert few.op_count == many.op_count


def test_a_loop_that_reads_only_global_arrays_is_traced():
    def decay():
        x, i = UP, 0
        while i < 1000:
            x, i = x * 0.5, i + 1
        return x

    assert "scf.while" in str(whole(decay, ()).lower())


def test_many_conditions_take_linear_size():
    def source(count):
        tests = "".join(f"        if x[i] > {k} and x[i] < {k + 0.5} or x[0] == {k}: continue\n" for k in range(count))
        namespace = {}
        exec(f"def f(x):\n    for i in range(6):\n{tests}        x[i] *= 2\n    return x", namespace)
        return namespace["f"]

    small, large = (sw.compile(source(count), fullgraph=True).lower(UP).op_count for count in (4, 16))
    assert large < 5 * small


@dataclass
class Simulation:
    u: np.ndarray
    time: float = 0.0
    steps: int = 0

    def step(self):
        self.u = self.u * 0.5 + self.time
        self.time += 0.25
        self.steps += 1

    def run(self, count):
        for _ in range(count):
            self.step()


def test_a_loop_carries_attributes():
    compiled, ours, theirs = sw.compile(Simulation.run, fullgraph=True), Simulation(UP), Simulation(UP)
    for _ in range(3):
        compiled(ours, 50)
        theirs.run(50)
        np.testing.assert_allclose(ours.u, theirs.u)
        assert (ours.time, ours.steps) == (theirs.time, theirs.steps)
    assert counts(compiled) == (1, 0)
    assert "scf.for" in str(compiled.lower(ours, 50))


def test_an_error_in_a_loop_keeps_the_effects_before_it():
    def visit(x, log):
        for i in range(10):
            log["last"] = i
            x[i] = 0

    agree(visit, lambda: (vector(6), {"last": -1}), fullgraph=True)


def test_a_condition_may_guard_an_append_of_an_array():
    def positives(x):
        return [x * value for value in (x[0], x[1]) if value > 0]

    whole(positives, (MIXED,), (-MIXED,), (abs(MIXED) + 1,), (MIXED * 0,))


def test_a_long_loop_that_appends_compiles_its_body_once():
    def history(x):
        sums = []
        for _ in range(300):
            x = np.sqrt(x + 1)
            sums.append({"first": x[0]})
        return sums

    compiled = agree(history, lambda: (np.ones(50_000),), repeats=1)
    assert counts(compiled) == (1, 1)


def test_a_short_list_is_written_at_an_index_from_the_data():
    def tally(keys, scales):
        totals = [0] * 5
        for key in keys:
            totals[key] += 1
            scales[key % 2] *= 1.001
        return totals

    whole(tally, (np.arange(400) % 7 - 2, [1.0, 2.0]), (np.arange(400), [1.0, 2.0]))
