"""Loops across lanes and threads keep the promise. `fuzz_loops.py` is the long run of generated ones."""

import ctypes
import math
import mmap
import os
import re
import shutil
import signal
import subprocess
import threading
import time

import hypothesis
import numpy as np
import pytest
from fuzzing import loops
from fuzzing.generator import SETTINGS
from promise import assert_same_call
from spread_programs import PROGRAMS, arguments

import stepwell as sw
from stepwell.passes import pipelines
from stepwell.runtime import cpus

CROSS_COMPILER, EMULATOR = "aarch64-linux-gnu-gcc", ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]


def spread(function, *args, lanes=True, threads=False):
    """The compiled function, which has a fast version of that kind."""
    compiled = sw.compile(function, fullgraph=True)
    # With narrower vectors than these, the cost model rightly keeps some of the loops scalar.
    text = pipelines.text_at("vector", compiled.lower(*args).simplify().located_text, "x86-64-v4")
    assert "@stepwell_turns" in text
    assert not lanes or re.search(r"vector<\d+xf64>", text.partition("private @stepwell_turns")[2])
    assert not threads or "atomicrmw" in text
    return compiled


def expected(program):
    program(*(given := arguments()))
    return given[-1]


@pytest.mark.parametrize("program", PROGRAMS)
def test_every_bit_is_pythons(program):
    spread(program, *arguments())(*(given := arguments()))
    np.testing.assert_array_equal(given[-1], expected(program))


def all_programs(x, q, out):
    for number, program in enumerate(PROGRAMS):
        program(x, q, out[number])


_MAIN = """
#include <stdio.h>
#include "program.h"
static double x[%d], out[%d];
static int64_t q[%d];
int main(void) {
    stepwell_context context;
    stepwell_context_init(&context, 3);
    if (!fread(x, sizeof x, 1, stdin) || !fread(q, sizeof q, 1, stdin) || program_run(&context, x, q, out)) return 1;
    return !fwrite(out, sizeof out, 1, stdout);
}
"""


@pytest.mark.parametrize(
    ("target", "compiler", "runner"), [("x86-64-v3", "gcc", []), ("aarch64", CROSS_COMPILER, EMULATOR)]
)
def test_other_targets(target, compiler, runner, tmp_path):
    if not shutil.which(compiler) or not (shutil.which(runner[0]) if runner else cpus.runs_here(target)):
        pytest.skip(f"cannot build or run code for {target}")
    (x, q, _), want = arguments(), np.stack([expected(program) for program in PROGRAMS])
    with loops.eagerly():
        sw.export(all_programs, (x, q, np.zeros_like(want))).save_c(tmp_path / "program", target=target)
    (tmp_path / "main.c").write_text(_MAIN % (x.size, want.size, q.size))
    subprocess.run([compiler, "main.c", "program.o", "-lm", "-pthread", "-o", "main"], cwd=tmp_path, check=True)
    done = subprocess.run(
        [*runner, tmp_path / "main"], input=x.tobytes() + q.tobytes(), capture_output=True, check=True
    )
    np.testing.assert_array_equal(np.frombuffer(done.stdout).reshape(want.shape), want)


def test_generated_loops():
    compiled = []

    @hypothesis.settings(SETTINGS, max_examples=30, derandomize=True)
    @hypothesis.given(loops.loop_programs())
    def check(program):
        compiled.append(loops.check(program))

    check()
    assert sum(compiled) > 0.7 * len(compiled)


def test_the_first_failing_iteration_raises_and_only_earlier_writes_stay():
    def update(x, table, picks):
        for i in range(len(x)):
            x[i] += 1
            x[i] = math.sqrt(x[i]) / 3 + math.sqrt(abs(table[picks[i]]) + x[i])

    x, table, picks = np.linspace(0, 9, 50_000), np.arange(7.0), np.arange(50_000) % 7
    compiled = spread(update, x, table, picks, threads=True)
    for negative, stray in [(30_001, 30_002), (30_002, 30_001), (49_999, 5), (0, 49_999)]:
        bad_x, bad_picks = x.copy(), picks.copy()
        bad_x[negative], bad_picks[stray] = -5, 7
        assert_same_call(compiled, update, bad_x, table, bad_picks)
    assert_same_call(compiled, update, x, table, picks)


