"""`pad`, `tile` and `repeat`."""

import functools
import operator
from collections.abc import Callable

import numpy as np

from ....dialects.types import INT64
from ....passes.analysis.polynomial import Size
from ...tracing import Array, Unsupported, checks, sizes
from ...tracing.array import to_size
from ...tracing.traced import map_leaves
from ...tracing.value import Value, apply, select, with_size
from ..argument_types import ArrayLike, IntLike, Scalar, ShapeLike
from ..axes import as_shape, normalize_axis, not_negative
from ..conversion import FLOAT64, as_array, cast_for_store, dtype_of
from ..create.creation import MAX_ELEMENTS, require_allocatable
from ..index.take import gather_along
from ..orders import fixed_order, fortran_or_c, order_like
from ..shape.reshaping import flatten
from ..shape.views import with_rank
from ..table import implements
from .concatenate import gather_lines, may_gather, write_block

# Padding up to this width is a gather, which fuses into its users.
_MAX_FUSED_PAD_WIDTH = 4


def _periodic(position: Value, period: Value) -> Value:
    period = apply("max", period, 1)
    return apply("rem", apply("rem", position, period) + period, period)


def _reflected(position: Value, period: Value, mirror: Value) -> Value:
    phase = _periodic(position, period)
    return apply("min", phase, mirror - phase)


def _clamped(position: Value, size: Value) -> Value:
    return apply("min", apply("max", position, 0), size - 1)


def _by_side(position: Value, size: Value, before: Value, after: Value) -> Value:
    return select(position < 0, before, 0) + select(position >= size, after, 0)


def _mirrored(position: Value, size: Value) -> Value:
    nearest = _clamped(position, size)
    return nearest + nearest - position


# For each mode: given a position outside an axis, and the axis's size, the index of the element to copy there.
_BORDERS: dict[str, Callable[[Value, Value], Value]] = {
    "edge": _clamped,
    "wrap": _periodic,
    "reflect": lambda position, size: _reflected(position, 2 * size - 2, 2 * size - 2),
    "symmetric": lambda position, size: _reflected(position, 2 * size, 2 * size - 1),
}
# The same without a division, for positions that are less than one axis length outside.
_NEAR_BORDERS: dict[str, Callable[[Value, Value], Value]] = {
    "edge": _clamped,
    "wrap": lambda position, size: position + _by_side(position, size, size, -size),
    "reflect": _mirrored,
    "symmetric": lambda position, size: (
        _mirrored(position, size) + _by_side(position, size, size.full(-1), size.full(1))
    ),
}


def _pairs(argument: ArrayLike, ndim: int) -> list[list[Scalar]]:
    """Broadcasts a pad width or value to one (before, after) pair for each axis."""
    numbers: list[Scalar] = []

    def place(number: Scalar) -> int:
        if as_array(number).ndim:
            raise Unsupported("pad is not compiled with widths or values in an array")
        numbers.append(number)
        return len(numbers) - 1

    return [[numbers[k] for k in pair] for pair in np.broadcast_to(map_leaves(place, argument), (ndim, 2))]


@implements(np.pad)
def _pad(array: ArrayLike, pad_width: ArrayLike, mode: str = "constant", **options: ArrayLike) -> Array:
    source = as_array(array)
    given = options.pop("constant_values", 0) if mode == "constant" else 0
    if options or mode not in ("constant", *_BORDERS):
        raise Unsupported(f"pad is not compiled with mode={mode!r} and these arguments")
    if dtype_of(pad_width).kind != "i":
        raise TypeError("`pad_width` must be of integral type.")
    value, extents, ndim = source.read_value(), source.extents, source.ndim
    message = "index can't contain negative values"
    widths = [[not_negative(to_size(width), message) for width in pair] for pair in _pairs(pad_width, ndim)]
    starts = [before for before, _ in widths]
    shape = require_allocatable([size + before + after for size, (before, after) in zip(extents, widths, strict=True)])
    if mode == "constant":
        constants = [[as_array(number, dtype_of(given)) for number in pair] for pair in _pairs(given, ndim)]
    else:
        for axis, size in enumerate(extents):
            _require_extensible(size, shape[axis], axis)
    order = fixed_order(fortran_or_c(source), ndim)
    if ndim and may_gather() and all(map(_is_thin_border, extents, widths)):
        lines = [Value.iota(size) - Value.of_size(start) for size, start in zip(shape, starts, strict=True)]
        if mode != "constant":
            return Array.of(
                gather_lines(value, list(map(_NEAR_BORDERS[mode], lines, map(Value.of_size, extents)))), order
            )
        if not isinstance(given, list | tuple) and not as_array(given).ndim:
            return Array.of(_pad_with_constant(value, lines, cast_for_store(constants[0][0], source.dtype)), order)
    result = Array.empty(shape, source.dtype, order)
    write_block(result, value, starts)
    # The borders of each axis span the borders of the axes before it.
    for axis, (before, after) in enumerate(widths):
        for side, (width, start) in enumerate([(before, 0), (after, before + extents[axis])]):
            block, corner = (*shape[:axis], width, *extents[axis + 1 :]), [*[0] * axis, start, *starts[axis + 1 :]]
            if mode == "constant":
                write_block(result, cast_for_store(constants[axis][side], source.dtype).broadcast_to(block), corner)
            elif 0 not in block:
                lines = [Value.iota(size) for size in block]
                for k in range(axis + 1):
                    lines[k] = _BORDERS[mode](
                        lines[k] + Value.of_size(corner[k] - starts[k]), Value.of_size(extents[k])
                    )
                write_block(result, gather_lines(value, lines), corner)
    return result


