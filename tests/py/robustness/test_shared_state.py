"""What signal handlers, other threads and finalizers see of a compiled call, and what it sees of them."""

import contextlib
import gc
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


def with_a_break(sim, n):
    try:
        sim.step += 1
        sim.u += 1
        sw.graph_break()
        sim.step += 1
        sim.u += 1
        # Enough work that the break pays, so that the function stays compiled.
        for _ in range(4):
            sim.v = np.sqrt(np.abs(np.sin(sim.u) * 2 + np.cos(sim.u) / 3 - 1))
    finally:
        sim.ended = sim.step


def one_step(sim, n):
    sim.step += 1
    sim.u += 1


@pytest.mark.parametrize("function", [one_step, counted_steps, with_a_break])
def test_a_timeout_at_any_moment_of_a_short_call_loses_no_write(function):
    def handler(*_):
        raise Timeout

    compiled, sim = sw.compile(function, dynamic=True), SimpleNamespace(step=0, u=np.zeros(9), v=None, ended=0)
    for _ in range(250):
        compiled(sim, 3)
    old = signal.signal(signal.SIGALRM, handler)
    gc.disable()
    try:
        for trial in range(2000):
            sim.step = sim.u[:] = 0
            with contextlib.suppress(Timeout):
                signal.setitimer(signal.ITIMER_REAL, 2e-5 + trial * 1e-8)
                while True:
                    compiled(sim, 3)
            assert sim.step - sim.u[0] in (0, 1)
    finally:
        gc.enable()
        signal.signal(signal.SIGALRM, old)
    assert compiled.stats.graphs


def test_a_handler_that_returns_sees_the_objects_as_they_are():
    compiled, sim, seen = sw.compile(counted_steps), SimpleNamespace(step=0, u=np.zeros(9)), []

    def save(*_):
        seen.append((sim.step, sim.u[0]))
        if sum(u > 1000 for _, u in seen) == 3:
            raise Timeout

    old = signal.signal(signal.SIGVTALRM, save)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.05, 0.05)
    try:
        with pytest.raises(Timeout):
            compiled(sim, FOREVER)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        assert signal.signal(signal.SIGVTALRM, old) is save
    assert all(step - u in (0, 1) for step, u in seen) and sim.step > 10**6


def saves_when_asked(u, control):
    for _ in range(FOREVER):
        u += 1
        if control.is_asked:
            control.save()


LIMIT = 1e15


def up_to_a_global(u, control):
    while u[0] < LIMIT:
        u += 1
    control.save()


def waits_in_an_inner_loop(u, control):
    for _ in range(len(u)):
        while control.level < 5:
            u += 1
    control.save()


@pytest.mark.parametrize("function", [saves_when_asked, up_to_a_global, waits_in_an_inner_loop])
def test_a_loop_sees_what_a_handler_changes(function, monkeypatch):
    def save():
        raise Timeout

    def ask():
        if u[0]:
            control.is_asked, control.level = True, 5
            monkeypatch.setitem(globals(), "LIMIT", 0.0)

    u, control = np.zeros(9), SimpleNamespace(is_asked=False, level=0, save=sw.disable(save))
    with timing_out(0.05, ask), pytest.raises(Timeout):
        (compiled := sw.compile(function))(u, control)
    assert compiled.stats.graphs and u[0] > 10**5


def test_another_thread_sees_a_loops_progress():
    def work(sim):
        while not sim.is_done:
            sim.step += 1
            sim.u += 1

    sim, compiled = SimpleNamespace(step=0, u=np.zeros(9), is_done=False), sw.compile(work, fullgraph=True)
    (worker := threading.Thread(target=compiled, args=[sim], daemon=True)).start()
    deadline = time.monotonic() + 30
    while sim.step < 10**6 and time.monotonic() < deadline:
        time.sleep(0.005)
    seen, sim.is_done = sim.step, True
    worker.join(30)
    assert seen >= 10**6 and sim.step == sim.u[0] and not worker.is_alive()


class Slotted:
    __slots__ = ("count",)


def test_threads_lose_no_increment():
    def f(x):
        nonlocal calls
        state.count += 1
        tally["calls"] -= 2
        boxed[1] += 0.5
        calls += 1
        slotted.count += 1
        return np.sort(x)

    calls, state, tally, boxed, slotted = 0, SimpleNamespace(count=0), {"calls": 0}, [0, 0.0], Slotted()
    compiled, slotted.count = sw.compile(f, fullgraph=True), 0
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(compiled, [np.arange(3000.0)[::-1]] * 1000))
    assert (calls, state.count, tally["calls"], boxed[1], slotted.count) == (1000, 1000, -2000, 500, 1000)


def too_large(sim, n):
    sim.step += 1
    sim.u += 1
    try:
        return np.sort(np.ones(n) * sim.u[0])[1]
    finally:
        sim.ended = True


def computed_too_large(sim, n):
    return too_large(sim, int(sim.u[0] + 1) * n)


@pytest.mark.parametrize("function", [too_large, computed_too_large])
def test_after_a_memory_error_arrays_and_objects_agree(function):
    compiled, sim = sw.compile(function, dynamic=True), SimpleNamespace(step=0, u=np.zeros(9), ended=False)
    assert compiled(sim, 5) == 1 and (compiled.stats.graphs, compiled.stats.breaks) == (1, 0)
    sim.ended = False
    with pytest.raises(MemoryError):
        compiled(sim, 10**14)
    assert sim.step == sim.u[0] == 2 and sim.ended
