"""Copies tiles of matmul operands to shared memory, overlapped with the multiplication of earlier tiles."""

import functools
from collections.abc import Sequence

from mlir import ir

from ... import emit
from ...analysis.polynomial import Size
from ...emit import Val
from ...nests import expr as ex
from ...nests.expr import Expr
from ...nests.nest import position, stride_along
from ..kernels import VECTOR_BYTES, address_of, barrier, divided, size
from ..points import Indices, Run, element_bytes, is_contiguous, load_vector, may_be_aligned, point, vector_of
from .tiles import Multiplier, Tile


class Feed:
    """Copies tiles of one operand from global to shared memory. Elements beyond the operand's bounds are zero."""

    def __init__(
        self,
        multiplier: Multiplier,
        factor: Expr,
        side: int,
        loops: tuple[int, int],
        extents: Sequence[Size],
        buffers: int = 1,
    ) -> None:
        self.value, self.loops, self.extents = multiplier.staged(factor), loops, extents
        self.loads = [node for node in ex.nodes([self.value]) if node.name == "load"]
        # Threads run along the loop that is contiguous in global memory.
        self.along_depth = not is_contiguous(self.loads[0], loops[0])
        self.axis = loops[self.along_depth]
        self.tile = multiplier.tile(side, multiplier.depth, self.along_depth, buffers)
        share = side * multiplier.depth // multiplier.threads
        self.width = min(share, VECTOR_BYTES // element_bytes(self.value))
        self.type = ir.VectorType.get([self.width], self.tile.array.type.element_type)
        self.starts = []
        for first in range(0, side * multiplier.depth // self.width, multiplier.threads):
            length = multiplier.depth if self.along_depth else side
            line, run = divided(multiplier.thread.id + first, length // self.width)
            self.starts.append((line, run * self.width) if self.along_depth else (run * self.width, line))

    def _runs(self, indices: Indices, depth: Val) -> list[Indices]:
        side_loop, depth_loop = self.loops
        return [
            {**indices, side_loop: indices[side_loop] + along_side, depth_loop: depth + along_depth}
            for along_side, along_depth in self.starts
        ]

    def _place(self, indices: Indices) -> tuple[Val, Val]:
        return Val(self.value.payload.value), point(indices).size(position(self.value))

    @property
    def is_plain(self) -> bool:
        """Whether the factor is a matrix in memory, some of whose tiles may be whole and aligned."""
        if self.loads != [self.value] or not is_contiguous(self.value, self.axis):
            return False
        side, depth = (self.extents[loop] for loop in self.loops)
        is_small = any(
            isinstance(n, int) and n < least for n, least in [(side, self.tile.side), (depth, self.tile.depth)]
        )
        return not is_small and self._pitch() is not None and may_be_aligned(self.value, self.axis, self.width)

    def _pitch(self) -> Size | None:
        return stride_along(position(self.value), self.loops[not self.along_depth])

    def is_inner(self, indices: Indices) -> Val:
        """Whether the full-depth tiles at `indices` are aligned and in bounds. It is uniform across a block."""
        (side_loop, depth_loop), pitch = self.loops, self._pitch()
        assert pitch is not None
        corner, unit = {**indices, depth_loop: emit.as_index(0)}, element_bytes(self.value)
        offsets = address_of(*self._place(corner)) | point(corner).size(pitch) * unit
        return (offsets & self.width * unit - 1).eq(0) & (
            indices[side_loop] + self.tile.side <= size(self.extents[side_loop])
        )

    def unchecked(self, indices: Indices, depth: Val) -> list[Val]:
        """Load this thread's share without bounds checks. Only the later store uses it, so the warp does not stall."""
        return [load_vector(*self._place(run), self.width) for run in self._runs(indices, depth)]

    def checked(self, indices: Indices, depth: Val) -> list[Val]:
        """This thread's share of the tile that begins at `indices` and `depth`."""
        return [self._checked_run(run) for run in self._runs(indices, depth)]

    def fetch(self, indices: Indices, depth: Val) -> list[Val]:
        """Load this thread's share of a tile, without bounds checks if the tile is whole and aligned."""
        if not self.is_plain:
            return self.checked(indices, depth)
        is_whole = self.is_inner(indices) & (depth + self.tile.depth <= size(self.extents[self.loops[1]]))
        ways = (functools.partial(way, indices, depth) for way in (self.unchecked, self.checked))
        return emit.if_else(is_whole, next(ways), next(ways), [self.type] * len(self.starts))

    def _checked_run(self, indices: Indices) -> Val:
        def read() -> list[Val]:
            run = Run(indices, self.axis, self.width, self.extents[self.axis])
            run.fetch(self.loads)
            lanes = zip(run.inside, run.values(self.value), strict=True)
            return [vector_of([emit.select(inside, value, 0) for inside, value in lanes])]

        first, second = (indices[loop] < size(self.extents[loop]) for loop in self.loops)
        return emit.if_else(first & second, read, lambda: [emit.const(self.type, 0)], [self.type])[0]

    def put(self, vectors: Sequence[Val], tile: Tile) -> None:
        for (along_side, along_depth), vector in zip(self.starts, vectors, strict=True):
            tile.put(along_side, along_depth, vector, self.along_depth)


def sum_products(
    multiplier: Multiplier,
    left: Feed | Tile,
    right: Feed,
    indices: Indices,
    span: tuple[Val, Val],
    sums: Sequence[Val],
) -> list[Val]:
    """Add the products over a short `span` of the depth. The next tiles wait in registers while these are multiplied.

    A `left` that is a tile holds the whole span already.
    """
    feeds, (start, end) = [left, right] if isinstance(left, Feed) else [right], span

    def fetched(depth: Val) -> list[Val]:
        return [vector for feed in feeds for vector in feed.fetch(indices, depth)]

    def step(depth: Val, *carried: Val) -> list[Val]:
        vectors = iter(carried[len(sums) :])
        for feed in feeds:
            feed.put([next(vectors) for _ in feed.starts], feed.tile)
        barrier()
        following = fetched(depth + multiplier.depth)
        tile, offset = (left.tile, 0) if isinstance(left, Feed) else (left, depth - start)
        totals = multiplier.multiply(tile, offset, right.tile, carried[: len(sums)])
        barrier()
        return [*totals, *following]

    return emit.for_loop(start, end, multiplier.depth, [*sums, *fetched(start)], step)[: len(sums)]


def sum_all_products(multiplier: Multiplier, left: Feed, right: Feed, indices: Indices, end: Val) -> list[Val]:
    """Sum over the whole depth: whole tiles of plain matrices in a loop without bounds checks, the rest with them."""
    sums, done = multiplier.zeros(), emit.as_index(0)
    if left.is_plain and right.is_plain:
        whole = end - divided(end, multiplier.depth)[1]
        done = emit.select(left.is_inner(indices) & right.is_inner(indices), whole, 0)
        sums = _sum_whole_tiles(multiplier, left, right, indices, done)

    def checked_step(depth: Val, *sums: Val) -> list[Val]:
        for feed, vectors in [(feed, feed.checked(indices, depth)) for feed in (left, right)]:
            feed.put(vectors, feed.tile)
        barrier()
        totals = multiplier.multiply(left.tile, 0, right.tile, sums)
        barrier()
        return totals

    return emit.for_loop(done, end, multiplier.depth, sums, checked_step)


def _sum_whole_tiles(multiplier: Multiplier, left: Feed, right: Feed, indices: Indices, end: Val) -> list[Val]:
    """Double buffering: one buffer of each feed is filled while the other is multiplied, so a step has one barrier."""
    start = emit.as_index(0)

    def begin() -> None:
        for feed in (left, right):
            feed.put(feed.unchecked(indices, start), feed.tile)
        barrier()

    def step(depth: Val, *sums: Val) -> list[Val]:
        now = divided(depth, multiplier.depth)[0] & 1
        # The last step fetches its own tile again, which is cheaper than a branch.
        ahead = (depth + multiplier.depth).min(end - multiplier.depth)
        following = {feed: feed.unchecked(indices, ahead) for feed in (left, right)}
        totals = multiplier.multiply(left.tile.buffer(now), 0, right.tile.buffer(now), sums)
        for feed, vectors in following.items():
            feed.put(vectors, feed.tile.buffer(now ^ 1))
        barrier()
        return totals

    emit.if_else(end > 0, begin)
    return emit.for_loop(start, end, multiplier.depth, multiplier.zeros(), step)
