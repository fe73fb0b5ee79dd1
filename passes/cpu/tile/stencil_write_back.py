"""Stencils that update their own input: each tile copies its result back while that is still in the cache.

A task runs a range of tiles in order. The last rows of each, which the next one reads, wait for it in a side buffer.
Only the rows around a *seam*, where two tasks meet, wait there until all tasks are done.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from ... import emit
from ...analysis.aliasing import Aliases
from ...analysis.polynomial import Size
from ...nests import cost, memories
from ...nests import expr as ex
from ...nests.dependence import may_touch, reach
from ...nests.emitter import ScalarEmitter
from ...nests.expr import Memory, Rewriter
from ...nests.nest import Nest, Store
from ...nests.writer import write_nest
from ...target import PREFETCH_GAP_BYTES
from .tasks import each_task, thread_count

# A smaller result stays in the cache until it is copied anyway.
_MIN_BYTES = 1 << 18
# Saving a tile's halo rows is cheap if the tile is this many times as high as the halo.
_ROWS_PER_HALO = 8
_MIN_TILES = 8
_MAX_TILES_PER_TASK = 32
_MIN_SHARED_SEAMS = 4


@dataclass(frozen=True)
class WriteBack:
    """The nest `copy` writes a stencil's result over its input, which the stencil reads up to `halo` rows away."""

    copy: Nest
    halo: int

    def tile_rows(self, cache_bytes: int) -> int:
        rows = cost.typical(self.copy.extents[0])
        in_cache = cache_bytes // 8 * rows // max(1, _bytes(self.copy))
        return max(_ROWS_PER_HALO * self.halo, min(in_cache, rows // _MIN_TILES))

    def write_tiles(self, rows: Size, min_shared: int, write_tile: Callable[[Size], Rewriter]) -> None:
        """`write_tile(number)` computes a tile of `rows` rows, and returns the rewriter to its temporaries.

        Tasks are few, since the rows at their seams pass between the cores' caches.
        """
        extent, threads = self.copy.extents[0], thread_count()
        tiles = ex.ceil_quotient(extent, rows)
        wanted = threads * ex.ceil_quotient(tiles, threads * _MAX_TILES_PER_TASK)
        share = ex.size_of(ScalarEmitter().size(ex.greatest(ex.ceil_quotient(tiles, wanted), min_shared // 2)).value)
        sides = self._side_buffers(tasks := ex.ceil_quotient(tiles, share))

        def one_tile(index: emit.Val) -> list[emit.Val]:
            number = ex.size_of(index.value)
            localised, first = write_tile(task * share + number), (task * share + number) * rows
            count = ex.size_of(ScalarEmitter().size(ex.least(rows, extent - first)).value)
            for copy in self._after_tile(sides, task, number, first, count):
                write_nest(copy.rewritten(localised).flattened())
            return []

        with each_task(tasks, 2) as task:
            emit.for_loop(0, ScalarEmitter().size(ex.least(share, tiles - task * share)), 1, [], one_tile)
        with each_task(ex.greatest(tasks - 1, 0), _MIN_SHARED_SEAMS) as seam:
            write_nest(self._at_seam(sides, seam + 1, (seam + 1) * share * rows).flattened())

    def _side_buffers(self, tasks: Size) -> list[Memory]:
        """For the seam before each task, and after the last: the halo above it, the halo below, and a gap."""
        gap = PREFETCH_GAP_BYTES * cost.typical(self.copy.extents[0]) // _bytes(self.copy)
        shape = [tasks + 1, 2 * self.halo + gap, *self.copy.extents[1:]]
        return [memories.allocate_dense(ScalarEmitter(), store.value.type, shape) for store in self.copy.stores]

    def _after_tile(self, sides: list[Memory], task: Size, number: Size, first: Size, count: Size) -> list[Nest]:
        """The copies that follow the task's tile `number`, which has `count` rows from `first`."""
        halo, end = self.halo, first + count
        follows = ex.least(number, 1)
        top = ex.least(halo, count) * (1 - follows) * ex.least(task, 1)
        bottom = halo * ex.least(self.copy.extents[0] - end, 1)
        return [
            self._restoring(sides, task + 1, first - halo, halo * follows),
            self._rows(first + top, count - top - bottom),
            self._saving(sides, (task, halo), first, top),
            self._saving(sides, (task + 1, 0), end - bottom, bottom),
        ]

    def _at_seam(self, sides: list[Memory], task: Size, first: Size) -> Nest:
        """The copy of the rows around `first`, where `task` begins."""
        below = ex.least(self.halo, self.copy.extents[0] - first)
        return self._restoring(sides, task, first - self.halo, self.halo + below)

    def _rows(self, first: Size, count: Size) -> Nest:
        return replace(self.copy.rewritten(ex.binding({0: first + ex.dim(0)})), extents=(count, *self.copy.extents[1:]))

    def _saving(self, sides: list[Memory], start: tuple[Size, Size], first: Size, count: Size) -> Nest:
        rows, (row, *others) = self._rows(first, count), ex.dims(self.copy.rank)
        at = (start[0], start[1] + row, *others)
        return replace(rows, stores=tuple(Store(side, at, s.value) for s, side in zip(rows.stores, sides, strict=True)))

    def _restoring(self, sides: list[Memory], seam: Size, first: Size, count: Size) -> Nest:
        rows, saved = self._rows(first, count), (ex.load(side, (seam, *ex.dims(self.copy.rank))) for side in sides)
        return replace(rows, stores=tuple(replace(s, value=value) for s, value in zip(rows.stores, saved, strict=True)))


def find_write_back(nests: list[Nest], copy: Nest, aliases: Aliases) -> WriteBack | None:
    """Matches `copy` as the write-back of `nests`, which come before it and can share tiles along their first loop."""
    results = {store.place for nest in nests for store in nest.stores if store.indices == ex.dims(nest.rank)}
    if copy.ordered or any(store.combine or store.value not in results for store in copy.stores):
        return None
    if any(nest.extents[0] != copy.extents[0] or cost.find_contraction(nest) for nest in nests):
        return None
    if any(may_touch(a, b, aliases) for a in copy.places for nest in nests for b in nest.places):
        return None
    halos = [
        reach(copy, place, nest, load)
        for place in copy.places
        for nest in nests
        for load in nest.loads
        if may_touch(place, load, aliases)
    ]
    if None in halos or not any(halos):
        return None
    halo = max(filter(None, halos))
    is_large = _bytes(copy) >= _MIN_BYTES and cost.typical(copy.extents[0]) >= 2 * _ROWS_PER_HALO * halo
    return WriteBack(copy, halo) if is_large else None


def _bytes(copy: Nest) -> int:
    return cost.points(copy) * sum(ex.bit_width(place.type) for place in copy.places) // 8
