"""Software prefetching for matmuls: each step of a register tile prefetches a little of what is needed next."""

from ...analysis.polynomial import Size
from ...nests import cost
from ...nests import expr as ex
from ...nests.expr import Expr
from ...nests.nest import linear_strides
from . import streams
from .lanes import LINE_BITS
from .matmul_operands import Factors

_MIN_PREFETCHED_DEPTH = 128
_MAX_PREFETCHED_ROWS = 8


class Prefetcher:
    """Chooses the loads whose cache lines to prefetch at each step. All loads are in the form of `Factors.split`."""

    def __init__(self, factors: Factors) -> None:
        self.factors, self.matmul, self.nest = factors, factors.matmul, factors.loops.nest
        self.run, self.step = ex.dim(factors.RUN), ex.dim(factors.STEP)
        self.line = LINE_BITS // ex.bit_width(self.matmul.right.type)

    def is_cold(self, load: Expr) -> bool:
        is_long = cost.typical(self.nest.extents[self.matmul.depth]) >= _MIN_PREFETCHED_DEPTH
        return is_long and streams.is_cold(self.nest, load, self.factors.emitter.target)

    def _at(self, load: Expr, indices: dict[int, Size], offset: Size = 0) -> Expr:
        place = ex.binding({self.matmul.column: 0, self.factors.PART: 0} | indices).size(load.sizes[0])
        return ex.load(load.payload, [place + offset])

    def rows(self, left: Expr, first: Size) -> list[Expr]:
        """Prefetches the rows from `first` in turn. A row's part of a block is too short for the hardware to do so."""
        strides = linear_strides(self.matmul.left.sizes[0], self.nest.rank)
        if strides is None or not self.is_cold(self.matmul.left):
            return []
        if strides[self.matmul.depth] != 1:
            # Transposed, each step reads a line of its own.
            return [self._at(left, {self.matmul.row: first + self.line})] if strides[self.matmul.row] == 1 else []
        done = ex.quotient(self.run, _MAX_PREFETCHED_ROWS) * _MAX_PREFETCHED_ROWS
        return [self._at(left, {self.matmul.row: first + self.run - done, self.factors.RUN: done})]

    def following_block(
        self, right: Expr, runs: Size, distance: Size, width: int, tile: Size, tiles: Size
    ) -> list[Expr]:
        """Prefetches the block `distance` runs on. All `tiles` take a share, or the first would wait for all of it."""
        elements, steps = width * self.matmul.span, runs * self.factors.run
        share = -(-elements // cost.typical(tiles))
        ahead = (
            distance * self.factors.run * elements + (tile * steps + self.run * self.factors.run + self.step) * share
        )
        start: dict[int, Size] = {self.factors.RUN: 0, self.factors.STEP: 0}
        return [self._at(right, start, ahead + offset) for offset in range(0, share, self.line)]

    def strip(self, right: Expr, runs: Size, shift: Size, width: int, tile: Size, tiles: Size) -> list[Expr]:
        """Prefetches `width` columns of each row, `runs` further down and `shift` elements on. All `tiles` share it."""
        # A row may begin anywhere in a line.
        per_row = -(-width // self.line) + 1
        lines = per_row * self.matmul.span
        first, loads = ex.quotient(tile * lines, tiles), []
        for number in range(-(-lines // cost.typical(tiles))):
            part = ex.quotient(first + number, per_row) * (self.matmul.span > 1)
            offset = shift + (first + number - part * per_row) * self.line
            loads.append(self._at(right, {self.factors.RUN: self.run + runs, self.factors.PART: part}, offset))
        return loads
