"""Lowers linalg ops on buffers to `scf` loops over vectors.

Start reading at `_write_loops` below, which picks a schedule: elementwise or ordered (`loops.py`), a reduction
(`reductions.py`), a matmul (`matmul.py`, `matmul_operands.py`, `prefetching.py`) or a few dot products (`dots.py`).
A search for a position stops early (`searching.py`), and `streams.py` keeps the memory bus busy.
`lanes.py` emits expressions as vectors, and `neighbours.py` turns strided accesses into shuffles.
"""

from dataclasses import dataclass

from mlir import ir

from ...analysis.aliasing import Aliases
from ...nests import cost
from ...nests import expr as ex
from ...nests.dependence import has_independent_rows
from ...nests.matmul_tiles import runs_as_dot_products
from ...nests.nest import Nest
from ...nests.nest_pass import NestPass
from ...nests.reader import GENERIC, blocks_outside_nests, read_nest_on_buffers
from ...nests.searches import finds_a_position
from ...target import Target, find_target
from ...walk import ops_in
from .dots import write_dots
from .lanes import LaneEmitter
from .loops import Loops, write_elementwise, write_ordered
from .matmul import write_matmul
from .reductions import write_reduction
from .searching import write_search
from .streams import with_prefetches, with_rows_apart


@dataclass(frozen=True)
class Vectorize(NestPass):
    """Turn each linalg op on buffers into loops over the target's widest vectors."""

    name = "sw-vectorize"
    cpu: str = ""

    def rewrite(self, function: ir.Operation, aliases: Aliases) -> None:
        target = find_target(self.cpu)
        for block in list(blocks_outside_nests(function)):
            nests = [read_nest_on_buffers(op).flattened() for op in ops_in(block) if op.name == GENERIC]
            for nest in with_prefetches(nests):
                with ir.InsertionPoint(op := nest.ops[-1]), op.location:
                    _write_loops(nest, target, aliases)
                ex.discard(*nest.ops)


def _write_loops(nest: Nest, target: Target, aliases: Aliases) -> None:
    emitter = LaneEmitter(target)
    if nest.ordered:
        is_across_lanes = cost.typical(nest.extents[-1]) > 1 and has_independent_rows(nest, aliases)
        write_ordered(Loops(emitter, nest, nest.rank - 1 if is_across_lanes else -1))
    elif (matmul := cost.find_contraction(nest)) is not None and (matmul.span == 1 or target.has_dot_products):
        if runs_as_dot_products(nest, matmul):
            write_dots(Loops(emitter, nest, matmul.depth), matmul)
        else:
            write_matmul(Loops(emitter, nest, matmul.column), matmul)
    else:
        nest = nest.collapsed()
        loops = Loops(emitter, nest, cost.vector_axis(nest, target))
        if loops.axis == nest.rank - 1 and finds_a_position(nest):
            write_search(emitter, nest)
            return
        if loops.axis == nest.rank - 1 and (apart := with_rows_apart(nest, target)) is not nest:
            loops = Loops(emitter, apart, loops.axis)
        (write_reduction if any(store.combine for store in nest.stores) else write_elementwise)(loops)
