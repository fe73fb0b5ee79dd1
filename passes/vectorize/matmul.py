"""The matrix product: a tile of the result stays in registers while a block of the depth streams past."""

import functools
from dataclasses import replace
from typing import NamedTuple

from mlir import ir

from .. import emit
from ..emit import Val
from ..nests import cost, memories
from ..nests import expr as ex
from ..nests.expr import Expr, Memory
from ..nests.nest import Store, linear_strides, position, stride_along
from ..polynomial import Size
from ..target import Target
from ..walk import ancestors, body_of
from .lanes import Lanes
from .loops import Loops, Segment, Stores, bind

# A block of a panel stays in the first-level cache, or streams from the second if it is wide.
_DEPTH_BLOCK = 256
_LONGEST_BLOCK = _DEPTH_BLOCK * 3 // 2
_ROWS, _ROWS_IF_NARROW = 6, 8
# Rows this short lie nearly as close together as a panel's would.
_SHORT_ROW_BYTES = 512
_LEAST_ROWS_FOR_PACKING, _LEAST_DEPTH_FOR_PREFETCHING = 18, 128


class RegisterTile(NamedTuple):
    rows: int
    registers: int
    columns: int


def register_tile(element: str, columns: Size, target: Target) -> RegisterTile:
    """Three quarters of the registers hold the result; the others, a row of the right operand and a broadcast."""
    lanes, registers = target.vector_bits // ex.bit_width(element), target.vector_registers // 8
    if isinstance(columns, int) and 0 < (needed := -(-columns // lanes)) <= registers // 2:
        return RegisterTile(_ROWS_IF_NARROW, needed, needed * lanes)
    return RegisterTile(_ROWS, registers, registers * lanes)


def lies_like_a_panel(product: cost.Contraction, columns: int) -> bool:
    place = position(product.right)
    step = stride_along(place, product.depth)
    is_short = isinstance(step, int) and abs(step) * ex.bit_width(product.right.type) <= 8 * _SHORT_ROW_BYTES
    return is_short and cost.lane_stride(place, product.column, columns) == 1


def write_product(loops: Loops, product: cost.Contraction) -> None:
    batch = [k for k in range(loops.nest.rank) if k not in product[:3]]
    loops.over(batch, loops.nest.stores, [], _Product(loops, product).one_matrix)


class _Product:
    def __init__(self, loops: Loops, product: cost.Contraction) -> None:
        self.loops, self.emitter, self.product = loops, loops.emitter, product
        self.rows, self.columns, self.depth = (loops.nest.extents[k] for k in product[:3])
        self.tile = tile = register_tile(product.right.type, self.columns, loops.emitter.target)
        self.tile_rows = min(tile.rows, self.rows) if isinstance(self.rows, int) else tile.rows
        # With no depth at all, one empty block still writes the zeros.
        self.blocks = ex.greatest(ex.quotient(self.depth + _DEPTH_BLOCK // 2, _DEPTH_BLOCK), 1)
        self.block_depth = ex.ceil_quotient(self.depth, self.blocks)
        self.right_side = loops.nest.stores[0].value.args.index(product.right)
        is_contiguous = cost.lane_stride(position(product.right), product.column, tile.columns) == 1
        is_reused = cost.typical(self.rows) >= _LEAST_ROWS_FOR_PACKING
        self.packs = not lies_like_a_panel(product, tile.columns) and (is_reused or not is_contiguous)
        strides = linear_strides(position(product.left), loops.nest.rank)
        is_long = cost.typical(self.depth) >= _LEAST_DEPTH_FOR_PREFETCHING
        self.prefetches = is_long and strides is not None and strides[product.depth] == 1

    def _segments(self) -> list[Segment]:
        """A known remainder takes as few tiles as it can. Each has 2**k registers: LLVM makes scalars of three."""
        width, can_mask = self.loops.width, self.loops.can_mask
        if not isinstance(self.columns, int):
            return self.loops.segments(self.tile.registers)
        whole, rest = divmod(self.columns, self.tile.columns)
        segments = [Segment(0, whole, self.tile.columns)] * (whole > 0)
        while rest > 0:
            registers = -(-rest // width) if can_mask else rest // width
            count = width << registers.bit_length() - 1 if registers else rest
            segments.append(Segment(self.columns - rest, 1, count, masked=count > rest))
            rest -= count
        return segments

    def one_matrix(self, stores: Stores, _: list[Val]) -> list[Val]:
        def block(number: Size, _: list[Val]) -> list[Val]:
            for segment in self._segments():
                self.loops.along(segment, stores, lambda each, lanes: self._panel(each[0], lanes, number))
            return []

        return self.loops.count(self.blocks, [], block)

    def _steps(self, block: Size) -> Size:
        is_even = self.blocks * self.block_depth == self.depth
        return self.block_depth if is_even else ex.least(self.block_depth, self.depth - block * self.block_depth)

    def _panel(self, store: Store, lanes: Lanes, block: Size) -> None:
        is_even = isinstance(self.rows, int) and self.rows % self.tile_rows == 0
        [store] = bind([store], {self.product.depth: block * self.block_depth + ex.dim(self.product.depth)})

        def tile(store: Store, number: Size, _: list[Val]) -> list[Val]:
            # Rows past the end repeat the last one, which spares a second copy of the kernel.
            rows = [number * self.tile_rows + k for k in range(self.tile_rows)]
            clamped = rows if is_even else [rows[0], *(ex.least(row, self.rows - 1) for row in rows[1:])]
            self._tile(store, clamped, lanes, block)
            return []

        # What was loaded from the stack is not what the next panel will find there.
        with self.emitter.scope():
            store = self._packed(store, lanes, self._steps(block)) if self.packs else store
            self.loops.count(ex.ceil_quotient(self.rows, self.tile_rows), [], functools.partial(tile, store))

    def _packed(self, store: Store, lanes: Lanes, steps: Size) -> Store:
        """Copy this block of the panel to the stack, and give the store that reads it there."""
        factors, depth = list(store.value.args), self.product.depth
        panel = _on_stack(self.product.right.type, _LONGEST_BLOCK * self.tile.columns)
        copy = Store(panel, (ex.dim(depth) * lanes.count + ex.dim(lanes.axis),), factors[self.right_side])

        def row(step: Size, _: list[Val]) -> list[Val]:
            [bound] = bind([copy], {depth: step})
            self.emitter.store_vector(self.emitter.vector(bound.value, lanes), bound.place, replace(lanes, active=None))
            return []

        self.loops.count(steps, [], row)
        factors[self.right_side] = copy.place
        return replace(store, value=ex.op(store.value.name, *factors))

    def _tile(self, store: Store, numbers: list[Size], lanes: Lanes, block: Size) -> None:
        emitter, rows = self.emitter, [bind([store], {self.product.row: row})[0] for row in numbers]
        loaded = replace(lanes, active=None) if self.packs else lanes

        def turn(step: Size, totals: list[Val]) -> list[Val]:
            if self.prefetches:
                self._prefetch(store.value.args[1 - self.right_side], numbers[0] + self.tile_rows, step)
            stores = bind(rows, {self.product.depth: step})
            return [emitter.add_product(each.value, loaded, total) for each, total in zip(stores, totals, strict=True)]

        for each in rows:
            emitter.hoist([each.value])
        zero = emit.const(lanes.type(self.product.right.type), 0)
        totals = self.loops.count(self._steps(block), [zero] * len(rows), turn)

        def added_to_earlier_blocks() -> list[Val]:
            with emitter.scope():
                return [emitter.vector(each.place, lanes) + total for each, total in zip(rows, totals, strict=True)]

        if block != 0:
            totals = emit.if_else(
                emitter.size(block) > 0, added_to_earlier_blocks, lambda: totals, [zero.type] * len(rows)
            )
        for each, total in zip(rows, totals, strict=True):
            emitter.store_vector(total, each.place, lanes)

    def _prefetch(self, left: Expr, first_row: Size, step: Size) -> None:
        """The next tile's rows, in turn. Each run is too short for the CPU to see it coming."""
        done = ex.quotient(step, _ROWS_IF_NARROW) * _ROWS_IF_NARROW
        ahead = ex.binding({self.product.row: first_row + step - done, self.product.depth: done})(left)
        operands = [ahead.payload.value, self.emitter.size(ahead.sizes[0])]
        hint = ir.IntegerAttr.get(emit.integer(32), 2)
        emit.create("memref.prefetch", operands, isWrite=False, localityHint=hint, isDataCache=True)


def _on_stack(element: str, length: int) -> Memory:
    """Products run one after another, so all those of a function share this."""
    here = ir.InsertionPoint.current.block.owner.operation
    body = body_of(next(op for op in (here, *ancestors(here)) if op.name in ("func.func", "scf.forall")))
    known, key = ex.workspace().stack_buffers, (body, element, length)
    if key not in known:
        with ir.InsertionPoint.at_block_begin(body):
            known[key] = memories.memory_of(memories.on_stack(ex.mlir_type(element), length).value)
    return known[key]
