"""How a block multiplies: tiles of the operands go through shared memory, and sums stay in registers."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from mlir import ir

from .. import emit
from ..emit import Operand, Val
from ..nests import expr as ex
from ..nests.expr import Expr
from ..polynomial import Size
from .kernels import VECTOR_BYTES, WARP, Thread, barrier, divided, size, store
from .points import Indices, Run, element_bytes, is_contiguous, lanes_of, load_vector, store_vector, vector_of
from .products import narrow_source


class Row(NamedTuple):
    """The sums that a thread holds of one row of the tile: runs of neighbours, each with its first column."""

    row: Val
    runs: list[tuple[Val, list[Val]]]


class Tile:
    """`side` rows or columns of an operand, `depth` deep, in shared memory. Padding keeps lines on different banks."""

    def __init__(self, thread: Thread, element: ir.Type, side: int, depth: int, is_depth_fastest: bool) -> None:
        self.side, self.depth, self.is_depth_fastest = side, depth, is_depth_fastest
        lines, length = (side, depth) if is_depth_fastest else (depth, side)
        self.pitch = length + VECTOR_BYTES * 8 // element.width
        self.array = thread.shared(element, lines * self.pitch)

    def place(self, along_side: Operand, along_depth: Operand) -> Val:
        line, offset = (along_side, along_depth) if self.is_depth_fastest else (along_depth, along_side)
        return emit.as_index(line) * self.pitch + offset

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

    def tile(self, side: int, depth: int, prefers_depth_fastest: bool) -> Tile:
        raise NotImplementedError

    def zeros(self) -> list[Val]:
        raise NotImplementedError

    def multiply(self, left: Tile, left_start: Operand, right: Tile, sums: Sequence[Val]) -> list[Val]:
        """Add the products of `depth` steps, which in `left` begin at `left_start`."""
        raise NotImplementedError

    def held(self, sums: Sequence[Val]) -> list[Row]:
        raise NotImplementedError


class PlainMultiplier(Multiplier):
    """In the operands' own type. A thread has a few rows, and of each row 4 neighbours in every 64 columns."""

    depth, row_lanes = 16, 16

    def __init__(self, thread: Thread, threads: int, rows: int, columns: int, element: str) -> None:
        super().__init__(thread, threads, rows, columns)
        self.element, self.own_rows = ex.mlir_type(element), rows * self.row_lanes // threads
        group, lane = divided(thread.id, self.row_lanes)
        self.first_row = group * self.own_rows
        self.first_columns = [lane * 4 + start for start in range(0, columns, 4 * self.row_lanes)]

    def tile(self, side: int, depth: int, prefers_depth_fastest: bool) -> Tile:
        return Tile(self.thread, self.element, side, depth, is_depth_fastest=False)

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


class TensorMultiplier(Multiplier):
    """On tensor cores, by `mma.sync` on pieces of 16 rows, 8 columns and 16 steps. It sums in float32."""

    depth, row_lanes = 32, 4

    def __init__(self, thread: Thread, threads: int, rows: int, columns: int, half: str, warps_across: int) -> None:
        super().__init__(thread, threads, rows, columns)
        self.half, self.element = half, ex.mlir_type("f16" if half == "f16" else "i16")
        height, width = rows * warps_across * WARP // threads, columns // warps_across
        warp, self.lane = divided(thread.id, WARP)
        down, across = divided(warp, warps_across)
        self.first_rows = [down * height + start for start in range(0, height, 16)]
        self.first_columns = [across * width + start for start in range(0, width, 8)]

    def staged(self, factor: Expr) -> Expr:
        return narrow_source(factor) or factor

    def tile(self, side: int, depth: int, prefers_depth_fastest: bool) -> Tile:
        return Tile(self.thread, self.element, side, depth, prefers_depth_fastest)

    def zeros(self) -> list[Val]:
        zero = emit.const(ir.VectorType.get([4], ir.F32Type.get()), 0)
        return [zero] * (len(self.first_rows) * len(self.first_columns))

    def _fragment(self, tile: Tile, side: Val, depth: Operand, is_left: bool) -> list[Val]:
        """Eight lanes give the lines of each 8 by 8 matrix. The left's four go down and then along the depth."""
        matrix, line = divided(self.lane, 8)
        side, depth = (
            (side + (matrix & 1) * 8, (matrix >> 1) * 8 + depth) if is_left else (side, (matrix & 1) * 8 + depth)
        )
        place = tile.place(side + line, depth) if tile.is_depth_fastest else tile.place(side, depth + line)
        count = 4 if is_left else 2
        attributes = {"numTiles": ir.IntegerAttr.get(emit.integer(32), count), "transpose": not tile.is_depth_fastest}
        loaded = emit.op(
            "nvgpu.ldmatrix", [tile.array, place], ir.VectorType.get([count, 2], self.element), **attributes
        )
        pair, places = ir.VectorType.get([2], self.element), (ir.DenseI64ArrayAttr.get([k]) for k in range(count))
        pairs = [emit.op("vector.extract", [loaded], pair, static_position=place) for place in places]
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
        for k in range(0, self.depth, 16):
            lefts = [self._fragment(left, row, emit.as_index(left_start) + k, True) for row in self.first_rows]
            rights = [self._fragment(right, column, k, False) for column in self.first_columns]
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


