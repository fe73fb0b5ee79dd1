"""Arrays that are empty or filled with one value, and copies."""

import operator
from collections.abc import Sequence

import numpy as np

from ....passes.analysis.polynomial import Size, product
from ...tracing import checks, layout, sizes
from ...tracing.array import Array
from ...tracing.exceptions import Unsupported
from ...tracing.number import python_type
from ...tracing.recorder import current
from ...tracing.value import Value, real_dtype
from ..argument_types import ArrayLike, DTypeLike, Flag, IntLike, Order, ShapeLike
from ..axes import as_shape
from ..conversion import as_array
from ..index.storing import broadcast_value
from ..orders import contiguity, fixed_order, fortran_or_c, order_letter, order_like, view_or_copy
from ..shape.views import scalar_like, with_rank
from ..table import implements

# Far more elements than memory holds, and few enough that no product of sizes or strides wraps around.
MAX_ELEMENTS = 2**56
# Python makes a larger array of a computed size if the program has work to do after a `MemoryError`.
_MAX_UNTESTED_ELEMENTS = 2**27


def as_dtype(dtype: DTypeLike | None) -> np.dtype:
    """A dtype that can be compiled; None is `float64`."""
    result = np.dtype(dtype)
    real_dtype(result)
    return result


def require_allocatable(shape: Sequence[Size]) -> Sequence[Size]:
    """Checks that the number of elements cannot overflow, and returns `shape`.

    If the size is known during capture to be too big, the call is left to NumPy, which raises the error.
    """
    total, recorder = product(shape), current()
    if sizes.is_backed(total):
        if not sizes.at_least(MAX_ELEMENTS, total):
            raise Unsupported("an array that is too big")
        return shape
    estimate = Value.constant(1.0)
    for size in shape:
        estimate = estimate * Value.of_size(size).cast(np.float64)
    can_exit = recorder.has_side_exits and recorder.resume_point is not None
    if can_exit and not recorder.errors_are_direct and not sizes.at_least(_MAX_UNTESTED_ELEMENTS, total):
        checks.require(estimate <= _MAX_UNTESTED_ELEMENTS, "an array may be too large for memory")
    elif not sizes.at_least(MAX_ELEMENTS, total):
        checks.require(estimate <= MAX_ELEMENTS, lambda: ValueError("array is too big"))
    return shape


def _filled(shape: Sequence[Size], dtype: np.dtype, order: Sequence[int], fill_value: ArrayLike | None) -> Array:
    if fill_value is None:
        return Array.empty(shape, dtype, order)
    # Unlike assignment, this casts floats to integers whether or not they fit.
    source = as_array(fill_value) if python_type(fill_value) is not int else fill_value
    return Array.of(broadcast_value(as_array(source, dtype), shape), order)


def _new(shape: ShapeLike, dtype: DTypeLike | None, order: Order, fill_value: ArrayLike | None) -> Array:
    extents = require_allocatable(as_shape(shape))
    return _filled(extents, as_dtype(dtype), fixed_order(order_letter(order, "C", "CF"), len(extents)), fill_value)


def _like(
    prototype: ArrayLike, dtype: DTypeLike | None, order: Order, shape: ShapeLike | None, fill_value: ArrayLike | None
) -> Array:
    array, letter = as_array(prototype), order_letter(order, "K")
    extents = array.extents if shape is None else require_allocatable(as_shape(shape))
    if len(extents) == array.ndim:
        axes = order_like(array, letter)
    else:
        axes = fixed_order(fortran_or_c(array) if letter == "A" else letter, len(extents))
    return _filled(extents, array.dtype if dtype is None else as_dtype(dtype), axes, fill_value)


@implements(np.empty)
def _empty(shape: ShapeLike, dtype: DTypeLike | None = None, order: Order = "C") -> Array:
    return _new(shape, dtype, order, None)


@implements(np.zeros)
def _zeros(shape: ShapeLike, dtype: DTypeLike | None = None, order: Order = "C") -> Array:
    return _new(shape, dtype, order, 0)


