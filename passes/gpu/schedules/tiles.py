"""Multiplies tiles within a block: the operands are in shared memory, and the sums stay in registers."""

import copy
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from mlir import ir

from ... import emit
from ...emit import Operand, Val
from ...nests import expr as ex
from ...nests.cost import unwidened
from ...nests.expr import Expr
from ..kernels import VECTOR_BYTES, WARP, Thread, divided, store
from ..points import lanes_of, load_vector, store_vector, vector_of


class Row(NamedTuple):
    """The sums that a thread holds of one row of the tile: runs of neighbours, each with its first column."""

    row: Val
    runs: list[tuple[Val, list[Val]]]


class Tile:
    """`side` rows or columns of an operand, `depth` deep, in shared memory. Padding keeps lines on different banks.

    The array has room for `buffers` tiles. This object refers to the first, and `buffer` selects another.
    """

    def __init__(
        self, thread: Thread, element: ir.Type, side: int, depth: int, is_depth_fastest: bool, buffers: int
    ) -> None:
        self.side, self.depth, self.is_depth_fastest = side, depth, is_depth_fastest
        lines, length = (side, depth) if is_depth_fastest else (depth, side)
        self.pitch = length + VECTOR_BYTES * 8 // element.width
        self._length = lines * self.pitch
        self._start: Operand = 0
        self.array = thread.shared(element, buffers * self._length)

    def buffer(self, number: Val) -> "Tile":
        other = copy.copy(self)
        other._start = number * self._length
        return other

    def place(self, along_side: Operand, along_depth: Operand) -> Val:
        line, offset = (along_side, along_depth) if self.is_depth_fastest else (along_depth, along_side)
        return emit.as_index(line) * self.pitch + offset + self._start

    def put(self, side: Val, depth: Val, vector: Val, along_depth: bool) -> None:
        if along_depth == self.is_depth_fastest:
            store_vector(vector, self.array, self.place(side, depth))
        else:
            for lane, value in enumerate(lanes_of(vector)):
                store(value, self.array, self.place(side, depth) + lane * self.pitch)


class Multiplier:
    """Sums a tile of `rows` by `columns` with `threads` threads, of which `row_lanes` neighbours share each row."""

    depth: int
    row_lanes: int
    element: ir.Type

    def __init__(self, thread: Thread, threads: int, rows: int, columns: int) -> None:
        self.thread, self.threads, self.rows, self.columns = thread, threads, rows, columns

    def staged(self, factor: Expr) -> Expr:
        """What shared memory holds of a factor."""
        return factor

    def tile(self, side: int, depth: int, prefers_depth_fastest: bool, buffers: int = 1) -> Tile:
        raise NotImplementedError

    def zeros(self) -> list[Val]:
        raise NotImplementedError

    def multiply(self, left: Tile, left_start: Operand, right: Tile, sums: Sequence[Val]) -> list[Val]:
        """Add the products of `depth` steps, which in `left` begin at `left_start`."""
        raise NotImplementedError

    def held(self, sums: Sequence[Val]) -> list[Row]:
        raise NotImplementedError

    def scaled(self, sums: Sequence[Val], factors: Sequence[Val]) -> list[Val]:
        """Multiply each row of `sums` by its factor, in the order of `held`."""
        raise NotImplementedError


class PlainMultiplier(Multiplier):
    """Multiplies in the operands' own type. A thread holds a few rows, and in each, 4 adjacent columns of every 64."""

    depth, row_lanes = 16, 16

    def __init__(self, thread: Thread, threads: int, rows: int, columns: int, element: str) -> None:
        super().__init__(thread, threads, rows, columns)
        self.element, self.own_rows = ex.mlir_type(element), rows * self.row_lanes // threads
        group, lane = divided(thread.id, self.row_lanes)
        self.first_row = group * self.own_rows
        self.first_columns = [lane * 4 + start for start in range(0, columns, 4 * self.row_lanes)]

    def tile(self, side: int, depth: int, prefers_depth_fastest: bool, buffers: int = 1) -> Tile:
        return Tile(self.thread, self.element, side, depth, False, buffers)

    def zeros(self) -> list[Val]:
        return [emit.const(ir.VectorType.get([4], self.element), 0)] * (self.own_rows * len(self.first_columns))

    def multiply(self, left: Tile, left_start: Operand, right: Tile, sums: Sequence[Val]) -> list[Val]:
        def step(k: Val, *sums: Val) -> list[Val]:
            factors = lanes_of(load_vector(left.array, left.place(self.first_row, k + left_start), self.own_rows))
            vectors = [load_vector(right.array, right.place(column, k), 4) for column in self.first_columns]
            spread = [emit.op("vector.broadcast", [factor], vectors[0].type) for factor in factors]
            terms = zip(itertools.product(spread, vectors), sums, strict=True)
            return [emit.op("math.fma", [a, b, total]) if a.is_float else a * b + total for (a, b), total in terms]

        return emit.for_loop(0, self.depth, 1, sums, step)

    def held(self, sums: Sequence[Val]) -> list[Row]:
        vectors = iter(sums)
        return [
            Row(self.first_row + row, [(column, lanes_of(next(vectors))) for column in self.first_columns])
            for row in range(self.own_rows)
        ]

    def scaled(self, sums: Sequence[Val], factors: Sequence[Val]) -> list[Val]:
        spread = [vector_of([factor] * 4) for factor in factors for _ in self.first_columns]
        return [total * factor for total, factor in zip(sums, spread, strict=True)]


