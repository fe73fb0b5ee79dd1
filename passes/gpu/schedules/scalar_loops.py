"""Runs a loop of scalar code that touches arrays as a kernel, not as one transfer for each element.

Independent iterations become a grid (grids.py). Any other such loop is a kernel of one thread, which leaves the loop's
results, or the check that failed, in device memory, where the host reads them.
"""

from mlir import ir

from ... import emit
from ...abi import FAIL
from ...analysis.aliasing import Aliases, is_buffer
from ...analysis.exits import continuing_ops, nested_continuing_ops
from ...emit import Val
from ...nests import expr as ex
from ...nests import memories
from ...nests.emitter import ScalarEmitter
from ...walk import LOOPS, find, is_used, nested_ops, replace
from ..kernels import Kernels, Thread, as_word, from_word, load, store
from .grids import find_grid, launch_grid

_ACCESSES = ("memref.load", "memref.store")
_FAIL_OPERANDS = 5


def launch_scalar_loops(kernels: Kernels, root: ir.Operation, aliases: Aliases) -> None:
    """Replaces the loops of scalar code under `root` by launches."""
    for op in [each for each in continuing_ops(root) if each.name.startswith("scf.")]:
        if op.name not in LOOPS or not _suits_a_thread(op):
            launch_scalar_loops(kernels, op, aliases)
            continue
        with ex.rewriting(), ir.InsertionPoint(op), op.location:
            if grid := find_grid(op, aliases):
                launch_grid(kernels, grid)
            # Around a grid, a loop that must run in order runs on the host.
            stays = not grid and any(find_grid(inner, aliases) for inner in nested_continuing_ops(op))
        if stays:
            launch_scalar_loops(kernels, op, aliases)
        else:
            with ex.rewriting(), ir.InsertionPoint(op), op.location:
                _launch_in_one_thread(kernels, op)


def _is_failure(op: ir.Operation) -> bool:
    return op.name == "func.call" and op.attributes["callee"].value == FAIL


def _suits_a_thread(loop: ir.Operation) -> bool:
    ops = nested_ops(loop)
    is_plain = all(op.name.startswith(("arith.", "math.", "scf.", *_ACCESSES)) or _is_failure(op) for op in ops)
    return is_plain and any(op.name in _ACCESSES for op in ops) and not any(map(is_buffer, loop.results))


def _launch_in_one_thread(kernels: Kernels, loop: ir.Operation) -> None:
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
