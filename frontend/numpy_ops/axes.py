"""Axis and shape arguments, by NumPy's rules."""

import operator

from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ...passes.analysis.polynomial import Size
from ..tracing import checks, sizes
from ..tracing.array import Array, to_size
from ..tracing.number import python_type
from ..tracing.value import Shape
from .argument_types import Axes, Index, IntLike, Ints, ShapeLike


def normalize_axis(axis: IntLike, ndim: int) -> int:
    """Returns the axis in `range(ndim)`. A traced axis is specialized to its current value, with a guard."""
    if python_type(axis) is bool:
        raise TypeError("an integer is required for the axis")
    return normalize_axis_index(operator.index(axis), ndim)


def normalize_axes(axes: Axes | None, ndim: int, allow_duplicate: bool = False) -> tuple[int, ...]:
    """Normalizes one axis or several, keeping their order. None means all axes."""
    if axes is None:
        return tuple(range(ndim))
    return normalize_axis_tuple(tuple(map(operator.index, as_sequence(axes))), ndim, allow_duplicate=allow_duplicate)


def as_sequence(value: Ints) -> list[IntLike]:
    """The items of an argument that is one number or several."""
    if isinstance(value, tuple | list | range) or (isinstance(value, Array) and value.ndim > 0):
        return list(value)
    return [value]


def as_sizes(value: ShapeLike) -> Shape:
    items = as_sequence(value)
    if any(python_type(item) is bool for item in items):
        raise TypeError("an integer is required")
    return tuple(map(to_size, items))


def as_shape(value: ShapeLike) -> Shape:
    """The shape of a new array."""
    return tuple(map(not_negative, as_sizes(value)))


def not_negative(size: Size, message: str = "negative dimensions are not allowed") -> Size:
    """Checks that `size >= 0`, and returns it in a form whose known range shows that."""
    if isinstance(size, int) and size < 0:
        raise ValueError(message)
    if sizes.at_least(size, 0):
        return size
    checks.require_at_least(size, 0, lambda: ValueError(message))
    return sizes.maximum(size, 0)


def along(axis: int, index: Index) -> tuple[Index, ...]:
    """The subscript that applies `index` to one axis."""
    return (*[slice(None)] * axis, index)