def _is_thin_border(size: Size, widths: list[Size]) -> bool:
    """Whether the padding of an axis is narrow enough to be a gather that fuses into the result's users."""
    return all(isinstance(n, int) and n <= _MAX_FUSED_PAD_WIDTH and sizes.at_least(size, n + 1) for n in widths)


def _pad_with_constant(value: Value, lines: list[Value], frame: Value) -> Value:
    extents = [Value.of_size(size) for size in value.shape]
    padded = gather_lines(value, list(map(_clamped, lines, extents)))
    inside = [
        ((line >= 0) & (line < size)).broadcast_to(padded.shape, [axis])
        for axis, (line, size) in enumerate(zip(lines, extents, strict=True))
        if line.shape[0] != value.shape[axis]
    ]
    return select(functools.reduce(operator.and_, inside), padded, frame) if inside else value


def _require_extensible(size: Size, padded: Size, axis: int) -> None:
    if size != padded and not sizes.at_least(size, 1):
        message = f"can't extend empty axis {axis} using modes other than 'constant' or 'empty'"
        checks.require((Value.of_size(size) > 0) | Value.of_size(padded).eq(0), lambda: ValueError(message))


def _broadcast_and_merge(value: Value, shape: list[Size], axes: list[int], merged: list[Size]) -> Array:
    """`value` broadcast to `shape`, in an array of shape `merged`. Writing through a view needs no division."""
    result = Array.empty(require_allocatable(merged), value.dtype)
    result.reshaped(shape).write_value(value.broadcast_to(shape, axes))
    return result


@implements(np.tile)
def _tile(A: ArrayLike, reps: ShapeLike) -> Array:
    given = as_shape(reps)
    array = with_rank(A, len(given))
    counts = (*[1] * (array.ndim - len(given)), *given)
    if all(count == 1 for count in counts):
        return Array.of(array.read_value(), order_like(array))
    pairs = list(zip(counts, array.extents, strict=True))
    if 0 in array.extents:
        return array.reshaped(require_allocatable([count * size for count, size in pairs]))
    shape = [size for pair in pairs for size in pair]
    return _broadcast_and_merge(
        array.read_value(), shape, list(range(1, len(shape), 2)), [count * size for count, size in pairs]
    )


@implements(np.repeat, method="repeat")
def _repeat(a: ArrayLike, repeats: ArrayLike, axis: IntLike | None = None) -> Array:
    array = flatten(as_array(a)) if axis is None else with_rank(a, 1)
    axis, counts = normalize_axis(axis or 0, array.ndim), as_array(repeats)
    if counts.dtype.kind not in "iu" or counts.dtype == np.uint64 or counts.ndim > 1:
        raise Unsupported("repeat is not compiled with these counts")
    size = array.extents[axis]
    if counts.ndim:
        runs = counts.broadcast_to([size]).read_value().cast(INT64)
        return Array.of(gather_along(array.read_value(), _run_numbers(runs), axis))
    count = not_negative(to_size(repeats))
    shape, axes = with_size(array.extents, axis, size, count), [k + (k > axis) for k in range(array.ndim)]
    return _broadcast_and_merge(
        array.read_value(), list(shape), axes, list(with_size(array.extents, axis, size * count))
    )


def _run_numbers(lengths: Value) -> Value:
    """Each `i` repeated `lengths[i]` times. It is computed as the number of runs that end at or before a position."""
    checks.require(lengths.reduce("min", [0]) >= 0, lambda: ValueError("repeats may not contain negative values."))
    checks.require(lengths.cast(FLOAT64).reduce("add", [0]) <= MAX_ELEMENTS, lambda: ValueError("array is too big"))
    total = sizes.unknown(lengths.reduce("add", [0]).parts[0], 0, MAX_ELEMENTS)
    ends = Array.of(Value.constant(0, INT64).broadcast_to([total + 1]))
    ends.scatter_value([lengths.scan("add", 0)], lengths.full(1), "add")
    return ends.sliced([total], [0], [1]).read_value().scan("add", 0)
