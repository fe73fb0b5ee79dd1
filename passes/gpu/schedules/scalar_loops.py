"""Runs a loop of scalar code that touches arrays as a kernel of one thread, not as one transfer for each element.

The kernel leaves the loop's results, or the check that failed, in device memory, where the host reads them.
"""

from mlir import ir

from ... import emit
from ...abi import FAIL
from ...analysis.aliasing import is_buffer
from ...emit import Val
from ...nests import memories
from ...nests.emitter import ScalarEmitter
from ...walk import LOOPS, blocks_of, find, is_used, nested_ops, ops_in, replace
from ..kernels import Kernels, Thread, as_word, from_word, load, store

_ACCESSES = ("memref.load", "memref.store")
_FAIL_OPERANDS = 5


def scalar_loops(op: ir.Operation) -> list[ir.Operation]:
    """The outermost loops under `op` that can run as a one-thread kernel."""
    found = []
    for inner in (each for block in blocks_of(op) for each in ops_in(block) if each.name.startswith("scf.")):
        found += [inner] if inner.name in LOOPS and _suits_a_thread(inner) else scalar_loops(inner)
    return found


def _is_failure(op: ir.Operation) -> bool:
    return op.name == "func.call" and op.attributes["callee"].value == FAIL


def _suits_a_thread(loop: ir.Operation) -> bool:
    ops = nested_ops(loop)
    is_plain = all(op.name.startswith(("arith.", "math.", "scf.", *_ACCESSES)) or _is_failure(op) for op in ops)
    return is_plain and any(op.name in _ACCESSES for op in ops) and not any(map(is_buffer, loop.results))


def launch_scalar_loop(kernels: Kernels, loop: ir.Operation) -> None:
    """The record holds a failure's site (or -1) and details, and then the results."""
    can_fail = bool(find(loop, ["func.call"]))
    record = Val(memories.allocate(ScalarEmitter(), "i64", _FAIL_OPERANDS + len(loop.results)).value)

    def run(_: Thread) -> None:
        copy = loop.clone().operation
        for failure in find(copy, ["func.call"]):
            with ir.InsertionPoint(failure):
                for slot, operand in enumerate(failure.operands):
                    store(Val(operand), record, slot)
                emit.create("nvvm.exit")
            failure.erase()
        for slot, result in enumerate(copy.results, _FAIL_OPERANDS):
            store(as_word(Val(result)), record, slot)
        if can_fail:
            store(emit.const(emit.integer(64), -1), record, 0)

    kernels.launch("scalar_loop", 1, 1, run)
    if can_fail:
        site = load(record, 0)
        emit.if_else(site >= 0, lambda: emit.call(FAIL, [site, *(load(record, k) for k in range(1, _FAIL_OPERANDS))]))
    results = (
        from_word(load(record, slot), result.type) if is_used(result) else emit.const(result.type, 0)
        for slot, result in enumerate(loop.results, _FAIL_OPERANDS)
    )
    replace(loop, *[result.value for result in results])
