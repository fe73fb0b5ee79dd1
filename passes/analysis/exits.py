"""Finds the blocks that end the call: a failed check, or a side exit that first hands its state to the host."""

from collections.abc import Iterator

from mlir import ir

from ..abi import FAIL
from ..walk import blocks_of, constant_int, ops_in


def always_fails(block: ir.Block) -> bool:
    """Whether control never reaches the end of `block`."""
    return any(map(_is_failure, reversed(ops_in(block))))


def _is_failure(op: ir.Operation) -> bool:
    if op.name == "func.call":
        return bool(op.attributes["callee"].value == FAIL)
    if op.name != "scf.if" or (condition := constant_int(op.operands[0])) is None:
        return False
    return any(map(always_fails, op.regions[not condition].blocks))


def continuing_ops(op: ir.Operation) -> list[ir.Operation]:
    """The ops directly under `op`, except in an arm of an `scf.if` that always fails."""
    blocks = (block for block in blocks_of(op) if op.name != "scf.if" or not always_fails(block))
    return [inner for block in blocks for inner in ops_in(block)]


def nested_continuing_ops(op: ir.Operation) -> Iterator[ir.Operation]:
    """Like `continuing_ops`, at any depth."""
    for inner in continuing_ops(op):
        yield inner
        yield from nested_continuing_ops(inner)
