"""Calling a ufunc: promotion, broadcasting, `out`, `where`, and the memory order of results."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ....dialects.types import BOOL, INT64
from ....passes.analysis.polynomial import product
from ...tracing import Array, Number, Unsupported, checks, layout, sizes
from ...tracing.array import to_size
from ...tracing.number import is_number, python_type
from ...tracing.value import Shape, Value, select
from ..argument_types import ArrayLike, Casting, DTypeLike, Order, PyNumber, UfuncOut
from ..conversion import as_array, cast, evaluate, holds_traced, integer_range, is_ndarray, is_scalar
from ..table import implements
from .constants import as_compiled
from .integer_loops import COMPARISONS
from .kernels import anywhere, known, run_loop
from .time_loops import run_time_loop


def call_ufunc(
    ufunc: np.ufunc,
    *args: ArrayLike,
    out: UfuncOut = None,
    where: ArrayLike = True,
    dtype: DTypeLike | None = None,
    casting: Casting = "same_kind",
    order: Order = "K",
    subok: bool = True,
) -> Any:
    inputs, outs = args[: ufunc.nin], _outputs(ufunc, args, out)
    has_outs = any(target is not None for target in outs)
    if where is True and not has_outs and all(map(is_scalar, inputs)) and not holds_traced(inputs):
        return as_compiled(ufunc, inputs, evaluate(ufunc, *inputs, dtype=dtype, casting=casting, order=order))
    operands, dtypes = promoted(ufunc, inputs, outs, dtype, casting)
    masks = [] if where is True else [_mask(where)]
    arrays = broadcast_together(*operands, *masks, outs=[target for target in outs if target is not None])
    shape = shape_of(arrays)
    values = [cast(array.read_value(), each) for array, each in zip(arrays[: ufunc.nin], dtypes, strict=False)]
    mask = arrays[ufunc.nin].read_value() if masks else None
    if ufunc is np.power and values[1].dtype.kind == "i":
        _refuse_negative(values[1] if mask is None else select(mask, values[1], 0), shape)
    has_times = any(each.kind in "mM" for each in dtypes)
    computed = run_time_loop(ufunc, values, dtypes[ufunc.nin :]) if has_times else run_loop(ufunc, *values)
    axes = memory_order(arrays, order)
    results = []
    for value, target in zip(computed if ufunc.nout > 1 else [computed], outs, strict=True):
        results.append(Array.result(value.broadcast_to(shape), axes) if target is None else store(value, target, mask))
    return tuple(results) if ufunc.nout > 1 else results[0]


def _outputs(ufunc: np.ufunc, args: Sequence[Any], out: UfuncOut) -> tuple[Array | None, ...]:
    positional = tuple(args[ufunc.nin :])
    if len(args) < ufunc.nin or len(positional) > ufunc.nout or (positional and out is not None):
        raise TypeError(f"{ufunc.__name__}() takes from {ufunc.nin} to {ufunc.nargs} arrays")
    if out is None:
        outs = positional + (None,) * (ufunc.nout - len(positional))
    else:
        outs = out if type(out) is tuple else (out,)
    if len(outs) != ufunc.nout:
        raise ValueError("The 'out' tuple must have exactly one entry per ufunc output")
    if not all(target is None or is_ndarray(target) for target in outs):
        raise Unsupported("`out` is not an array")
    return outs


def _is_weak(x: object) -> bool:
    return is_number(x) and python_type(x) is not bool


def promoted(
    ufunc: np.ufunc,
    inputs: Sequence[ArrayLike],
    outs: Sequence[Array | None],
    dtype: DTypeLike | None,
    casting: Casting,
) -> tuple[list[Array], tuple[np.dtype, ...]]:
    """Returns the inputs as arrays, and the dtypes of the inner loop that NumPy picks for them."""
    operands: list[Any] = [x if _is_weak(x) and ufunc.nin > 1 else as_array(x) for x in inputs]
    if ufunc in COMPARISONS:
        operands = _comparable(*operands)
    if casting in ("no", "equiv") and any(map(_is_weak, operands)):
        raise Unsupported(f"casting={casting!r} with one of Python's numbers")
    given = [python_type(x) if _is_weak(x) else x.dtype for x in operands]
    given += [None if target is None else target.dtype for target in outs]
    signature = (None,) * ufunc.nin + (None if dtype is None else np.dtype(dtype),) * ufunc.nout
    dtypes = ufunc.resolve_dtypes(tuple(given), signature=signature, casting=casting)
    return [as_array(x, each) if _is_weak(x) else x for x, each in zip(operands, dtypes, strict=False)], dtypes


def _comparable(x: Any, y: Any) -> list[Array | PyNumber]:
    """Rewrites a comparison's operands so that no Python `int` is out of range for the other operand's dtype."""
    if python_type(y) is not int:
        return _comparable(y, x)[::-1] if python_type(x) is int else [x, y]
    x = as_array(x) if python_type(x) is int else x
    if not isinstance(x, Array) or x.dtype.kind not in "iu":
        return [x, y]
    size, (low, high) = to_size(y), integer_range(x.dtype)
    if isinstance(y, Number):
        fits = x.dtype != INT64 and sizes.at_least(size, low) and sizes.at_least(high, size)
        return [x, y if fits else as_array(y)]
    return [x, y if low <= y <= high else as_array(np.inf if y > 0 else -np.inf)]


def _mask(where: ArrayLike) -> Array:
    if is_ndarray(where) and where.dtype != BOOL:
        raise TypeError(f"Cannot cast array data from {where.dtype!r} to dtype('bool') according to the rule 'safe'")
    return as_array(where, BOOL)


def _refuse_negative(exponent: Value, shape: Shape) -> None:
    if (constant := known(exponent)) is None or constant < 0:
        harmless = ~anywhere(exponent < 0) | Value.of_size(product(shape)).eq(0)
        checks.require(harmless, lambda: ValueError("Integers to negative integer powers are not allowed."))


def broadcast_together(*arrays: Array, outs: Sequence[Array] = ()) -> list[Array]:
    """Returns the arrays, broadcast to one shape, followed by `outs`.

    Arrays of rank 0 stay as they are. The outputs must have the broadcast shape already.
    """
    shape = checks.broadcast_shapes(*(array.extents for array in (*outs, *arrays)))
    for target in outs:
        target.require_writeable()
        if target.ndim != len(shape):
            raise ValueError("non-broadcastable output operand")
        for size, expected in zip(target.extents, shape, strict=True):
            checks.require_equal(size, expected)
    shape = outs[0].extents if outs else shape
    return [*(x if x.extents in ((), shape) else x.broadcast_to(shape) for x in arrays), *outs]


def shape_of(arrays: Sequence[Array]) -> Shape:
    """The shape of arrays that have been broadcast together."""
    return next((array.extents for array in arrays if array.ndim), ())


def memory_order(arrays: Sequence[Array], order: Order = "K") -> Sequence[int]:
    """The order of an elementwise result's axes, for operands that have been broadcast together."""
    shape = shape_of(arrays)
    c_order, f_order = range(len(shape)), range(len(shape))[::-1]
    match order:
        case "K" | None if len(shape) > 1:
            return layout.result_order(shape, [array.steps for array in arrays if array.ndim])
        case "K" | "C" | None:
            return c_order
        case "F":
            return f_order
        case "A" if len(shape) < 2 or not any(0 in array.steps for array in arrays):
            return f_order if all(array.is_dense(f_order) for array in arrays if array.ndim) else c_order
    raise Unsupported(f"order={order!r} is not compiled for these operands")


def store(value: Value, target: Array, mask: Value | None = None) -> Array:
    value = cast(value, target.dtype)
    target.write_value(value if mask is None else select(mask, value, target.read_value()))
    return target


for _ufunc in vars(np).values():
    if isinstance(_ufunc, np.ufunc) and _ufunc.signature is None:
        implements(_ufunc)(partial(call_ufunc, _ufunc))
