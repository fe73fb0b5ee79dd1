"""Scratch memory follows the buffers that are live, and the threads that need it."""

import threading

import numpy as np
import pytest
from promise import assert_same_call

import stepwell as sw
from stepwell.frontend.execution.entry import CALLS_BEFORE_SHORTCUT
from stepwell.frontend.tracing.finished import launcher
from stepwell.runtime import context

STATE = np.random.default_rng(0).integers(0, 99, 140_000)
COUNTS = np.array([3, 0, 1, 2, 0, 0, 5, 1])


@pytest.fixture
def used(monkeypatch):
    """The context of the calls that follow, which has no scratch memory yet."""
    sw.compile(lambda x: -x, fullgraph=True)(np.ones(1))
    monkeypatch.setattr(context, "_idle", [made := context.Context()])
    return made


def mixed(u, count):
    for _ in range(count):
        u = u + u[::-1] // 2 - 3
    return u


def in_a_row(u, *counts):
    for count in counts:
        u = mixed(u, count)
    return u.sum()


def inside_a_loop(u, *counts):
    for _ in range(counts[0]):
        for count in counts[1:]:
            u = mixed(u, count)
    return u.sum()


def updated_in_place(u, *counts):
    for count in counts:
        for _ in range(count):
            u = u * 3 + 1
        u = mixed(u, count)
    return u.sum()


def leapfrog(u, *counts):
    before = u * 2
    for count in counts:
        for _ in range(count):
            before, u = u, u[::-1] - before
    return (u - before).sum()


def some_are_kept(u, *counts):
    states = [u]
    for count in counts:
        states.append(mixed(states[-1], count))
    return (states[1] + 2 * states[4] + 3 * states[-1]).sum()


def unrelated(u, *counts):
    states = [mixed(u, count + 1) for count in counts]
    return sum(k * state for k, state in enumerate(states, 1)).sum()


@pytest.mark.parametrize(
    ("function", "buffers"),
    [(in_a_row, 3), (inside_a_loop, 4), (updated_in_place, 4), (leapfrog, 5), (some_are_kept, 5), (unrelated, 9)],
)
def test_loops_in_a_row_share_their_buffers(function, buffers, used):
    compiled = sw.compile(function, fullgraph=True, dynamic=function is in_a_row)
    # Counts from the data keep every loop in the graph, and a loop that does not run passes its buffer on.
    for counts in (COUNTS + 1, COUNTS, COUNTS[::-1], COUNTS * 0):
        assert_same_call(compiled, function, STATE, *counts)
    assert STATE.nbytes < used.fields.scratch_bytes < (buffers + 0.5) * STATE.nbytes


def in_a_thread(work):
    (thread := threading.Thread(target=work)).start()
    thread.join()


def test_scratch_goes_when_its_thread_ends(used):
    median, seen = sw.compile(lambda x: np.median(x), fullgraph=True), []
    in_a_thread(lambda: seen.extend([median(STATE), used.fields.scratch_bytes]))
    assert seen[0] == np.median(STATE) and seen[1] >= STATE.nbytes
    assert used.fields.scratch_bytes == 0
    # What this thread needs stays, whoever else uses it.
    median(STATE)
    in_a_thread(lambda: median(STATE))
    assert used.fields.scratch_bytes == seen[1]


def test_scratch_that_is_in_use_passes_to_the_thread_that_uses_it(used):
    median, has_grown, may_end = sw.compile(lambda x: np.median(x), fullgraph=True), *(threading.Event() for _ in "ab")
    (first := threading.Thread(target=lambda: (median(STATE), has_grown.set(), may_end.wait()))).start()
    has_grown.wait()
    seen = []

    def outlive_the_first():
        call = context.acquire()
        may_end.set()
        first.join()
        context.release(call)
        seen.append(call.fields.scratch_bytes)

    in_a_thread(outlive_the_first)
    assert seen[0] >= STATE.nbytes and used.fields.scratch_bytes == 0


def test_a_shortcuts_scratch_goes_with_its_thread_too():
    x, seen = STATE[:2000], []
    median = sw.compile(lambda x: np.median(x), fullgraph=True)
    for _ in range(CALLS_BEFORE_SHORTCUT + 2):
        median(x)
    host = launcher._host()
    host._drop_scratch(host.spare)
    in_a_thread(lambda: seen.extend([median(x), host.spare.fields.scratch_bytes]))
    assert seen[0] == np.median(x) and seen[1] >= x.nbytes
    assert host.spare.fields.scratch_bytes == 0 and median(x) == seen[0]
