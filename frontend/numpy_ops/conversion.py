"""Converts Python numbers, NumPy scalars and nested sequences to traced arrays, by NumPy's rules."""

from collections.abc import Callable, Sequence
from typing import Any, TypeGuard

import numpy as np

from ...passes.analysis.polynomial import Size, dot
from ...runtime.arrays import leaf_fields
from ..tracing import Array, Number, Traced, Unsupported, checks, layout, sizes, time_units
from ..tracing.array import to_size
from ..tracing.number import DTYPES, is_number, number_value, python_type
from ..tracing.traced import leaves, map_leaves
from ..tracing.value import Shape, Value, apply, is_nonnumeric, real_dtype, select
from .argument_types import ArrayLike, DTypeLike, Scalar

FLOAT64 = np.dtype(np.float64)

# A sequence of this many scalars or fewer is a chain of selects, which fuses. Others are written to a buffer.
_MAX_SELECT_CHAIN_LENGTH = 12


def holds_traced(tree: object) -> bool:
    return any(isinstance(leaf, Traced) for leaf in leaves(tree))


def is_scalar(x: object) -> TypeGuard[Scalar]:
    """Whether `x` is a Python number or a NumPy scalar, constant or traced."""
    return x.is_scalar if isinstance(x, Array) else is_number(x) or isinstance(x, np.number | np.bool_)


def is_ndarray(x: object) -> TypeGuard[Array]:
    return isinstance(x, Array) and not x.is_scalar


def is_list_or_tuple(x: object) -> TypeGuard[Sequence[ArrayLike]]:
    """Subclasses do not count."""
    return type(x) in (list, tuple)


def evaluate(function: Callable[..., Any], *args: object, **kwargs: object) -> Any:
    """Call one of NumPy's functions now, on constants, without its floating-point warnings."""
    with np.errstate(all="ignore"):
        return function(*args, **kwargs)


def example(tree: object) -> Any:
    """Replaces each traced value in `tree` by ones of the same type and rank, so that NumPy can infer result types."""

    def replace(x: object) -> object:
        if isinstance(x, Array):
            return np.ones((), x.dtype)[()] if x.is_scalar or x.is_record else np.ones((1,) * x.ndim, x.dtype)
        return x.python_type(1) if isinstance(x, Number) else x

    return map_leaves(replace, tree)


def common_dtype(*operands: ArrayLike) -> np.dtype:
    """The dtype to which the operands promote. Python numbers are weakly typed, as in NEP 50."""
    return np.result_type(*(example(x) if is_number(x) else dtype_of(x) for x in operands))


def dtype_of(x: ArrayLike) -> np.dtype:
    """The dtype of `np.asarray(x)`."""
    if isinstance(x, Array | Number):
        return x.dtype if isinstance(x, Array) else DTYPES[x.python_type]
    if holds_traced(_array_like(x)):
        return np.result_type(*map(dtype_of, leaves(x)))
    return np.asarray(x).dtype


def _array_like(x: ArrayLike) -> ArrayLike:
    for leaf in leaves(x) if is_list_or_tuple(x) else [x]:
        if not (is_scalar(leaf) or type(leaf) in (Array, np.ndarray, range)):
            raise Unsupported(f"a {type(leaf).__name__} is not compiled as an array")
    return x


def as_array(x: ArrayLike, dtype: DTypeLike | None = None) -> Array:
    """`np.asarray(x, dtype)`, except that a scalar gives a NumPy scalar.

    A traced array that already has the dtype is returned as it is.
    """
    dtype = dtype_of(x) if dtype is None else np.dtype(dtype)
    if isinstance(x, Array):
        return x if dtype == x.dtype else converted(x, dtype)
    real_dtype(dtype)
    if is_nonnumeric(dtype) and (constant := _nonnumeric_constant(x, dtype)) is not None:
        return constant
    if isinstance(x, Number):
        return Array.result(_cast_number(x, dtype))
    if holds_traced(_array_like(x)) and is_list_or_tuple(x):
        return _from_sequence(x, dtype)
    real = evaluate(np.asarray, x, dtype)
    value = Value.constant(real) if real.size else Value.constant(0, dtype).broadcast_to(real.shape)
    return Array.result(value) if is_scalar(x) else Array.of(value, layout.order_by_strides(real.strides))


def _nonnumeric_constant(x: object, dtype: np.dtype) -> Array | None:
    """`x` as times or records, or None if it holds traced values that convert as numbers do."""
    if holds_traced(x):
        if dtype.names is not None and not all(type(each) is Array for each in (x if type(x) is list else [x])):
            raise Unsupported(
                "making records from values that are known only at run time; assign to the fields instead"
            )
        return None
    if any(isinstance(leaf, str | bytes) and str(leaf).strip("b' ").lower() in ("now", "today") for leaf in leaves(x)):
        raise Unsupported("the current time is not compiled")
    if is_scalar(x) and any(field.kind not in "biufcmM" for field, _, _ in leaf_fields(dtype)):
        # `np.zeros` comes here with 0, which would become the text "0".
        raise Unsupported("filling records that have a field of text with a number")
    real = evaluate(np.asarray, x, dtype)
    value = Value.constant(real) if real.size else Value.constant(np.zeros((), real.dtype)).broadcast_to(real.shape)
    return Array.result(value) if is_scalar(x) else Array.of(value, layout.order_by_strides(real.strides))


