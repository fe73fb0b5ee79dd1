"""`reshape`, `ravel` and `flatten`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....passes.analysis.polynomial import Size, product
from ...tracing import Number, checks, layout, sizes
from ...tracing.array import Array
from ...tracing.exceptions import Unsupported
from ...tracing.recorder import current
from ...tracing.value import as_size, with_size
from ..argument_types import ArrayLike, Flag, IntLike, Order, ShapeLike
from ..axes import as_sizes
from ..conversion import as_array
from ..orders import contiguity, fixed_order, fortran_or_c, order_letter, order_like, view_or_copy
from ..table import implements
from .views import scalar_like


def _is_unknown(size: Size) -> bool:
    """Whether `size` is negative, and so to be inferred. One found negative only at run time falls back to Python."""
    if sizes.at_least(-1, size):
        return True
    checks.require_at_least(size, 0)
    return False


def _resolved(shape: tuple[Size, ...], total: Size) -> tuple[Size, ...]:
    def mismatch(size: int) -> ValueError:
        return ValueError(f"cannot reshape array of size {size} into the given shape")

    unknown = [axis for axis, size in enumerate(shape) if _is_unknown(size)]
    if len(unknown) > 1:
        raise ValueError("can only specify one unknown dimension")
    for axis in unknown:
        if (known := product(with_size(shape, axis))) == 0:
            raise mismatch(sizes.estimate(total))
        checks.require_at_least(known, 1, mismatch, total)
        shape = with_size(shape, axis, sizes.floor_divide(total, known))
    if sizes.interval(product(shape))[1] > sizes.INT64_RANGE[1] and product(shape) != total:
        checks.require_at_least(sizes.INT64_RANGE[1], product(shape), mismatch, total)
    checks.require_equal(product(shape), total, mismatch, total)
    return shape


def _evenly_spaced(array: Array, extents: Sequence[Size], step: Size) -> Array:
    steps = layout.dense_strides(extents, range(len(extents)), step)
    return array.strided_view(extents, steps, 0, lambda x: x.reshape(extents))


def reshaped(array: Array, extents: Sequence[Size]) -> Array:
    """`Array.reshaped`, but a result with at most one axis longer than 1 can choose view or copy at run time."""
    try:
        return array.reshaped(extents)
    except layout.Undecided:
        if sum(size != 1 for size in extents) > 1:
            raise
    is_even, step = layout.even_step(array.extents, array.steps, array.unit)
    return view_or_copy(
        Number.of(is_even),
        lambda: _evenly_spaced(array, extents, as_size(step)),
        lambda: Array.of(array.read_value().reshape(extents)),
    )


@implements(np.reshape)
def reshape(a: ArrayLike, /, shape: ShapeLike, order: Order = "C", *, copy: Flag | None = None) -> Array:
    array, letter = as_array(a), order_letter(order, "C", "CFA")
    if shape is None or copy not in (None, True, False):
        raise Unsupported("reshape with these arguments")
    extents = _resolved(as_sizes(shape), product(array.extents))
    is_fortran = (fortran_or_c(array) if letter == "A" else letter) == "F"
    source = array.transposed(fixed_order("F", array.ndim)) if is_fortran else array
    extents = extents[::-1] if is_fortran else extents
    if copy:
        result = Array.of(source.read_value().reshape(extents))
    else:
        result = reshaped(source, extents) if copy is None else source.reshaped(extents)
    if copy is False and result.storage is not array.storage and not array.is_scalar:
        raise ValueError("Unable to avoid creating a copy while reshaping.")
    return scalar_like(array, result.transposed(fixed_order("F", result.ndim)) if is_fortran else result)


@implements(method="reshape")
def _reshape_method(array: Array, shape: Any, /, *more: IntLike, order: Order = "C", copy: Flag | None = None) -> Array:
    return reshape(array, (shape, *more) if more else shape, order, copy=copy)


def set_shape(array: Array, shape: ShapeLike) -> None:
    """`array.shape = shape`. The caller makes sure that no other stand-in may be the same object."""
    view = array.reshaped(_resolved(as_sizes(shape), product(array.extents)))
    if view.storage is not array.storage:
        raise AttributeError("Incompatible shape for in-place modification. Use `.reshape()` to make a copy.")
    if view.is_record:
        raise Unsupported("a record array of rank 0 is not compiled")
    # NumPy deprecates the assignment from some version on.
    np.empty(1).shape = 1
    if (point := current().resume_point) and point.born > array.born:
        # The point may hold the array, and Python must not find it with the new shape there.
        current().drop_resume_point()
    array.extents, array.steps, array.from_root = view.extents, view.steps, view.from_root


def _in_order(array: Array, order: Order) -> Array:
    letter = order_letter(order, "C")
    if letter == "K" and any(
        step == 0 and size != 1 and 0 not in array.extents
        for size, step in zip(array.extents, array.steps, strict=True)
    ):
        raise Unsupported("flattening a broadcast array in memory order")
    return array.transposed(order_like(array, letter))


@implements(method="flatten")
def flatten(a: ArrayLike, /, order: Order = "C") -> Array:
    array = as_array(a)
    return Array.of(_in_order(array, order).read_value().reshape([product(array.extents)]))


@implements(np.ravel, method="ravel")
def ravel(a: ArrayLike, order: Order = "C") -> Array:
    array = _in_order(as_array(a), order)
    extents, unit = [product(array.extents)], array.unit
    return view_or_copy(contiguity(array, "C"), lambda: _evenly_spaced(array, extents, unit), lambda: flatten(array))
