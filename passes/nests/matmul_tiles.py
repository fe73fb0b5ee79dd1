"""The register tiles, panels and cache blocks of a matmul.

A register tile of the result is accumulated from a panel of the right operand. A panel holds the operand's rows, cut to
the tile's width, one after another. A panel interleaves each two rows of bfloat16, or four of int8.
"""

from typing import NamedTuple

from ..analysis.polynomial import Size, atoms
from ..target import LINE_BYTES, PAGE_BYTES, Target
from . import cost
from . import expr as ex
from .cost import Contraction
from .nest import Nest, linear_strides, position, stride_along

_MAX_TILE_ROWS = 8
# A matmul runs as dot products if its rows or its columns fit in this many bits, and its depth is at least this long.
_MAX_DOTS_BITS = 256
_MIN_DOT_ELEMENTS = 128
# Rows this short lie nearly as close together as a panel's would.
_SHORT_ROW_BYTES = 512
# Threads share fewer panels than this unevenly, unless their number is even.
_MANY_PANELS = 16
_MIN_BLOCK_STEPS = 192
# A block's sum is rounded at each step, so for accuracy blocks are no longer than those of BLAS.
_MAX_BLOCK_STEPS = 384
_FEW_WAYS = 8
# The room on the stack for a block of the left operand. A usual block takes two thirds of it, and stays in L2.
PACKED_LEFT_BYTES = 320 << 10
# A constant operand with fewer columns is not worth packing ahead of time.
MIN_PACKED_COLUMNS = 16


class RegisterTile(NamedTuple):
    rows: int
    registers: int
    columns: int


def tile_rows(registers: int, target: Target) -> int:
    """Three quarters of the registers hold the result; the others, a row of the right operand and a broadcast."""
    return min(_MAX_TILE_ROWS, target.vector_registers * 3 // 4 // registers)


def register_tile(bits: int, columns: Size, target: Target) -> RegisterTile:
    """The register tile for a result with this many `columns`, whose elements are `bits` wide."""
    lanes, registers = target.vector_bits // bits, target.vector_registers // 8
    if isinstance(columns, int) and columns > 0:
        needed = -(-columns // lanes)
        is_uneven = needed % (2 * registers) and needed < _MANY_PANELS * registers
        registers = min(needed, 3 if registers == 4 and needed % 3 == 0 and is_uneven else registers)
    return RegisterTile(tile_rows(registers, target), registers, registers * lanes)


def tile_of(nest: Nest, matmul: Contraction, target: Target) -> RegisterTile:
    """The register tile for a matmul. It is as wide as the right operand's panels, if the registers allow."""
    lanes, width = target.vector_bits // matmul.bits, panel_width(matmul)
    if width is None or width % lanes:
        return register_tile(matmul.bits, nest.extents[matmul.column], target)
    registers = max(n for n in range(1, target.vector_registers // 8 + 1) if width // lanes % n == 0)
    return RegisterTile(tile_rows(registers, target), registers, registers * lanes)


def panel_width(matmul: Contraction) -> int | None:
    """The number of columns in each panel, if the right operand is packed in several panels."""
    quotients = [atom.sizes for atom in atoms(position(matmul.right)) if atom.name == "quotient"]
    widths = [width for index, width in quotients if stride_along(index, matmul.column) == 1]
    is_one = len(widths) == 1 and isinstance(widths[0], int) and _steps(matmul)[1] == widths[0] * matmul.span
    return widths[0] if is_one and isinstance(widths[0], int) else None


def _steps(matmul: Contraction) -> tuple[Size, Size | None]:
    """Where one instruction reads the right operand, and its stride from one instruction to the next."""
    depth, place = ex.dim(matmul.depth), position(matmul.right)
    if matmul.span > 1:
        pairs = {ex.index(ex.quotient(depth * matmul.span, matmul.span)): ex.index(depth)}
        place = ex.Rewriter(pairs.get).size(ex.binding({matmul.depth: depth * matmul.span}).size(place))
    return place, stride_along(place, matmul.depth)


def has_panel_layout(matmul: Contraction, lanes: int) -> bool:
    """Whether registers of this many `lanes` can be loaded from the right operand, and packing would gain nothing."""
    place, step = _steps(matmul)
    is_short = isinstance(step, int) and abs(step) * ex.bit_width(matmul.right.type) <= 8 * _SHORT_ROW_BYTES
    return is_short and cost.lane_stride(place, matmul.column, lanes) == matmul.span


def is_window(matmul: Contraction) -> bool:
    """Whether the right operand is a sliding window, as in a convolution."""
    place = position(matmul.right)
    return stride_along(place, matmul.column) == 1 and stride_along(place, matmul.depth) is None


def runs_as_dot_products(nest: Nest, matmul: Contraction) -> bool:
    """Whether to run the matmul as dot products, vectorized along its depth.

    That pays if both operands are contiguous along a long depth, and there are too few rows or columns to fill a
    vector.
    """
    few = range(_MAX_DOTS_BITS // matmul.bits + 1)
    is_few = any(nest.extents[k] in few for k in (matmul.row, matmul.column))
    is_long = cost.typical(nest.extents[matmul.depth]) >= _MIN_DOT_ELEMENTS
    is_long = is_long and (nest.stores[0].value.is_float or matmul.span > 1)
    return is_few and is_long and all(stride_along(position(x), matmul.depth) == 1 for x in (matmul.left, matmul.right))


def block_steps(tile: RegisterTile, target: Target) -> int:
    """The depth of a cache block: the part of a panel that is reused for all rows, sized to stay in L1, or else L2."""
    step_bytes = tile.registers * target.vector_bits // 8
    in_l1 = target.l1_bytes // 2 // step_bytes
    steps = in_l1 if in_l1 >= _MIN_BLOCK_STEPS else target.l2_bytes // 16 // step_bytes
    return max(_MIN_BLOCK_STEPS, min(steps, _MAX_BLOCK_STEPS))


def longest_block(tile: RegisterTile, target: Target) -> int:
    """The depth is cut into equal blocks, as near to `block_steps` as they can be."""
    return block_steps(tile, target) * 3 // 2


def packed_left_rows(nest: Nest, matmul: Contraction, target: Target) -> int:
    """How many rows of the left operand to pack at a time, or 0 to read it in place.

    With eight ways to a set of the L1 cache, rows that lie a page apart halve a tile's speed.
    """
    tile, strides = tile_of(nest, matmul, target), linear_strides(position(matmul.left), nest.rank)
    if strides is None or matmul.span > 1 or target.l1_bytes > _FEW_WAYS * PAGE_BYTES:
        return 0
    # A transposed operand has each step in a line of its own.
    limits = {matmul.row: PAGE_BYTES, matmul.depth: _SHORT_ROW_BYTES}
    is_near = all(strides[k] in range(limit * 8 // matmul.bits) for k, limit in limits.items())
    if is_near or cost.typical(nest.extents[matmul.row]) < tile.rows:
        return 0
    row_bits = packed_stride(longest_block(tile, target), matmul) * matmul.bits
    return PACKED_LEFT_BYTES * 8 // row_bits // tile.rows * tile.rows


def packed_stride(steps: int, matmul: Contraction) -> int:
    """Rows that are an odd number of lines apart fall into different sets of the cache."""
    line = 8 * LINE_BYTES // matmul.bits
    return (-(-steps // line) | 1) * line
