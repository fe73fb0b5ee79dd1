"""The functions that read and write by arrays of indices."""

import numpy as np

from ....dialects.types import BOOL, INT64
from ....passes.analysis.polynomial import Size, product
from ...tracing import Array, Unsupported, checks, sizes
from ...tracing.value import Value, apply, select, with_size
from ..argument_types import ArrayLike, ArrayLikes, IntLike
from ..axes import normalize_axis
from ..conversion import as_array, common_dtype
from ..samples import as_choices
from ..shape.reshaping import flatten
from ..shape.views import with_rank
from ..table import implements
from ..ufunc.calling import broadcast_together, shape_of
from . import masks
from .bounds import checked_indices, out_of_bounds
from .indexing import gathered, scatter_into
from .storing import repeated_to_length, require_ndarray
from .subscripts import ArrayIndex, Selection, as_index_array


def gather_along(value: Value, positions: Value, axis: int) -> Value:
    """`value` with one axis replaced by those of `positions`, which are in range."""
    shape = with_size(value.shape, axis, *positions.shape)
    coordinates = [
        positions.broadcast_to(shape, range(axis, axis + positions.ndim))
        if k == axis
        else Value.iota(size).broadcast_to(shape, [k if k < axis else k + positions.ndim - 1])
        for k, size in enumerate(value.shape)
    ]
    return value.gather(*coordinates)


def _integers(indices: ArrayLike) -> Value:
    array = as_index_array(indices)
    if array.dtype.kind not in "biu":
        raise Unsupported("indices that are not integers")
    return array.read_value().cast(INT64) if array.dtype == BOOL else array.read_value()


def _brought_into_range(indices: Value, size: Size, mode: str) -> Value:
    wide, limit = indices.cast(INT64), Value.of_size(size)
    if mode == "clip":
        return apply("min", apply("max", wide, 0), limit - 1)
    if mode != "wrap":
        raise Unsupported(f"mode={mode!r} is not compiled")
    remainder = apply("rem", wide, limit)
    return select(remainder < 0, remainder + limit, remainder)


def _require_source(size: Size, wanted: Size, message: str) -> None:
    if not sizes.at_least(size, 1):
        checks.require((Value.of_size(size) > 0) | Value.of_size(wanted).eq(0), lambda: IndexError(message))


def _with_axis(a: ArrayLike, axis: IntLike | None) -> tuple[Array, int]:
    array = flatten(as_array(a)) if axis is None else with_rank(a, 1)
    return array, 0 if axis is None else normalize_axis(axis, array.ndim)


@implements(np.take, method="take")
def _take(a: ArrayLike, indices: ArrayLike, axis: IntLike | None = None, *, mode: str = "raise") -> Array:
    (array, axis), given = _with_axis(a, axis), _integers(indices)
    size = array.extents[axis]
    if mode == "raise":
        positions = checked_indices(given, size, out_of_bounds(axis), used=product(array.extents[:axis]))
    else:
        wanted = product(with_size(array.extents, axis, *given.shape))
        _require_source(size, wanted, "cannot do a non-empty take from an empty axes.")
        positions = _brought_into_range(given, size, mode)
    return Array.result(gather_along(array.read_value(), positions, axis))


@implements(np.put)
def _put(a: ArrayLike, ind: ArrayLike, v: ArrayLike, mode: str = "raise") -> None:
    array, given = require_ndarray(a), _integers(ind)
    array.require_writeable()
    size, count = product(array.extents), product(given.shape)
    _require_source(size, count, "cannot replace elements of an empty array")
    given = given.reshape([count])
    # NumPy writes the elements before the first bad index and then raises, so that case falls back to Python.
    positions = checked_indices(given, size, None) if mode == "raise" else _brought_into_range(given, size, mode)
    target = with_rank(array, 1)
    target.scatter_value(masks.unravel(positions, target.extents), repeated_to_length(as_array(v, array.dtype), count))


