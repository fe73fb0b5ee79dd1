"""`reduce`, `accumulate`, `reduceat` and `outer` of binary ufuncs: by a primitive where there is one, else a loop."""

import functools
import types

import numpy as np

from ...tracing import Array, Unsupported, checks, control, layout
from ...tracing.array import to_size
from ...tracing.number import integer, is_number
from ...tracing.value import Value, apply, select, with_size
from .. import table
from ..argument_types import ArrayLike, Axes, DTypeLike, Flag, Implementation, IntLike, PyInt, Scalar, UfuncOut
from ..axes import along, normalize_axis
from ..conversion import as_array, cast_for_store, is_scalar
from ..samples import takes_weak_scalars
from ..ufunc.float_loops import is_nan
from .common import ABSENT, Reduction, accumulator_dtype, combiner, deliver, fold, identity

_SKIPPING_NAN: dict[np.ufunc, str] = {np.fmax: "max", np.fmin: "min"}


def _unpack_out(out: UfuncOut) -> UfuncOut:
    return out[0] if type(out) is tuple and len(out) == 1 else out


def _loop_dtype(ufunc: np.ufunc, array: Array, dtype: DTypeLike | None, out: UfuncOut) -> np.dtype:
    """The type in which NumPy combines the elements."""
    known = (out.dtype if isinstance(out, Array) else None, array.dtype, None)
    signature = (None if dtype is None else np.dtype(dtype), None, None)
    first, second, result = ufunc.resolve_dtypes(known, signature=signature, casting="unsafe", reduction=True)
    if not first == second == result:
        raise Unsupported(f"{ufunc.__name__} cannot be repeated within one dtype")
    return np.dtype(result)


def _initial_value(initial: Scalar, dtype: np.dtype) -> Value:
    if not is_scalar(initial):
        raise Unsupported("`initial` is not a number")
    return cast_for_store(initial, dtype)


def reduce(
    ufunc: np.ufunc,
    array: ArrayLike,
    axis: Axes | None = 0,
    dtype: DTypeLike | None = None,
    out: UfuncOut = None,
    keepdims: Flag = False,
    initial: Scalar = ABSENT,
    where: ArrayLike = True,
) -> Array:
    return run_reduction(ufunc, Reduction(array, axis, keepdims, where), dtype, _unpack_out(out), initial)


def run_reduction(
    ufunc: np.ufunc, reduction: Reduction, dtype: DTypeLike | None, out: UfuncOut, initial: Scalar
) -> Array:
    value = reduction.array.read_value().cast(_loop_dtype(ufunc, reduction.array, dtype, out))
    start = None if initial is ABSENT else _initial_value(initial, value.dtype)
    if start is None and ufunc.identity is None:
        if reduction.mask is not None:
            raise ValueError(f"reduction operation '{ufunc.__name__}' needs 'initial' to use a where mask")
        reduction.require_elements(f"zero-size array to reduction operation {ufunc.__name__} which has no identity")
    if ufunc is np.multiply and value.dtype.kind == "f":
        # Multiply in NumPy's order: in any other, an intermediate product could overflow.
        wide = accumulator_dtype(value.dtype)
        result = _reduce_by_loop(ufunc, reduction, value.cast(wide), None if start is None else start.cast(wide))
        return reduction.finish(result.cast(value.dtype), out)
    if (kind := combiner(ufunc, value.dtype)) is not None:
        result = reduction.combine(kind, value)
    elif value.dtype.kind == "f" and (kind := _SKIPPING_NAN.get(ufunc)) is not None:
        missing = is_nan(value)
        best = reduction.combine(kind, select(missing, identity(kind, value.dtype), value))
        result = select(reduction.combine("and", missing), np.nan, best)
    else:
        return reduction.finish(_reduce_by_loop(ufunc, reduction, value, start), out)
    if start is not None and kind == "add":
        result = result + start
    elif start is not None and ufunc in _SKIPPING_NAN:
        result = as_array(ufunc(Array.result(start), Array.result(result))).read_value()
    elif start is not None:
        result = apply(kind, start, result)
    return reduction.finish(result, out)


def _reduce_by_loop(ufunc: np.ufunc, reduction: Reduction, value: Value, start: Value | None) -> Value:
    if len(reduction.axes) > 1:
        ufunc.reduce(np.ones((1, 1), value.dtype), axis=None)  # Raises unless the ufunc is reorderable.
    if start is None and ufunc.identity is not None:
        start = Value.constant(ufunc.reduce(np.empty(0, value.dtype), dtype=value.dtype))
    items = Array.of(reduction.as_rows(value))
    mask = None if reduction.mask is None else Array.of(reduction.as_rows(reduction.mask))
    first = items[..., 0].read_value() if start is None else start.broadcast_to(reduction.shape)

    def step(running: Value, position: PyInt) -> Value:
        combined = as_array(ufunc(Array.result(running), items[..., position])).read_value()
        return combined if mask is None else select(mask[..., position].read_value(), combined, running)

    return fold(int(start is None), reduction.length, first, step)


