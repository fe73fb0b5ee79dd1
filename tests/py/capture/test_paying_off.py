"""A function that gains nothing is not much worse off, and is told why."""

import collections
import math
import time

import numpy as np
import pytest
from capture.harness import agree, whole

import stepwell as sw
from stepwell.frontend.execution import budget, race


@sw.disable
def pause(seconds=0.0):
    if seconds:
        time.sleep(seconds)


def fragments(x, steps, seconds):
    for _ in range(steps):
        x = x + 1
        pause()
        x = x * 2
        pause(seconds)
        x = x % 7
    pause()
    return np.cumsum(x)


def test_fragments_wait_while_the_budget_is_exhausted(monkeypatch):
    arguments = np.arange(9), 20, 0.0
    assert agree(fragments, lambda: arguments).stats.graphs >= 4
    monkeypatch.setattr(budget, "FREE_SECONDS", -100)
    # The start of the function, and what follows the loop.
    assert agree(fragments, lambda: arguments).stats.graphs == 2
    assert len(sw.explain(fragments, *arguments).graphs) >= 4


def test_time_in_python_earns_the_compiles_that_were_put_off(monkeypatch):
    monkeypatch.setattr(budget, "FREE_SECONDS", 0)
    compiled = sw.compile(fragments)
    for _ in range(100):
        assert np.array_equal(compiled(np.arange(9), 20, 0.01), fragments(np.arange(9), 20, 0.0))
        if compiled.stats.graphs >= 4:
            break
    assert compiled.stats.graphs >= 4


@pytest.mark.parametrize(
    ("compiled", "plain", "plain_laps", "is_lost"),
    [(50e-6, 30e-6, 15, True), (50e-6, 90e-6, 15, False), (50e-6, 1.0, 1, False), (0.1, 0.01, 0, False)],
)
def test_a_race_takes_few_laps_in_python(monkeypatch, compiled, plain, plain_laps, is_lost):
    now, laps, timed = [0.0], [], race.Race()
    monkeypatch.setattr(race, "_MIN_SPEEDUP", 1)
    monkeypatch.setattr(race.time, "perf_counter", lambda: now[0])
    while not timed.is_over:
        laps.append(timed.next_lap_is_plain(timed, 0.0))
        now[0] += plain if laps[-1] else compiled
    assert (sum(laps), timed.is_lost) == (plain_laps, is_lost)


def test_a_loop_that_loses_its_race_is_left_to_python(monkeypatch):
    def function(x, steps):
        for step in range(steps):
            x = np.sort(x * 3 + step) % 1001
            pause()
        return x

    monkeypatch.setattr(race, "_MIN_SPEEDUP", math.inf)
    monkeypatch.setattr(race, "_CLEAR_LEAD", math.inf)
    monkeypatch.setattr(race, "_MAX_LAP_SECONDS", math.inf)
    with pytest.warns(sw.StepwellWarning, match="a loop in .*function keeps breaking") as caught:
        agree(function, lambda: (np.arange(20_000), 700))
    assert len(caught) == 1


def test_capture_may_begin_in_the_middle_of_a_while_loop():
    def function(x):
        while x[0] < 50:
            if x[0] == 0:
                pause()
            x = x + 1
        return x

    assert agree(function, lambda: (np.zeros(3),)).stats.graphs


def test_a_none_that_would_reach_arithmetic_is_a_side_exit():
    def slope(value):
        return None if value < 0 else value * 2

    def function(x):
        return sum(math.atan2(slope(value), 1.0) for value in x)

    whole(function, (np.arange(40.0),))
    agree(function, lambda: (np.arange(40.0) - 1,))


def in_a_branch(x):
    method = np.sin if x[0] > 0 else np.cos
    return method(x)


def in_a_loop(x):
    method = np.sin
    while x[0] > 0:
        x, method = method(x) - 1, np.cos
    return x


def as_a_result(x):
    def choose():
        if x[0] > 0:
            return np.sin
        return np.cos

    return choose()(x)


@pytest.mark.parametrize(
    ("function", "subject"),
    [(in_a_branch, "an expression"), (in_a_loop, "`method`"), (as_a_result, "the result of `choose`")],
)
def test_a_reason_names_what_holds_different_objects(function, subject):
    with pytest.raises(sw.GraphBreakError, match=f"{subject} holds different objects .*; a graph chooses only"):
        sw.compile(function, fullgraph=True)(np.ones(3))


def test_a_class_that_each_call_makes_does_not_compile_the_function_each_time():
    def summary(x):
        result = collections.namedtuple("Result", ["total", "peak"])
        total, peak = result(x.sum(), x.max())
        return total / peak

    compiled = agree(summary, repeats=5)
    graphs = compiled.stats.graphs
    assert [compiled(np.arange(1.0, 5)) for _ in range(30)] == [2.5] * 30
    assert compiled.stats.graphs == graphs
    assert any("the class Result is made anew" in reason for _, reason in compiled.lower.__self__.breaks)
