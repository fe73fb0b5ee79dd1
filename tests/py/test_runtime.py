import ctypes
import gc
import signal
from ctypes import c_int32, c_int64, c_void_p

import pytest
from native import call_entry, new_context

from stepwell.passes import abi
from stepwell.runtime import context as contexts

# Arguments: a function to call first, its argument, and the callback's number.
CALL_BACK = """
define i32 @entry(ptr %context, ptr %arguments, ptr %results) {
  %all = load {ptr, i32, i64}, ptr %arguments
  %first = extractvalue {ptr, i32, i64} %all, 0
  %argument = extractvalue {ptr, i32, i64} %all, 1
  %number = extractvalue {ptr, i32, i64} %all, 2
  call i32 %first(i32 %argument)
  %field = getelementptr ptr, ptr %context, i64 3
  %callback = load ptr, ptr %field
  %failed = call i32 %callback(ptr %context, i64 %number, ptr %results)
  ret i32 %failed
}
"""


def call_back(context, number, pending_signal=0):
    send_to_self = ctypes.cast(ctypes.CDLL(None)["raise"], c_void_p).value
    return call_entry(CALL_BACK, context, send_to_self, pending_signal, number)


def reserve(context, slot, size):
    return ctypes.CFUNCTYPE(c_void_p, c_void_p, c_int64, c_int64)(context.fields.reserve)(context.address, slot, size)


def test_the_compiler_and_the_runtime_agree_on_the_convention():
    layout = {name.upper(): getattr(contexts.Fields, name).offset for name, _ in contexts.Fields._fields_}
    assert layout == {field.name: 8 * field for field in abi.ContextField}
    for status in ("OK", "OUT_OF_MEMORY", "CALLBACK_RAISED", "CANCELLED", "POLL_REQUEST"):
        assert getattr(contexts, status) == getattr(abi, status)
    assert contexts.ENTRY._restype_ is c_int32


def test_slots_are_aligned_disjoint_and_kept():
    context = new_context()
    sizes = [0, 1, 63, 64, 4096, 3 << 20] + [100] * 300
    blocks = [reserve(context, slot, size) for slot, size in enumerate(sizes)]
    assert all(block and block % 64 == 0 for block in blocks)
    assert len({block % 4096 for block in blocks[:32]}) == 32
    for slot, size in enumerate(sizes):
        ctypes.memset(blocks[slot], slot % 256, size)
    for slot, size in enumerate(sizes):
        assert reserve(context, slot, size) == reserve(context, slot, 0) == blocks[slot]
        assert ctypes.string_at(blocks[slot], size) == bytes([slot % 256]) * size


def test_a_slot_grows():
    context = new_context()
    for size in (10, 10_000, 5 << 20):
        ctypes.memset(reserve(context, 2, size), 1, size)
        assert size <= context.fields.scratch_bytes < size + 4096


@pytest.mark.parametrize(("slot", "size"), [(0, -1), (0, -(2**63)), (0, 2**63 - 1), (0, 2**55), (-1, 8), (2**52, 8)])
def test_impossible_requests_give_null(slot, size):
    context = new_context()
    assert reserve(context, 0, 100)
    assert reserve(context, slot, size) is None
    ctypes.memset(reserve(context, 0, 100), 1, 100)


def test_contexts_are_reused_but_never_shared():
    new_context()
    outer, inner = contexts.acquire(), contexts.acquire()
    assert reserve(outer, 0, 8) != reserve(inner, 0, 8)
    contexts.release(inner)
    contexts.release(outer)
    assert contexts.acquire() is outer


def test_release_frees_only_large_scratch():
    new_context()
    for size, kept in [(1 << 20, True), (contexts.MAX_KEPT_SCRATCH_BYTES + 1, False), (1 << 20, True)]:
        context = contexts.acquire()
        context.free_scratch(context.address)
        assert reserve(context, 1, size)
        contexts.release(context)
        assert bool(context.fields.scratch_bytes) == kept


def test_a_dropped_context_frees_its_scratch():
    context = new_context()
    reserve(context, 0, 1000)
    fields = context.fields
    del context
    gc.collect()
    assert fields.scratch_bytes == 0


def test_a_callback_gets_its_slots_and_may_call_compiled_code():
    outer, inner, seen = new_context(), new_context(), []
    inner.callbacks = [seen.append]
    outer.callbacks = [None, lambda slots: seen.extend([slots, call_back(inner, 0)])]
    assert call_back(outer, 1) == 0
    assert seen == [inner.results_address, outer.results_address, 0]


@pytest.mark.parametrize("error", [ValueError(), SystemExit(), GeneratorExit(), StopIteration()], ids=repr)
def test_a_callback_may_raise_anything(error):
    def fail(slots):
        raise error

    context = new_context()
    context.callbacks = [fail, id]
    assert call_back(context, 0) != 0
    assert context.raised is error
    assert call_back(context, 1) == 0


def test_ctrl_c_just_before_a_callback_is_not_lost():
    context = new_context()
    context.callbacks = [id]
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert call_back(context, 0, signal.SIGINT) != 0
    finally:
        signal.signal(signal.SIGINT, previous)
    assert isinstance(context.raised, KeyboardInterrupt)
    assert call_back(context, 0) == 0
