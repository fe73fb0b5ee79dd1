"""`vmap`: makes the ops between a pair of markers work on a whole batch.

A value that differs by element gets a first axis, and a buffer that does becomes a *twin*, which holds one copy for
each element. Where control flow differs by element, every way that some element takes is run, under a mask.
"""

from dataclasses import dataclass

from mlir import ir

from ...dialects import PRIMITIVES, IRError, batches, decode
from ..base import Pass
from ..walk import ancestors, find, nested_ops, ops_in
from .control import rewrite
from .lanes import Lanes
from .sharing import require_separate_merges
from .twins import Twins
from .variance import Variance


@dataclass(frozen=True)
class Vmap(Pass):
    """Batch the ops between sw.begin_batch and sw.end_batch, unless another transform is still inside them."""

    name = "sw-vmap"

    def run(self, module: ir.Module) -> None:
        for begin in sorted(find(module.operation, {batches.BEGIN}), key=_level, reverse=True):
            *ops, end = _ops_after(begin)
            markers = [inner for op in ops for inner in nested_ops(op) if _is_marker(inner)]
            if all(marker.name in batches.MARKERS and _level(marker) == _level(begin) for marker in markers):
                _batch(begin, ops, end)


def _is_marker(op: ir.Operation) -> bool:
    return op.name in PRIMITIVES and "level" in PRIMITIVES[op.name].params


def _level(marker: ir.Operation) -> int:
    return marker.attributes["level"].value


def _ops_after(begin: ir.Operation) -> list[ir.Operation]:
    """Up to and with the matching end."""
    ops = ops_in(begin.block)
    following = ops[ops.index(begin) + 1 :]
    for count, op in enumerate(following, 1):
        if op.name == batches.END and _level(op) == _level(begin):
            return following[:count]
    raise IRError.at(begin, f"needs a {batches.END} of its level later in its block")


def _batch(begin: ir.Operation, ops: list[ir.Operation], end: ir.Operation) -> None:
    function = next(op for op in ancestors(begin) if op.name == "func.func")
    variance = Variance(ops)
    require_separate_merges(function, variance)
    others = {name for name in PRIMITIVES if "level" in PRIMITIVES[name].params and name not in batches.MARKERS}
    lanes = Lanes(decode(begin)[1]["size"], is_differentiated=bool(find(function, others)))
    with ir.InsertionPoint(end), begin.location:
        rewrite(ops, lanes, Twins(lanes, variance), variance)
    for op in [end, *(op for op in reversed(ops) if op in variance.touched), begin]:
        op.erase()
