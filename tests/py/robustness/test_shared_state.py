"""What signal handlers, other threads and finalizers see of a compiled call, and what it sees of them."""

import contextlib
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import stepwell as sw

FOREVER = 10**15


class Timeout(Exception):
    pass


@contextlib.contextmanager
def timing_out(cpu_seconds, is_under_way=lambda: True):
    unraised = [Timeout]

    def handler(*_):
        if is_under_way() and unraised:
            raise unraised.pop()

    old = signal.signal(signal.SIGVTALRM, handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, cpu_seconds, cpu_seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, old)


def counted_steps(sim, n):
    for _ in range(n):
        sim.step += 1
        sim.u += 1


def long_inner_loop(sim, n):
    for _ in range(len(sim.u)):
        sim.step += 1
        for k in range(n):
            sim.u[k % 9] = sim.step


def counted_before(sim, n):
    sim.step += 1
    while sim.u[8] < n:
        sim.u[8] += 1
        sim.u[0] = 1


@pytest.mark.parametrize("function", [counted_steps, long_inner_loop, counted_before])
def test_after_a_timeout_arrays_and_objects_agree(function):
    compiled = sw.compile(function, fullgraph=True, dynamic=True)
    sim = SimpleNamespace(u=np.zeros(9), step=0)
    with timing_out(0.02, sim.u.any), pytest.raises(Timeout):
        compiled(sim, FOREVER)
    assert sim.u[0] == sim.step > 0 and compiled.stats.graphs == 1


def test_an_interrupted_draw_is_not_made_again():
    def f(sim, n):
        for _ in range(n):
            sim.step += 1
            sim.u += sim.rng.random(50_000)

    compiled = sw.compile(f, dynamic=True)
    ours, theirs = (SimpleNamespace(step=0, u=np.zeros(50_000), rng=np.random.default_rng(0)) for _ in range(2))
    with timing_out(0.004, lambda: ours.u[0]), pytest.raises(Timeout):
        compiled(ours, FOREVER)
    f(theirs, ours.step)
    assert np.array_equal(ours.u, theirs.u) and not compiled.stats.breaks


def test_a_handler_sees_its_variables_after_a_loop_that_has_ended_by_break():
    def f(n):
        x, i, last = 0.5, 0, np.zeros(1000)
        try:
            while True:
                x, i = 3.9 * x * (1 - x), i + 1
                if i >= n:
                    break
                last = np.full(1000, x) if i % 1_000_000 == 0 else last
        except Timeout:
            return last[:2]
        return x, i

    compiled = sw.compile(f, dynamic=True, fullgraph=True)
    compiled(5)
    with timing_out(0.008):
        got = compiled(30_000_001)
    assert got[0] == got[1] and 0.01 < got[0] < 1


@pytest.fixture(scope="module")
def many():
    return np.random.default_rng(0).random(8_000_000)


def test_a_timeout_during_array_code_reaches_its_handler(many):
    def f(x):
        stage = "sorting"
        try:
            return np.sort(-np.sort(x))[0]
        except Timeout:
            return stage

    compiled = sw.compile(f, fullgraph=True)
    assert compiled(many) < 0
    with timing_out(0.004):
        assert compiled(many) == "sorting"


def test_a_timeout_during_array_code_loses_no_write_to_an_object(many):
    def f(state, x):
        state.begun += 1
        state.least[0] = np.sort(-np.sort(x))[0]

    compiled, state = sw.compile(f, fullgraph=True, dynamic=True), SimpleNamespace(begun=0, least=np.zeros(1))
    compiled(state, many)
    with timing_out(0.004), pytest.raises(Timeout):
        compiled(state, many)
    assert state.begun == 2


def until_set(u, control):
    while not control.stop.is_set():
        u += 1
    return "stopped"


def until_told(u, control):
    for _ in range(FOREVER):
        u += 1
        if control.orders:
            return "stopped"


def in_an_inner_loop(u, control):
    for _ in range(len(u)):
        while control.is_running and u[0] < FOREVER:
            u += 1
    return "stopped"


def up_to_a_limit(u, control):
    while u[0] < control.limit:
        u += 1
    return "stopped"


def sets_the_flag_first(u, control):
    control.is_running = True
    while control.is_running:
        u += 1
    return "stopped"


def may_clear_the_flag(u, control):
    while control.is_running:
        u += 1
        if u[0] > FOREVER:
            control.is_running = False
    return "running again" if control.is_running else "stopped"


def flag_in_an_array(u, control):
    while not control.flags[1]:
        u += 1
    return "stopped"


STOPPED = [until_set, until_told, in_an_inner_loop, up_to_a_limit, may_clear_the_flag, flag_in_an_array]


@pytest.mark.parametrize("function", [*STOPPED, sets_the_flag_first])
@pytest.mark.parametrize("is_in_a_worker", [False, True])
def test_a_loop_sees_what_another_thread_changes(function, is_in_a_worker):
    control = SimpleNamespace(stop=threading.Event(), orders=[], is_running=True, limit=1e15, flags=np.zeros(2, bool))
    compiled, u = sw.compile(function, fullgraph=function in STOPPED), np.zeros(9)

    def stop():
        deadline = time.monotonic() + 30
        while not u[0] and time.monotonic() < deadline:
            time.sleep(0.005)
        control.stop.set()
        control.orders.append("stop")
        control.is_running, control.limit, control.flags[1] = False, 0.0, True

    def run():
        assert compiled(u, control) == "stopped"

    here, there = (stop, run) if is_in_a_worker else (run, stop)
    (other := threading.Thread(target=there, daemon=True)).start()
    here()
    other.join(30)
    assert not other.is_alive() and compiled.stats.graphs >= 1 and (u == u[0]).all()


def test_threads_take_each_item_once():
    todo, by_name = [np.full(300_000, float(k)) for k in range(8)], {"job": np.ones(300_000)}

    @sw.compile
    def work():
        x = todo.pop()
        y = by_name.pop("job", x)
        return x[0], y is not x, np.sort(np.sin(x + y))[0]

    with ThreadPoolExecutor(4) as pool:
        done = list(pool.map(lambda _: work(), range(8)))
    assert sorted(each[0] for each in done) == [*range(8)] and sum(each[1] for each in done) == 1
    assert work.stats.graphs


def test_assigning_an_item_leaves_the_others_alone():
    results = [None, None]

    def meddling(graph, _):
        def run(*inputs):
            results[1] = "theirs"
            return graph(*inputs)

        return run

    def f(x):
        results[0] = x.sum()

    sw.compile(f, backend=meddling, fullgraph=True)(np.ones(3))
    assert results == [3, "theirs"]


class Offset:
    def __init__(self, x):
        self.x = x
        x += 1

    def __del__(self):
        self.x -= 1


def discarded(x, box):
    Offset(x)
    return x * 2


def deleted(x, box):
    offset = Offset(x)
    y = x * 2
    del offset
    return y + x


def rebound(x, box):
    offset = Offset(x)
    y = x * 2
    offset = None
    return y + x, offset


def in_an_attribute(x, box):
    box.offset = Offset(x)
    sw.graph_break()
    y = x * 2
    box.offset = None
    return y + x


@pytest.mark.parametrize("function", [discarded, deleted, rebound, in_an_attribute])
def test_a_finalizer_runs_when_the_last_reference_goes(function):
    compiled = sw.compile(function)
    for _ in range(2):
        np.testing.assert_equal(compiled(np.ones(3), SimpleNamespace()), function(np.ones(3), SimpleNamespace()))
    assert compiled.stats.graphs
