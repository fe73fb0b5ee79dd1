"""One kernel for a reduction along rows and the nests after it that need only their own row, as in softmax.

The team that reduces a row goes on to the next nest after a barrier, and finds the row still in its cache.
"""

from collections.abc import Mapping, Sequence

from mlir import ir

from ... import emit
from ...analysis.aliasing import Aliases, effects_of
from ...analysis.polynomial import product
from ...emit import Val
from ...nests import cost
from ...nests.dependence import may_touch
from ...nests.nest import Nest
from ..kernels import Kernels, Thread, barrier, size
from ..points import Runs, run_width, write_point
from .matmul_matching import find_matmul
from .reductions import Reduction

# A longer row needs more than one block.
_MAX_ROW_LENGTH = 16384
_MAX_NESTS_PER_KERNEL = 8
_MAX_REDUCTIONS_PER_KERNEL = 8


def _squeezed(nest: Nest) -> Nest:
    return nest.permuted([k for k, extent in enumerate(nest.extents) if extent != 1])


def find_row_stages(
    first: Nest, later: Sequence[ir.Operation], nests: Mapping[ir.Operation, Nest], aliases: Aliases
) -> list[Nest]:
    """`first`, and the nests that follow it directly and can join it. Empty if there are none."""
    stages = [_squeezed(first)]
    extents, depth = stages[0].extents, len(stages[0].parallel)
    length, along = product(extents[depth:]), frozenset(range(depth, len(extents)))
    is_by_rows = stages[0].reduced == along and cost.loop_order(stages[0]) == list(range(len(extents)))
    if not (depth and along and is_by_rows and isinstance(length, int) and length <= _MAX_ROW_LENGTH):
        return []
    for op in later:
        if op.name == "linalg.fill" or not effects_of(op):
            continue
        if op not in nests or nests[op].ordered or find_matmul(nests[op]) or len(stages) == _MAX_NESTS_PER_KERNEL:
            break
        nest = _squeezed(nests[op])
        totals = sum(bool(store.combine) for stage in (*stages, nest) for store in stage.stores)
        reduced = along if any(store.combine for store in nest.stores) else frozenset()
        fits = nest.reduced == reduced and (
            nest.extents == extents or (nest.extents == extents[:depth] and not reduced)
        )
        if (
            not fits
            or totals > _MAX_REDUCTIONS_PER_KERNEL
            or not all(_keep_to_their_rows(each, nest, aliases) for each in stages)
        ):
            break
        stages.append(nest)
    return stages if len(stages) > 1 else []


def _keep_to_their_rows(first: Nest, second: Nest, aliases: Aliases) -> bool:
    pairs = [
        (a, b) for writer, other in ((first, second), (second, first)) for a in writer.places for b in other.accesses
    ]
    return all(a is b or not may_touch(a, b, aliases) for a, b in pairs)


def launch_rows(kernels: Kernels, stages: Sequence[Nest]) -> None:
    first = Reduction(kernels, stages[0], may_cut=False)
    depth = len(stages[0].parallel)

    def run_stage(thread: Thread, stage: Nest) -> None:
        if stage.reduced:
            Reduction(kernels, stage, may_cut=False, like=first).run(thread)
            return
        role = first.role_of(thread)
        if stage.rank == depth:
            emit.if_else(role.exists & role.member.eq(0), lambda: write_point(stage.stores, role.indices))
            return
        runs = Runs(stage, range(depth, stage.rank), run_width(stage, stage.rank - 1))

        def one_run(number: Val) -> None:
            run = runs.at(number, role.indices)
            run.fetch(stage.loads)
            run.write(stage.stores)

        emit.for_loop(role.member, emit.select(role.exists, size(runs.count), 0), first.team, [], one_run)

    def some_rows(thread: Thread) -> None:
        for stage in stages[:-1]:
            run_stage(thread, stage)
            barrier()
        run_stage(thread, stages[-1])

    kernels.launch("rows", first.blocks, first.team * first.teams, some_rows)
