"""Cuts groups of nests into independent tiles. A temporary that only one group uses shrinks to a tile's size.

Start reading at `Tile` below. `grouping.py` finds the nests that can share tiles, `epilogues.py` lets a matmul's
consumers join it, `stencil_write_back.py` handles stencils that overwrite their input, and `time_tiling.py` runs
several iterations of a time loop on each tile. `tasks.py` has the loops over the tiles.
"""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from mlir import ir

from ...analysis.aliasing import Aliases, users_through_views
from ...analysis.polynomial import Size, product
from ...nests import cost, memories
from ...nests import expr as ex
from ...nests.emitter import ScalarEmitter
from ...nests.expr import Expr, Memory, Rewriter
from ...nests.matmul_tiles import has_panel_layout, is_window, panel_width, tile_of
from ...nests.nest import Nest
from ...nests.nest_pass import NestPass
from ...nests.reader import blocks_outside_nests
from ...nests.searches import is_search
from ...nests.writer import write_nest
from ...target import Target, find_target
from ...walk import ancestors, find, producer
from ..vectorize.neighbours import MAX_NEIGHBOURS
from .grouping import Group, find_groups, tile_axes
from .tasks import Partial, each_task, each_task_until_a_hit, thread_count
from .time_tiling import ITERATIONS_PER_STRIP, repeating_loop, sink_into_tiles

# Work is counted in operations on 32-bit elements.
_TASK_WORK = 150_000  # A task takes a few microseconds.
_SHARED_WORK = 600_000  # Several tasks pay for waking other threads.
_ENOUGH_TASKS = 16
_MAX_TIME_TILE_TASKS = 8  # A tile of a time loop may hold the work of this many tasks.
# Compile time grows faster than a function's length, so with more groups than this even small ones become kernels.
_MAX_INLINE_GROUPS = 24
_MAX_RAGGED_WIDTH = 512  # In elements, for each index of the ragged axis.
_MIN_OUTLINED_WORK = 256
_MAX_TILE_SIZES_TRIED = 4096
# Tiles along a vector axis hold whole vectors and cache lines.
_ALIGNED_LANES = 64
# A strip of columns that is summed down its rows is wide enough for the CPU to prefetch along them.
_STRIP_LANES = 1024
_MIN_STRIPS = 4
# The number of partial results of a split reduction does not depend on the threads, so neither does its rounding.
_MAX_PARTIALS = 128
_MIN_TERMS_PER_PARTIAL = 32
# Rows of a matmul in one tile: each tile streams the whole right operand.
_MIN_MATMUL_ROWS = 24
_MAX_MATMUL_ROWS = 96
_MATMUL_TASKS = 8
# With a right operand that is far larger than L2, tiles are as high as the threads that are there allow.
_MAX_STREAMING_ROWS = 192
_TASKS_PER_THREAD = 4
# Each tile reads an operand of this many L2 caches from memory, which costs more than temporaries that spill from L2.
_STREAMED_OPERAND_CACHES = 16
# The fixed cost of a matmul tile, in rows: to read the right operand, or to pack it as well.
_OVERHEAD_ROWS = 2
_PACKING_ROWS = 8
# The same in columns, to read a left operand that does not stay in L2.
_STREAMING_COLUMNS = 32
# The thread counts that a matmul's tiles are balanced for, each with its weight.
_THREAD_COUNT_WEIGHTS = {2: 4, 4: 4, 8: 2}


