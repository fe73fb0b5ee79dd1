"""Views that reorder, add, drop or repeat axes."""

import operator
from collections.abc import Sequence

import numpy as np

from ....passes.analysis.polynomial import Size
from ...tracing import checks, layout, sizes
from ...tracing.array import Array
from ...tracing.exceptions import Unsupported
from ...tracing.number import integer
from ..argument_types import ArrayLike, Axes, Flag, IntLike, Ints, PyInt, ShapeLike
from ..axes import along, as_sequence, as_shape, as_sizes, normalize_axes, normalize_axis, not_negative
from ..conversion import as_array
from ..table import attribute, implements


def scalar_like(source: Array, result: Array) -> Array:
    """Makes a 0-d `result` a NumPy scalar if `source` is one, as NumPy's methods do."""
    return Array.result(result.read_value()) if source.is_scalar and not result.ndim else result


def as_ndarray(value: ArrayLike) -> Array:
    array = as_array(value)
    return Array.of(array.read_value()) if array.is_scalar else array


@attribute("T")
@implements(np.transpose)
def transpose(a: ArrayLike, axes: Axes | None = None) -> Array:
    array = as_array(a)
    if axes is not None and len(as_sequence(axes)) != array.ndim:
        raise ValueError("axes don't match array")
    permutation = range(array.ndim)[::-1] if axes is None else normalize_axes(axes, array.ndim)
    return scalar_like(array, array.transposed(permutation))


@implements(method="transpose")
def _transpose_method(array: Array, /, *axes: IntLike) -> Array:
    return transpose(array, axes[0] if len(axes) == 1 else axes or None)


@implements(np.swapaxes, method="swapaxes")
def swapaxes(a: ArrayLike, axis1: IntLike, axis2: IntLike) -> Array:
    array = as_array(a)
    first, second = normalize_axis(axis1, array.ndim), normalize_axis(axis2, array.ndim)
    return array.transposed([{first: second, second: first}.get(axis, axis) for axis in range(array.ndim)])


@attribute("mT")
@implements(np.matrix_transpose, np.linalg.matrix_transpose)
def matrix_transpose(x: ArrayLike, /) -> Array:
    if as_array(x).ndim < 2:
        raise ValueError("matrix transpose with ndim < 2 is undefined")
    return swapaxes(x, -2, -1)


@implements(np.moveaxis)
def moveaxis(a: ArrayLike, source: Axes, destination: Axes) -> Array:
    array = as_array(a)
    sources, destinations = (normalize_axes(as_sequence(axes), array.ndim) for axes in (source, destination))
    moved = dict(zip(destinations, sources, strict=True))
    staying = (axis for axis in range(array.ndim) if axis not in sources)
    return transpose(array, [moved[axis] if axis in moved else next(staying) for axis in range(array.ndim)])


@implements(np.squeeze, method="squeeze")
def squeeze(a: ArrayLike, axis: Axes | None = None) -> Array:
    array = as_array(a)
    if isinstance(axis, list):
        raise TypeError("'list' object cannot be interpreted as an integer")
    if not array.ndim and (axis is None or axis in (0, -1)):
        return array
    if axis is None:
        are_one = [sizes.decide_equal(size, 1) for size in array.extents]
        if None in are_one:
            raise Unsupported("squeeze of an axis whose size is known only at run time")
        axis = [number for number, is_one in enumerate(are_one) if is_one]
    dropped = normalize_axes(axis, array.ndim)
    for number in dropped:
        message = "cannot select an axis to squeeze out which has size not equal to one"
        checks.require_equal(array.extents[number], 1, lambda message=message: ValueError(message))
    return array.with_axes([number for number in range(array.ndim) if number not in dropped]) if dropped else array


@implements(np.expand_dims)
def expand_dims(a: ArrayLike, axis: Axes) -> Array:
    array, given = as_ndarray(a), as_sequence(axis)
    ndim = array.ndim + len(given)
    added, kept = normalize_axes(given, ndim), iter(range(array.ndim))
    return array.with_axes([None if number in added else next(kept) for number in range(ndim)])


def with_rank(value: ArrayLike, ndim: int) -> Array:
    """Adds leading axes of size 1 until the array has at least `ndim` axes."""
    array = as_ndarray(value)
    return expand_dims(array, range(ndim - array.ndim)) if array.ndim < ndim else array


def _one_or_tuple(arrays: Sequence[Array]) -> Array | tuple[Array, ...]:
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


@implements(np.atleast_1d)
def _atleast_1d(*arys: ArrayLike) -> Array | tuple[Array, ...]:
    return _one_or_tuple([with_rank(value, 1) for value in arys])


@implements(np.atleast_2d)
def _atleast_2d(*arys: ArrayLike) -> Array | tuple[Array, ...]:
    return _one_or_tuple([with_rank(value, 2) for value in arys])


@implements(np.atleast_3d)
def atleast_3d(*arys: ArrayLike) -> Array | tuple[Array, ...]:
    arrays = [with_rank(value, 2) for value in arys]
    return _one_or_tuple([array if array.ndim > 2 else expand_dims(array, 2) for array in arrays])


@implements(np.broadcast_to)
def _broadcast_to(array: ArrayLike, shape: ShapeLike, subok: Flag = False) -> Array:
    return as_ndarray(array).broadcast_to(as_shape(shape))


