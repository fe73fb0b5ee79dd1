"""Brings indices and slices into range: by proof or guard where possible, else as the graph runs."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ....dialects.types import INT64
from ....passes.analysis.polynomial import Poly, Size
from ...tracing import checks, sizes
from ...tracing.array import to_size
from ...tracing.recorder import current
from ...tracing.value import Value, select

# Stencils on axes this short run into their clamps. A graph captured on one keeps them all, and so serves any size.
_SHORT = 4
# No axis is this long, so slice bounds beyond it all mean the same, and sums of those within it cannot overflow.
_FAR = 2**60
# A step that may be longer is cut down to its axis, so that strides cannot overflow.
_LONG_STRIDE = 2**31


class Range(NamedTuple):
    """`start` means nothing when `length` is 0."""

    length: Size
    start: Size
    step: Size


def out_of_bounds(axis: int) -> Callable[[int, int], IndexError]:
    return lambda index, size: IndexError(f"index {index} is out of bounds for axis {axis} with size {size}")


def checked_index(index: Size, size: Size, axis: int) -> Size:
    """The position in `range(size)` that `index` means."""
    if not isinstance(index, int) or sizes.INT64_RANGE[0] <= index <= sizes.INT64_RANGE[1]:
        # Remembering it gives both halves of `x[i] += v` one check and one address.
        return current().remembered(("index", index, size), lambda: _checked_index(index, size, axis))
    raise IndexError("cannot fit 'int' into an index-sized integer")


def _checked_index(index: Size, size: Size, axis: int) -> Size:
    from_start = sizes.decide_at_least(index, 0, guard=not current().has_declared_sizes)
    if current().has_declared_sizes and isinstance(index, int) and index not in (0, -1):
        # This narrows a declared size. That an axis is not empty is left to the check below.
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


def checked_indices(indices: Value, size: Size, error: checks.Error, used: Size = 1) -> Value:
    """The positions that an array of integers means. As in NumPy, they go unchecked if `used` is 0."""
    wide, limit = indices.cast(INT64), Value.of_size(size)
    narrow_unsigned = indices.dtype.kind == "u" and indices.dtype.itemsize < 8
    if narrow_unsigned and sizes.at_least(size, np.iinfo(indices.dtype).max + 1, guard=False):
        return wide
    lowest, highest = (wide.reduce(kind, range(wide.ndim)) for kind in ("min", "max"))
    in_range = (lowest >= -limit) & (highest < limit)
    if not sizes.at_least(used, 1, guard=False):
        in_range = in_range | Value.of_size(used).eq(0)
    culprit = sizes.unknown(select(highest < limit, lowest, highest).parts[0])
    checks.require(in_range, error, culprit, size)
    return wide if narrow_unsigned else select(wide < 0, wide + limit, wide)


def holds_on_axis(a: Size, b: Size, size: Size) -> bool:
    """Whether `a >= b` is sure, for a clamp on an axis of `size`."""
    hint = sizes.hint(size)
    is_short = not isinstance(size, int) and hint is not None and hint <= _SHORT
    return sizes.at_least(a, b, guard=not (is_short and sizes.is_backed(a, b)))


def slice_range(part: slice, size: Size) -> Range:
    """Only the clamps that can change the length are applied, so slices of equal length get equal polynomials."""
    if part.start is None and part.stop is None and part.step is None:
        return Range(size, 0, 1)

    def at_most(value: Size, limit: Size) -> Size:
        return value if holds_on_axis(limit, value, size) else sizes.minimum(value, limit)

    def at_least(value: Size, limit: Size) -> Size:
        return value if holds_on_axis(value, limit, size) else sizes.maximum(value, limit)

    step = 1 if part.step is None else _near(to_size(part.step))
    rising = _is_rising(step)
    # The half-open interval low..high holds the elements, whichever way the slice runs.
    low_bound, high_bound = (part.start, part.stop) if rising else (part.stop, part.start)
    shift = 0 if rising else 1
    low = 0 if low_bound is None else at_least(_from_start(_near(to_size(low_bound)), size) + shift, 0)
    high = size if high_bound is None else at_most(_from_start(_near(to_size(high_bound)), size) + shift, size)
    stride = step if rising else -step
    if sizes.interval(stride)[1] > _LONG_STRIDE:
        stride = sizes.minimum(stride, size + 1)
    length = sizes.floor_divide(at_least(high - low, 0) + stride - 1, stride)
    if length == 0:
        return Range(0, 0, 1)
    return Range(length, low if rising else high - 1, 1 if length == 1 else stride if rising else -stride)


def _near(value: Size) -> Size:
    return sizes.minimum(sizes.maximum(value, -_FAR), _FAR)


def _is_rising(step: Size) -> bool:
    if sizes.at_least(step, 1):
        return True
    if sizes.at_least(-1, step):
        return False
    if step == 0:
        raise ValueError("slice step cannot be zero")
    # Steps that only the running graph knows are taken to rise; Python takes over for any other.
    checks.require_at_least(step, 1, "a slice's step is negative, and known only at run time")
    return True


def _from_start(bound: Size, size: Size) -> Size:
    if (from_start := sizes.decide_at_least(bound, 0, guard=not current().has_declared_sizes)) is not None:
        return bound if from_start else bound + size
    return bound - size * sizes.minimum(sizes.maximum(bound, -1), 0)
