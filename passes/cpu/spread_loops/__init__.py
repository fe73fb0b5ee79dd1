"""Runs the independent iterations of user loops across vector lanes and threads.

`reader.py` reads a loop into a tree (`tree.py`), and drops the checks that its bounds prove (`simplify.py`,
`ranges.py`). `plan.py` decides what is legal (`dependence.py`, `carried_values.py`) and what is profitable
(`costs.py`). `versioning.py` emits the fast version, through `writer.py`, `statements.py`, `spmd.py` and `threads.py`.
Start reading at `Spreader.spread` in `versioning.py`.

The original loop is kept, so errors and side exits are always its own. It runs if a guard before the fast version
fails, and takes over near an iteration that does. What had been stored from there on is first taken back (`saving.py`,
`undo_log.py`), as it is after Ctrl-C.
"""

from dataclasses import dataclass

from mlir import ir

from ....dialects.attributes import SUBROUTINE, UNINTERRUPTED
from ...analysis.aliasing import is_buffer
from ...analysis.exits import continuing_ops, nested_continuing_ops
from ...base import Pass
from ...target import find_target
from ...walk import body_of, functions, is_public, is_used


@dataclass(frozen=True)
class SpreadLoops(Pass):
    """After sw-tile, run the independent iterations of user loops across vector lanes and threads."""

    name = "sw-spread-loops"
    cpu: str = ""
    lanes: bool = True
    threads: bool = True

    def run(self, module: ir.Module) -> None:
        for function in functions(module):
            if (is_public(function) or SUBROUTINE in function.attributes) and (pending := _outermost_loops(function)):
                # Importing this would slow the first call of a program without loops.
                from .versioning import Spreader

                spreader = Spreader(module, function, find_target(self.cpu), self.lanes, self.threads)
                while pending:
                    if not spreader.spread(loop := pending.pop(0)):
                        pending[:0] = _outermost_loops(loop)


def _outermost_loops(op: ir.Operation) -> list[ir.Operation]:
    found = []
    for inner in continuing_ops(op):
        if inner.name in ("scf.for", "scf.while", "scf.if") and UNINTERRUPTED not in inner.attributes:
            found += [inner] if _may_be_independent(inner) else _outermost_loops(inner)
    return found


def _may_be_independent(op: ir.Operation) -> bool:
    """A quick filter. Most time-stepping loops fail it: they swap buffers, or never use their induction variable."""
    if op.name != "scf.for" or str(op.operands[0].type) != "i64" or any(map(is_buffer, op.results)):
        return False
    index = body_of(op).arguments[0]
    return is_used(index) and any(index in list(inner.operands) for inner in nested_continuing_ops(op))
