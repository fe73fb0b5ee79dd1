"""One kernel for a reduction along rows and the nests after it that need only their own row, as in softmax.

A team of threads holds a row in registers. So the kernel reads each element once, and writes only what is used later.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from mlir import ir

from ....runtime.cuda.abi import MAX_THREADS
from ... import emit
from ...analysis.aliasing import Aliases, effects_of
from ...analysis.polynomial import Size, product
from ...emit import Val
from ...nests import cost
from ...nests import expr as ex
from ...nests.dependence import effects_of_nest, may_touch
from ...nests.expr import Expr, Rewriter
from ...nests.nest import Nest, Store
from ..kernels import WARP, Kernels, Thread, barrier, divided, load, power_of_two_above, size, store
from ..points import Runs, common_width, fetch_together, point, unravelled
from .matmul import is_private
from .matmul_matching import find_matmuls
from .reductions import accumulated, across_lanes, start_of

# How many elements of a row a thread holds: usually, and at most.
_ELEMENTS = 16
_MAX_ELEMENTS = 32
# A larger block leaves each thread only 64 registers.
_USUAL_MAX_TEAM = 512
# Fewer neighbours than this would not use whole memory transactions.
_MIN_TEAM = 8
_THREADS_FOR_SHORT_ROWS = 128
# With fewer threads than this in all, each takes as little as it can.
_ENOUGH_THREADS = 1 << 15
# A row whose length is known only at run time gets at least a warp, so shorter ones run as separate nests.
_MIN_DYNAMIC_LENGTH = 64
_MAX_NODES = 300
_LOOKAHEAD_OPS = 200


def _squeezed(nest: Nest) -> Nest:
    return nest.permuted([k for k, extent in enumerate(nest.extents) if extent != 1])


def find_rows(
    first: Nest, later: Sequence[ir.Operation], nests: Mapping[ir.Operation, Nest], aliases: Aliases
) -> "Rows | None":
    """The kernel for `first` and the later nests that can join it. `first` may also prepare one value for each row."""
    stages, effects = [_squeezed(first)], effects_of_nest(first)
    if first.ordered or (first.reduced and not _is_along_rows(stages[0])):
        return None
    for op in later[:_LOOKAHEAD_OPS]:
        if op.name == "linalg.fill" or not aliases.conflict(effects, effects_of(op)):
            continue
        if op not in nests or not _can_join(nest := _squeezed(nests[op]), stages, aliases):
            break
        stages.append(nest)
        effects |= effects_of_nest(nest)
    if not any(stage.reduced for stage in stages):
        return None
    rows = Rows(stages) if len(stages) > 1 else None
    return rows if rows and rows.runs_per_thread * rows.width <= _MAX_ELEMENTS else None


def _is_along_rows(nest: Nest) -> bool:
    depth = len(nest.parallel)
    has_rows = 0 < depth < nest.rank and nest.parallel == [*range(depth)] and 0 not in nest.extents
    return has_rows and cost.loop_order(nest) == [*range(nest.rank)] and not any(find_matmuls(nest))


def _can_join(nest: Nest, stages: Sequence[Nest], aliases: Aliases) -> bool:
    model = next((each for each in (*stages, nest) if each.reduced), None)
    if model is None or nest.ordered or sum(len(each.nodes) for each in (*stages, nest)) > _MAX_NODES:
        return False
    if any(each.combine for each in nest.stores) and not _is_along_rows(nest):
        return False
    of_rows = model.extents[: len(model.parallel)]
    shapes = (
        (model.extents, model.reduced),
        (of_rows, frozenset()),
        *[(model.extents, frozenset())] * (model is not nest),
    )
    fits = all((each.extents, each.reduced) in shapes for each in (*stages, nest))
    return fits and all(_keep_to_rows(each, nest, aliases) for each in stages)


def _keep_to_rows(first: Nest, second: Nest, aliases: Aliases) -> bool:
    pairs = [
        (a, b) for writer, other in ((first, second), (second, first)) for a in writer.places for b in other.accesses
    ]
    return all(a is b or not may_touch(a, b, aliases) for a, b in pairs)


class Rows:
    """`team` threads share a row, and thread t holds its runs t, t + `team`, and so on."""

    def __init__(self, stages: Sequence[Nest]) -> None:
        self.stages, self.ops = stages, [op for stage in stages for op in stage.ops]
        model = next(stage for stage in stages if stage.reduced)
        self.extents, self.depth = model.extents, len(model.parallel)
        self.count = product(self.extents[: self.depth])
        memories = {place.payload for stage in stages for place in stage.places}
        self.private = {memory for memory in memories if is_private(memory, self.ops)}
        accesses = [each for stage in stages for each in stage.accesses if each.payload not in self.private]
        self.width = common_width(accesses, len(self.extents) - 1, self.extents[-1])
        self.runs = Runs(model, range(self.depth, len(self.extents)), self.width)
        self.runs_per_thread, runs = max(_ELEMENTS // self.width, 1), self.runs.count
        if isinstance(runs, int):
            team = self._team_for(runs)
            self.runs_per_thread, self.rows_per_block = -(-runs // team), 1
            if team <= WARP:
                self.rows_per_block = _THREADS_FOR_SHORT_ROWS // team
            self.team: Size = team
        else:
            self.team, self.rows_per_block = ex.ceil_quotient(runs, self.runs_per_thread * WARP) * WARP, 1

    def _team_for(self, runs: int) -> int:
        team = max(-(-runs // self.runs_per_thread), min(runs, _MIN_TEAM))
        if isinstance(self.count, int) and self.count * team < _ENOUGH_THREADS:
            team = runs
        team = min(team, _USUAL_MAX_TEAM if runs * self.width <= _USUAL_MAX_TEAM * _MAX_ELEMENTS else MAX_THREADS)
        return power_of_two_above(team) if team <= WARP else -(-team // WARP) * WARP

    def launch(self, kernels: Kernels, apart: Callable[[], None]) -> None:
        """`apart` launches the stages one by one."""

        def together() -> None:
            blocks, threads = ex.ceil_quotient(self.count, self.rows_per_block), self.team * self.rows_per_block
            kernels.launch("rows", blocks, threads, lambda thread: _Row(self, thread).run())

        if isinstance(self.team, int):
            together()
        else:
            is_long = size(product(self.extents[self.depth :])) >= _MIN_DYNAMIC_LENGTH
            emit.if_else(is_long & (size(self.team) <= MAX_THREADS), together, apart)


class _Row:
    """One thread's share. A thread beyond the last row or the row's end repeats the last, and stores nothing."""

    def __init__(self, rows: Rows, thread: Thread) -> None:
        self.rows, self.thread = rows, thread
        self.member, row = thread.id, thread.block
        if rows.rows_per_block > 1:
            team, self.member = divided(thread.id, size(rows.team))
            row = row * rows.rows_per_block + team
        self.exists, count = row < size(rows.count), size(rows.runs.count)
        indices = unravelled(row.min(size(rows.count) - 1), range(rows.depth), rows.extents)
        numbers = [self.member + size(rows.team) * k for k in range(rows.runs_per_thread)]
        self.runs = [rows.runs.at(number.min(count - 1), indices) for number in numbers]
        self.are_own = [number < count for number in numbers]
        self.whole_row = point(indices)
        # The last store to each place so far. Its value refers to memory as it was before the kernel.
        self.stored: dict[Expr, Store] = {}
        self.loaded: set[Expr] = set()

    def run(self) -> None:
        for stage in self.rows.stages:
            self._compute(stage)
        stores = [each for each in self.stored.values() if each.memory not in self.rows.private]
        if any(each.place in self.loaded for each in stores):
            barrier()
        for_row = [each for each in stores if not self._varies(each.place)]
        for run, is_own in zip(self.runs, self.are_own, strict=True):
            run.write([each for each in stores if each not in for_row], self.exists & is_own)

        def write_for_row() -> None:
            for each in for_row:
                self.whole_row.store(self.whole_row.scalar(each.value), each.place)

        emit.if_else(self.exists & self.member.eq(0), write_for_row)

    def _varies(self, expr: Expr) -> bool:
        return bool(expr.dims >> self.rows.depth)

    def _give(self, expr: Expr, value: Val) -> None:
        self.whole_row.known[expr] = value
        for run in self.runs:
            run.give(expr, [value] * run.width)

    def _compute(self, stage: Nest) -> None:
        forward = Rewriter(lambda node: self.stored[node].value if node in self.stored else None)
        stores = [replace(each, value=forward(each.value)) for each in stage.stores]
        nodes = ex.nodes([each.value for each in stores])
        self.loaded |= {node for node in nodes if node.name == "load"}
        for node in nodes:
            if (node.args or node.name == "load") and not self._varies(node):
                self._give(node, self.whole_row.scalar(node))
        fetch_together(self.runs, [node for node in nodes if node.name == "load"])
        reducing = [each for each in stores if each.combine]
        for each, total in zip(reducing, self._totals(reducing), strict=True):
            # A leaf of its own, since the place may also be loaded for what it held before.
            leaf = ex.op("total", type_=each.value.type, predicate=len(self.whole_row.known))
            self._give(leaf, total)
            stores[stores.index(each)] = replace(each, value=leaf, combine=None)
        for each in stores:
            self.stored[each.place] = each
            for run in self.runs if self._varies(each.place) else ():
                run.values(each.value)

    def _totals(self, reducing: Sequence[Store]) -> list[Val]:
        """Each reduction's result, in every thread of the team."""
        team, totals = self.rows.team, []
        lanes = min(team, WARP) if isinstance(team, int) else WARP
        for each in reducing:
            total = start_of(each)
            for run, is_own in zip(self.runs, self.are_own, strict=True):
                total = emit.select(is_own, accumulated(each, run, total), total)
            totals.append(across_lanes(each, total, 1, lanes))
        if team == lanes or not totals:
            return totals
        (warp, lane), warps = divided(self.thread.id, WARP), divided(size(team), WARP)[0]
        arrays = [self.thread.shared(total.type, WARP) for total in totals]

        def post() -> None:
            for total, array in zip(totals, arrays, strict=True):
                store(total, array, warp)

        emit.if_else(lane.eq(0), post)
        barrier()
        lanes = power_of_two_above(team // WARP) if isinstance(team, int) else WARP
        other = lane & lanes - 1
        parts = (load(array, other.min(warps - 1)) for array in arrays)
        return [
            across_lanes(each, emit.select(other < warps, part, start_of(each)), 1, lanes)
            for each, part in zip(reducing, parts, strict=True)
        ]
