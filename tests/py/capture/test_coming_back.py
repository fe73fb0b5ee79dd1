"""A loop stays in the graph although some of its iterations need Python."""

import sys

import numpy as np
import pytest
from capture.harness import agree, counts, same_story

import stepwell as sw

SEEN = []


@sw.disable
def report(*values):
    SEEN.append([np.copy(value).tolist() for value in values])


def over_a_range(u, n):
    t = 0.0
    for step in range(2, n, 3):
        if step % 100 == 0:
            report(step, t, u)
        u = u + np.roll(u, 1) % 3
        t += 0.5
    return u, t, step


def over_arrays(u, n):
    total = 0
    for k, (x, y) in enumerate(zip(np.arange(n), reversed(np.arange(n) % 7), strict=True), 5):
        total += x * y
        if k % 300 == 0:
            report(k, x, y, total)
    return total


def in_an_inner_loop(u, n):
    for row in range(n // 50):
        for column in reversed(range(50)):
            u[column % 4] += row
            if (row * 50 + column) % 701 == 0:
                report(row, column, u)


def with_a_while(u, n):
    while u[0] < n:
        u += 1
        if u[0] % 256 == 0:
            report(u)
            u[1] = 0
    return u


def only_at_the_end(u, n):
    while True:
        u = u + 1
        if u[0] > n:
            report(u)
            break
    return u


def in_a_try(u, n):
    try:
        for step in range(n):
            u += 1
            if step % 400 == 399:
                report(u)
                u[int(u[0]) // 300] = 0
    except IndexError:
        return "caught", step


def sweep(u, step):
    for k in range(len(u) * 3):
        u[k % 4] += 1
    if step % 500 == 0:
        report(step, u)


def in_a_callee(u, n):
    for step in range(n):
        sweep(u, step)


LOOPS = [over_a_range, over_arrays, in_an_inner_loop, with_a_while, only_at_the_end, in_a_try, in_a_callee]


def python_lines(function, *args):
    """How many lines of this file run as Python during the call."""
    lines = []

    def trace(frame, event, _):
        if frame.f_code.co_filename == __file__:
            lines.append(event)
            return trace

    outer = sys.gettrace()
    sys.settrace(trace)
    try:
        function(*args)
    finally:
        sys.settrace(outer)
    return len(lines)


@pytest.mark.parametrize("function", LOOPS)
def test_a_rare_call_of_python_costs_only_its_iteration(function):
    def scenario(wrap):
        SEEN.clear()
        u, fast = np.arange(4.0), wrap(function)
        return fast(u, 3000), u, SEEN[:]

    compiled = same_story(scenario)
    assert SEEN and compiled.stats.breaks == 1 and compiled.stats.graphs <= 3 and not compiled.stats.fallbacks
    assert python_lines(compiled, np.arange(4.0), 3000) * 20 < python_lines(function, np.arange(4.0), 3000)


def test_the_break_names_the_call():
    [found] = sw.explain(over_a_range, np.arange(4.0), 1000).breaks
    assert "disable" in found.reason and found.site.function_name == "over_a_range"


def test_fullgraph_refuses_such_a_loop():
    with pytest.raises(sw.GraphBreakError, match="disable"):
        sw.compile(over_a_range, fullgraph=True)(np.arange(4.0), 1000)


def test_an_iterator_that_python_shares_is_really_advanced():
    def f(x):
        numbers, total = iter(range(1000)), 0
        sw.graph_break()
        for k in numbers:
            total += x[k % 4]
            if k == 50:
                break
        return total, next(numbers)

    agree(f)


def test_python_sees_the_same_arrays_and_containers():
    kept = []

    def f(x):
        u, pair = x * 2, [x[0], x[1]]
        view = u[1:]
        for step in range(60):
            u += 1
            pair = [pair[1], pair[0] + 1]
            if step % 25 == 0:
                sw.disable(kept.append)((u, pair))
        return view, kept[-1][0] is u, kept[-1][1], pair

    agree(f)


def test_a_loop_that_exits_too_often_goes_back_to_python():
    def f(x):
        total = 0
        for step in range(3000):
            total += step
            if step % 2:
                sw.disable(abs)(total)
        return total + x

    with pytest.warns(sw.StepwellWarning, match="keeps breaking"):
        assert counts(agree(f))[1] == 1


def test_a_call_in_every_iteration_is_a_break_and_not_an_exit():
    def f(x):
        for _ in range(20):
            x = np.tanh(x)
            if x[0] < 0:
                break
            report(x)
        return x

    assert not any(segment.planned_exits for segment in agree(f).lower.__self__.segments)
