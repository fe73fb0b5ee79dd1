"""Deleting and inserting along an axis."""

from typing import TypeGuard

import numpy as np

from ...tracing import Array, Unsupported, checks
from ...tracing.array import to_size
from ...tracing.number import integer, python_type
from ..argument_types import ArrayLike, IntLike
from ..axes import along, normalize_axis
from ..conversion import as_array, is_scalar
from ..index.storing import broadcast_value
from ..orders import fixed_order, fortran_or_c
from ..shape.reshaping import flatten
from ..shape.views import moveaxis, with_rank
from ..table import call, implements
from .concatenate import concatenate


def _with_axis(arr: ArrayLike, axis: IntLike | None) -> tuple[Array, int]:
    array = as_array(arr)
    return (flatten(array), 0) if axis is None else (array, normalize_axis(axis, array.ndim))


def _spliced(array: Array, axis: int, position: IntLike, inserted: list[Array], removed: int) -> Array:
    index, size = to_size(position), array.extents[axis]
    for larger, smaller in ((index, -size), (size - removed, index)):
        checks.require_at_least(larger, smaller, lambda n: IndexError(f"index {n} is out of bounds"), index)
    before = array[along(axis, slice(integer(index)))]
    after = array[along(axis, slice(before.shape[axis] + removed, None))]
    joined = concatenate([before, *inserted, after], axis)
    return Array.of(joined.read_value(), fixed_order(fortran_or_c(array), array.ndim))


def _is_one_position(obj: object) -> TypeGuard[IntLike]:
    return is_scalar(obj) and issubclass(python_type(obj), int | np.integer) and python_type(obj) is not bool


@implements(np.delete)
def _delete(arr: ArrayLike, obj: ArrayLike | slice, axis: IntLike | None = None) -> Array:
    array, axis = _with_axis(arr, axis)
    if _is_one_position(obj):
        return _spliced(array, axis, obj, [], removed=1)
    obj = obj if isinstance(obj, slice) else as_array(obj)
    if not isinstance(obj, slice) and obj.dtype.kind not in "iu":
        raise Unsupported("delete is compiled only for integers and slices")
    keep = call(np.ones, (array.shape[axis], bool), {})
    keep[obj] = False
    kept: Array = array[along(axis, keep)]
    if isinstance(obj, slice) or obj.extents == (1,) * obj.ndim:
        return Array.of(kept.read_value(), fixed_order(fortran_or_c(array), array.ndim))
    return kept


@implements(np.insert)
def _insert(arr: ArrayLike, obj: ArrayLike | slice, values: ArrayLike, axis: IntLike | None = None) -> Array:
    array, axis = _with_axis(arr, axis)
    if not _is_one_position(obj):
        raise Unsupported("insert is compiled only for one position")
    block = moveaxis(with_rank(as_array(values, array.dtype), array.ndim), 0, axis)
    shape = [block.extents[axis] if k == axis else size for k, size in enumerate(array.extents)]
    return _spliced(array, axis, obj, [Array.of(broadcast_value(block, shape))], removed=0)
