"""Diagonals and triangles."""

import operator

import numpy as np

from ....passes.analysis.polynomial import Size
from ...tracing import Array, Unsupported, checks, sizes
from ...tracing.array import to_size
from ...tracing.number import integer
from ...tracing.value import Value
from ..argument_types import ArrayLike, DTypeLike, Flag, IntLike, Order, PyInt
from ..axes import as_shape, normalize_axes, normalize_axis
from ..conversion import as_array
from ..create.creation import as_dtype, require_allocatable
from ..create.ranges import arange
from ..index.bounds import slice_range
from ..index.masks import nonzero
from ..index.storing import repeated_to_length, require_ndarray
from ..orders import fixed_order, order_letter
from ..shape.reshaping import ravel
from ..shape.views import as_ndarray
from ..table import call, implements


def _diagonal_numbers(rows: Size, columns: Size) -> Value:
    """For each element of a matrix, the offset of the diagonal that it lies on."""
    shape = require_allocatable((rows, columns))
    return Value.iota(columns).broadcast_to(shape, [1]) - Value.iota(rows).broadcast_to(shape, [0])


@implements(np.eye)
def eye(
    N: IntLike, M: IntLike | None = None, k: IntLike = 0, dtype: DTypeLike | None = float, order: Order = "C"
) -> Array:
    ones = _diagonal_numbers(*as_shape((N, N if M is None else M))).eq(Value.of_size(to_size(k)))
    return Array.of(ones.cast(as_dtype(dtype)), fixed_order(order_letter(order, "C", "CF"), 2))


@implements(np.identity)
def _identity(n: IntLike, dtype: DTypeLike | None = None) -> Array:
    return eye(n, dtype=dtype)


@implements(np.tri)
def tri(N: IntLike, M: IntLike | None = None, k: IntLike = 0, dtype: DTypeLike = float) -> Array:
    counts = [to_size(count) for count in (N, N if M is None else M)]
    rows, columns = (count if sizes.at_least(count, 0) else sizes.maximum(count, 0) for count in counts)
    return Array.of((_diagonal_numbers(rows, columns) <= Value.of_size(to_size(k))).cast(as_dtype(dtype)))


def _triangle(m: ArrayLike, k: IntLike, is_lower: bool) -> Array:
    array = as_array(m)
    if not array.ndim:
        raise TypeError("tri() missing 1 required positional argument: 'N'")
    rows, columns = (array.shape * 2)[-2:]
    below, zero = tri(rows, columns, k if is_lower else k - 1, bool), array.dtype.type(0)
    return call(np.where, (below, array, zero) if is_lower else (below, zero, array), {})


@implements(np.tril)
def _tril(m: ArrayLike, k: IntLike = 0) -> Array:
    return _triangle(m, k, is_lower=True)


@implements(np.triu)
def _triu(m: ArrayLike, k: IntLike = 0) -> Array:
    return _triangle(m, k, is_lower=False)


@implements(np.tril_indices)
def _tril_indices(n: IntLike, k: IntLike = 0, m: IntLike | None = None) -> tuple[Array, ...]:
    return nonzero(tri(n, m, k, bool))


@implements(np.triu_indices)
def _triu_indices(n: IntLike, k: IntLike = 0, m: IntLike | None = None) -> tuple[Array, ...]:
    return nonzero(~tri(n, m, k - 1, bool))


def _matrix_shape(arr: ArrayLike) -> tuple[PyInt, ...]:
    if (array := require_ndarray(arr)).ndim != 2:
        raise ValueError("input array must be 2-d")
    return array.shape


@implements(np.tril_indices_from)
def _tril_indices_from(arr: ArrayLike, k: IntLike = 0) -> tuple[Array, ...]:
    rows, columns = _matrix_shape(arr)
    return _tril_indices(rows, k, columns)


@implements(np.triu_indices_from)
def _triu_indices_from(arr: ArrayLike, k: IntLike = 0) -> tuple[Array, ...]:
    rows, columns = _matrix_shape(arr)
    return _triu_indices(rows, k, columns)


@implements(np.diag_indices)
def _diag_indices(n: IntLike, ndim: IntLike = 2) -> tuple[Array, ...]:
    return (arange(n),) * operator.index(ndim)


@implements(np.diag_indices_from)
def _diag_indices_from(arr: ArrayLike) -> tuple[Array, ...]:
    if (array := require_ndarray(arr)).ndim < 2:
        raise ValueError("input array must be at least 2-d")
    for size in array.extents[1:]:
        checks.require_equal(size, array.extents[0])
    return _diag_indices(array.shape[0], array.ndim)


def _diagonal_view(array: Array, offset: Size, first: int, second: int) -> Array:
    skipped = sizes.maximum(-offset, 0), sizes.maximum(offset, 0)
    rows, columns = (
        slice_range(slice(integer(skip), None), array.extents[axis])
        for skip, axis in zip(skipped, (first, second), strict=True)
    )
    others = [axis for axis in range(array.ndim) if axis not in (first, second)]
    return array.strided_view(
        [*(array.extents[axis] for axis in others), sizes.minimum(rows.length, columns.length)],
        [*(array.steps[axis] for axis in others), array.steps[first] + array.steps[second]],
        rows.start * array.steps[first] + columns.start * array.steps[second],
    )


@implements(np.diagonal, method="diagonal")
def diagonal(a: ArrayLike, offset: IntLike = 0, axis1: IntLike = 0, axis2: IntLike = 1) -> Array:
    array = as_ndarray(a)
    if array.ndim < 2:
        raise ValueError("diag requires an array of at least two dimensions")
    axes = normalize_axes([normalize_axis(axis, array.ndim) for axis in (axis1, axis2)], array.ndim)
    view = _diagonal_view(array, to_size(offset), *axes)
    view.writeable = False
    return view


@implements(np.diag)
def diag(v: ArrayLike, k: IntLike = 0) -> Array:
    array, offset = as_array(v), to_size(k)
    if array.ndim == 2:
        return diagonal(array, k)
    if array.ndim != 1:
        raise ValueError("Input must be 1- or 2-d.")
    row, column = sizes.maximum(-offset, 0), sizes.maximum(offset, 0)
    size = array.extents[0] + row + column
    result = Array.of(Value.constant(0, array.dtype).broadcast_to(require_allocatable((size, size))))
    down, across = result.steps
    result.strided_view(array.extents, [down + across], row * down + column * across).write_value(array.read_value())
    return result


@implements(np.diagflat)
def _diagflat(v: ArrayLike, k: IntLike = 0) -> Array:
    return diag(ravel(v), k)


@implements(np.fill_diagonal)
def _fill_diagonal(a: ArrayLike, val: ArrayLike, wrap: Flag = False) -> None:
    view = require_ndarray(a)
    if view.ndim < 2:
        raise ValueError("array must be at least 2-d")
    if wrap:
        raise Unsupported("fill_diagonal is not compiled with wrap=True")
    for size in view.extents[1:] if view.ndim > 2 else ():
        checks.require_equal(size, view.extents[0])
    while view.ndim > 1:
        view = _diagonal_view(view, 0, 0, 1)
    view.write_value(repeated_to_length(as_array(val, view.dtype), view.extents[0]))
