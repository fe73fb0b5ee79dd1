"""Normalizes and checks indices and slices: by proof or guard where possible, and otherwise at run time."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ....dialects.types import INT64
from ....passes.analysis.polynomial import Poly, Size
from ...tracing import checks, sizes
from ...tracing.array import to_size
from ...tracing.recorder import current
from ...tracing.value import Value, select

# On an axis this short, a stencil's slices are often clamped. A graph that is captured on one keeps all its clamps, and
# does not guard them away, so it is valid for any size.
_MAX_SHORT_AXIS_LENGTH = 4
# No axis is this long, so slice bounds beyond it all mean the same, and sums of those within it cannot overflow.
_MAX_SLICE_BOUND = 2**60
# A step that may exceed this is clamped to the axis length plus one, so that strides cannot overflow.
_MAX_UNCLAMPED_STEP = 2**31


class Range(NamedTuple):
    """The indices that a slice selects on one axis. `start` is meaningless when `length` is 0."""

    length: Size
    start: Size
    step: Size


def out_of_bounds(axis: int) -> Callable[[int, int], IndexError]:
    return lambda index, size: IndexError(f"index {index} is out of bounds for axis {axis} with size {size}")


def checked_index(index: Size, size: Size, axis: int) -> Size:
    """Checks `index` against `size`, and returns it as a position in `range(size)`."""
    if not isinstance(index, int) or sizes.INT64_RANGE[0] <= index <= sizes.INT64_RANGE[1]:
        # Caching the result lets the read and the write of `x[i] += v` share one check and one address.
        return current().remembered(("index", index, size), lambda: _checked_index(index, size, axis))
    raise IndexError("cannot fit 'int' into an index-sized integer")


def _checked_index(index: Size, size: Size, axis: int) -> Size:
    from_start = sizes.decide_at_least(index, 0, guard=not current().has_declared_sizes)
    if current().has_declared_sizes and isinstance(index, int) and index not in (0, -1):
        # This narrows the range of a declared size. Indices 0 and -1 are left to the run-time check below.
        sizes.decide_at_least(size, index + 1 if from_start else -index)
    position = index if from_start else index + size
    if from_start is not None and sizes.at_least(*((size - 1, index) if from_start else (position, 0))):
        return position
    if isinstance(size, int) and (isinstance(index, int) or size == 0):
        raise out_of_bounds(axis)(sizes.estimate(index), size)
    value = Value.of_size(position)
    if from_start is None:
        value = select(Value.of_size(index) < 0, value, Value.of_size(index))
    checks.require(value.bitcast(np.uint64) < Value.of_size(size).bitcast(np.uint64), out_of_bounds(axis), index, size)
    symbol = sizes.Symbol(0, max(sizes.interval(size)[1] - 1, 0), value.parts[0])
    symbol.ceilings = (size - 1,)
    return Poly.of(symbol)


def checked_indices(indices: Value, size: Size, error: checks.Error, used: Size = 1, wraps: bool = True) -> Value:
    """Checks an array of indices. If it `wraps`, negative ones count from the end.

    As in NumPy, nothing is checked if `used` is 0.
    """
    wide, limit = indices.cast(INT64), Value.of_size(size)
    narrow_unsigned = indices.dtype.kind == "u" and indices.dtype.itemsize < 8
    if narrow_unsigned and sizes.at_least(size, np.iinfo(indices.dtype).max + 1, guard=False):
        return wide
    wraps = wraps and not narrow_unsigned
    # As an unsigned distance from the lowest valid index, one maximum checks both ends.
    lowest = Value.of_size(-size * wraps)
    farthest = (wide - lowest).bitcast(np.uint64).reduce("max", range(wide.ndim))
    in_range = farthest < (limit - lowest).bitcast(np.uint64)
    for count in (used, *([] if sizes.at_least(size, 1, guard=False) else indices.shape)):
        if not sizes.at_least(count, 1, guard=False):
            in_range = in_range | Value.of_size(count).eq(0)
    checks.require(in_range, error, sizes.unknown((farthest.bitcast(INT64) + lowest).parts[0]), size)
    return select(wide < 0, wide + limit, wide) if wraps else wide


def clamp_is_redundant(a: Size, b: Size, size: Size) -> bool:
    """Whether `a >= b` is proved or guarded, so that a clamp on an axis of `size` can be left out."""
    hint = sizes.hint(size)
    is_short = not isinstance(size, int) and hint is not None and hint <= _MAX_SHORT_AXIS_LENGTH
    return sizes.at_least(a, b, guard=not (is_short and sizes.is_backed(a, b)))


def slice_range(part: slice, size: Size) -> Range:
    """The indices that `part` selects on an axis of `size`.

    Only the clamps that can change the length are applied, so slices of equal length get equal polynomials.
    """
    if part.start is None and part.stop is None and part.step is None:
        return Range(size, 0, 1)

    def at_most(value: Size, limit: Size) -> Size:
        return value if clamp_is_redundant(limit, value, size) else sizes.minimum(value, limit)

    def at_least(value: Size, limit: Size) -> Size:
        return value if clamp_is_redundant(value, limit, size) else sizes.maximum(value, limit)

    step = 1 if part.step is None else _clamp_bound(to_size(part.step))
    ascends = _is_positive_step(step)
    # The half-open interval low..high holds the elements, whichever way the slice runs.
    low_bound, high_bound = (part.start, part.stop) if ascends else (part.stop, part.start)
    shift = 0 if ascends else 1
    low = 0 if low_bound is None else at_least(_from_start(_clamp_bound(to_size(low_bound)), size) + shift, 0)
    high = size if high_bound is None else at_most(_from_start(_clamp_bound(to_size(high_bound)), size) + shift, size)
    stride = step if ascends else -step
    if sizes.interval(stride)[1] > _MAX_UNCLAMPED_STEP:
        stride = sizes.minimum(stride, size + 1)
    length = sizes.floor_divide(at_least(high - low, 0) + stride - 1, stride)
    if length == 0:
        return Range(0, 0, 1)
    return Range(length, low if ascends else high - 1, 1 if length == 1 else stride if ascends else -stride)


def _clamp_bound(value: Size) -> Size:
    return sizes.minimum(sizes.maximum(value, -_MAX_SLICE_BOUND), _MAX_SLICE_BOUND)


def _is_positive_step(step: Size) -> bool:
    if sizes.at_least(step, 1):
        return True
    if sizes.at_least(-1, step):
        return False
    if step == 0:
        raise ValueError("slice step cannot be zero")
    # A step known only at run time is assumed to be positive. If it is not, the call falls back to Python.
    checks.require_at_least(step, 1, "a slice's step is negative, and known only at run time")
    return True


def _from_start(bound: Size, size: Size) -> Size:
    if (from_start := sizes.decide_at_least(bound, 0, guard=not current().has_declared_sizes)) is not None:
        return bound if from_start else bound + size
    return bound - size * sizes.minimum(sizes.maximum(bound, -1), 0)
