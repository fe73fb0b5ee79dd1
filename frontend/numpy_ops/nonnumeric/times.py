"""`datetime64` and `timedelta64`: constructors, and the functions that reduce, sort or search their counts."""

import operator
from functools import partial
from typing import Any

import numpy as np

from ....dialects.types import INT64
from ...tracing import Array, Unsupported, checks
from ...tracing.number import python_type
from ...tracing.time_units import NAT
from ..argument_types import ArrayLike, Axes, Flag, IntLike
from ..conversion import as_array, common_dtype, example, holds_traced, is_scalar
from ..orders import order_like
from ..table import call, implements, takes
from ..ufunc.time_loops import TIME_UFUNCS

_OPERATORS = "add sub mul truediv floordiv mod iadd isub imul itruediv ifloordiv imod neg pos abs eq ne lt le gt ge"

takes("mM", *TIME_UFUNCS, *(getattr(operator, name) for name in _OPERATORS.split()))
takes("mM", operator.getitem, operator.setitem, len, abs, divmod, min, max, np.diff, np.clip, np.ndarray.clip)
takes("mM", np.datetime64, np.timedelta64)


def _construct(type_: Any, /, *args: Any) -> Array:
    if holds_traced(args[1:]) or (args and not is_scalar(args[0]) and type(args[0]) is not str):
        raise Unsupported(
            f"{type_.__name__} is compiled for a constant string, an integer or a time, in a constant unit"
        )
    dtype = type_(*example(args)).dtype
    return Array.result(as_array(args[0] if args else "NaT" if type_ is np.datetime64 else 0, dtype).read_value())


implements(np.datetime64)(partial(_construct, np.datetime64))
implements(np.timedelta64)(partial(_construct, np.timedelta64))


def _times(x: ArrayLike) -> Array:
    if (array := as_array(x)).dtype.kind not in "mM":
        raise Unsupported("this mixture of times and numbers is not compiled")
    return array


def _counts(times: Array) -> Array:
    return times.view(INT64)


def _keys(times: Array) -> Array:
    """Integers in NumPy's order of times. Subtracting 1 wraps NaT around from the lowest count to the highest."""
    return _counts(times) - 1


def _as_times(counts: Array, dtype: np.dtype) -> Array:
    return Array.result(counts.read_value().bitcast(dtype), order_like(counts))


def _min(a: ArrayLike, axis: Axes | None = None, *, keepdims: Flag = False) -> Array:
    return _as_times(_counts(times := _times(a)).min(axis, keepdims=keepdims), times.dtype)


def _max(a: ArrayLike, axis: Axes | None = None, *, keepdims: Flag = False) -> Array:
    return _as_times(_keys(times := _times(a)).max(axis, keepdims=keepdims) + 1, times.dtype)


def _ptp(a: ArrayLike, axis: Axes | None = None, *, keepdims: Flag = False) -> Array:
    return _max(a, axis, keepdims=keepdims) - _min(a, axis, keepdims=keepdims)


def _argmin(a: ArrayLike, axis: IntLike | None = None, *, keepdims: Flag = False) -> Array:
    return _counts(_times(a)).argmin(axis, keepdims=keepdims)


def _argmax(a: ArrayLike, axis: IntLike | None = None, *, keepdims: Flag = False) -> Array:
    return _keys(_times(a)).argmax(axis, keepdims=keepdims)


def _unless_nat(has_nat: Array, counts: Array, dtype: np.dtype) -> Array:
    return _as_times(call(np.where, (has_nat, NAT, counts), {}), dtype)


def _sum(a: ArrayLike, axis: Axes | None = None, *, keepdims: Flag = False) -> Array:
    counts = _counts(times := _times(a))
    return _unless_nat((counts == NAT).any(axis, keepdims=keepdims), counts.sum(axis, keepdims=keepdims), times.dtype)


