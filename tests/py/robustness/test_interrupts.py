"""Ctrl-C, and other signals, during compiled loops."""

import contextlib
import os
import signal
import subprocess
import threading
import time

import numpy as np
import pytest

import stepwell as sw

FOREVER = 10**15


def counting(progress, n):
    x = 0.5
    for iteration in range(n):
        x = 3.9 * x * (1 - x)
        progress[0], progress[1] = iteration, x


def waiting(progress, n):
    while progress[0] < n:
        progress[0] += 1


def nested(progress, n):
    for _ in range(n):
        for k in range(len(progress)):
            progress[k] += 1


def inner_is_long(progress, n):
    for _ in range(len(progress)):
        for iteration in range(n, 0, -3):
            progress[iteration % 2] += 1


def heavy_turns(progress, n):
    field = np.ones(2_000_000)
    for _ in range(n):
        field[:] = np.sin(field) + 1
        progress[0] += field[5]


def sorting(progress, n):
    values = np.sin(np.arange(100_000))
    for _ in range(n):
        values[:] = np.sin(np.sort(values) * 999)
        progress[0] += abs(values[5])


@contextlib.contextmanager
def signalled(progress, number=signal.SIGINT):
    """Sends the signal to this process once the loop is under way, and checks that it soon takes effect."""
    sent = []

    def send():
        while not progress.any():
            time.sleep(0.01)
        sent.append(time.process_time())
        os.kill(os.getpid(), number)

    progress[:] = 0
    (sender := threading.Thread(target=send, daemon=True)).start()
    yield
    sender.join()
    assert time.process_time() - sent[0] < 1


@contextlib.contextmanager
def handling(number, handler):
    old = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, old)


@pytest.fixture(autouse=True)
def _as_in_a_terminal():
    with handling(signal.SIGINT, signal.default_int_handler):
        yield


@pytest.mark.parametrize("function", [counting, waiting, nested, inner_is_long, heavy_turns, sorting])
def test_ctrl_c_ends_a_loop_and_keeps_its_writes(function):
    compiled, progress = sw.compile(function, fullgraph=True, dynamic=True), np.zeros(9)
    with signalled(progress), pytest.raises(KeyboardInterrupt):
        compiled(progress, FOREVER)
    assert progress.any()
    compiled(got := np.zeros(9), 2)
    function(want := np.zeros(9), 2)
    np.testing.assert_allclose(got, want, rtol=1e-6)


@pytest.mark.parametrize("step", [1, 7, -3, 2**50])
def test_strips_take_every_iteration_once(step):
    def checksum(start, stop, step):
        total = 0
        for k in range(start, stop, step):
            total = (total * 31 + k % 1009) % 1_000_003
        return total

    compiled = sw.compile(checksum, fullgraph=True, dynamic=True)
    for iterations in (-2, 0, 1, 5) + (65_535, 65_536, 65_537, 200_001) * (step < 2**50):
        assert compiled(11, 11 + iterations * step, step) == checksum(11, 11 + iterations * step, step)


def test_a_handler_that_returns_lets_the_loop_go_on():
    def until_told(progress, n):
        while progress[0] < n:
            progress[0] += 1
            if progress[0] % 1e6 == 0:
                progress[1] += 1

    compiled, progress, seen = sw.compile(until_told, fullgraph=True), np.zeros(2), []

    def handler(number, frame):
        seen.append(progress[0])
        if len(seen) == 2:
            raise TimeoutError("enough")
        threading.Timer(0.05, os.kill, (os.getpid(), number)).start()

    with handling(signal.SIGINT, handler), signalled(progress), pytest.raises(TimeoutError, match="enough"):
        compiled(progress, FOREVER)
    assert 0 < seen[0] < seen[1] == progress[0]


def test_only_the_main_thread_is_interrupted():
    compiled, ours, theirs = sw.compile(waiting, fullgraph=True, dynamic=True), np.zeros(1), np.zeros(1)
    compiled(ours, 5)
    start = time.process_time()
    compiled(ours, 10**7)
    iterations = int(10**7 * 0.6 / (time.process_time() - start))
    (other := threading.Thread(target=compiled, args=(theirs, iterations))).start()
    with signalled(ours), pytest.raises(KeyboardInterrupt):
        compiled(ours, FOREVER)
    other.join()
    assert theirs[0] == iterations


class Ledger:
    def __init__(self):
        self.iterations, self.notes = 0, []

    def __enter__(self):
        self.notes.append("entered")

    def __exit__(self, kind, error, traceback):
        self.notes.append(kind)


@contextlib.contextmanager
def noted(ledger):
    ledger.notes.append("entered")
    try:
        yield
    finally:
        ledger.notes.append(ledger.iterations)


def tally(ledger, progress, n):
    for _ in range(n):
        ledger.iterations += 1
        progress[0] += 1


def with_finally(ledger, progress, n):
    field, head = np.zeros(3), progress[:2]
    try:
        for iteration in range(n):  # noqa: B007
            field = field + 1
            ledger.iterations += 1
            progress[0] += 1
    finally:
        head[1] = field[2]
        ledger.notes += [iteration + 1, field[0]]


def with_exit(ledger, progress, n):
    with ledger, np.errstate(all="ignore"):
        tally(ledger, progress, n)


def with_generator(ledger, progress, n):
    with noted(ledger):
        tally(ledger, progress, n)


def with_except(ledger, progress, n):
    total = 0
    try:
        while total < n:
            for _ in range(n):
                total += 1
                progress[0] += 1
    except KeyboardInterrupt:
        return total


