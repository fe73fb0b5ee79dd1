"""`unravel_index` and `ravel_multi_index`."""

import numpy as np

from ....dialects.types import INT64
from ....passes.analysis.polynomial import Size, product
from ...tracing import Array, Unsupported, checks
from ...tracing.value import Shape, Value
from ..argument_types import ArrayLike, ArrayLikes, Order, ShapeLike
from ..axes import as_shape
from ..conversion import as_array
from ..index.masks import unravel
from ..orders import order_letter
from ..table import implements
from ..ufunc.calling import broadcast_together, memory_order
from ..ufunc.kernels import anywhere
from .creation import require_allocatable


def _checked(indices: Array, size: Size) -> Value:
    if indices.dtype.kind not in "iu":
        raise Unsupported("indices that are not integers")
    value = indices.read_value().cast(INT64)
    outside = anywhere((value < 0) | (value >= Value.of_size(size)))
    checks.require(~outside, lambda: ValueError("an index is out of bounds for the given shape"))
    return value


def _slowest_first(shape: ShapeLike, order: Order) -> tuple[Shape, int]:
    """Returns the sizes from outermost to innermost, and the slice step (1 or -1) that puts axes in that order."""
    direction = -1 if order_letter(order, "C", "CF") == "F" else 1
    if not (extents := as_shape(shape)):
        raise Unsupported("a shape without axes")
    checks.require_at_least(product(require_allocatable(extents)), 1)
    return extents[::direction], direction


@implements(np.unravel_index)
def _unravel_index(indices: ArrayLike, shape: ShapeLike, order: Order = "C") -> tuple[Array, ...]:
    extents, direction = _slowest_first(shape, order)
    coordinates = unravel(_checked(as_array(indices), product(extents)), extents)
    return tuple(map(Array.result, coordinates[::direction]))


@implements(np.ravel_multi_index)
def _ravel_multi_index(multi_index: ArrayLikes, dims: ShapeLike, *, order: Order = "C") -> Array:
    extents, direction = _slowest_first(dims, order)
    coordinates, position = broadcast_together(*map(as_array, multi_index)), Value.constant(0)
    for coordinate, size in zip(coordinates[::direction], extents, strict=True):
        position = position * Value.of_size(size) + _checked(coordinate, size)
    return Array.result(position, memory_order(coordinates))
