"""Choosing among values element by element: `where`, `select`, `clip` and `nan_to_num`."""

import math
from typing import Any

import numpy as np

from ....dialects.types import BOOL
from ...tracing import Array, Unsupported, layout
from ...tracing.number import python_type
from ...tracing.value import Value, select
from ..argument_types import ArrayLike, ArrayLikes, Flag, Scalar
from ..conversion import as_array, cast, cast_for_store, common_dtype, integer_range, is_ndarray, is_scalar
from ..samples import as_choices
from ..table import call, implements
from ..ufunc.calling import broadcast_together, call_ufunc, memory_order, shape_of
from ..ufunc.float_loops import is_nan
from ..ufunc.kernels import loop, run_loop
from ..ufunc.time_loops import CLIP

_ABSENT: Any = object()


@implements(np.where)
def _where(condition: ArrayLike, /, *choices: ArrayLike) -> Array | tuple[Array, ...]:
    if not choices:
        return call(np.nonzero, (condition,), {})
    if len(choices) != 2:
        raise ValueError("either both or neither of x and y should be given")
    dtype = common_dtype(*choices)
    arrays = broadcast_together(as_array(condition), *as_choices(choices, lambda x, y: np.where(True, x, y)))
    mask, x, y = (array.read_value() for array in arrays)
    return Array.of(select(mask.cast(BOOL), cast(x, dtype), cast(y, dtype)), memory_order(arrays))


@implements(np.select)
def _select(condlist: ArrayLikes, choicelist: ArrayLikes, default: ArrayLike = 0) -> Array:
    conditions, choices = [as_array(x) for x in condlist], [*choicelist, default]
    if not conditions or len(choices) != len(conditions) + 1:
        raise ValueError("list of cases must be same length as list of conditions, and not empty")
    if any(condition.dtype != BOOL for condition in conditions):
        raise TypeError("invalid entry in condlist: should be boolean ndarray")
    dtype = common_dtype(*choices)
    if not all(np.can_cast(as_array(x).dtype, dtype, "same_kind") for x in choices[:-1]):
        raise TypeError(f"Cannot cast a choice to {dtype!r} according to the rule 'same_kind'")
    arrays = broadcast_together(*conditions, *as_choices(choices, lambda x, y: np.select([True], [x], y)))
    *values, result = (array.read_value().cast(dtype) for array in arrays[len(conditions) :])
    for condition, value in reversed(list(zip(arrays, values, strict=False))):
        result = select(condition.read_value(), value, result)
    return Array.of(result.broadcast_to(shape_of(arrays)))


@loop("biuefFc", CLIP)
def _clip_loop(x: Value, low: Value, high: Value) -> Value:
    if x.dtype.kind == "f" and x.dtype != np.float16 and not low.ndim and not high.ndim:
        # With scalar bounds, a zero that equals its bound keeps its own sign.
        return run_loop(np.minimum, high, run_loop(np.maximum, low, x))
    return run_loop(np.minimum, run_loop(np.maximum, x, low), high)


@implements(method="clip")
def _clip_method(
    a: ArrayLike, min: ArrayLike | None = None, max: ArrayLike | None = None, out: Array | None = None, **options: Any
) -> Array:
    a = as_array(a)
    low, high = min, max
    if a.dtype.kind in "iu":
        low, high = _within(low, a.dtype, upper=False), _within(high, a.dtype, upper=True)
    if unknown := options.keys() - {"where", "dtype", "casting", "order"}:
        raise Unsupported(f"clip is not compiled with {unknown.pop()}=")
    bounds = [bound for bound in (low, high) if bound is not None]
    ufunc = CLIP if len(bounds) == 2 else np.positive if not bounds else np.maximum if high is None else np.minimum
    return call_ufunc(ufunc, a, *bounds, out=out, **options)


def _within(bound: ArrayLike | None, dtype: np.dtype, upper: bool) -> ArrayLike | None:
    """Clamps a Python `int` bound that is too loose for `dtype`, which NumPy ignores and does not reject."""
    if python_type(bound) is not int:
        return bound
    return call(min if upper else max, (bound, integer_range(dtype)[upper]), {})


@implements(np.clip)
def _clip(
    a: ArrayLike, a_min: ArrayLike = _ABSENT, a_max: ArrayLike = _ABSENT, out: Array | None = None, **options: Any
) -> Array:
    if (a_min is _ABSENT) != (a_max is _ABSENT):
        raise TypeError("clip() missing 1 required positional argument")
    if a_min is not _ABSENT and options.keys() & {"min", "max"}:
        raise ValueError("Passing `min` or `max` keyword argument when `a_min` and `a_max` are provided is forbidden.")
    bounds = {} if a_min is _ABSENT else {"min": a_min, "max": a_max}
    return _clip_method(a, out=out, **bounds, **options)


@implements(np.nan_to_num)
def _nan_to_num(
    x: ArrayLike, copy: Flag = True, nan: Scalar = 0.0, posinf: Scalar | None = None, neginf: Scalar | None = None
) -> Array:
    array, fills = as_array(x), [fill for fill in (nan, posinf, neginf) if fill is not None]
    if not all(map(is_scalar, fills)) or common_dtype(0.0, *fills).kind == "c" or not (copy or is_ndarray(x)):
        raise Unsupported("nan_to_num is compiled for real scalar replacements, and in place only for arrays")

    def replaced(part: Value) -> Value:
        greatest = np.finfo(part.dtype).max
        high, low = greatest if posinf is None else posinf, -greatest if neginf is None else neginf
        result = part
        for found, fill in ((is_nan(part), nan), (part.eq(math.inf), high), (part.eq(-math.inf), low)):
            result = select(found, cast_for_store(fill, part.dtype), result)
        return result

    value = array.read_value()
    if inexact := array.dtype.kind in "fc":
        value = value.each_part(replaced)
    if not copy and inexact:
        array.write_value(value)
    return Array.result(value, layout.order_by_strides(array.steps)) if copy or not array.ndim else array
