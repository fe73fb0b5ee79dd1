"""The position of the first maximum or minimum.

It takes one pass to find the extreme, and another to find its position. So a long axis is first reduced to the extreme
of each block, and only the block that holds the overall extreme is read again. A mask takes one pass, which
the back end stops at the first hit.
"""

import math
from collections.abc import Sequence

import numpy as np

from ....dialects.types import BOOL, INT64
from ....passes.analysis.polynomial import Size, product
from ....passes.nests.searches import MIN_POSITIONS
from ...tracing import sizes
from ...tracing.value import Value, apply, select
from ..ufunc.float_loops import is_nan
from .common import accumulator_dtype, identity, positions

# The weight of a block's fixed cost against the cost of an element, in choosing the block size.
_BLOCK_COST_IN_ELEMENTS = 100
# With fewer blocks than this, two plain passes are used.
_MIN_BLOCKS = 4


def first_extreme(kind: str, value: Value, axes: Sequence[int], is_fastest: bool) -> Value:
    """The flat position along `axes` of the first NaN, or else of the first extreme. No axis may be empty.

    `is_fastest` says that the innermost axis in memory is one of `axes`.
    """
    if (
        value.dtype == BOOL
        and axes
        and is_fastest
        and sizes.estimate(product(value.shape[k] for k in axes)) >= MIN_POSITIONS
    ):
        first = select(
            value if kind == "max" else ~value, _flat_positions(value, axes), missed := identity("min", INT64)
        ).reduce("min", axes)
        return select(first.eq(missed), 0, first)
    value = value.cast(np.uint8 if value.dtype == BOOL else accumulator_dtype(value.dtype))
    if not axes:
        return Value.constant(0).broadcast_to(value.shape)
    outer, inner = value.shape[axes[0]], product(value.shape[axis] for axis in axes[1:])
    # Each block costs a reduction across vector lanes, and the winning block two more passes. A block size near the
    # square root of the length balances these.
    block = 1 << math.isqrt(_BLOCK_COST_IN_ELEMENTS * abs(sizes.estimate(outer * inner))).bit_length()
    rows = math.ceil(block / max(1, sizes.estimate(inner)))
    if value.is_complex or not is_fastest or sizes.estimate(outer) < _MIN_BLOCKS * rows:
        return _in_two_passes(kind, value, axes)
    return _by_blocks(kind, value, axes, sizes.minimum(rows, outer))


def _flat_positions(value: Value, axes: Sequence[int]) -> Value:
    flat = Value.constant(0)
    for axis in axes:
        flat = flat * Value.of_size(value.shape[axis]) + positions(value.shape, axis)
    return flat


def _in_two_passes(kind: str, value: Value, axes: Sequence[int]) -> Value:
    """Finds the extreme, and then its first position. Complex numbers compare by real part, then imaginary part."""

    def everywhere(kind: str, each: Value) -> Value:
        return each.reduce(kind, axes).broadcast_to(value.shape, [k for k in range(value.ndim) if k not in axes])

    chosen = value.real.eq(everywhere(kind, value.real))
    if value.is_complex:
        tied = select(chosen, value.imag, identity(kind, value.imag.dtype))
        chosen = chosen & value.imag.eq(everywhere(kind, tied)) & ~everywhere("or", is_nan(value))
    if value.dtype.kind in "fc":
        chosen = chosen | is_nan(value)
    flat, length = _flat_positions(value, axes), product(value.shape[axis] for axis in axes)
    # Use narrow positions where they fit: one that is no wider than an element does not reduce the vector length.
    fitting = (np.dtype(f"u{n}") for n in (2, 4) if n >= value.dtype.itemsize and sizes.interval(length)[1] <= 256**n)
    narrow = next(fitting, INT64)
    first = select(chosen, flat.cast(narrow), identity("min", narrow)).reduce("min", axes)
    # Another thread may have changed the array between the passes, and the position must still be in it.
    return apply("min", first.cast(INT64), Value.of_size(length - 1))


def _by_blocks(kind: str, value: Value, axes: Sequence[int], rows: Size) -> Value:
    """Searches blocks of `rows` indices along `axes[0]`. The last block ends with the axis, so it may overlap."""
    axis, shape = axes[0], value.shape
    kept, inner = [k for k in range(value.ndim) if k not in axes], product(shape[k] for k in axes[1:])
    count = sizes.floor_divide(shape[axis] + rows - 1, sizes.maximum(rows, 1))

    def start_of(number: Value) -> Value:
        return apply("min", number * Value.of_size(rows), Value.of_size(shape[axis] - rows))

    def taken(starts: Value, extents: Sequence[Size], places: Sequence[int]) -> Value:
        """Axis k of the value becomes axis `places[k]`."""
        indices = [positions(extents, place) for place in places]
        indices[axis] = indices[axis] + starts
        return value.gather(*indices)

    blocked = [*shape[:axis], count, rows, *shape[axis + 1 :]]
    blocks = taken(start_of(positions(blocked, axis)), blocked, [k + (k >= axis) for k in range(value.ndim)])
    start = start_of(_in_two_passes(kind, blocks.reduce(kind, [k + 1 for k in axes]), [axis]))
    single = [*shape[:axis], rows, *shape[axis + 1 :]]
    winner = taken(start.broadcast_to(single, kept), single, range(value.ndim))
    return start * Value.of_size(inner) + _in_two_passes(kind, winner, axes)
