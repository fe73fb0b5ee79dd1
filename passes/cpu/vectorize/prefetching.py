"""While a matrix product works on one register tile, it asks memory for what comes next, a little at each step."""

from mlir import ir

from ... import emit
from ...analysis.polynomial import Size
from ...nests import cost
from ...nests import expr as ex
from ...nests.expr import Expr
from ...nests.nest import linear_strides
from .matmul_operands import Factors

_LINE_BITS, _MIN_DEPTH, _MAX_ROWS = 512, 128, 8


class Prefetcher:
    """Its methods give loads whose lines to fetch at each step. They take and give loads that `factors` has split."""

    def __init__(self, factors: Factors) -> None:
        self.factors, self.product, self.nest = factors, factors.product, factors.loops.nest
        self.run, self.step = ex.dim(factors.RUN), ex.dim(factors.STEP)
        self.line = _LINE_BITS // ex.bit_width(self.product.right.type)

    def is_cold(self, load: Expr) -> bool:
        """Whether it is too large for the cache, or each task has a part of its own."""
        start = ex.binding(dict.fromkeys(range(self.nest.rank), 0)).size(load.sizes[0])
        size = cost.points(self.nest, load.dims) * ex.bit_width(load.type) // 8
        is_long = cost.typical(self.nest.extents[self.product.depth]) >= _MIN_DEPTH
        return is_long and (not isinstance(start, int) or size > self.factors.emitter.target.l2_bytes // 2)

    def _at(self, load: Expr, indices: dict[int, Size], offset: Size = 0) -> Expr:
        place = ex.binding({self.product.column: 0, self.factors.HALF: 0} | indices).size(load.sizes[0])
        return ex.load(load.payload, [place + offset])

    def rows(self, left: Expr, first: Size) -> list[Expr]:
        """The rows from `first`, in turn. Each one's part of a block is too short for the CPU to see it coming."""
        strides = linear_strides(self.product.left.sizes[0], self.nest.rank)
        if strides is None or strides[self.product.depth] != 1 or not self.is_cold(self.product.left):
            return []
        done = ex.quotient(self.run, _MAX_ROWS) * _MAX_ROWS
        return [self._at(left, {self.product.row: first + self.run - done, self.factors.RUN: done})]

    def following_block(self, right: Expr, runs: Size, width: int, tile: Size, tiles: Size) -> list[Expr]:
        """What lies after this block of a panel. All `tiles` take a share, or the first would wait for all of it."""
        elements, steps = width * self.product.span, runs * self.factors.run
        share = -(-elements // cost.typical(tiles))
        ahead = steps * elements + (tile * steps + self.run * self.factors.run + self.step) * share
        start: dict[int, Size] = {self.factors.RUN: 0, self.factors.STEP: 0}
        return [self._at(right, start, ahead + offset) for offset in range(0, share, self.line)]

    def strip(self, right: Expr, runs: Size, shift: Size, width: int, tile: Size, tiles: Size) -> list[Expr]:
        """These `width` columns of each row, `runs` further down and `shift` elements on, shared as above."""
        # A row may begin anywhere in a line.
        per_row = -(-width // self.line) + 1
        lines = per_row * self.product.span
        first, loads = ex.quotient(tile * lines, tiles), []
        for number in range(-(-lines // cost.typical(tiles))):
            half = ex.quotient(first + number, per_row) * (self.product.span > 1)
            offset = shift + (first + number - half * per_row) * self.line
            loads.append(self._at(right, {self.factors.RUN: self.run + runs, self.factors.HALF: half}, offset))
        return loads

    def fetch(self, load: Expr) -> None:
        operands = [load.payload.value, self.factors.emitter.size(load.sizes[0])]
        hint = ir.IntegerAttr.get(emit.integer(32), 2)
        emit.create("memref.prefetch", operands, isWrite=False, localityHint=hint, isDataCache=True)