def test_a_later_iteration_that_never_ends_hides_no_error():
    def settle(x):
        out = np.empty(len(x))
        for i in range(len(x)):
            y = x[i]
            while y > 1:
                y = y / 2
            out[i] = math.sqrt(y)
        return out

    x = np.full(5000, 9.0)
    compiled = spread(settle, x, threads=True)
    x[2], x[3], x[4000] = -1, np.inf, np.inf
    with pytest.raises(ValueError, match=r"math domain error|expected a nonnegative"):
        compiled(x)


def test_sums_of_python_ints_do_not_wrap():
    def total(x):
        s = 0
        for i in range(len(x)):
            s += int(np.sqrt(x[i]) / 3) * 2**20
        return s

    compiled = spread(total, x := np.full(40_000, 9e6), threads=True)
    assert compiled(x) == total(x)
    for scale in (1e8, 1e12):
        assert sw.compile(total)(x * scale) == total(x * scale)


def test_the_first_of_two_zeros_is_the_largest():
    def largest(x):
        best = np.float64(-1)
        for i in range(len(x)):
            best = max(best, x[i] / 3)
        return best

    compiled = spread(largest, x := np.full(100_000, -2.0), threads=True)
    for first, second in [(7, 64), (70_001, 99_968)]:
        for zero in (0.0, -0.0):
            x[:], x[first], x[second] = -2, zero, -zero
            assert_same_call(compiled, largest, x)


def test_a_logarithm_that_is_cut_to_an_integer_is_pythons():
    def digits(x):
        out = np.empty(len(x), np.int64)
        for i in range(len(x)):
            out[i] = int(math.log(x[i]) / math.log(3)) + math.floor(math.log10(x[i]))
        return out

    x = np.concatenate([3.0 ** np.arange(600), 10.0 ** np.arange(300)])
    assert_same_call(sw.compile(digits, fullgraph=True), digits, x)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_whole_powers(dtype):
    def powers(x):
        out = np.empty((3, len(x)), x.dtype)
        for i in range(len(x)):
            out[0, i], out[1, i], out[2, i] = x[i] ** 6, x[i] ** 13, x[i] ** 32
        return out

    extremes = [0, -0.0, np.inf, -np.inf, np.nan, 1e-30, -1e-30, 1e30, -1e30]
    x = np.concatenate([extremes, np.linspace(-4, 4, 500)]).astype(dtype)
    assert_same_call(spread(powers, x, lanes=False), powers, x)


def _before_a_forbidden_page(values):
    memory = np.frombuffer(mmap.mmap(-1, 3 * mmap.PAGESIZE), np.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + 2 * mmap.PAGESIZE), mmap.PAGESIZE, 0) == 0
    array = memory[2 * mmap.PAGESIZE - values.nbytes : 2 * mmap.PAGESIZE].view(values.dtype).reshape(values.shape)
    array[...] = values
    return array


def test_idle_lanes_neither_touch_memory_nor_divide():
    def edge(x, pairs, q, out):
        for i in range(len(out)):
            if i + 1 < len(x):
                out[i] = np.sqrt(x[i + 1]) / 3 + pairs[i, 1]
            if q[i] < len(x):
                out[i] += np.sqrt(x[q[i]]) / 3 + (q[i] // (q[i] % 5) if q[i] % 5 else 0)

    given = [np.arange(301.0), np.ones((300, 2)), np.arange(333) ** 2, np.zeros(333)]
    with loops.eagerly():
        compiled = spread(edge, *given)
        compiled(*(guarded := [_before_a_forbidden_page(each) for each in given]))
    edge(*given)
    np.testing.assert_array_equal(guarded[-1], given[-1])


def test_each_thread_has_its_own_temporaries():
    def rows(x):
        out = np.empty_like(x)
        for i in range(len(x)):
            bins = np.zeros(x.shape[1])
            for j in range(x.shape[1]):
                bins[int(x[i, j])] += 1
            out[i] = bins[::-1] - x[i].max()
        return out

    x = np.random.default_rng(0).uniform(0, 90, (400, 90))
    assert_same_call(spread(rows, x, lanes=False, threads=True), rows, x)
    assert_same_call(sw.compile(rows, fullgraph=True, dynamic=True), rows, x)


@pytest.mark.parametrize("endless", [0, 3999])
def test_ctrl_c_stops_an_iteration_in_any_thread(endless):
    def halvings(x):
        for i in range(len(x)):
            while x[i] > 1:
                x[i] /= 2

    compiled = spread(halvings, x := np.full(4000, 1e9), threads=True)
    compiled(x.copy())
    x[endless], sent = np.inf, []

    def interrupt():
        time.sleep(0.2)
        sent.append(time.process_time())
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        compiled(x)
    assert time.process_time() - sent[0] < 1
