"""The matrix product: a tile of the result stays in registers while a block of the depth streams past."""

from typing import NamedTuple

from .. import emit
from ..emit import Val
from ..nests import cost
from ..nests import expr as ex
from ..nests.nest import Nest, Store
from ..polynomial import Size
from ..target import Target
from .lanes import Lanes
from .loops import Loops, Stores, bind

# A block of a panel stays in the first-level cache, or streams from the second if it is wide.
_DEPTH_BLOCK = 256


class RegisterTile(NamedTuple):
    rows: int
    registers: int
    columns: int


def register_tile(element: str, target: Target) -> RegisterTile:
    """Three quarters of the registers hold the result; the others, a row of the right operand and a broadcast."""
    registers = target.vector_registers // 8
    return RegisterTile(6, registers, registers * target.vector_bits // ex.bit_width(element))


def has_register_tile(nest: Nest, product: cost.Contraction, target: Target) -> bool:
    columns = register_tile(product.right.type, target).columns
    return cost.lane_stride(product.right.sizes[0], product.column, columns) == 1


def write_product(loops: Loops, product: cost.Contraction) -> None:
    batch = [k for k in range(loops.nest.rank) if k not in product[:3]]
    loops.over(batch, loops.nest.stores, [], _Product(loops, product).one_matrix)


class _Product:
    def __init__(self, loops: Loops, product: cost.Contraction) -> None:
        self.loops, self.emitter, self.product = loops, loops.emitter, product
        self.rows, self.depth = (loops.nest.extents[k] for k in (product.row, product.depth))
        tile = register_tile(product.right.type, loops.emitter.target)
        self.segments = loops.segments(tile.registers)
        self.tile_rows = min(tile.rows, self.rows) if isinstance(self.rows, int) else tile.rows
        # With no depth at all, one empty block still writes the zeros.
        self.blocks = ex.greatest(ex.quotient(self.depth + _DEPTH_BLOCK // 2, _DEPTH_BLOCK), 1)
        self.block_depth = ex.ceil_quotient(self.depth, self.blocks)

    def one_matrix(self, stores: Stores, _: list[Val]) -> list[Val]:
        def block(number: Size, _: list[Val]) -> list[Val]:
            for segment in self.segments:
                self.loops.along(segment, stores, lambda each, lanes: self._panel(each, lanes, number))
            return []

        return self.loops.count(self.blocks, [], block)

    def _panel(self, stores: Stores, lanes: Lanes, block: Size) -> None:
        is_even = isinstance(self.rows, int) and self.rows % self.tile_rows == 0

        def tile(number: Size, _: list[Val]) -> list[Val]:
            # Rows past the end repeat the last one, which spares a second copy of the kernel.
            rows = [number * self.tile_rows + k for k in range(self.tile_rows)]
            clamped = rows if is_even else [rows[0], *(ex.least(row, self.rows - 1) for row in rows[1:])]
            self._tile([bind(stores, {self.product.row: row})[0] for row in clamped], lanes, block)
            return []

        self.loops.count(ex.ceil_quotient(self.rows, self.tile_rows), [], tile)

    def _tile(self, rows: list[Store], lanes: Lanes, block: Size) -> None:
        emitter, start = self.emitter, block * self.block_depth

        def turn(step: Size, totals: list[Val]) -> list[Val]:
            stores = bind(rows, {self.product.depth: start + step})
            return [emitter.add_product(store.value, lanes, total) for store, total in zip(stores, totals, strict=True)]

        for store in rows:
            emitter.hoist([store.value])
        is_even = self.blocks * self.block_depth == self.depth
        steps = self.block_depth if is_even else ex.least(self.block_depth, self.depth - start)
        zero = emit.const(lanes.type(self.product.right.type), 0)
        totals = self.loops.count(steps, [zero] * len(rows), turn)

        def added_to_earlier_blocks() -> list[Val]:
            with emitter.scope():
                return [emitter.vector(store.place, lanes) + total for store, total in zip(rows, totals, strict=True)]

        if block != 0:
            totals = emit.if_else(
                emitter.size(block) > 0, added_to_earlier_blocks, lambda: totals, [zero.type] * len(rows)
            )
        for store, total in zip(rows, totals, strict=True):
            emitter.store_vector(total, store.place, lanes)
