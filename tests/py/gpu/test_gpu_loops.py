"""Scalar loops: independent iterations are a grid, and any others keep their order."""

import math
import signal
import threading

import numpy as np
import pytest
from devices import DEVICE, assert_on_device, both_orders, families, numbers, on_device
from promise import assert_equal, assert_same_call
from ptxas import assembled

import stepwell as sw

DYNAMIC = pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])


def laplacian(x, out):
    for i in range(1, x.shape[0] - 1):
        for j in range(1, x.shape[1] - 1):
            out[i, j] = x[i - 1, j] + x[i + 1, j] + x[i, j - 1] + x[i, j + 1] - 4 * x[i, j]


def upper_triangle(x, out):
    for i in range(len(x)):
        scale = x[i, i]
        for j in range(i, x.shape[1], 2):
            out[i, j] += scale * x[i, j]


def row_recurrences(x, out):
    count = 0
    for i in range(len(x)):
        count += 3
        for j in range(1, x.shape[1]):
            out[i, j] = out[i, j - 1] / 2 + x[i, j] + count
    return count


def escape_times(x, out):
    for i in range(len(x)):
        for j in range(x.shape[1]):
            z, steps = 0.0, 0
            while abs(z) < 2 and steps < 30:
                z, steps = z * z + x[i, j], steps + 1
            out[i, j] = steps


def sweeps(x, out):
    for i in range(1, len(x)):
        for j in range(1, x.shape[1]):
            out[i, j] = out[i - 1, j - 1] + x[i, j]


@DYNAMIC
@pytest.mark.parametrize("function", [laplacian, upper_triangle, row_recurrences, escape_times, sweeps])
def test_independent_iterations_are_a_grid(function, dynamic):
    args = numbers(37, 70, dtype=np.float64), np.ones((37, 70))
    compiled = assert_on_device(function, *args, dynamic=dynamic, agree=assert_equal)
    assert "grid" in families(compiled, *args)
    assert compiled.stats.launches == 36 if function is sweeps else compiled.stats.launches in (1, 3)
    assembled(compiled.lower(*args).ir("ptx"), ["sm_80"])


def test_dependent_iterations_keep_their_order():
    def f(x, at):
        for i in range(1, len(x)):
            x[i] += x[i - 1]
        for i in range(len(at)):
            x[at[i]] = x[at[i]] / 2 + i

    args = numbers(300), np.arange(300) % 7
    assert "grid" not in families(assert_on_device(f, *args, agree=assert_equal), *args)


def test_a_distance_that_is_known_only_at_run_time_decides_there():
    def f(x, distance):
        for i in range(100):
            x[i + distance] = x[i] + 1

    compiled = on_device(f, dynamic=True)
    for _ in both_orders():
        for distance in (100, 7, 150):
            assert_same_call(compiled, f, np.zeros(300), distance)
    assert "grid" in families(compiled, np.zeros(300), 100)


@pytest.mark.parametrize("fault", ["none", "index", "domain", "both"])
def test_a_grid_stops_where_python_does(fault):
    def f(x, at, out):
        for i in range(len(x)):
            for j in range(x.shape[1]):
                out[i, j] += math.sqrt(x[i, at[i, j]])

    x, at, compiled = abs(numbers(40, 50, dtype=np.float64)), np.arange(2000).reshape(40, 50) % 50, on_device(f)
    if fault in ("index", "both"):
        at[[17, 30], [33, 2]] = 50
    if fault in ("domain", "both"):
        x[17, 20] = -1
    for _ in both_orders():
        assert_same_call(compiled, f, x, at, np.ones((40, 50)))
    assert {"dry_run", "grid"} <= {*families(compiled, x, at, x.copy())}


def test_a_check_of_what_an_iteration_has_stored_is_not_left_to_a_dry_run():
    def f(x, at, out):
        for i in range(len(x)):
            at[i] += 30
            out[i] = x[at[i]]

    assert_same_call(on_device(f), f, numbers(50), np.arange(50), np.zeros(50))


def test_an_interrupt_reaches_the_finally_around_a_loop():
    def f(x, saved, steps):
        try:
            for _ in range(steps):
                x += np.roll(x, 1) * 0 + 1
        finally:
            saved.append(x[0])

    def time_out(*_):
        raise TimeoutError

    compiled, x, saved = sw.compile(f, backend=DEVICE), np.zeros(8), []
    compiled(x, saved, 300)
    previous = signal.signal(signal.SIGALRM, time_out)
    signal.setitimer(signal.ITIMER_REAL, 1)
    with pytest.raises(TimeoutError):
        compiled(x, saved, 10**12)
    signal.signal(signal.SIGALRM, previous)
    assert saved == [300, x[0]]


def test_another_thread_ends_a_loop():
    def f(x, stop):
        steps = 0
        while x.sum() < 1e15 and not stop.is_set():
            x += 1
            steps += 1
        return steps

    x, stop = np.zeros(8), threading.Event()
    threading.Timer(1, stop.set).start()
    assert sw.compile(f, backend=DEVICE)(x, stop) == x[0]