@dataclass(frozen=True)
class Tile(NestPass):
    """Run neighbouring linalg ops tile by tile in an `scf.forall`, with their temporaries in the cache."""

    name = "sw-tile"
    cpu: str = ""
    # A tile's extent along each of a group's first loops, instead of the cost model's. 0 leaves a loop whole.
    sizes: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if any(size < 0 for size in self.sizes):
            raise ValueError("a tile size cannot be negative")

    def rewrite(self, function: ir.Operation, aliases: Aliases) -> Callable[[], None]:
        target = find_target(self.cpu)
        groups = [group for block in blocks_outside_nests(function) for group in find_groups(block, aliases)]
        # Ragged rows are many and short, so threads are better spent on the loop over them.
        groups = [group for group in groups if not all(_is_ragged_row(nest) for nest in group.nests)]
        loops = {group: repeating_loop(group, aliases) for group in groups if group.depth}
        for group, loop in loops.items():
            last = max(group.ops, key=_ProgramOrder)
            with ir.InsertionPoint(last), last.location:
                tiling = _Tiling(group, target, self.sizes, is_repeated=loop is not None)
                tiling.apply(is_crowded=len(groups) > _MAX_INLINE_GROUPS)

        def sink_loops() -> None:
            for loop in filter(None, loops.values()):
                if find(loop, ["scf.forall"]):
                    sink_into_tiles(loop)

        return sink_loops


def _is_ragged_row(nest: Nest) -> bool:
    """Whether the nest runs along a slice whose length is looked up, or reduces such a slice of short rows."""
    is_segment = nest.reduced == {0} and cost.points(nest, ~1) <= _MAX_RAGGED_WIDTH and not cost.find_contraction(nest)
    return (nest.rank == 1 or is_segment) and cost.is_ragged(nest.extents[0])


@dataclass
class _ProgramOrder:
    op: ir.Operation

    def __gt__(self, other: "_ProgramOrder") -> bool:
        return bool(other.op.is_before_in_block(self.op))


