"""What a subscript selects: a view, and the arrays that index some of its axes."""

from dataclasses import dataclass
from typing import Any, TypeGuard

import numpy as np

from ....dialects.types import BOOL
from ....passes.analysis.polynomial import Size
from ...tracing import checks, sizes
from ...tracing.array import Array, to_size
from ...tracing.exceptions import Unsupported
from ...tracing.number import Number, python_type
from ...tracing.traced import Traced, leaves
from ...tracing.value import Value
from ..argument_types import ArrayLike, Index, IntLike
from ..conversion import as_array
from .bounds import Range, checked_index, slice_range

_BAD_TYPE = (
    "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) and integer or boolean arrays are valid "
    "indices"
)


@dataclass
class ArrayIndex:
    """An integer array that indexes `axis` of the view, or a mask that indexes several axes from `axis` on.

    `source_axis` is the axis that error messages name. If it is None, the integers are known to be in range.
    """

    array: Array
    axis: int
    source_axis: int | None


@dataclass
class Selection:
    view: Array
    indices: list[ArrayIndex]
    # Where the axes of the broadcast indices go in the result.
    position: int = 0


def is_integer(item: object) -> TypeGuard[IntLike]:
    """Whether `item` is a single integer index. A 0-d integer array counts as one."""
    if isinstance(item, Array):
        return not item.ndim and item.dtype.kind in "iu"
    return python_type(item) is int or isinstance(item, np.integer)


def as_index_array(item: ArrayLike) -> Array:
    """Converts an index to an array. An empty sequence gets an integer dtype, as in NumPy."""
    is_sequence = isinstance(item, list | tuple | range)
    if any(leaf is None or leaf is ... or isinstance(leaf, str) for leaf in leaves(item)):
        raise IndexError(_BAD_TYPE)
    if not is_sequence and not isinstance(item, Traced | np.generic | np.ndarray | int | float | complex):
        raise Unsupported(f"an index of type {type(item).__name__}")
    array = as_array(item)
    return Array.of(array.read_value().cast(np.intp)) if is_sequence and 0 in array.extents else array


def element_indices(array: Array, items: tuple[Index, ...]) -> list[Size] | None:
    """If `items` has one integer for each axis, returns them, checked. Otherwise returns None."""
    if len(items) != array.ndim or not all(map(is_integer, items)):
        return None
    return [checked_index(_as_size(item), array.extents[axis], axis) for axis, item in enumerate(items)]


def _as_size(item: Any) -> Size:
    return item.polynomial if isinstance(item, Number) else to_size(item)


def _classify(item: Index) -> Index:
    if item is None or item is ... or isinstance(item, slice) or is_integer(item):
        return item
    array = as_index_array(item)
    if array.dtype.kind not in "biu":
        raise IndexError(_BAD_TYPE)
    return array


def _axes_taken(item: Index) -> int:
    if isinstance(item, Array) and item.dtype == BOOL:
        return item.ndim
    return int(item is not None and item is not ...)


def select(array: Array, subscript: tuple[Index, ...]) -> Selection:
    items = [_classify(item) for item in subscript]
    taken = sum(map(_axes_taken, items))
    if sum(item is ... for item in items) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    if taken > array.ndim:
        raise IndexError(f"too many indices for array: array is {array.ndim}-dimensional, but {taken} were indexed")
    ranges = [Range(size, 0, 1) for size in array.extents]
    kept: list[int | None] = []
    indices: list[ArrayIndex] = []
    # Next to an index array, integers are advanced indices too. Each entry is (place in subscript, axis of view).
    advanced: list[tuple[int, int]] = []
    axis = 0
    for place, item in enumerate(items):
        count = array.ndim - taken if item is ... else _axes_taken(item)
        if is_integer(item):
            advanced.append((place, len(kept)))
            ranges[axis] = Range(1, checked_index(_as_size(item), array.extents[axis], axis), 1)
        elif isinstance(item, Array):
            advanced.append((place, len(kept)))
            if item.dtype == BOOL:
                _check_mask(item, array, axis)
            indices.append(ArrayIndex(item if item.ndim else item.with_axes([None]), len(kept), axis))
            kept += range(axis, axis + count) or [None]
        else:
            if isinstance(item, slice):
                ranges[axis] = slice_range(item, array.extents[axis])
            kept += [None] if item is None else range(axis, axis + count)
        axis += count
    kept += range(axis, array.ndim)
    are_adjacent = bool(advanced) and advanced[-1][0] - advanced[0][0] == len(advanced) - 1
    return Selection(_view(array, ranges, kept), indices, advanced[0][1] if are_adjacent else 0)


def _check_mask(mask: Array, array: Array, first_axis: int) -> None:
    for axis, size in enumerate(mask.extents, first_axis):
        if sizes.decide_equal(size, array.extents[axis]) is None and not sizes.at_least(size, 1, guard=False):
            length, expected = Value.of_size(size), Value.of_size(array.extents[axis])
            checks.require(length.eq(expected) | length.ne(0), "NumPy lets an empty mask fit an axis of any length")
        checks.require_equal(
            size,
            array.extents[axis],
            lambda expected, found, axis=axis: IndexError(
                f"boolean index did not match indexed array along axis {axis}; size of axis is {expected} but size of "
                f"corresponding boolean axis is {found}"
            ),
            array.extents[axis],
            size,
        )


def _view(array: Array, ranges: list[Range], kept: list[int | None]) -> Array:
    view = array
    if ranges != [Range(size, 0, 1) for size in array.extents]:
        view = view.sliced(*zip(*ranges, strict=True))
    return view if kept == list(range(array.ndim)) else view.with_axes(kept)