def cast(value: Value, dtype: np.dtype) -> Value:
    """`Value.cast`, and also NumPy's casts from and to times."""
    is_of_time = dtype != value.dtype and (dtype.kind in "mM" or value.dtype.kind in "mM")
    return time_units.cast(value, dtype) if is_of_time else value.cast(dtype)


def converted(x: Array, dtype: np.dtype) -> Array:
    """A copy with elements of another type, and its axes in the same order in memory."""
    value = cast(x.read_value(), dtype)
    return Array.result(value) if x.is_scalar else Array.of(value, layout.order_by_strides(x.steps))


def cast_for_store(x: ArrayLike, dtype: np.dtype) -> Value:
    """What `array[...] = x` stores, before broadcasting. A scalar that does not fit may raise, where an array wraps."""
    if not isinstance(x, Traced) and is_scalar(x):
        cell = np.empty(1, dtype)
        evaluate(cell.__setitem__, 0, x)
        return Value.constant(cell.reshape(()))
    if (
        isinstance(x, Traced)
        and is_scalar(x)
        and dtype_of(x) != dtype
        and "m" in (dtype.kind + dtype_of(x).kind).lower()
    ):
        # Assignment takes fewer types of scalar than a cast does.
        np.empty(1, dtype)[0] = example(x)
        if dtype.kind not in "mM":
            raise Unsupported(f"storing a time in an array of {dtype}")
    if isinstance(x, Array) and x.is_scalar and dtype.kind == "i" and not np.can_cast(x.dtype, dtype):
        return _checked_integer(x.read_value().real, dtype)
    return as_array(x, dtype).read_value()


def _cast_number(x: Number, dtype: np.dtype) -> Value:
    type_ = python_type(x)
    if type_ is complex and dtype.kind not in "cb":
        raise TypeError(f"a complex number cannot be converted to {dtype}")
    if dtype.kind in "mM":
        np.asarray(type_(1), dtype)
        return cast(number_value(x), dtype)
    if type_ is float and dtype.kind in "iu":
        return _checked_integer(x.value, dtype)
    if type_ is int and dtype.kind in "iu":
        size, (low, high) = to_size(x), integer_range(dtype)
        if low > sizes.INT64_RANGE[0]:
            checks.require_at_least(size, low, _out_of_bounds(dtype), size)
        if high < sizes.INT64_RANGE[1]:
            checks.require_at_least(high, size, _out_of_bounds(dtype), size)
    value = number_value(x)
    return (value.cast(FLOAT64) if type_ is int and dtype.kind in "fc" else value).cast(dtype)


def integer_range(dtype: np.dtype) -> tuple[int, int]:
    limits = np.iinfo(dtype)
    return limits.min, limits.max


def _out_of_bounds(dtype: np.dtype) -> Callable[..., OverflowError]:
    return lambda *number: OverflowError(" ".join(["Python integer", *map(str, number), f"out of bounds for {dtype}"]))


def _checked_integer(x: Value, dtype: np.dtype) -> Value:
    """Converts a scalar to an integer dtype, raising as a conversion through Python's `int` would."""
    low, high = integer_range(dtype)
    if x.dtype.kind == "f":
        x = apply("trunc", x.cast(FLOAT64))
        checks.require(x.eq(x), lambda: ValueError("cannot convert float NaN to integer"))
        fits = (x >= float(low)) & (x < float(high + 1))
    else:
        fits = x <= high if x.dtype.kind == "u" else (x >= low) & (x <= high)
    checks.require(fits, _out_of_bounds(dtype))
    return x.cast(dtype)


def _inhomogeneous() -> ValueError:
    return ValueError("setting an array element with a sequence. The requested array has an inhomogeneous shape")


def _flatten(x: ArrayLike, dtype: np.dtype, index: tuple[int, ...], found: dict[tuple[int, ...], Value]) -> Shape:
    """Returns the shape of the nested sequence `x`, and stores each leaf in `found` under its index."""
    if not is_list_or_tuple(x) or not x:
        found[index] = cast_for_store(x, dtype)
        return found[index].shape
    first, *others = [_flatten(item, dtype, (*index, position), found) for position, item in enumerate(x)]
    for shape in others:
        if len(shape) != len(first):
            raise _inhomogeneous()
        for a, b in zip(shape, first, strict=True):
            checks.require_equal(a, b, _inhomogeneous)
    return (len(x), *first)


def _from_sequence(x: Sequence[ArrayLike], dtype: np.dtype) -> Array:
    members: dict[tuple[int, ...], Value] = {}
    shape = _flatten(x, dtype, (), members)
    if len(members) <= _MAX_SELECT_CHAIN_LENGTH and not any(member.ndim for member in members.values()):
        chosen, *others = members.values()
        positions = Value.iota(len(members))
        for position, member in enumerate(others, 1):
            chosen = select(positions.eq(position), member, chosen)
        return Array.of(chosen.broadcast_to(positions.shape).reshape(shape))
    result = Array.empty(shape, dtype)
    for index, member in members.items():
        depth = len(index)
        offset: Size = dot(index, result.steps[:depth])
        result.strided_view(member.shape, result.steps[depth:], offset).write_value(member)
    return result