@implements(np.broadcast_shapes)
def _broadcast_shapes(*args: ShapeLike) -> tuple[PyInt, ...]:
    shapes = [as_shape(shape) for shape in args]
    result = checks.broadcast_shapes(*shapes)
    for shape in shapes:
        for size, target in zip(reversed(shape), reversed(result), strict=False):
            checks.is_broadcast_axis(size, target)
    return tuple(map(integer, result))


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: ArrayLike, subok: Flag = False) -> tuple[Array, ...]:
    arrays = [as_ndarray(value) for value in args]
    shape = checks.broadcast_shapes(*(array.extents for array in arrays))
    views = [array if array.extents == shape else array.broadcast_to(shape) for array in arrays]
    for view, array in zip(views, arrays, strict=True):
        view.writeable = array.writeable
    return tuple(views)


@implements(np.flip)
def flip(m: ArrayLike, axis: Axes | None = None) -> Array:
    array = as_array(m)
    axes = normalize_axes(axis, array.ndim)
    return array[tuple(slice(None, None, -1 if number in axes else None) for number in range(array.ndim))]


def _flip_axis(value: ArrayLike, axis: int) -> Array:
    array = as_array(value)
    if array.ndim <= axis:
        raise ValueError(f"Input must be >= {axis + 1}-d.")
    return array[along(axis, slice(None, None, -1))]


@implements(np.flipud)
def _flipud(m: ArrayLike) -> Array:
    return _flip_axis(m, 0)


@implements(np.fliplr)
def _fliplr(m: ArrayLike) -> Array:
    return _flip_axis(m, 1)


@implements(np.rot90)
def _rot90(m: ArrayLike, k: IntLike = 1, axes: Sequence[IntLike] = (0, 1)) -> Array:
    array, plane = as_array(m), tuple(map(operator.index, axes))
    if len(plane) != 2 or not all(-array.ndim <= axis < array.ndim for axis in plane):
        raise ValueError(f"Axes={plane} out of range for array of ndim={array.ndim}.")
    first, second = normalize_axes(plane, array.ndim)
    quarter_turns = operator.index(k % 4)
    flipped = flip(array, [(), (second,), (first, second), (first,)][quarter_turns])
    return swapaxes(flipped, first, second) if quarter_turns % 2 else flipped


def windows(array: Array, lengths: Sequence[Size], axes: Sequence[int]) -> Array:
    extents = list(array.extents)
    for axis, length in zip(axes, lengths, strict=True):
        extents[axis] = not_negative(extents[axis] - length, "window shape cannot be larger than input array shape") + 1
    return array.strided_view([*extents, *lengths], [*array.steps, *(array.steps[axis] for axis in axes)])


@implements(np.lib.stride_tricks.sliding_window_view)
def _sliding_window_view(
    x: ArrayLike, window_shape: ShapeLike, axis: Axes | None = None, *, subok: Flag = False
) -> Array:
    array = as_ndarray(x)
    view = windows(array, as_shape(window_shape), normalize_axes(axis, array.ndim, allow_duplicate=True))
    view.writeable = False
    return view


@implements(np.lib.stride_tricks.as_strided)
def _as_strided(
    x: ArrayLike,
    shape: ShapeLike | None = None,
    strides: Ints | None = None,
    subok: Flag = False,
    writeable: Flag = True,
) -> Array:
    array = as_ndarray(x)
    if not all(each is None or isinstance(each, tuple | list | Array) for each in (shape, strides)):
        raise TypeError("shape and strides must be sequences")
    extents = array.extents if shape is None else as_shape(shape)
    if strides is not None:
        steps = [_in_words(stride, array.storage.dtype.itemsize) for stride in as_sizes(strides)]
    elif array.is_dense(range(array.ndim)):
        # The array interface of a C-contiguous array has no strides, so they follow from the new shape.
        steps = list(layout.dense_strides(extents, range(len(extents)), array.unit))
    else:
        steps = list(array.steps)
    if len(steps) != len(extents):
        raise ValueError("mismatch in length of strides and shape")
    _require_inside(array, extents, steps)
    view = array.strided_view(extents, steps)
    view.writeable &= bool(writeable)
    for memory in array.storage.possible_memories():
        memory.has_arbitrary_views = True
    return view


def _in_words(stride: Size, word: int) -> Size:
    if not sizes.decide_equal(sizes.modulo(stride, word), 0):
        raise Unsupported("as_strided is compiled for strides that are known to be multiples of the item size")
    return sizes.floor_divide(stride, word)


def _require_inside(array: Array, extents: Sequence[Size], steps: Sequence[Size]) -> None:
    """A view may reach beyond an argument, into an array that the graph knows nothing of. Python then takes over."""
    reason = "as_strided reaches beyond the memory of its array"
    reaches = [sizes.maximum(extent - 1, 0) * step for extent, step in zip(extents, steps, strict=True)]
    if 0 not in extents:
        checks.require_at_least(array.offset + sum(sizes.minimum(reach, 0) for reach in reaches), 0, reason)
        end = array.offset + sum(sizes.maximum(reach, 0) for reach in reaches) + array.unit
        checks.require_at_least(array.storage.length, end, reason)
