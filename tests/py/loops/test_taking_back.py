"""A spread loop that fails or is cancelled takes back its own later stores, and touches nothing else."""

import ctypes
import itertools
import math
import mmap
import struct

import numpy as np
import pytest
from fuzzing import loops
from native import new_context
from promise import assert_same_call

import stepwell as sw
from stepwell.passes import pipelines
from stepwell.passes.abi import entry_name
from stepwell.passes.llvm.codegen import object_code
from stepwell.runtime import context as contexts
from stepwell.runtime.loader import CodeObject


def spread(function, *args, logs=True, **options):
    compiled = sw.compile(function, fullgraph=True, **options)
    text = compiled.lower(*args).ir("vector")
    assert "@stepwell_turns" in text
    assert logs is None or ("@stepwell_undo" in text) == logs
    return compiled


def fenced(rows, protection):
    """Rows of two pages, of which the second has this protection."""
    table = np.frombuffer(mmap.mmap(-1, rows * 2 * mmap.PAGESIZE)).reshape(rows, -1)
    for row in table:
        assert (
            ctypes.CDLL(None).mprotect(ctypes.c_void_p(row.ctypes.data + mmap.PAGESIZE), mmap.PAGESIZE, protection) == 0
        )
    return table


def test_a_failure_touches_only_the_column_that_is_written():
    def roots(table, x):
        for i in range(len(x)):
            table[i, 3] = math.sqrt(math.sqrt(x[i]) / 3) / 7

    table, x = fenced(3000, protection=mmap.PROT_READ), np.arange(3000.0)
    x[1700], want = -1, np.zeros((3000, 4))
    with loops.eagerly():
        compiled = spread(roots, table, x)
        for function, argument in ((compiled, table), (roots, want)):
            with pytest.raises(ValueError, match=r"math domain error|expected a nonnegative"):
                function(argument, x)
    np.testing.assert_array_equal(table[:, :4], want)


def clamped(limit, x):
    for i in range(len(limit)):
        for k in range(len(x)):
            if np.sqrt(x[k]) / 3 > limit[i]:
                limit[i] = x[k]


def clamped_in_order(limit, x):
    for i in range(len(limit)):
        for k in range(len(x)):
            root = np.sqrt(np.sqrt(np.sqrt(x[k] + i) / 3) / 3)
            if root > limit[i]:
                limit[i] = root


