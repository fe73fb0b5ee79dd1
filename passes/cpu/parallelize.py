"""Outlines the body of each `scf.forall` as a kernel that any thread can run. Equal kernels are merged."""

from dataclasses import dataclass

from mlir import ir

from ...dialects import IRError
from ...dialects.attributes import KERNEL, MIN_SHARED
from .. import emit
from ..abi import WORKERS
from ..base import Pass
from ..emit import Val
from ..nests.memories import CAST, flat_element_bytes
from ..target import LINE_BYTES, PREFETCH_GAP_BYTES
from ..walk import (
    ancestors,
    body_of,
    deduplicate,
    defined_values,
    find,
    functions,
    nested_ops,
    ops_in,
    producer,
    remap_operands,
    remove_unused,
    replace,
)

# These ops are cloned into the kernel, where the vectoriser can see through them.
_RECOMPUTED = {"arith.constant", "arith.index_cast", "arith.addi", "arith.subi", "arith.muli", CAST}
_MAX_RECOMPUTED_DEPTH = 12


@dataclass(frozen=True)
class Parallelize(Pass):
    """Outline each `scf.forall` into a kernel that takes (captures..., task, worker), and a call that launches it."""

    name = "sw-parallelize"

    def run(self, module: ir.Module) -> None:
        kernels: dict[str, str] = {}
        for function in functions(module):
            for loop in find(function, ["scf.forall"]):
                with ir.InsertionPoint(loop), loop.location:
                    _outline(module, loop, kernels)
            remove_unused(function)


def _outline(module: ir.Module, loop: ir.Operation, kernels: dict[str, str]) -> None:
    body = body_of(loop)
    bounds = [list(loop.attributes[f"static{name}"]) for name in ("LowerBound", "Step")]
    if loop.results or bounds != [[0], [1]]:
        raise IRError.at(loop, "must count one index up from 0, and have no results")
    if any(outer.name == "scf.forall" for outer in ancestors(loop)):
        raise IRError.at(loop, "must not be inside another")
    tasks = Val(loop.operands[0]) if loop.operands else emit.as_index(loop.attributes["staticUpperBound"][0])
    worker = body.add_argument(emit.index(), loop.location)
    _share_out_scratch(module, loop, Val(worker))
    captures = _recompute_or_capture(loop)
    with ir.InsertionPoint(module.body):
        types = [*(value.type for value in captures), emit.index(), emit.index()]
        kernel = emit.function("kernel", types, private=True)
    with ir.InsertionPoint(block := emit.new_block(kernel, 0, types)):
        end = emit.create("func.return")
    for op in ops_in(body)[:-1]:
        op.move_before(end)
    remap_operands(kernel, dict(zip([*captures, *body.arguments], block.arguments, strict=True)))
    min_shared = loop.attributes[MIN_SHARED] if MIN_SHARED in loop.attributes else 2  # noqa: SIM401
    new_name = f"stepwell_kernel{len(module.body.operations)}"
    name = deduplicate(kernels, kernel, new_name, variant=str(min_shared))
    launcher = name.replace("kernel", "launch")
    if name == new_name:
        with ir.InsertionPoint(kernel):
            attributes = {KERNEL: ir.FlatSymbolRefAttr.get(name), MIN_SHARED: min_shared}
            emit.function(launcher, [emit.index(), *types[:-2]], private=True, **attributes)
    emit.call(launcher, [tasks, *captures])
    loop.erase()


def _share_out_scratch(module: ir.Module, loop: ir.Operation, worker: Val) -> None:
    """Replaces each allocation in the loop by a per-worker slice of one buffer: only the caller may allocate."""
    for allocation in find(loop, ["memref.alloc"]):
        element_bytes = flat_element_bytes(allocation)
        length = Val(_computed_outside(allocation.operands[0], loop))
        size = (length * element_bytes + (PREFETCH_GAP_BYTES + LINE_BYTES - 1)) & -LINE_BYTES
        emit.declare_once(module, WORKERS, [], [emit.index()])
        total = size * emit.call(WORKERS, [], [emit.index()])[0]
        shared = emit.alloc(emit.integer(8), total)
        with ir.InsertionPoint(allocation):
            replace(allocation, emit.op("memref.view", [shared, worker * size, length], allocation.result.type).value)


def _is_inside(value: ir.Value, loop: ir.Operation) -> bool:
    op = producer(value) or value.owner.owner.operation
    while op is not None and op != loop:
        op = op.parent
    return op is not None


def _computed_outside(value: ir.Value, loop: ir.Operation) -> ir.Value:
    if _is_inside(value, loop):
        if (op := producer(value)) is None or not op.name.startswith("arith."):
            raise IRError.at(loop, "must allocate the same sizes for every task")
        for operand in op.operands:
            _computed_outside(operand, loop)
        op.move_before(loop)
    return value


def _recompute_or_capture(loop: ir.Operation) -> list[ir.Value]:
    """Copy constants, views and cheap index arithmetic into the loop. Returns the outer values that it still uses."""
    body, defined = body_of(loop), defined_values(loop)
    captures: dict[ir.Value, None] = {}
    copies: dict[ir.Value, ir.Value] = {}
    start = ir.InsertionPoint.at_block_begin(body)

    def bring_in(user: ir.Operation, depth: int) -> None:
        for number, value in enumerate(user.operands):
            if value in defined:
                continue
            op = producer(value)
            is_recomputed = op is not None and op.name in _RECOMPUTED and (depth or op.name == CAST or not op.operands)
            if value not in copies and op is not None and is_recomputed:
                copy = op.clone(ip=False).operation
                bring_in(copy, max(0, depth - 1))
                start.insert(copy)
                copies[value] = copy.result
            if value in copies:
                user.operands[number] = copies[value]
            else:
                captures[value] = None

    for op in nested_ops(loop)[1:]:
        bring_in(op, _MAX_RECOMPUTED_DEPTH)
    return list(captures)
