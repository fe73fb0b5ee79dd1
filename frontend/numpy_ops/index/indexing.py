"""`x[...]` for reading and writing, and `len`."""

import operator
from collections.abc import Sized
from dataclasses import dataclass

from ....dialects.types import BOOL
from ....passes.analysis.polynomial import product
from ...tracing import checks, layout, sizes
from ...tracing.array import Array
from ...tracing.exceptions import Unsupported
from ...tracing.number import integer, python_type
from ...tracing.traced import Traced
from ...tracing.value import Shape, Value, select
from ..argument_types import ArrayLike, Index, PyInt, Subscript
from ..conversion import as_array
from ..table import implements
from . import masks, subscripts
from .bounds import checked_indices, out_of_bounds
from .storing import assign, broadcast_value, element, stored
from .subscripts import Selection


class Accessor(Traced):
    """An attribute of an array that has subscripts of its own, such as `flat`."""

    __slots__ = ("_array",)

    def __init__(self, array: Array) -> None:
        self._array = array

    def __setitem__(self, key: Subscript, value: ArrayLike) -> None:
        raise Unsupported("changing an array's flags")


@dataclass
class Elements:
    """The elements that advanced indexing selects: one coordinate per axis of the view, each in the result's shape."""

    shape: Shape
    order: tuple[int, ...]
    coordinates: list[Value]
    # The result's axes that the index arrays span, and each of those arrays' steps along them.
    index_axes: range
    index_steps: list[Shape]


def elements_of(selection: Selection) -> Elements:
    """Checks every index of the selection, and computes the coordinates and the result's layout."""
    view, position = selection.view, selection.position
    by_axis: dict[int, Array] = {}
    for index in selection.indices:
        is_mask = index.array.dtype == BOOL
        arrays = map(Array.of, masks.coordinates(index.array.read_value())) if is_mask else [index.array]
        by_axis.update(enumerate(arrays, index.axis))
    common = checks.broadcast_shapes(*(array.extents for array in by_axis.values()))
    try:
        steps = [array.broadcast_to(common).steps for array in by_axis.values()]
    except ValueError:
        raise IndexError("shape mismatch: indexing arrays could not be broadcast together") from None
    for index in selection.indices:
        if index.array.dtype != BOOL and index.source_axis is not None:
            used = 1 if index.array.extents == common else product(common)
            error = out_of_bounds(index.source_axis)
            checked = checked_indices(index.array.read_value(), view.extents[index.axis], error, used)
            by_axis[index.axis] = Array.of(checked)
    others = [axis for axis in range(view.ndim) if axis not in by_axis]
    extents = [view.extents[axis] for axis in others]
    shape = (*extents[:position], *common, *extents[position:])
    index_axes = range(position, position + len(common))
    other_axes = [axis for axis in range(len(shape)) if axis not in index_axes]
    coordinates = {
        axis: broadcast_value(array, common).broadcast_to(shape, index_axes) for axis, array in by_axis.items()
    }
    for axis, result_axis in zip(others, other_axes, strict=True):
        coordinates[axis] = Value.iota(view.extents[axis]).broadcast_to(shape, [result_axis])
    # In memory the indexed axes come first, wherever they are in the shape.
    index_order = layout.result_order(common, steps) if product(extents) == 1 else range(len(common))
    order = [index_axes[axis] for axis in index_order]
    order += [other_axes[axis] for axis in layout.order_by_strides([view.steps[axis] for axis in others])]
    return Elements(shape, tuple(order), [coordinates[axis] for axis in range(view.ndim)], index_axes, steps)


def gathered(selection: Selection) -> Array:
    elements = elements_of(selection)
    result = Array.of(selection.view.read_value().gather(*elements.coordinates), elements.order)
    # NumPy moves the indexed axes from the front to their place with a transposed view.
    result.owns_data = selection.position == 0
    return result


def scatter_into(selection: Selection, value: ArrayLike) -> None:
    elements, source = elements_of(selection), as_array(value, selection.view.dtype)
    operands = [*elements.coordinates, broadcast_value(source, elements.shape)]
    if source.ndim and (len(elements.index_steps) > 1 or len(elements.index_axes) > 1):
        # NumPy casts an array as it stores it, so the layout that counts is the one from before the cast.
        given = value if isinstance(value, Array) else source
        order, backwards = _order_of_stores(elements, given)
        if order != sorted(order) or backwards:
            if any(each.storage is selection.view.storage for each in (given, *(i.array for i in selection.indices))):
                raise Unsupported("storing at indices out of C order, with an operand that may overlap the target")
            operands = [each.flipped(backwards).transpose(order) for each in operands]
    selection.view.scatter_value(operands[:-1], operands[-1])


