"""Helpers for loop-invariant code motion out of user loops."""

from collections.abc import Callable, Iterable

from mlir import ir

from .. import emit
from ..emit import Val
from ..walk import constant_int, nested_ops, ops_in, producer
from .memories import CAST

_PURE = ("arith.", "math.", CAST)


def is_pure(op: ir.Operation) -> bool:
    return op.name.startswith(_PURE)


def inputs_of(ops: Iterable[ir.Operation]) -> list[ir.Value]:
    return [value for op in ops for inner in nested_ops(op) for value in inner.operands]


def sources_in(
    body: ir.Block, values: Iterable[ir.Value], can_move: Callable[[ir.Operation], bool] = is_pure
) -> set[ir.Operation] | None:
    """The ops of a loop's `body` that `values` depend on.

    Returns None if one of them cannot move, or if the values depend on the induction variable or a carried value.
    """
    found: set[ir.Operation] = set()
    pending = list(values)
    while pending:
        source = producer(value := pending.pop())
        if (value.owner if source is None else source.block) != body or source in found:
            continue
        if source is None or not can_move(source):
            return None
        found.add(source)
        pending += source.operands
    return found


def move_out(ops: set[ir.Operation], body: ir.Block) -> None:
    for op in [op for op in ops_in(body) if op in ops]:
        op.move_before(body.owner.operation)


def trip_count_of(loop: ir.Operation) -> int | None:
    """The trip count of an `scf.for`, if it is a constant."""
    bounds = list(loop.operands)[:3] if loop.name == "scf.for" else []
    known = [bound for bound in map(constant_int, bounds) if bound is not None]
    return len(range(*known)) if len(known) == 3 and known[2] > 0 and abs(known[1] - known[0]) < 2**63 else None


def only_if_entered(loop: ir.Operation) -> None:
    """Wraps an `scf.for` that may be empty in an `scf.if`, so that ops hoisted out of it run only if its body does."""
    if loop.name != "scf.for" or trip_count_of(loop):
        return
    start, stop, _, *initial = map(Val, loop.operands)
    with ir.InsertionPoint(loop), loop.location:
        branch = emit.create("scf.if", [start < stop], [value.type for value in initial], regions=2)
        for old, new in zip(loop.results, branch.results, strict=True):
            old.replace_all_uses_with(new)
        for region, values in enumerate((list(loop.results), initial)):
            with ir.InsertionPoint(emit.new_block(branch, region)):
                end = emit.create("scf.yield", values)
            if region == 0:
                loop.move_before(end)