@pytest.mark.parametrize("function", [clamped, clamped_in_order])
def test_an_element_that_is_only_read_is_not_written_back(function):
    (limit := fenced(1, protection=mmap.PROT_READ | mmap.PROT_WRITE)[0])[:] = 99
    limit[: len(limit) // 2 - 3] = 0
    ctypes.CDLL(None).mprotect(ctypes.c_void_p(limit.ctypes.data + mmap.PAGESIZE), mmap.PAGESIZE, mmap.PROT_READ)
    function(want := limit.copy(), x := np.arange(40.0))
    with loops.eagerly():
        spread(function, limit, x, logs=None)(limit, x)
    np.testing.assert_array_equal(limit, want)


def again_and_again(state, picks, x):
    for i in range(len(state)):
        for t in range(len(picks)):
            state[i, picks[t]] += math.sqrt(x[i] + t)


def sweeps(state, picks, x):
    for i in range(len(state)):
        for t in range(12):
            for j in range(state.shape[1]):
                if picks[j] != t:
                    state[i, j] += math.sqrt(x[i] + j)


def longer_than_guessed(state, picks, x):
    for i in range(len(state)):
        j = 0
        while j < state.shape[1] and picks[j] >= 0:
            state[i, j] += 1
            j += 1
        state[i, 0] = math.sqrt(x[i])


def whole_rows(state, picks, x):
    for i in range(len(state)):
        state[i, 1:] += picks[1 : state.shape[1]]
        state[i, ::3] *= 2
        state[i, 0] = math.sqrt(x[i])


@pytest.mark.parametrize("function", [again_and_again, sweeps, longer_than_guessed, whole_rows])
def test_every_kind_of_store_is_taken_back(function):
    random = np.random.default_rng(0)
    state, picks, x = random.random((70, 1001)), random.integers(0, 1001, 1500), np.arange(70.0)
    with loops.eagerly():
        compiled = spread(function, state, picks, x)
        assert_same_call(compiled, function, state, picks, x)
    for failing in (0, 21):
        assert_same_call(compiled, function, state, picks, np.where(x == failing, -1, x))


def test_rows_of_any_length_are_logged_only_if_they_take_long():
    def rows(out, x):
        for i in range(len(x)):
            out[i] = x[i] * 3
            out[i, 0] += 1

    out, x = np.zeros((70, 900)), np.arange(63000.0).reshape(70, 900)
    assert_same_call(spread(rows, out, x, dynamic=True), rows, out, x)


def test_the_log_does_not_grow_with_the_loop():
    def roots(x):
        for i in range(len(x)):
            x[i] = math.sqrt(x[i])

    compiled = spread(roots, x := np.full(8_000_000, 4.0))
    (context := contexts.acquire()).free_scratch(context.address)
    contexts.release(context)
    compiled(x)
    assert (x == 2).all()
    assert 0 < context.fields.scratch_bytes < context.fields.workers * 3 << 20


def halvings(x, q):
    for i in range(len(x)):
        for j in range(x.shape[1]):
            while x[i, j] > q[j]:
                x[i, j] /= 2


def scaled(x, q):
    for i in range(len(x)):
        for j in range(x.shape[1]):
            x[i, j] = np.sqrt(x[i, j]) / q[j]


@pytest.mark.parametrize(("function", "dynamic"), [(halvings, False), (scaled, False), (scaled, True)])
def test_after_ctrl_c_the_iterations_that_have_run_are_the_first(function, dynamic):
    def arguments():
        return [np.linspace(5, 300, 1500).reshape(150, 10), np.arange(1.0, 11)]

    with loops.eagerly():
        compiled = spread(function, *arguments(), logs=function is halvings or dynamic, dynamic=dynamic)
        compiled(*arguments())
    for last_poll in (1, 2, 3):
        assert loops.is_cancelled(compiled, state := arguments(), last_poll)
        assert loops.passes_through(function, arguments(), state)


# Counts in `steps` the halvings that bring each element below 1. It has an interrupt's exit, and one for a negative.
_HALVINGS = """
func.func private @stepwell_fail(i64, i64, i64, i64, i64)
func.func private @interrupt.0(i64, i64, i64, memref<?xi64>) attributes {sw.callback = 0}
func.func private @exit.1(i64, i64, i64, memref<?xi64>) attributes {sw.callback = 1}
func.func @f(%x: memref<?xf64>, %steps: memref<?xi64> {sw.fresh}, %flag: memref<?xi64>, %n: i64) {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %three = arith.constant 3 : i64
  %first = arith.constant 0 : index
  %none = arith.constant 0.0 : f64
  %half = arith.constant 0.5 : f64
  %false = arith.constant false
  %unused:2 = scf.for %i = %zero to %n step %one iter_args(%total = %zero, %triple = %zero) -> (i64, i64) : i64 {
    %set = memref.load %flag[%first] : memref<?xi64>
    %is_set = arith.cmpi ne, %set, %zero : i64
    scf.if %is_set {
      func.call @interrupt.0(%i, %total, %triple, %steps) : (i64, i64, i64, memref<?xi64>) -> ()
      func.call @stepwell_fail(%zero, %zero, %zero, %zero, %zero) : (i64, i64, i64, i64, i64) -> ()
    }
    %at = arith.index_cast %i : i64 to index
    %value = memref.load %x[%at] : memref<?xf64>
    %is_negative = arith.cmpf olt, %value, %none : f64
    scf.if %is_negative {
      func.call @exit.1(%i, %total, %triple, %steps) : (i64, i64, i64, memref<?xi64>) -> ()
      scf.if %false {
      } else {
        func.call @stepwell_fail(%one, %zero, %zero, %zero, %zero) : (i64, i64, i64, i64, i64) -> ()
      }
    }
    %end:2 = scf.while (%now = %value, %count = %zero) : (f64, i64) -> (f64, i64) {
      %less = arith.mulf %now, %half : f64
      %more = arith.addi %count, %one : i64
      %is_large = arith.cmpf oge, %less, %half : f64
      scf.condition(%is_large) %less, %more : f64, i64
    } do {
    ^bb0(%now: f64, %count: i64):
      scf.yield %now, %count : f64, i64
    }
    memref.store %end#1, %steps[%at] : memref<?xi64>
    %next = arith.addi %total, %end#1 : i64
    %next_triple = arith.addi %triple, %three : i64
    scf.yield %next, %next_triple : i64, i64
  }
  return
}
"""
_LENGTH = 600_000


@pytest.fixture(scope="module")
def halving_code():
    steps = list(itertools.dropwhile(lambda step: step.name != "sw-spread-loops", pipelines.to_cpu()))
    text = pipelines.lowered(_HALVINGS, steps[:1], str)
    assert "scf.forall" in text
    assert "vector<" in text
    return CodeObject(pipelines.lowered(_HALVINGS, steps, pipelines.generating(object_code)))


def exit_taken(code, x, workers, last_poll=math.inf):
    """The exit that is taken and its iteration. The exit must see the state of the plain loop there."""
    steps, flag, polls, taken = np.full(len(x), -1), np.zeros(1, np.int64), itertools.count(1), []

    def poll(_):
        flag[0] |= next(polls) >= last_poll
        return 0

    context, native = new_context(workers), ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)(poll)
    context.fields.poll = ctypes.cast(native, ctypes.c_void_p).value
    context.callbacks = [
        lambda slots, k=k: taken.append((k, *struct.unpack("3q", ctypes.string_at(slots, 24)), steps.copy()))
        for k in range(2)
    ]
    pointers = np.array([each.ctypes.data for each in (x, steps, flag)])
    arguments = struct.pack("4q", *(pointers.ctypes.data + 8 * k for k in range(3)), len(x))
    status = contexts.ENTRY(code.address(entry_name("f")))(context.address, arguments, context.results_address)
    ((number, i, total, triple, seen),) = taken
    want = np.frexp(x[:i])[1] + 1
    assert (status, total, triple) == (number + 1, want.sum(), 3 * i)
    np.testing.assert_array_equal(seen, np.concatenate([want, np.full(len(x) - i, -1)]))
    return number, i


@pytest.mark.parametrize("workers", [1, 3])
def test_a_side_exit_sees_the_state_of_its_iteration(halving_code, workers):
    for failing in (0, 77, _LENGTH // 2 + 5, _LENGTH - 1):
        (x := np.linspace(1, 99, _LENGTH))[failing] = -1
        assert exit_taken(halving_code, x, workers) == (1, failing)


@pytest.mark.parametrize("workers", [1, 3])
def test_a_flag_hands_over_to_the_plain_loop(halving_code, workers):
    x = np.linspace(1, 99, _LENGTH)
    assert exit_taken(halving_code, x, workers, last_poll=1)[0] == 0
    x[endless := _LENGTH - 100] = np.inf
    number, i = exit_taken(halving_code, x, workers, last_poll=300)
    assert number == 0
    assert i <= endless