@implements(np.ones)
def _ones(shape: ShapeLike, dtype: DTypeLike | None = None, order: Order = "C") -> Array:
    return _new(shape, dtype, order, 1)


def _given(fill_value: ArrayLike | None) -> ArrayLike:
    if fill_value is None:
        raise Unsupported("an array of None")
    return fill_value


@implements(np.full)
def _full(shape: ShapeLike, fill_value: ArrayLike, dtype: DTypeLike | None = None, order: Order = "C") -> Array:
    return _new(shape, as_array(fill_value).dtype if dtype is None else dtype, order, _given(fill_value))


@implements(np.empty_like)
def _empty_like(
    prototype: ArrayLike,
    /,
    dtype: DTypeLike | None = None,
    order: Order = "K",
    subok: Flag = True,
    shape: ShapeLike | None = None,
) -> Array:
    return _like(prototype, dtype, order, shape, None)


@implements(np.zeros_like)
def _zeros_like(
    a: ArrayLike, dtype: DTypeLike | None = None, order: Order = "K", subok: Flag = True, shape: ShapeLike | None = None
) -> Array:
    return _like(a, dtype, order, shape, 0)


@implements(np.ones_like)
def _ones_like(
    a: ArrayLike, dtype: DTypeLike | None = None, order: Order = "K", subok: Flag = True, shape: ShapeLike | None = None
) -> Array:
    return _like(a, dtype, order, shape, 1)


@implements(np.full_like)
def _full_like(
    a: ArrayLike,
    fill_value: ArrayLike,
    dtype: DTypeLike | None = None,
    order: Order = "K",
    subok: Flag = True,
    shape: ShapeLike | None = None,
) -> Array:
    return _like(a, dtype, order, shape, _given(fill_value))


@implements(np.array)
def _array(
    object: ArrayLike,
    dtype: DTypeLike | None = None,
    *,
    copy: Flag | np._CopyMode | None = True,
    order: Order = "K",
    subok: Flag = False,
    ndmin: IntLike = 0,
) -> Array:
    letter = order_letter(order, "K")
    array = as_array(object, dtype)
    is_reusable = array is object and not array.is_scalar
    if isinstance(copy, np._CopyMode):
        copy = {"ALWAYS": True, "NEVER": False, "IF_NEEDED": None}[copy.name]
    if copy not in (None, True, False):
        raise Unsupported("a `copy` that is not a bool")

    def copied() -> Array:
        if copy is False:
            raise ValueError("Unable to avoid copy while creating an array as requested.")
        source = object if isinstance(object, Array) else array
        # Without a copy being asked for, "A" only means that any order will do.
        axes = order_like(source, "K" if letter == "A" and not copy else letter)
        return with_rank(Array.of(array.read_value(), axes), operator.index(ndmin))

    is_same = not copy and is_reusable and (letter not in "CF" or contiguity(array, letter))
    if copy is False and not isinstance(is_same, bool):
        raise layout.Undecided
    return view_or_copy(is_same, lambda: with_rank(array, operator.index(ndmin)), copied)


@implements(np.asarray, np.asanyarray)
def _asarray(a: ArrayLike, dtype: DTypeLike | None = None, order: Order = None, *, copy: Flag | None = None) -> Array:
    return _array(a, dtype, copy=copy, order=order)


@implements(np.ascontiguousarray)
def _ascontiguousarray(a: ArrayLike, dtype: DTypeLike | None = None) -> Array:
    return _array(a, dtype, copy=None, order="C", ndmin=1)


@implements(np.asfortranarray)
def _asfortranarray(a: ArrayLike, dtype: DTypeLike | None = None) -> Array:
    return _array(a, dtype, copy=None, order="F", ndmin=1)


@implements(np.copy)
def _copy(a: ArrayLike, order: Order = "K", subok: Flag = False) -> Array:
    return _array(a, order=order)


@implements(method="copy")
def _copy_method(array: Array, /, order: Order = "C") -> Array:
    return scalar_like(array, _array(array, order=order_letter(order, "C")))
