"""The shapes that a matrix product works in.

A register tile of the result sums over a panel of the right operand: its rows, cut to the tile's width, one after
another. A panel of bfloat16 has the elements of each two rows in pairs.
"""

from typing import NamedTuple

from ..analysis.polynomial import Size, atoms
from ..target import Target
from . import cost
from . import expr as ex
from .cost import Contraction
from .nest import Nest, position, stride_along

_MAX_ROWS = 8
_FEW_DOTS_BITS, _MIN_DOT = 256, 128
# Rows this short lie nearly as close together as a panel's would.
_SHORT_ROW_BYTES = 512
# Threads share fewer panels than this unevenly, unless their number is even.
_MANY_PANELS = 16
# A block's sum is rounded at each step, so the longest is as long as those of BLAS.
_SHORTEST_BLOCK, _LONGEST_BLOCK = 192, 384


class RegisterTile(NamedTuple):
    rows: int
    registers: int
    columns: int


def tile_rows(registers: int, target: Target) -> int:
    """Three quarters of the registers hold the result; the others, a row of the right operand and a broadcast."""
    return min(_MAX_ROWS, target.vector_registers * 3 // 4 // registers)


def register_tile(bits: int, columns: Size, target: Target) -> RegisterTile:
    """For a result with elements of this many `bits`."""
    lanes, registers = target.vector_bits // bits, target.vector_registers // 8
    if isinstance(columns, int) and columns > 0:
        needed = -(-columns // lanes)
        is_uneven = needed % (2 * registers) and needed < _MANY_PANELS * registers
        registers = min(needed, 3 if registers == 4 and needed % 3 == 0 and is_uneven else registers)
    return RegisterTile(tile_rows(registers, target), registers, registers * lanes)


def tile_of(nest: Nest, product: Contraction, target: Target) -> RegisterTile:
    """As wide as the panels that the right operand has been packed in, if the registers allow."""
    lanes, width = target.vector_bits // product.bits, panel_width(product)
    if width is None or width % lanes:
        return register_tile(product.bits, nest.extents[product.column], target)
    registers = max(n for n in range(1, target.vector_registers // 8 + 1) if width // lanes % n == 0)
    return RegisterTile(tile_rows(registers, target), registers, registers * lanes)


def panel_width(product: Contraction) -> int | None:
    """How many columns each panel has, if the right operand lies in several."""
    quotients = [atom.sizes for atom in atoms(position(product.right)) if atom.name == "quotient"]
    widths = [width for index, width in quotients if stride_along(index, product.column) == 1]
    is_one = len(widths) == 1 and isinstance(widths[0], int) and _steps(product)[1] == widths[0] * product.span
    return widths[0] if is_one and isinstance(widths[0], int) else None


def _steps(product: Contraction) -> tuple[Size, Size | None]:
    """Where the right operand is read, at the depth that one instruction starts from, and how far apart those are."""
    depth, place = ex.dim(product.depth), position(product.right)
    if product.span > 1:
        pairs = {ex.index(ex.quotient(depth * product.span, product.span)): ex.index(depth)}
        place = ex.Rewriter(pairs.get).size(ex.binding({product.depth: depth * product.span}).size(place))
    return place, stride_along(place, product.depth)


def lies_like_a_panel(product: Contraction, lanes: int) -> bool:
    """Whether registers of this many `lanes` can be loaded from the right operand, and packing would gain nothing."""
    place, step = _steps(product)
    is_short = isinstance(step, int) and abs(step) * ex.bit_width(product.right.type) <= 8 * _SHORT_ROW_BYTES
    return is_short and cost.lane_stride(place, product.column, lanes) == product.span


def is_a_few_dots(nest: Nest, product: Contraction) -> bool:
    """Whether to sum along the lanes instead: either operand would need transposing, and one would fill few lanes."""
    few = range(_FEW_DOTS_BITS // product.bits + 1)
    is_few = any(nest.extents[k] in few for k in (product.row, product.column))
    is_long = cost.typical(nest.extents[product.depth]) >= _MIN_DOT and nest.stores[0].value.is_float
    return (
        is_few and is_long and all(stride_along(position(x), product.depth) == 1 for x in (product.left, product.right))
    )


def block_steps(tile: RegisterTile, target: Target) -> int:
    """How much of a panel all rows use before the next: it stays in the first-level cache, or else in the second."""
    step_bytes = tile.registers * target.vector_bits // 8
    in_first = target.l1_bytes // 2 // step_bytes
    steps = in_first if in_first >= _SHORTEST_BLOCK else target.l2_bytes // 16 // step_bytes
    return max(_SHORTEST_BLOCK, min(steps, _LONGEST_BLOCK))
