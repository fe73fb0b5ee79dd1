"""A function that is called often takes a native shortcut, which must do all that the guards and the launcher do."""

import contextlib
import gc
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from promise import assert_equal

import stepwell as sw
from stepwell.frontend.execution.entry import CALLS_BEFORE_SHORTCUT
from stepwell.frontend.tracing.finished import launcher
from stepwell.runtime import context, threads
from stepwell.runtime.shortcut.table import Shared

X = np.arange(6.0).reshape(2, 3)


def hot(function, *args, **options):
    compiled = sw.compile(function, fullgraph=True, **options)
    # The first call through a shortcut only renews its context, if an earlier test has changed the number of threads.
    for _ in range(CALLS_BEFORE_SHORTCUT + 1):
        compiled(*args)
    return compiled


@contextlib.contextmanager
def without_launcher():
    entered = []
    sys.setprofile(lambda frame, event, _: entered.append(frame.f_code.co_filename))
    try:
        yield
    finally:
        sys.setprofile(None)
    assert "<stepwell launcher>" not in entered


@pytest.mark.parametrize("dynamic", [False, True])
def test_arguments_and_results_of_each_kind(dynamic):
    def mixed(x, y, scale, small, count):
        return x * scale + small, y.T + count, x, x.sum(), (x > 1).any(), float(y[0, 1]), int(x[1, 1]), len(x), None

    x, y = np.asfortranarray(X), np.arange(24, dtype=np.int16).reshape(2, 12)[:, ::4]
    compiled = hot(mixed, x, y, 0.5, np.float32(2), 3, dynamic=dynamic)
    arguments = (x * 2, y, 1.5, np.float32(-1), 7) if dynamic else (x * 2, y, 0.5, np.float32(4), 3)
    with without_launcher():
        got = compiled(*arguments)
    assert_equal(got, mixed(*arguments))
    assert got[2] is arguments[0] and got[0].flags.f_contiguous and got[0].flags.writeable


@pytest.mark.parametrize(
    "other", [X.astype(np.int64), X.T.copy(), np.asfortranarray(X), X[:1], X.ravel(), X[::-1], 2.5, np.array(3.0)]
)
def test_other_arguments_do_not_take_it(other):
    assert_equal(hot(lambda x: x * 2 + 1, X)(other), other * 2 + 1)


def test_writes_need_arrays_that_are_writeable_and_apart():
    def shift(out, x):
        out[:] = x[::-1] + 1

    compiled, memory, expected = hot(shift, np.zeros(4), np.zeros(4)), np.arange(8.0), np.arange(8.0)
    with without_launcher():
        compiled(memory[:4], memory[4:])
    compiled(memory[:4], memory[3:7])
    shift(expected[:4], expected[4:])
    shift(expected[:4], expected[3:7])
    assert_equal(memory, expected)
    memory.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        compiled(memory[:4], np.zeros(4))


def test_errors_are_raised_and_nothing_leaks():
    compiled, good, bad = hot(lambda x, k: (x[k] * 2, x), X, np.array([1])), np.array([0]), np.array([5])
    held = [X, X.dtype, good, bad]
    counts = [*map(sys.getrefcount, held)]
    with without_launcher():
        for _ in range(50):
            with pytest.raises(IndexError, match="index 5 is out of bounds"):
                compiled(X, bad)
            assert compiled(X, good)[0].tolist() == [[0, 2, 4]]
    gc.collect()
    assert all(now - before < 10 for now, before in zip(map(sys.getrefcount, held), counts, strict=True))


def test_it_counts_its_threads_again(monkeypatch):
    compiled = hot(lambda x: x + 1, X)
    for count in (3, 1):
        monkeypatch.setenv("STEPWELL_NUM_THREADS", "3")
        threads.set_limit(count)
        assert_equal(compiled(X), X + 1)
        assert launcher._host().spare.fields.workers == count
    with without_launcher():
        compiled(X)
    monkeypatch.undo()
    threads.set_limit(threads.MAX_WORKERS)


def test_threads_share_it():
    compiled, wrong = hot(lambda x: (x * x).sum(), np.ones(500)), []

    def work(x):
        wrong.extend(1 for _ in range(2000) if compiled(x) != 500 * x[0] ** 2)

    workers = [threading.Thread(target=work, args=(np.full(500, k + 0.0),)) for k in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        for worker in workers:
            step(worker)
    assert not wrong and launcher._host().words[Shared.SPARE]


def test_an_interrupt_while_the_context_is_renewed_loses_no_write(monkeypatch):
    def step(sim):
        sim.u[0] += 1
        sim.step = sim.u[0]

    def interrupt(used):
        raise KeyboardInterrupt

    sim = SimpleNamespace(step=0, u=np.zeros(3))
    compiled, host = hot(step, sim), launcher._host()
    host.words[Shared.CLAIMED_BYTES] = -1
    monkeypatch.setattr(context, "release", interrupt)
    with pytest.raises(KeyboardInterrupt):
        compiled(sim)
    host._lend(host.spare)
    assert sim.step == sim.u[0] == CALLS_BEFORE_SHORTCUT + 2
