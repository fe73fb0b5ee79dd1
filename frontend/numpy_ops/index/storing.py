"""Converts and broadcasts assigned values, and implements `fill`, `putmask`, `place` and `copyto`."""

from collections.abc import Callable, Sequence

import numpy as np

from ....passes.analysis.polynomial import Size, product
from ...tracing import checks
from ...tracing.array import Array
from ...tracing.exceptions import Unsupported
from ...tracing.number import is_number, python_type
from ...tracing.value import Shape, Value, apply, select
from ..argument_types import ArrayLike, Casting
from ..conversion import as_array, cast_for_store, example, is_ndarray, is_scalar
from ..table import implements


def stored(value: ArrayLike, dtype: np.dtype) -> Array:
    """What `x[...] = value` stores. An array of this dtype is returned as it is, so `assign` can detect aliasing."""
    return Array.of(cast_for_store(value, dtype)) if is_scalar(value) else as_array(value, dtype)


def broadcast_value(array: Array, shape: Sequence[Size]) -> Value:
    """Broadcasts the array's contents to `shape`. As in assignment, extra leading axes of size 1 are dropped."""
    if (surplus := array.ndim - len(shape)) > 0:
        for size in array.extents[:surplus]:
            checks.require_equal(size, 1)
        array = array.with_axes(range(surplus, array.ndim))
    if array.ndim and array.extents != tuple(shape):
        array = array.broadcast_to(shape)
    return array.read_value().broadcast_to(shape)


def repeated_to_length(array: Array, count: Size) -> Value:
    """The first `count` elements in C order, repeated cyclically. An empty array falls back to Python."""
    size = product(array.extents)
    flat = array.read_value().reshape([size])
    if size in (1, count):
        return flat.broadcast_to([count])
    checks.require_at_least(size, 1)
    return flat.gather(apply("rem", Value.iota(count), Value.of_size(size)))


def assign(target: Array, source: Array) -> None:
    """Write an array of the target's dtype over it."""
    target.require_writeable()
    # `x[a:b] += v` ends by writing a view onto itself.
    if source.storage is not target.storage or _place(source) != _place(target):
        target.write_value(broadcast_value(source, target.extents))
    elif target.storage.origin != -1:
        # Nothing changes, but the write is recorded so that later calls also require a writeable argument.
        target.storage.for_writing()


def _place(array: Array) -> tuple[Size, Shape, Shape, np.dtype]:
    return array.offset, array.extents, array.steps, array.dtype


def element(value: ArrayLike, dtype: np.dtype) -> Value:
    """What is stored when one element is assigned."""
    if isinstance(value, tuple | list | range) or (isinstance(value, Array) and value.ndim):
        raise ValueError("setting an array element with a sequence.")
    return cast_for_store(value, dtype)


def require_ndarray(value: object) -> Array:
    if not is_ndarray(value):
        raise TypeError(f"expected a numpy.ndarray, not {python_type(value).__name__}")
    return value


@implements(method="fill")
def fill(array: Array, value: ArrayLike, /) -> None:
    if not array.is_scalar:
        array.require_writeable()
        array.write_value(element(value, array.dtype))


@implements(np.putmask)
def _putmask(a: ArrayLike, /, mask: ArrayLike, values: ArrayLike) -> None:
    _write_where(a, mask, values, lambda chosen: Value.iota(chosen.shape[0]))


@implements(np.place)
def _place_values(arr: ArrayLike, mask: ArrayLike, vals: ArrayLike) -> None:
    _write_where(arr, mask, vals, lambda chosen: chosen.cast(np.int64).scan("add", 0) - chosen.cast(np.int64))


def _write_where(array: ArrayLike, mask: ArrayLike, values: ArrayLike, positions: Callable[[Value], Value]) -> None:
    """Writes `values` where `mask` is true. `positions(flat mask)` indexes `values`, cyclically, for each element."""
    target = require_ndarray(array)
    source = as_array(values, None if isinstance(values, Array | np.generic) else target.dtype)
    chosen, size, count = as_array(mask).read_value().cast(bool), product(target.extents), product(source.extents)
    if not np.can_cast(source.dtype, target.dtype) or count == 0:
        raise Unsupported("putmask and place need values that cast safely")
    checks.require_equal(product(chosen.shape), size, lambda: ValueError("mask and data must be the same size"))
    checks.require_at_least(count, 1)
    chosen = chosen.reshape([size])
    new = source.read_value().reshape([count]).gather(apply("rem", positions(chosen), Value.of_size(count)))
    flat = select(chosen, new.cast(target.dtype), target.read_value().reshape([size]))
    target.write_value(flat.reshape(target.extents))


@implements(np.copyto)
def copyto(dst: ArrayLike, src: ArrayLike, casting: Casting = "same_kind", where: ArrayLike = True) -> None:
    target = require_ndarray(dst)
    if is_number(src):
        np.copyto(np.empty((), target.dtype), example(src), casting)
        is_weak = np.result_type(target.dtype, example(src)) == target.dtype
        source = as_array(src, target.dtype) if is_weak else as_array(src)
    else:
        source = as_array(src)
        if not np.can_cast(source.dtype, target.dtype, casting):
            raise TypeError(f"Cannot cast array data from {source.dtype!r} to {target.dtype!r}")
    source = as_array(source, target.dtype)
    if where is True:
        assign(target, source)
        return
    if isinstance(where, Array) and where.dtype.kind != "b":
        raise Unsupported("a `where` that is not boolean")
    mask = as_array(where, np.dtype(bool)).broadcast_to(target.extents).read_value()
    target.write_value(select(mask, broadcast_value(source, target.extents), target.read_value()))
