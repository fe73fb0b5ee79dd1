"""The matmul kernel: a tile of the result stays in registers while it accumulates over a block of the depth."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from ... import emit
from ...analysis.polynomial import Size, divide
from ...emit import Val
from ...nests import cost, matmul_tiles
from ...nests import expr as ex
from ...nests.expr import Expr, Rewriter
from ...nests.nest import Store, linear_strides, position
from .lanes import VectorSlice
from .loops import Loops, Stores, VectorRun
from .matmul_operands import Factors, multiply_add
from .prefetching import Prefetcher

_MIN_ROWS_FOR_PACKING = 18
# A second copy of the kernel is emitted only if it saves more than this fraction of the work.
_MIN_SAVED_FRACTION = 0.025


class _Rows(NamedTuple):
    """`tiles` tiles of `height` rows from `start`."""

    start: Size
    tiles: Size
    height: int


class _Panel(NamedTuple):
    """One depth block of one panel; `left` and `right` start at its run 0. `parts` are its lanes, with offsets."""

    store: Store
    left: Expr
    right: Expr
    # The load that `right` was packed from, or `right` itself if it is not packed.
    source: Expr
    parts: list[tuple[int, VectorSlice]]
    column: Size
    block: Size
    runs: Size
    # What each part's sums start from.
    starts: Sequence[Val] = ()


def write_matmul(loops: Loops, matmul: cost.Contraction) -> None:
    """If the left operand is packed, the rows run in parts that each fit the buffer."""
    nest, target, rows = loops.nest, loops.emitter.target, loops.nest.extents[matmul.row]
    most, unit = matmul_tiles.packed_left_rows(nest, matmul, target), matmul_tiles.tile_of(nest, matmul, target).rows
    parts = ex.ceil_quotient(rows, most) if most else 1
    height = rows if parts == 1 else ex.ceil_quotient(rows, parts * unit) * unit

    def one_part(number: Size, _: list[Val]) -> list[Val]:
        move, extents = ex.binding({matmul.row: number * height + ex.dim(matmul.row)}), list(nest.extents)
        extents[matmul.row] = height if parts * height == rows else ex.least(height, rows - number * height)
        own = Loops(loops.emitter, replace(nest.rewritten(move), extents=tuple(extents)), loops.axis)
        kernel = _Matmul(own, matmul._replace(left=move(matmul.left)), cost.typical(rows), packs_left=most > 0)
        return own.over([k for k in range(nest.rank) if k not in matmul[:3]], own.nest.stores, [], kernel.one_matrix)

    loops.count(parts, [], one_part)


class _Matmul:
    def __init__(self, loops: Loops, matmul: cost.Contraction, typical_rows: int, packs_left: bool) -> None:
        self.loops, self.emitter, self.matmul, self.target = loops, loops.emitter, matmul, loops.emitter.target
        self.packs_left = packs_left
        self.rows, self.columns, self.depth = (loops.nest.extents[k] for k in matmul[:3])
        self.tile = tile = matmul_tiles.tile_of(loops.nest, matmul, self.target)
        steps = matmul_tiles.block_steps(tile, self.target)
        self.longest_block = matmul_tiles.longest_block(tile, self.target)
        self.factors = Factors(loops, matmul, self.longest_block)
        self.runs, per_block = ex.quotient(self.depth, self.factors.run * matmul.span), steps // self.factors.run or 1
        # With no depth at all, one empty block still writes the zeros.
        self.blocks = ex.greatest(ex.quotient(self.runs + per_block // 2, per_block), 1)
        self.block_runs = ex.ceil_quotient(self.runs, self.blocks)
        self.right_side = [cost.loaded(factor) for factor in loops.nest.stores[0].value.args].index(matmul.right)
        self.is_contiguous = cost.lane_stride(position(matmul.right), matmul.column, loops.width) == 1
        is_reused = typical_rows >= _MIN_ROWS_FOR_PACKING
        is_in_place = matmul_tiles.has_panel_layout(matmul, loops.width)
        self.packs = not is_in_place and (is_reused or not self.is_contiguous)
        self.panel_width = matmul_tiles.panel_width(matmul) if is_in_place else None
        self.prefetcher = Prefetcher(self.factors)

    def _vector_runs(self) -> list[VectorRun]:
        """Splits the columns into runs. A static remainder is one tile, plus a partial register if it has no mask."""
        width = self.loops.width
        if not isinstance(self.columns, int):
            return self.loops.vector_runs(self.tile.registers)
        whole, rest = divmod(self.columns, self.tile.columns)
        count = -(-rest // width) * width if self.loops.can_mask else rest // width * width
        vector_runs = [
            VectorRun(0, whole, self.tile.columns),
            VectorRun(self.columns - rest, 1, count, masked=count > rest),
        ]
        vector_runs.append(VectorRun(self.columns - rest + count, 1, rest - count))
        return [vector_run for vector_run in vector_runs if vector_run.steps != 0 and vector_run.count > 0]

    def _parts(self, lanes: VectorSlice) -> list[tuple[int, VectorSlice]]:
        """Splits lanes into parts of 2**k registers, since LLVM scalarises three. Narrow elements take one register."""
        width, parts, offset = self.loops.width, [], 0
        while rest := lanes.count - offset:
            registers = 1 if self.matmul.span > 1 else 1 << max(1, rest // width).bit_length() - 1
            count = min(rest, registers * width)
            active = lanes.active - offset if lanes.active and count == rest else None
            parts.append((offset, VectorSlice(lanes.axis, count, active)))
            offset += count
        return parts

    def _row_ranges(self, lanes: VectorSlice) -> list[_Rows]:
        """Rows past the end repeat the last one. Where that would waste much, some tiles are a row shorter instead."""
        height = matmul_tiles.tile_rows(-(-lanes.count // self.loops.width), self.target)
        tiles = ex.ceil_quotient(self.rows, height)
        if not isinstance(tiles, int) or not isinstance(self.rows, int) or not tiles:
            return [_Rows(0, tiles, height)]
        height = -(-self.rows // tiles)
        lower = tiles * height - self.rows
        if lower <= _MIN_SAVED_FRACTION * self.rows or lanes.count < self.tile.columns:
            return [_Rows(0, tiles, height)]
        return [_Rows(0, tiles - lower, height), _Rows((tiles - lower) * height, lower, height - 1)]

    def one_matrix(self, stores: Stores, _: list[Val]) -> list[Val]:
        def across(body: Callable[[VectorRun, Size], list[Val]]) -> list[Val]:
            def panels_of(vector_run: VectorRun) -> list[Val]:
                return self.loops.count(vector_run.steps, [], lambda number, _: body(vector_run, number))

            return [value for vector_run in self._vector_runs() for value in panels_of(vector_run)]

        def panel(vector_run: VectorRun, number: Size, block: Size) -> list[Val]:
            return self._panel(stores, self._in_block(stores[0], 1 - self.right_side, block), block, vector_run, number)

        def down(body: Callable[[Size], list[Val]]) -> list[Val]:
            return self.loops.count(self.blocks, [], lambda block, _: body(block))

        def with_packed_left(block: Size) -> list[Val]:
            with self.emitter.scope():
                left = self._in_block(stores[0], 1 - self.right_side, block)
                longest = self.block_runs if isinstance(self.block_runs, int) else self.longest_block
                left = self.factors.packed_left(left, self._runs_in(block), longest)
                return across(functools.partial(self._panel, stores, left, block))

        if self.packs_left:
            return down(with_packed_left)
        # Either way, the right operand is read in the order of its memory.
        if self.panel_width is not None:
            return across(lambda vector_run, number: down(lambda block: panel(vector_run, number, block)))
        return down(lambda block: across(lambda vector_run, number: panel(vector_run, number, block)))

    def _runs_in(self, block: Size) -> Size:
        if self.blocks * self.block_runs == self.runs:
            return self.block_runs
        return ex.greatest(ex.least(self.block_runs, self.runs - block * self.block_runs), 0)

    def _in_block(self, store: Store, side: int, block: Size) -> Expr:
        move = ex.binding({self.factors.RUN: block * self.block_runs + ex.dim(self.factors.RUN)})
        return move(self.factors.split(cost.loaded(store.value.args[side])))

    def _panel(self, stores: Stores, left: Expr, block: Size, vector_run: VectorRun, number: Size) -> list[Val]:
        [store], lanes = self.loops.step(vector_run, number, stores)
        factors, runs, right = self.factors, self._runs_in(block), self._in_block(store, self.right_side, block)
        right, parts = Rewriter(functools.partial(_within_one_panel, lanes))(right), self._parts(lanes)
        # The next panel overwrites the packing buffer, so loads from it must not be reused outside this scope.
        with self.emitter.scope():
            room = self.longest_block * self.tile.columns
            packed = factors.packed(right, lanes, parts, runs, room) if self.packs else right
            panel = _Panel(store, left, packed, right, parts, vector_run.start + number * vector_run.count, block, runs)
            panel = panel._replace(starts=self._starts(panel))
            for rows in self._row_ranges(lanes):
                self.loops.count(rows.tiles, [], functools.partial(self._tile, panel, rows))
        return []

    def _rights(self, panel: _Panel) -> list[tuple[Expr, VectorSlice]]:
        """The load and the lanes of each part of the right operand."""
        column = self.matmul.column
        return [
            (
                ex.binding({column: offset + ex.dim(column)})(panel.right),
                replace(part, active=None) if self.packs else part,
            )
            for offset, part in panel.parts
        ]

    def _starts(self, panel: _Panel) -> list[Val]:
        """Zeros, less the excess that `multiply_add` has for int8, which is the same in every row."""
        zeros = [emit.const(part.type(panel.store.value.type), 0) for _, part in panel.parts]
        if not self.matmul.is_of_bytes:
            return zeros

        def iteration(at: Rewriter, totals: list[Val]) -> list[Val]:
            vectors = (self.factors.read(at(right), part) for right, part in self._rights(panel))
            parts = zip(zeros, vectors, totals, strict=True)
            return [multiply_add(self.emitter, self.matmul.span, zero, right, total) for zero, right, total in parts]

        return [
            zero - excess
            for zero, excess in zip(zeros, self.factors.over_steps(panel.runs, zeros, iteration), strict=True)
        ]

    def _tile(self, panel: _Panel, rows: _Rows, number: Size, _: list[Val]) -> list[Val]:
        emitter, factors, matmul = self.emitter, self.factors, self.matmul
        first, end = rows.start + number * rows.height, rows.start + rows.tiles * rows.height
        numbers = [first + k for k in range(rows.height)]
        if not isinstance(end, int) or not isinstance(self.rows, int) or end > self.rows:
            numbers = [first, *(ex.least(row, self.rows - 1) for row in numbers[1:])]

        def in_each_row(expr: Expr) -> list[Expr]:
            return [ex.binding({matmul.row: row})(expr) for row in numbers]

        lefts = in_each_row(panel.left)
        moves = [ex.binding({matmul.column: offset + ex.dim(matmul.column)}) for offset, _ in panel.parts]
        lanes = [part for _, part in panel.parts]
        rights = self._rights(panel)
        results = [
            (move(place), part)
            for place in in_each_row(panel.store.place)
            for move, part in zip(moves, lanes, strict=True)
        ]

        def iteration(at: Rewriter, totals: list[Val]) -> list[Val]:
            for load in wanted:
                emitter.prefetch(at(load), level=2)
            vectors = [(factors.read(at(right), part), VectorSlice(part.axis, part.count)) for right, part in rights]
            pairs = ((factors.read(at(left), whole), vector) for left in lefts for vector, whole in vectors)
            return [multiply_add(emitter, matmul.span, *pair, total) for pair, total in zip(pairs, totals, strict=True)]

        def leftover(from_end: Size, totals: list[Val]) -> list[Val]:
            last = ex.binding({matmul.depth: self.depth - 1 - from_end})(panel.store.value)
            values = (move(value) for value in in_each_row(last) for move in moves)
            return [emitter.add_product(*each) for each in zip(values, lanes * rows.height, totals, strict=True)]

        def added_to_earlier_blocks() -> list[Val]:
            with emitter.scope():
                return [emitter.vector(*result) + total for result, total in zip(results, totals, strict=True)]

        wanted = [] if self.packs_left else self.prefetcher.rows(panel.left, first + rows.height)
        wanted += self._next_block(panel, number, rows.tiles) if rows.start == 0 else []
        # What is prefetched may lie outside its buffer, so only the parts of its address are computed.
        addresses = [atom for load in wanted for atom in load.children]
        emitter.hoist([*addresses, *lefts, *(right for right, _ in rights)])
        totals = [*panel.starts] * rows.height
        if (rest := self.depth - self.runs * factors.run * matmul.span) != 0:
            totals = self.loops.count(ex.greatest(rest - panel.block * matmul.span, 0), totals, leftover)
        totals = factors.over_steps(panel.runs, totals, iteration)
        if panel.block != 0:
            types = [total.type for total in totals]
            totals = emit.if_else(emitter.size(panel.block) > 0, added_to_earlier_blocks, lambda: totals, types)
        for (place, part), total in zip(results, totals, strict=True):
            emitter.store_vector(total, place, part)
        return []

    def _next_block(self, panel: _Panel, tile: Size, tiles: Size) -> list[Expr]:
        prefetcher, width = self.prefetcher, sum(part.count for _, part in panel.parts)
        if not prefetcher.is_cold(self.matmul.right):
            return []
        if self.panel_width == self.tile.columns:
            ahead = self.runs if self.packs_left else panel.runs
            return prefetcher.following_block(panel.source, panel.runs, ahead, self.tile.columns, tile, tiles)
        if self.panel_width is not None:
            return prefetcher.strip(panel.source, panel.runs, 0, width, tile, tiles)
        is_linear = linear_strides(position(self.matmul.right), self.loops.nest.rank) is not None
        if not (self.packs and self.is_contiguous and is_linear):
            return []
        # After a block's last panel comes the next block, and after the last block the next task's first.
        ends_block = ex.least(ex.quotient(panel.column + width, self.columns), 1)
        ends_task = ends_block * ex.quotient(panel.block + 1, self.blocks)
        runs = (ends_block - ends_task * self.blocks) * self.block_runs
        shift = width - ends_block * (panel.column + width) + ends_task * self.columns
        return prefetcher.strip(panel.source, runs, shift, width, tile, tiles)


def _within_one_panel(lanes: VectorSlice, node: Expr) -> Expr | None:
    """Simplifies the quotient that gives a column's panel, if all these `lanes` lie in the same panel."""
    if node.name != "quotient" or not isinstance(width := node.sizes[1], int) or width < lanes.count:
        return None
    panel, rest = divide(node.sizes[0], width)
    return ex.index(panel) if rest == ex.dim(lanes.axis) else None