@implements(method="put")
def _put_method(array: Array, /, indices: ArrayLike, values: ArrayLike, mode: str = "raise") -> None:
    _put(array, indices, values, mode)


def _selection_along(arr: ArrayLike, indices: ArrayLike, axis: IntLike) -> Selection:
    if not isinstance(arr, Array) or not isinstance(indices, Array):
        raise Unsupported("indexing along an axis of something that is not an array")
    axis = normalize_axis(axis, arr.ndim)
    if indices.dtype.kind not in "iu":
        raise IndexError("`indices` must be an integer array")
    if indices.ndim != arr.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    lines = [
        ArrayIndex(Array.of(Value.iota(size).reshape(with_size([1] * arr.ndim, k, size))), k, None)
        for k, size in enumerate(arr.extents)
    ]
    lines[axis] = ArrayIndex(indices, axis, axis)
    return Selection(arr, lines)


@implements(np.take_along_axis)
def _take_along_axis(arr: ArrayLike, indices: ArrayLike, axis: IntLike = -1) -> Array:
    array, axis = _with_axis(arr, axis) if axis is None else (arr, axis)
    return gathered(_selection_along(array, indices, axis))


@implements(np.put_along_axis)
def _put_along_axis(arr: ArrayLike, indices: ArrayLike, values: ArrayLike, axis: IntLike | None) -> None:
    if axis is None:
        raise Unsupported("put_along_axis is not compiled without an axis")
    scatter_into(_selection_along(require_ndarray(arr), indices, axis), values)


@implements(np.compress)
def compress(condition: ArrayLike, a: ArrayLike, axis: IntLike | None = None) -> Array:
    (array, axis), mask = _with_axis(a, axis), as_array(condition)
    if mask.ndim != 1:
        raise ValueError("condition must be a 1-d array")
    positions, size = masks.true_positions(mask.read_value().cast(BOOL)).positions, array.extents[axis]
    # `masks.uncompacted` assumes that a gather at a mask's own positions reads an array of the mask's length.
    if mask.extents != (size,):
        positions = checked_indices(positions, size, out_of_bounds(axis), used=product(array.extents[:axis]))
    return Array.of(gather_along(array.read_value(), positions, axis))


@implements(method="compress")
def _compress_method(array: Array, /, condition: ArrayLike, axis: IntLike | None = None) -> Array:
    return compress(condition, array, axis)


@implements(np.extract)
def _extract(condition: ArrayLike, arr: ArrayLike) -> Array:
    return compress(flatten(as_array(condition)), arr)


@implements(np.choose, method="choose")
def _choose(a: ArrayLike, choices: ArrayLikes, *, mode: str = "raise") -> Array:
    options = list(choices)
    if not 0 < len(options) < 64 or not np.can_cast(as_array(a).dtype, INT64):
        raise Unsupported("choose is not compiled with these arguments")
    dtype = common_dtype(*options)
    converted = as_choices(options, lambda x, y: np.choose(0, [x, y]))
    arrays = broadcast_together(as_array(a, INT64), *(as_array(option, dtype) for option in converted))
    which, chosen, *others = (array.read_value().broadcast_to(shape_of(arrays)) for array in arrays)
    if mode == "raise":
        is_valid = ((which >= 0) & (which < len(options))).reduce("and", range(which.ndim))
        checks.require(is_valid, lambda: ValueError("invalid entry in choice array"))
    else:
        which = _brought_into_range(which, len(options), mode)
    for number, other in enumerate(others, 1):
        chosen = select(which.eq(number), other, chosen)
    return Array.result(chosen)


@implements(np.ix_)
def _ix(*args: ArrayLike) -> tuple[Array, ...]:
    lines = [as_index_array(line) for line in args]
    if any(line.ndim != 1 for line in lines):
        raise ValueError("Cross index must be 1 dimensional")
    lines = [masks.flatnonzero(line) if line.dtype == BOOL else line for line in lines]
    return tuple(
        line.with_axes([0 if k == axis else None for k in range(len(args))]) for axis, line in enumerate(lines)
    )
