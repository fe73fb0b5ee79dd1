"""Sorting, selection and compaction on a CPU.

`sw-expand-sort` turns each op into a call on buffers, so that the code before and after the call still fuses: start
reading at `sorts.py` and `masks.py`. `sw-define-sorting` later emits the vector code of the callees, after the passes
that have no need to see it: start at `definitions.py`, then `lines.py`, `quicksort.py` and `compaction.py`.

Each pass imports those modules only if it has work to do, which keeps other programs' first calls fast.
"""

from dataclasses import dataclass

from mlir import ir

from ....dialects.attributes import ROUTINE
from ...base import Pass
from ...target import find_target
from ...walk import find, ops_in

SORTS = ("sw.sort", "sw.argsort", "sw.partition", "sw.argpartition")


@dataclass(frozen=True)
class ExpandSort(Pass):
    """Rewrite sorts, partitions and sw.nonzero into calls on buffers of integers."""

    name = "sw-expand-sort"

    def run(self, module: ir.Module) -> None:
        if ops := find(module.operation, {*SORTS, "sw.nonzero"}):
            from .masks import expand_nonzero
            from .sorts import expand_sort

            for op in ops:
                (expand_sort if op.name in SORTS else expand_nonzero)(module, op)


@dataclass(frozen=True)
class DefineSorting(Pass):
    """Write the routines that sw-expand-sort calls, in the target's vectors and on several threads."""

    name = "sw-define-sorting"
    cpu: str = ""

    def run(self, module: ir.Module) -> None:
        if declarations := [op for op in ops_in(module.body) if ROUTINE in op.attributes]:
            from .definitions import define

            for declaration in declarations:
                define(module, declaration, find_target(self.cpu))