class TensorMultiplier(Multiplier):
    """On tensor cores, by `mma.sync` on pieces of 16 rows, 8 columns and 16 steps. It sums in float32."""

    row_lanes = 4

    def __init__(
        self, thread: Thread, threads: int, rows: int, columns: int, half: str, warps_across: int, depth: int = 32
    ) -> None:
        super().__init__(thread, threads, rows, columns)
        self.depth = depth
        self.half, self.element = half, ex.mlir_type("f16" if half == "f16" else "i16")
        height, width = rows * warps_across * WARP // threads, columns // warps_across
        warp, self.lane = divided(thread.id, WARP)
        down, across = divided(warp, warps_across)
        self.first_rows = [down * height + start for start in range(0, height, 16)]
        self.first_columns = [across * width + start for start in range(0, width, 8)]

    def staged(self, factor: Expr) -> Expr:
        return unwidened(factor)

    def tile(self, side: int, depth: int, prefers_depth_fastest: bool, buffers: int = 1) -> Tile:
        return Tile(self.thread, self.element, side, depth, prefers_depth_fastest, buffers)

    def zeros(self) -> list[Val]:
        zero = emit.const(ir.VectorType.get([4], ir.F32Type.get()), 0)
        return [zero] * (len(self.first_rows) * len(self.first_columns))

    def _fragment(self, tile: Tile, side: Val, depth: Operand, is_left: bool) -> list[Val]:
        """Four 8 by 8 matrices, whose lines eight lanes each give: one piece of the left, or two of the right.

        The left's go down and then along the depth, and the right's along the depth first.
        """
        matrix, line = divided(self.lane, 8)
        down, along = (matrix & 1, matrix >> 1) if is_left else (matrix >> 1, matrix & 1)
        side, depth, count = side + down * 8, along * 8 + depth, 4
        place = tile.place(side + line, depth) if tile.is_depth_fastest else tile.place(side, depth + line)
        attributes = {"numTiles": ir.IntegerAttr.get(emit.integer(32), count), "transpose": not tile.is_depth_fastest}
        loaded = emit.op(
            "nvgpu.ldmatrix", [tile.array, place], ir.VectorType.get([count, 2], self.element), **attributes
        )
        pair, places = ir.VectorType.get([2], self.element), (ir.DenseI64ArrayAttr.get([k]) for k in range(count))
        return self._registers([emit.op("vector.extract", [loaded], pair, static_position=place) for place in places])

    def _registers(self, pairs: list[Val]) -> list[Val]:
        return pairs if self.half == "f16" else [emit.op("llvm.bitcast", [each], emit.integer(32)) for each in pairs]

    def _multiply_piece(self, left: list[Val], right: list[Val], sums: Val) -> Val:
        """Straight in nvvm, since the lowering of `nvgpu.mma.sync` aborts on bfloat16."""
        spelled = {"shape": "shape<m = 16, n = 8, k = 16>", "layoutA": "mma_layout<row>", "layoutB": "mma_layout<col>"}
        spelled |= {f"multiplicand{side}PtxType": f"mma_type<{self.half}>" for side in "AB"}
        attributes = {name: ir.Attribute.parse(f"#nvvm.{text}") for name, text in spelled.items()}
        type_, sizes = ir.Type.parse("!llvm.struct<(f32, f32, f32, f32)>"), emit.segments(4, 2, 4)
        result = emit.op(
            "nvvm.mma.sync", [*left, *right, *lanes_of(sums)], type_, operandSegmentSizes=sizes, **attributes
        )
        places = (ir.DenseI64ArrayAttr.get([k]) for k in range(4))
        return vector_of([emit.op("llvm.extractvalue", [result], ir.F32Type.get(), position=at) for at in places])

    def multiply(self, left: Tile, left_start: Operand, right: Tile, sums: Sequence[Val]) -> list[Val]:
        return self.multiply_fragments(self.fragments(left, left_start), right, sums)

    def fragments(self, left: Tile, start: Operand = 0) -> Iterator[list[list[Val]]]:
        """For each 16 steps, the registers of each piece of the left operand."""
        for k in range(0, self.depth, 16):
            yield [self._fragment(left, row, emit.as_index(start) + k, True) for row in self.first_rows]

    def as_fragments(self, pairs: Sequence[Sequence[Val]]) -> Iterator[list[list[Val]]]:
        """The same for an operand that lies in registers as `held` gives it: for each row, its pairs of neighbours."""
        for k in range(0, len(pairs[0]), 2):
            pieces = zip(pairs[::2], pairs[1::2], strict=True)
            yield [self._registers([upper[k], lower[k], upper[k + 1], lower[k + 1]]) for upper, lower in pieces]

    def multiply_fragments(self, left: Iterable[list[list[Val]]], right: Tile, sums: Sequence[Val]) -> list[Val]:
        for k, lefts in enumerate(left):
            both = [self._fragment(right, column, 16 * k, False) for column in self.first_columns[::2]]
            rights = [half for four in both for half in (four[:2], four[2:])]
            terms = zip(itertools.product(lefts, rights), sums, strict=True)
            sums = [self._multiply_piece(a, b, total) for (a, b), total in terms]
        return list(sums)

    def held(self, sums: Sequence[Val]) -> list[Row]:
        """Of each piece, a thread has two neighbours in its group's row, and two in the row 8 below."""
        (group, member), pieces, rows = divided(self.lane, self.row_lanes), map(lanes_of, sums), []
        for first in self.first_rows:
            runs = [(column + member * 2, next(pieces)) for column in self.first_columns]
            rows += [Row(first + group + 4 * k, [(column, four[k : k + 2]) for column, four in runs]) for k in (0, 2)]
        return rows

    def scaled(self, sums: Sequence[Val], factors: Sequence[Val]) -> list[Val]:
        pairs = zip(factors[::2], factors[1::2], strict=True)
        spread = [vector_of([upper, upper, lower, lower]) for upper, lower in pairs for _ in self.first_columns]
        return [total * factor for total, factor in zip(sums, spread, strict=True)]