def _order_of_stores(elements: Elements, source: Array) -> tuple[list[int], list[int]]:
    """The axes from slowest to fastest, and those that run backwards. This decides what a repeated index ends with.

    Where each index selects one element, NumPy follows the memory of the indices and values, and otherwise C order.
    """
    shape, axes, order = elements.shape, elements.index_axes, list(range(len(elements.shape)))
    if not sizes.decide_equal(product(n for axis, n in enumerate(shape) if axis not in axes), 1):
        return order, []
    own = source.with_axes(range(max(source.ndim - len(shape), 0), source.ndim)).broadcast_to(shape).steps
    extents, steps = shape[axes.start : axes.stop], [*elements.index_steps, own[axes.start : axes.stop]]
    order[axes.start : axes.stop] = (axes[k] for k in layout.result_order(extents, steps))
    return order, [axis for k, axis in enumerate(axes) if layout.runs_backwards([each[k] for each in steps])]


def _only_mask(selection: Selection) -> Value | None:
    """The mask, if it is the only index array."""
    first, *others = selection.indices
    return first.array.read_value() if not others and first.array.dtype == BOOL else None


def _subscripted(array: object, key: Subscript) -> tuple[Index, ...]:
    if not isinstance(array, Array):
        raise Unsupported(f"indexing {python_type(array).__name__} with a value that is known only at run time")
    return tuple(key) if isinstance(key, tuple) else (key,)


@implements(operator.getitem)
def getitem(array: Array | Accessor, key: Subscript, /) -> object:
    if isinstance(array, Accessor):
        return array[key]
    items = _subscripted(array, key)
    if (indices := subscripts.element_indices(array, items)) is not None:
        return Array.result(array.element_value(indices))
    selection = subscripts.select(Array.of(array.read_value()) if array.is_scalar else array, items)
    view = selection.view
    if not selection.indices:
        # A 0-d array indexes as an integer does, but gives a copy.
        if any(isinstance(item, Array) and not item.is_scalar for item in items):
            return Array.of(view.read_value(), layout.order_by_strides(view.steps))
        return Array(view.storage, view.dtype, view.extents, view.steps, view.offset, view.from_root, view.writeable)
    if (mask := _only_mask(selection)) is not None and mask.ndim == view.ndim:
        return Array.of(masks.masked(view.read_value(), mask))
    return gathered(selection)


@implements(operator.setitem)
def setitem(array: Array | Accessor, key: Subscript, value: ArrayLike, /) -> None:
    if isinstance(array, Accessor):
        array[key] = value
        return
    items = _subscripted(array, key)
    if array.is_scalar:
        raise TypeError(f"'numpy.{array.dtype}' object does not support item assignment")
    array.require_writeable()
    if (indices := subscripts.element_indices(array, items)) is not None:
        target = array.element_view(indices) if indices else array
        target.write_value(element(value, array.dtype))
        return
    selection = subscripts.select(array, items)
    if not selection.indices:
        source = stored(value, array.dtype)
        if isinstance(value, tuple | list) and source.ndim > selection.view.ndim:
            raise Unsupported("a sequence is nested more deeply than the view that it is assigned to")
        assign(selection.view, source)
        return
    source, mask = as_array(value, array.dtype), _only_mask(selection)
    if mask is not None and len(items) == 1 and mask.ndim == array.ndim and source.ndim > 1:
        raise TypeError("NumPy boolean array indexing assignment requires a 0 or 1-dimensional input")
    if mask is None or not _blend(selection, mask, source):
        scatter_into(selection, value if isinstance(value, Array) else source)


def _blend(selection: Selection, mask: Value, source: Array) -> bool:
    """Tries to write through a mask with a select, which works if the source needs no compaction.

    Returns whether it did.
    """
    view, first = selection.view, selection.indices[0].axis
    mask_axes = range(first, first + mask.ndim)
    if source.ndim <= view.ndim - mask_axes.stop:
        value = broadcast_value(source, view.extents)
    elif mask.ndim == view.ndim and source.extents == (masks.true_positions(mask).size,):
        if (flat := masks.uncompacted(source.read_value(), mask)) is None:
            return False
        value = flat.reshape(view.extents)
    else:
        return False
    view.write_value(select(mask.broadcast_to(view.extents, mask_axes), value, view.read_value()))
    return True


@implements(len)
def length(value: Sized, /) -> PyInt:
    if not isinstance(value, Traced):
        return len(value)
    if isinstance(value, Accessor):
        raise Unsupported("the length of an array's `flat` or `flags`")
    if not isinstance(value, Array) or not value.ndim:
        raise TypeError("len() of unsized object")
    return integer(value.extents[0])
