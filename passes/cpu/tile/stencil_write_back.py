"""Stencils that update their own input: each tile copies its result back while that is still in the cache.

Only the rows at a tile's ends, which its neighbours read, wait in a side buffer until all tiles are done.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from ...analysis.aliasing import Aliases
from ...analysis.polynomial import Size
from ...nests import cost, memories
from ...nests import expr as ex
from ...nests.dependence import may_touch, reach
from ...nests.emitter import ScalarEmitter
from ...nests.expr import Memory
from ...nests.nest import Nest, Store

# A smaller result stays in the cache until it is copied anyway.
_MIN_BYTES = 1 << 18
# Saving a tile's halo rows is cheap if the tile is this many times as high as the halo.
_ROWS_PER_HALO = 8
_MIN_TILES = 8


@dataclass(frozen=True)
class WriteBack:
    """The nest `copy` writes a stencil's result over its input, which the stencil reads up to `halo` rows away."""

    copy: Nest
    halo: int

    def tile_rows(self, cache_bytes: int) -> int:
        rows = cost.typical(self.copy.extents[0])
        in_cache = cache_bytes // 8 * rows // max(1, _bytes(self.copy))
        return max(_ROWS_PER_HALO * self.halo, min(in_cache, rows // _MIN_TILES))

    def inner_rows(self, first: Size, count: Size) -> Nest:
        """The copy of those rows that no other tile reads, for the tile of `count` rows that starts at `first`."""
        shifted = self.copy.rewritten(ex.binding({0: first + self.halo + ex.dim(0)}))
        return replace(shifted, extents=(ex.greatest(count - 2 * self.halo, 0), *self.copy.extents[1:]))

    def side_buffers(self, tasks: Size) -> list[Memory]:
        shape = [tasks, 2, self.halo, *self.copy.extents[1:]]
        return [memories.allocate_dense(ScalarEmitter(), store.value.type, shape) for store in self.copy.stores]

    def saving(self, sides: list[Memory], task: Size, first: Size, count: Size) -> Nest:
        return self._ends(sides, task, first, count, lambda store, side, at: Store(side, at, store.value))

    def restoring(self, sides: list[Memory], task: Size, first: Size, count: Size) -> Nest:
        return self._ends(sides, task, first, count, lambda store, side, at: replace(store, value=ex.load(side, at)))

    def _ends(
        self,
        sides: list[Memory],
        task: Size,
        first: Size,
        count: Size,
        move: Callable[[Store, Memory, tuple[Size, ...]], Store],
    ) -> Nest:
        """A nest over the halo rows at both ends of a tile. In a short tile the two ends overlap."""
        rows, loops = ex.least(self.halo, count), ex.dims(self.copy.rank + 1)
        indices = [first + loops[0] * (count - rows) + loops[1], *loops[2:]]
        stores = self.copy.rewritten(ex.binding(dict(enumerate(indices)))).stores
        moved = tuple(move(store, side, (task, *loops)) for store, side in zip(stores, sides, strict=True))
        return Nest((2, rows, *self.copy.extents[1:]), moved, self.copy.location)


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