def in_a_callee(ledger, progress, n):
    doubled = progress * 2
    return [doubled.sum(), with_except(ledger, progress, n), "went on"]


def in_each_turn(ledger, progress, n):
    for epoch in range(10, 1000, 100):
        try:
            tally(ledger, progress, n if epoch == 210 else 0)
        except KeyboardInterrupt:
            ledger.notes.append(epoch)
        progress[1] += 1


def with_fallback(ledger, progress, n):
    try:
        for _ in range(n):
            progress[0] += np.linalg.pinv(np.eye(2) + 0 * progress[1])[0, 0]
            ledger.iterations += 1
    except KeyboardInterrupt:
        return ledger.iterations


def interrupted(function, **options):
    """The result or the error's class, the ledger, the array, and the function's counts."""
    compiled, ledger, progress = sw.compile(function, dynamic=True, **options), Ledger(), np.zeros(2)
    with signalled(progress):
        try:
            outcome = compiled(ledger, progress, FOREVER)
        except KeyboardInterrupt:
            outcome = KeyboardInterrupt
    return outcome, ledger, progress.tolist(), compiled.stats


def test_a_finally_sees_the_variables_and_objects_of_the_last_iteration():
    outcome, ledger, progress, _ = interrupted(with_finally, fullgraph=True)
    assert (outcome, [*ledger.notes, *progress]) == (KeyboardInterrupt, [ledger.iterations] * 4)


def test_a_with_is_left():
    outcome, ledger, progress, _ = interrupted(with_exit, fullgraph=True)
    assert (outcome, ledger.notes, ledger.iterations) == (
        KeyboardInterrupt,
        ["entered", KeyboardInterrupt],
        progress[0],
    )


def test_a_generators_with_is_entered_by_python():
    outcome, ledger, progress, stats = interrupted(with_generator)
    assert (outcome, ledger.notes) == (KeyboardInterrupt, ["entered", progress[0]]) and stats.graphs


def test_an_except_takes_it_and_the_callers_go_on():
    outcome, _, progress, _ = interrupted(in_a_callee, fullgraph=True)
    assert outcome == [0, progress[0], "went on"]


def test_a_loop_that_only_ctrl_c_ends():
    def endless(ledger, progress, n):
        try:
            while True:
                ledger.iterations += 1
                progress[0] += 1
        except KeyboardInterrupt:
            return "stopped"

    outcome, ledger, progress, stats = interrupted(endless, fullgraph=True)
    assert (outcome, ledger.iterations, stats.graphs) == ("stopped", progress[0], 1)


def test_the_loop_around_an_except_goes_on():
    outcome, ledger, progress, stats = interrupted(in_each_turn)
    assert (outcome, ledger.notes, progress) == (None, [210], [ledger.iterations, 10])
    assert (stats.graphs, stats.breaks) == (1, 0)


def test_an_interrupted_fallback_reaches_the_handler():
    # An interrupt inside NumPy's own `errstate` can leave that in force.
    with np.errstate():
        outcome, _, progress, stats = interrupted(with_fallback)
    assert (outcome, stats.graphs, stats.breaks) == (progress[0], 1, 0)


@pytest.mark.parametrize("function", [with_finally, with_exit, in_a_callee])
def test_handlers_change_nothing_without_a_signal(function):
    def outcome(function):
        return function(ledger := Ledger(), progress := np.zeros(2), 7), vars(ledger), progress.tolist()

    assert outcome(sw.compile(function, dynamic=True, fullgraph=True)) == outcome(function)


def test_a_loop_after_the_try_is_outside_it():
    def later(ledger, progress, n):
        with_except(ledger, np.zeros(1), 100)
        waiting(progress, n)

    assert interrupted(later, fullgraph=True)[0] is KeyboardInterrupt


def test_a_lock_is_released():
    def locked(lock, progress, n):
        with lock:
            for iteration in range(n):
                progress[0] = iteration

    compiled, lock, progress = sw.compile(locked), threading.Lock(), np.zeros(1)
    with signalled(progress), pytest.raises(KeyboardInterrupt):
        compiled(lock, progress, FOREVER)
    assert compiled.stats.graphs == 1 and not lock.locked()


@pytest.fixture(scope="module")
def exported():
    return sw.export(lambda progress, n: waiting(progress, n[0]), (np.zeros(1), np.ones(1)))


def test_a_loaded_program_is_interrupted(exported, tmp_path):
    exported.save(tmp_path / "loop.swp")
    progress = np.zeros(1)
    with signalled(progress), pytest.raises(KeyboardInterrupt):
        sw.load(tmp_path / "loop.swp")(progress, np.array([np.inf]))


def test_c_callers_cancel(exported, tmp_path):
    exported.save_c(tmp_path / "loop")
    (tmp_path / "main.c").write_text(r"""
        #include <signal.h>
        #include <stdio.h>
        #include <unistd.h>
        #include "loop.h"
        static stepwell_context context;
        static void stop(int number) { stepwell_set_cancel(&context, number); }
        int main(void) {
            double progress = 0, n = 1e15;
            stepwell_context_init(&context, 1);
            signal(SIGALRM, stop);
            ualarm(50000, 0);
            puts(loop_error(loop_run(&context, &progress, &n)));
            stepwell_set_cancel(&context, 0);
            n = progress + 1e6;
            puts(loop_error(loop_run(&context, &progress, &n)));
            return progress != n;
        }""")
    subprocess.run(["gcc", "main.c", "loop.o", "-lm", "-pthread"], cwd=tmp_path, check=True)
    assert subprocess.check_output([tmp_path / "a.out"], text=True, timeout=60) == "cancelled\nno error\n"