class _Tiling:
    """A tile is a range of each of the first `depth` loops. Without `sizes`, all but the last have one index."""

    def __init__(self, group: Group, target: Target, sizes: Sequence[int], is_repeated: bool) -> None:
        self.group, self.target, self.iterations = group, target, ITERATIONS_PER_STRIP if is_repeated else 1
        self.nests, self.max_depth = group.nests, group.depth
        nest, *others = self.nests
        if not (others or nest.ordered or group.write_back or cost.find_contraction(nest)):
            nest = nest.flattened() if sizes else nest.flattened().collapsed()
            self.nests, self.max_depth = [nest], max(1, min(nest.reduced, default=nest.rank))
        self.matmuls = [(nest, found) for nest in self.nests if (found := cost.find_contraction(nest))]
        self.extents = self.nests[0].extents
        given = zip(sizes[: 1 if is_repeated else self.max_depth], self.extents, strict=False)
        self.sizes = [ex.greatest(ex.least(size, extent) if size else extent, 1) for size, extent in given]
        self.depth = len(self.sizes) or 1
        while self.depth < self.max_depth and not (is_repeated or sizes) and self._is_too_coarse():
            self.depth += 1

    def _row_work(self) -> Size:
        work: Size = 0
        for nest in self.nests:
            work += product(nest.extents[self.depth :]) * math.ceil(cost.work_per_point(nest))
        return work * self.iterations

    def _row_scratch_bytes(self) -> int:
        rows = {
            memory: _tile_of(memory.shape or (), axes, [1] * self.depth) for memory, axes in self._temporaries().items()
        }
        return sum(cost.typical(product(row)) * ex.bit_width(memory.element) // 8 for memory, row in rows.items())

    def _row_bytes(self) -> int:
        lengths = {
            a.payload.root: (cost.points(n, a.dims & ~1), a.type) for n in self.nests for a in n.accesses if a.dims & 1
        }
        return max(1, sum(length * ex.bit_width(type_) // 8 for length, type_ in lengths.values()))

    def _is_too_coarse(self) -> bool:
        tasks = cost.typical(product(self.extents[: self.depth]))
        is_long = cost.typical(self._row_work()) > 2 * _TASK_WORK
        is_batch = any(min(found.row, found.column) >= self.depth for _, found in self.matmuls)
        return is_long and (is_batch or tasks < _ENOUGH_TASKS or self._row_scratch_bytes() > self.target.l2_bytes // 4)

    def _temporaries(self) -> dict[Memory, tuple[int, ...]]:
        """The buffers that are allocated for this group alone, with the axes along which each tile has its own part."""
        ops = set(self.group.ops)
        accesses = [access for nest in self.nests for access in nest.accesses]
        found = {}
        views = dict.fromkeys(place.payload for nest in self.nests for place in nest.places)
        for memory in views:
            # Two views of one buffer would each get scratch of their own, and lose each other's writes.
            if any(other.root is memory.root for other in views if other is not memory):
                continue
            allocation = producer(memory.root.value)
            is_local = allocation and allocation.name == "memref.alloc" and allocation.block == next(iter(ops)).block
            axes, *others = {tile_axes(a, self.depth) for a in accesses if a.payload.root is memory.root}
            users = users_through_views(memory.root.value)
            if is_local and axes and not others and all(op in ops or next(ancestors(op)) in ops for op in users):
                found[memory] = axes
        return found

    def _rows(self) -> Size:
        extent, axis = self.extents[self.depth - 1], self.depth - 1
        if any(axis in nest.reduced for nest in self.nests):
            # Other reduced loops add to the same partial result.
            inner = min(
                cost.points(n, sum(1 << k for k in n.reduced - {axis})) for n in self.nests if axis in n.reduced
            )
            least = ex.greatest(ex.ceil_quotient(extent, _MAX_PARTIALS), -(-_MIN_TERMS_PER_PARTIAL // max(inner, 1)))
        else:
            least = 1
        if self.group.write_back:
            least = ex.greatest(least, self.group.write_back.tile_rows(self.target.l2_bytes))
        if cut := [(nest, found) for nest, found in self.matmuls if axis in (found.row, found.column)]:
            holder, found = cut[0]
            tile = tile_of(holder, found, self.target)
            unit = tile.rows if axis == found.row else panel_width(found) or tile.columns
            tasks = math.ceil(_MATMUL_TASKS / max(1, cost.typical(product(self.extents[:axis]))))
            in_cache = self.target.l2_bytes // 2 // max(1, self._row_scratch_bytes())
            right_bytes = sum(cost.points(nest, each.right.dims) * each.bits // 8 for nest, each in cut)
            if right_bytes > _STREAMED_OPERAND_CACHES * self.target.l2_bytes:
                in_cache = _MAX_STREAMING_ROWS
            wanted: Size = max(
                min(math.ceil(cost.typical(extent) / tasks), in_cache, _MAX_MATMUL_ROWS), _MIN_MATMUL_ROWS
            )
            # The rounding of partial sums must not depend on the threads.
            is_free = axis == found.row == 0 and not any(axis in nest.reduced for nest in self.nests)
            if is_free and right_bytes > 4 * self.target.l2_bytes and in_cache >= _MAX_STREAMING_ROWS:
                share = ex.ceil_quotient(extent, _TASKS_PER_THREAD * thread_count())
                wanted = ex.least(ex.greatest(share, 2 * _MIN_MATMUL_ROWS), _MAX_STREAMING_ROWS)
            elif is_free and is_window(found):
                # Each tile gathers all the windows, so there are only two tiles for each thread.
                share = ex.ceil_quotient(extent, 2 * thread_count())
                wanted = ex.greatest(wanted, ex.least(share, min(in_cache, _MAX_MATMUL_ROWS)))
            least = ex.greatest(least, wanted)
        else:
            is_vector_axis = any(nest.rank > 1 and cost.vector_axis(nest, self.target) == axis for nest in self.nests)
            unit = _ALIGNED_LANES if is_vector_axis or all(nest.rank == self.depth for nest in self.nests) else 1
            if unit == 1 and any(cost.is_read_transposed(nest, axis) for nest in self.nests):
                unit = MAX_NEIGHBOURS
            if is_vector_axis and any(nest.reduced and nest.rank > self.depth for nest in self.nests):
                least = ex.greatest(least, ex.least(ex.quotient(extent, _MIN_STRIPS), _STRIP_LANES))
        rows = ex.quotient(_TASK_WORK, ex.greatest(self._row_work(), 1))
        if self.iterations > 1:
            # With time tiling even a small tile is enough work, so the cache sets the size.
            rows = ex.least(rows * _MAX_TIME_TILE_TASKS, self.target.l1_bytes // 2 // self._row_bytes())
        elif scratch := self._row_scratch_bytes():
            rows = ex.least(rows, self.target.l1_bytes // 2 // scratch)
        rows = ex.ceil_quotient(ex.greatest(rows, least), unit) * unit
        if not isinstance(rows, int) or not isinstance(extent, int):
            return rows
        if cut and axis == 0:
            return min(extent, _balanced_rows(extent, rows, unit, self._overhead_rows(holder, found, axis)))
        return min(extent, rows if cut else _even_rows(extent, rows, unit))

    def _overhead_rows(self, nest: Nest, matmul: cost.Contraction, axis: int) -> int:
        if axis == matmul.row:
            return _OVERHEAD_ROWS if has_panel_layout(matmul, self.target.vector_bits // matmul.bits) else _PACKING_ROWS
        left_bytes = cost.points(nest, matmul.left.dims) * ex.bit_width(matmul.left.type) // 8
        return _STREAMING_COLUMNS if left_bytes > self.target.l2_bytes // 2 else _OVERHEAD_ROWS

    def apply(self, is_crowded: bool) -> None:
        work = self._row_work() * product(self.extents[: self.depth])
        if isinstance(work, int) and work < _SHARED_WORK and not (self.sizes or self._needs_smaller_temporaries()):
            if is_crowded and work >= _MIN_OUTLINED_WORK and not self.group.write_back:
                self._as_one_task()
            return
        *leading, rows = self.sizes or [*[1] * (self.depth - 1), self._rows()]
        if self.sizes and self.group.write_back:
            rows = ex.greatest(rows, self.group.write_back.tile_rows(self.target.l2_bytes))
        heights = [*leading, rows]
        counts = list(map(ex.ceil_quotient, self.extents, heights))
        tasks = product(counts)
        emitter = ScalarEmitter()
        partials = {
            store.place: Partial(emitter, nest, store, tasks)
            for nest in self.nests
            for store in nest.stores
            if store.combine and 0 in nest.reduced
        }
        task_work = (
            min(max(1, cost.typical(self._row_work() * rows)), _SHARED_WORK) if isinstance(rows, int) else _TASK_WORK
        )
        # A matmul's tiles have many rows, whatever their work.
        is_coarse = self.matmuls and not isinstance(rows, int)
        min_shared = 2 if is_coarse else max(2, _SHARED_WORK // task_work)
        searched = [*partials.values()] if len(self.nests) == 1 and is_search(self.nests[0]) else []
        if back := self.group.write_back:
            back.write_tiles(rows, min_shared, lambda tile: self._write_tile([tile * rows], heights, partials, tile))
        else:
            loop = each_task_until_a_hit(tasks, min_shared, *searched) if searched else each_task(tasks, min_shared)
            with loop as task:
                self._write_tile(self._origin(task, counts, heights), heights, partials, task)
        if partials:
            with each_task(1, 2) if is_crowded else contextlib.nullcontext():
                for partial in partials.values():
                    write_nest(partial.total)
        ex.discard(*self.group.ops)

    def _as_one_task(self) -> None:
        with each_task(1, 2):
            for nest in self.nests:
                write_nest(nest)
        ex.discard(*(op for nest in self.group.nests for op in nest.ops))

    def _needs_smaller_temporaries(self) -> bool:
        return self._row_scratch_bytes() * cost.typical(product(self.extents[: self.depth])) > self.target.l1_bytes

    def _origin(self, task: Size, counts: list[Size], heights: list[Size]) -> list[Size]:
        """Where a task's tile begins. The indices are emitted as SSA values here, so that no nest recomputes them."""
        emitter, indices = ScalarEmitter(), []
        for count in reversed(counts[1:]):
            slower = ex.size_of(emitter.size(ex.quotient(task, count)).value)
            indices.append(task - slower * count)
            task = slower
        return [index * height for index, height in zip([task, *reversed(indices)], heights, strict=True)]

    def _length(self, axis: int, first: Size, rows: Size) -> Size:
        extent = self.extents[axis]
        is_even = rows == 1 or (isinstance(extent, int) and isinstance(rows, int) and extent % rows == 0)
        return rows if is_even else ex.size_of(ScalarEmitter().size(ex.least(rows, extent - first)).value)

    def _write_tile(
        self, origin: list[Size], heights: list[Size], partials: dict[Expr, Partial], task: Size
    ) -> Rewriter:
        """Returns the rewriter that redirects an access of a temporary to the tile's own part."""
        emitter, lengths = ScalarEmitter(), list(map(self._length, range(self.depth), origin, heights))
        dropped = [k for k, height in enumerate(heights[:-1]) if height == 1]
        temporaries = self._temporaries()
        scratch = {
            memory: memories.allocate_dense(
                emitter, memory.element, _tile_of(memory.shape or (), axes, heights, dropped)
            )
            for memory, axes in temporaries.items()
        }

        def localised(node: Expr) -> Expr | None:
            if node.name != "load" or node.payload not in scratch:
                return None
            axes = temporaries[node.payload]
            within = [node.sizes[axis] - start for axis, start in zip(axes, origin, strict=True)]
            return ex.load(scratch[node.payload], _tile_of(node.sizes, axes, within, dropped))

        shift = ex.binding({k: start if k in dropped else start + ex.dim(k) for k, start in enumerate(origin)})
        for nest in self.nests:
            stores = tuple(partials[s.place].of_task(s, task) if s.place in partials else s for s in nest.stores)
            tile = replace(nest, stores=stores, extents=(*lengths, *nest.extents[self.depth :]))
            tile = tile.rewritten(shift).rewritten(Rewriter(localised)).flattened()
            write_nest(tile.permuted([k for k in range(nest.rank) if k not in dropped]))
        return Rewriter(localised)


def _tile_of(
    sizes: Sequence[Size], axes: Sequence[int], own: Sequence[Size], dropped: Sequence[int] = ()
) -> list[Size]:
    """A shape or an index within a tile. Loop k runs along `axes[k]`, which gets `own[k]` unless it is `dropped`."""
    replaced, gone = dict(zip(axes, own, strict=True)), [axes[k] for k in dropped]
    return [replaced.get(axis, size) for axis, size in enumerate(sizes) if axis not in gone]


def _balanced_rows(extent: int, wanted: int, unit: int, overhead: int) -> int:
    """The tile height up to `wanted` that finishes soonest on a few threads, if a tile costs `overhead` more rows."""

    def duration(rows: int, threads: int) -> int:
        rounds, left = divmod(extent // rows, threads)
        return rounds * (rows + overhead) + (rows + overhead if left else extent % rows and extent % rows + overhead)

    choices = range(wanted, max(wanted // 2, min(wanted, _MIN_MATMUL_ROWS, extent // 2)) - 1, -unit)
    return min(choices, key=lambda rows: sum(duration(rows, n) * weight for n, weight in _THREAD_COUNT_WEIGHTS.items()))


def _even_rows(extent: int, wanted: int, unit: int) -> int:
    """A tile height near `wanted` that divides `extent` if possible, since equal tiles have static sizes."""
    near = range(wanted // 2 // unit * unit + unit, 2 * wanted + 1, unit)
    even = [rows for rows in near[:_MAX_TILE_SIZES_TRIED] if extent % rows == 0]
    return min(even, key=lambda rows: abs(math.log(rows / wanted)), default=wanted)