class Feed:
    """Brings tiles of one factor from global memory to shared. Beyond the factor's ends, they hold zeros."""

    def __init__(
        self, multiplier: Multiplier, factor: Expr, side: int, loops: tuple[int, int], extents: Sequence[Size]
    ):
        self.value, self.loops, self.extents = multiplier.staged(factor), loops, extents
        self.loads = [node for node in ex.nodes([self.value]) if node.name == "load"]
        # Threads run along the loop that is contiguous in global memory.
        self.along_depth = not is_contiguous(self.loads[0], loops[0])
        self.tile = multiplier.tile(side, multiplier.depth, self.along_depth)
        share = side * multiplier.depth // multiplier.threads
        self.width = min(share, VECTOR_BYTES // element_bytes(self.value))
        self.starts = []
        for first in range(0, side * multiplier.depth // self.width, multiplier.threads):
            length = multiplier.depth if self.along_depth else side
            line, run = divided(multiplier.thread.id + first, length // self.width)
            self.starts.append((line, run * self.width) if self.along_depth else (run * self.width, line))

    def fetch(self, indices: Indices, depth: Val) -> list[Val]:
        """This thread's share of the tile that begins at `indices` and `depth`."""
        side_loop, depth_loop = self.loops
        return [
            self._fetch_run({**indices, side_loop: indices[side_loop] + along_side, depth_loop: depth + along_depth})
            for along_side, along_depth in self.starts
        ]

    def _fetch_run(self, indices: Indices) -> Val:
        axis, type_ = self.loops[self.along_depth], ir.VectorType.get([self.width], self.tile.array.type.element_type)

        def read() -> list[Val]:
            run = Run(indices, axis, self.width, self.extents[axis])
            run.fetch(self.loads)
            lanes = zip(run.inside, run.values(self.value), strict=True)
            return [vector_of([emit.select(inside, value, 0) for inside, value in lanes])]

        first, second = (indices[loop] < size(self.extents[loop]) for loop in self.loops)
        return emit.if_else(first & second, read, lambda: [emit.const(type_, 0)], [type_])[0]

    def put(self, vectors: Sequence[Val]) -> None:
        for (along_side, along_depth), vector in zip(self.starts, vectors, strict=True):
            self.tile.put(along_side, along_depth, vector, self.along_depth)


def sum_products(
    multiplier: Multiplier,
    left: Feed | Tile,
    right: Feed,
    indices: Indices,
    span: tuple[Val, Val],
    sums: Sequence[Val],
) -> list[Val]:
    """Add the products over a `span` of the depth. The next tiles are on their way while these are multiplied.

    A `left` that is a tile holds the whole span already.
    """
    feeds, (start, end) = [left, right] if isinstance(left, Feed) else [right], span

    def fetched(depth: Val) -> list[Val]:
        return [vector for feed in feeds for vector in feed.fetch(indices, depth)]

    def step(depth: Val, *carried: Val) -> list[Val]:
        vectors = iter(carried[len(sums) :])
        for feed in feeds:
            feed.put([next(vectors) for _ in feed.starts])
        barrier()
        following = fetched(depth + multiplier.depth)
        tile, offset = (left.tile, 0) if isinstance(left, Feed) else (left, depth - start)
        totals = multiplier.multiply(tile, offset, right.tile, carried[: len(sums)])
        barrier()
        return [*totals, *following]

    return emit.for_loop(start, end, multiplier.depth, [*sums, *fetched(start)], step)[: len(sums)]