def _mean(a: ArrayLike, axis: Axes | None = None, *, keepdims: Flag = False) -> Array:
    return _sum(a, axis, keepdims=keepdims) / call(np.size, (a, axis), {})


def _cumsum(a: ArrayLike, axis: IntLike | None = None) -> Array:
    counts = _counts(times := _times(a))
    return _unless_nat((counts == NAT).cumsum(axis) > 0, counts.cumsum(axis), times.dtype)


def _sort(a: ArrayLike, axis: IntLike | None = -1, kind: str | None = None) -> Array:
    return _as_times(call(np.sort, (_keys(times := _times(a)), axis, kind), {}) + 1, times.dtype)


def _sort_in_place(a: Array, axis: IntLike = -1, kind: str | None = None) -> None:
    a[...] = _sort(a, operator.index(axis), kind)


def _argsort(a: ArrayLike, axis: IntLike | None = -1, kind: str | None = None) -> Array:
    return call(np.argsort, (_keys(_times(a)), axis, kind), {})


def _searchsorted(a: ArrayLike, v: ArrayLike, side: str = "left") -> Array:
    dtype = common_dtype(_times(a), _times(v))
    return call(np.searchsorted, (_keys(as_array(a, dtype)), _keys(as_array(v, dtype)), side), {})


def _unique(
    ar: ArrayLike, return_index: Flag = False, return_inverse: Flag = False, return_counts: Flag = False
) -> Array | tuple[Array, ...]:
    found = call(np.unique, (_keys(times := _times(ar)), return_index, return_inverse, return_counts), {})
    keys, *others = found if isinstance(found, tuple) else (found,)
    values = _as_times(keys + 1, times.dtype)
    return (values, *others) if others else values


def _arange(start: Any, stop: Any, step: Any = 1) -> Array:
    if python_type(start) is not python_type(stop) or not all(map(is_scalar, (start, stop, step))):
        raise Unsupported("arange of times is compiled for a start and a stop of one type")
    dtype = np.result_type(
        _times(start).dtype, _times(stop).dtype, *[step.dtype] * (python_type(step) is np.timedelta64)
    )
    if python_type(step) not in (int, np.timedelta64):
        raise Unsupported("arange of times is compiled for a step that is an int or a timedelta64")
    bounds = [_counts(as_array(x, dtype)) for x in (start, stop)]
    bounds.append(_counts(as_array(step, dtype.str.replace("M8", "m8"))))
    for bound in bounds:
        checks.require(
            bound.read_value().ne(NAT), lambda: ValueError("arange: cannot use NaT (not-a-time) datetime values")
        )
    checks.require(bounds[2].read_value().ne(0), lambda: ValueError("arange: step cannot be zero"))
    count = call(max, (0, call(int, (-((bounds[0] - bounds[1]) // bounds[2]),), {})), {})
    return _as_times(bounds[0] + bounds[2] * call(np.arange, (count,), {}), dtype)


takes("mM", np.min, np.amin, np.ndarray.min, implementation=_min)
takes("mM", np.max, np.amax, np.ndarray.max, implementation=_max)
takes("mM", np.ptp, implementation=_ptp)
takes("mM", np.argmin, np.ndarray.argmin, implementation=_argmin)
takes("mM", np.argmax, np.ndarray.argmax, implementation=_argmax)
takes("m", np.sum, np.ndarray.sum, implementation=_sum)
takes("m", np.mean, np.ndarray.mean, implementation=_mean)
takes("m", np.cumsum, np.ndarray.cumsum, implementation=_cumsum)
takes("mM", np.sort, implementation=_sort)
takes("mM", np.ndarray.sort, implementation=_sort_in_place)
takes("mM", np.argsort, np.ndarray.argsort, implementation=_argsort)
takes("mM", np.searchsorted, np.ndarray.searchsorted, implementation=_searchsorted)
takes("mM", np.unique, implementation=_unique)
takes("mM", np.arange, implementation=_arange)
