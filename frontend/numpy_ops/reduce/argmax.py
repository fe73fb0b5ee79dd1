"""Where the first greatest or least element lies.

It takes one pass to find the extreme, and another to find its place. So a long stretch is first reduced to the
extreme of each of its blocks, and only the block that wins is read again.
"""

import math
from collections.abc import Sequence

import numpy as np

from ....dialects.types import BOOL, INT64
from ....passes.analysis.polynomial import Size, product
from ...tracing import sizes
from ...tracing.value import Value, apply, select
from ..ufunc.float_loops import is_nan
from .common import accumulator_dtype, identity, positions

_COST_OF_A_BLOCK, _MIN_BLOCKS = 100, 4


def first_extreme(kind: str, value: Value, axes: Sequence[int], is_fastest: bool) -> Value:
    """The flat position along `axes` of the first NaN, or else of the first extreme. No axis may be empty.

    `is_fastest` says that no other axis is faster in memory than the last of them.
    """
    value = value.cast(np.uint8 if value.dtype == BOOL else accumulator_dtype(value.dtype))
    if not axes:
        return Value.constant(0).broadcast_to(value.shape)
    outer, inner = value.shape[axes[0]], product(value.shape[axis] for axis in axes[1:])
    # Each block costs a reduction across lanes, and the winner two more passes. A square root balances these.
    block = 1 << math.isqrt(_COST_OF_A_BLOCK * abs(sizes.estimate(outer * inner))).bit_length()
    rows = math.ceil(block / max(1, sizes.estimate(inner)))
    if value.is_complex or not is_fastest or sizes.estimate(outer) < _MIN_BLOCKS * rows:
        return _in_two_passes(kind, value, axes)
    return _by_blocks(kind, value, axes, sizes.minimum(rows, outer))


def _in_two_passes(kind: str, value: Value, axes: Sequence[int]) -> Value:
    """Complex numbers are ordered part by part."""

    def everywhere(kind: str, each: Value) -> Value:
        return each.reduce(kind, axes).broadcast_to(value.shape, [k for k in range(value.ndim) if k not in axes])

    chosen = value.real.eq(everywhere(kind, value.real))
    if value.is_complex:
        tied = select(chosen, value.imag, identity(kind, value.imag.dtype))
        chosen = chosen & value.imag.eq(everywhere(kind, tied)) & ~everywhere("or", is_nan(value))
    if value.dtype.kind in "fc":
        chosen = chosen | is_nan(value)
    flat, length = Value.constant(0), product(value.shape[axis] for axis in axes)
    for axis in axes:
        flat = flat * Value.of_size(value.shape[axis]) + positions(value.shape, axis)
    # A position that is no wider than an element takes no lanes from it.
    fitting = (np.dtype(f"u{n}") for n in (2, 4) if n >= value.dtype.itemsize and sizes.interval(length)[1] <= 256**n)
    narrow = next(fitting, INT64)
    first = select(chosen, flat.cast(narrow), identity("min", narrow)).reduce("min", axes)
    # Another thread may have changed the array between the passes, and the position must still be in it.
    return apply("min", first.cast(INT64), Value.of_size(length - 1))


def _by_blocks(kind: str, value: Value, axes: Sequence[int], rows: Size) -> Value:
    """A block is `rows` indices of the first of the axes. The last block ends with that axis, so it may overlap."""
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
