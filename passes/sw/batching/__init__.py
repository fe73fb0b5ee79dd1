"""`vmap`: rewrites the ops between a pair of markers to work on a whole batch. The pass is here; read control.py next.

A value that differs between batch elements ("varies") gets a leading axis. A buffer that varies becomes a *twin*, which
holds one copy for each element. Divergent control flow runs every path that some element takes, under a mask. Work that
has no batched form becomes a loop over the elements.

- variance, aliasing: the analyses
- batch, rules, buffers: the batched forms of values, pure primitives and buffer accesses
- control, slots, results: branches and loops, and the values that they carry
- sequential: the fallback loop
"""

from dataclasses import dataclass

from mlir import ir

from ....dialects import PRIMITIVES, IRError, batches, decode, derivatives
from ....dialects.primitive import same_extent
from ...analysis.shapes import shape_of
from ...base import Pass
from ...walk import ancestors, find, nested_ops, ops_in
from .batch import Batch, Extent
from .buffers import Twins
from .control import rewrite
from .sequential import needs_sequential_loop, run_sequentially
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
    """The ops after `begin`, up to and including the matching end marker."""
    ops = ops_in(begin.block)
    following = ops[ops.index(begin) + 1 :]
    for count, op in enumerate(following, 1):
        if op.name == batches.END and _level(op) == _level(begin):
            return following[:count]
    raise IRError.at(begin, f"needs a {batches.END} of its level later in its block")


def _batch(begin: ir.Operation, ops: list[ir.Operation], end: ir.Operation) -> None:
    function = next(op for op in ancestors(begin) if op.name == "func.func")
    variance, size = Variance(ops), decode(begin)[1]["size"]
    _require_whole_batches(ops, size, variance)
    with ir.InsertionPoint(end), begin.location:
        if needs_sequential_loop(function, variance):
            run_sequentially(ops, size, variance)
        else:
            _run_at_once(ops, size, variance, is_differentiated=bool(find(function, derivatives.MARKERS)))
    end.erase()
    begin.erase()


def _require_whole_batches(ops: list[ir.Operation], size: Extent, variance: Variance) -> None:
    for op in variance.ops:
        if op.name == batches.UNBATCH:
            if op.operands[0] in variance.varying or not same_extent(shape_of(op.operands[0])[0], size):
                raise IRError.at(op, "needs one whole batch of the right size")
        elif op.name == batches.REBATCH and (op not in ops or not same_extent(shape_of(op.result)[0], size)):
            raise IRError.at(op, "must collect every element of the batch")


def _run_at_once(ops: list[ir.Operation], size: Extent, variance: Variance, is_differentiated: bool) -> None:
    batch, replaced = Batch(size, is_differentiated), [op for op in ops if op in variance.touched]
    rewrite(ops, batch, Twins(batch, variance), variance)
    for old, new in batch.renamed.items():
        old.replace_all_uses_with(new)
    for op in reversed(replaced):
        op.erase()