def accumulate(
    ufunc: np.ufunc, array: ArrayLike, axis: IntLike = 0, dtype: DTypeLike | None = None, out: UfuncOut = None
) -> Array:
    array, out = as_array(array), _unpack_out(out)
    if not array.ndim:
        raise TypeError("cannot accumulate on a scalar")
    if axis is None or type(axis) is tuple:
        raise Unsupported("accumulate needs one axis")
    axis = normalize_axis(axis, array.ndim)
    value = array.read_value().cast(_loop_dtype(ufunc, array, dtype, out))
    order = layout.result_order(array.extents, [array.steps])
    if (kind := combiner(ufunc, value.dtype)) is not None:
        # Scanning in the result's memory order lets the scan write straight into the result's buffer.
        scanned = value.transpose(order).scan(kind, order.index(axis))
        return deliver(scanned.transpose(layout.inverse(order)), out, order)
    running, at = Array.of(value, order), functools.partial(along, axis)

    def body(position: PyInt, carried: list[Array]) -> tuple[bool, list[Array]]:
        running[at(position)] = ufunc(running[at(position - 1)], running[at(position)])
        return True, carried

    control.counted_loop(1, integer(array.extents[axis]), 1, [], body)
    return running if out is None else deliver(running.read_value(), out)


def reduceat(
    ufunc: np.ufunc, array: ArrayLike, indices: ArrayLike, axis: IntLike = 0, dtype: DTypeLike | None = None
) -> Array:
    array, starts = as_array(array), as_array(indices)
    if not array.ndim or starts.ndim != 1 or starts.dtype.kind != "i" or type(axis) is not int:
        raise Unsupported("reduceat needs one axis, and a vector of signed integers")
    axis, dtype = normalize_axis(axis, array.ndim), _loop_dtype(ufunc, array, dtype, None)
    if combiner(ufunc, dtype) is None:
        raise Unsupported(f"{ufunc.__name__}.reduceat is not compiled for {dtype}")
    length, count, at = array.extents[axis], starts.extents[0], functools.partial(along, axis)
    bounds = starts.read_value().cast(np.int64)
    fits = ((bounds >= 0) & (bounds < Value.of_size(length))).reduce("and", [0])
    checks.require(fits, lambda: IndexError(f"index out-of-bounds in {ufunc.__name__}.reduceat"))
    order = layout.result_order(array.extents, [with_size(array.steps, axis, 0)])
    result = Array.empty(with_size(array.extents, axis, count), dtype, order)

    def body(position: PyInt, carried: list[Array]) -> tuple[bool, list[Array]]:
        following = Value.of_size(to_size(position)) + 1
        is_last, start = following.eq(Value.of_size(count)), starts[position].read_value().cast(np.int64)
        stop = select(is_last, Value.of_size(length), bounds.gather(select(is_last, 0, following)))
        part = array[at(slice(Array.result(start), Array.result(apply("max", stop, start + 1))))]
        total = ufunc.reduce(part, axis, dtype).read_value()
        # A single element is copied and not reduced, which keeps the sign of a zero.
        result[at(position)] = Array.result(select(stop > start + 1, total, part[at(0)].read_value().cast(dtype)))
        return True, carried

    control.counted_loop(0, integer(count), 1, [], body)
    return result


def outer(ufunc: np.ufunc, a: ArrayLike, b: ArrayLike, /, **options: object) -> object:
    if (is_number(a) or is_number(b)) and takes_weak_scalars(np.add.outer):
        return table.call(ufunc, (a, b), options)
    a, b = as_array(a), as_array(b)
    return table.call(ufunc, (a.with_axes([*range(a.ndim), *[None] * b.ndim]), b), options)


_METHODS: dict[str, Implementation] = {each.__name__: each for each in (reduce, accumulate, reduceat, outer)}


def _resolve(function: object) -> Implementation | None:
    if type(function) is not types.BuiltinMethodType or type(ufunc := function.__self__) is not np.ufunc:
        return None
    if function.__name__ not in _METHODS or ufunc.nin != 2 or ufunc.signature or not table.handles(ufunc):
        return None
    return functools.partial(_METHODS[function.__name__], ufunc)


table.RESOLVERS.append(_resolve)
