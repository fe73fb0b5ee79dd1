"""The `order` argument, and the memory order of new arrays."""

from collections.abc import Callable, Sequence

import numpy as np

from ...passes.analysis.polynomial import Size
from ..tracing import Number, control, layout, sizes
from ..tracing.array import Array
from ..tracing.storage import OwnStorage
from .argument_types import Order, PyBool


def order_letter(order: Order, default: str, allowed: str = "CFAK") -> str:
    if order is None:
        return default
    if not isinstance(order, str):
        raise TypeError(f"order must be str, not {type(order).__name__}")
    if order.upper() not in list(allowed):
        raise ValueError(f"order must be one of {', '.join(map(repr, allowed))} (got {order!r})")
    return order.upper()


def fixed_order(letter: str, ndim: int) -> tuple[int, ...]:
    """The axes from slowest to fastest, for "C" or "F"."""
    return tuple(range(ndim))[:: -1 if letter == "F" else 1]


def is_contiguous(array: Array, letter: str) -> bool:
    return array.is_dense(fixed_order(letter, array.ndim))


def contiguity(array: Array, letter: str) -> PyBool:
    """`is_contiguous`, as a traced `bool` if the answer is known only at run time."""
    try:
        return is_contiguous(array, letter)
    except layout.Undecided:
        view, unit = array.transposed(fixed_order(letter, array.ndim)), array.unit
        is_even, step = layout.even_step(view.extents, view.steps, unit)
        return Number.of(is_even & step.eq(unit))


def view_or_copy(is_view: PyBool, view: Callable[[], Array], copy: Callable[[], Array]) -> Array:
    merged = control.branch(is_view, lambda: [view()], lambda: [copy()])
    assert merged is not None
    return merged[0]


def fortran_or_c(array: Array) -> str:
    """Resolves order "A" to "F" or "C" for this array."""
    is_by_rows = layout.order_by_strides(array.steps) == fixed_order("C", array.ndim)
    return "F" if not is_by_rows and not is_contiguous(array, "C") and is_contiguous(array, "F") else "C"


def order_like(array: Array, letter: str = "K") -> tuple[int, ...]:
    if letter == "K":
        return layout.order_by_strides(array.steps)
    return fixed_order(fortran_or_c(array) if letter == "A" else letter, array.ndim)


def has_no_strides(array: Array) -> bool:
    """NumPy gives a new array without elements strides of 0, so that it has no say in a result's order."""
    return isinstance(array.storage, OwnStorage) and layout.is_empty(array.storage.shape)


def layout_sample(array: Array, extents: Sequence[Size]) -> np.ndarray:
    """A tiny NumPy array with the dtype and axis order of `array`, for asking NumPy what layout a result gets.

    An axis of length 1 has no say in that layout. Every other one gets length 2.
    """
    shape = [1 if sizes.decide_equal(size, 1) else 2 for size in extents]
    magnitudes = [0] * array.ndim if has_no_strides(array) else [abs(sizes.estimate(step)) for step in array.steps]
    strides = [array.dtype.itemsize * sum(0 < other <= own for other in magnitudes) for own in magnitudes]
    return np.ndarray(shape, array.dtype, np.zeros(array.ndim**2 + 1, array.dtype), strides=strides)


def order_of(example: np.ndarray) -> Sequence[int]:
    return layout.order_by_strides(example.strides)
