"""Sums, products, extremes and their positions, running totals, and the forms of these that skip NaN."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ....dialects.types import BOOL
from ....passes.analysis.polynomial import product
from ...tracing import Array, checks, layout
from ...tracing.value import select
from ..argument_types import ArrayLike, Axes, DTypeLike, Flag, IntLike, Scalar
from ..conversion import as_array
from ..table import implements
from ..ufunc.float_loops import is_nan
from .argmax import first_extreme
from .common import ABSENT, Reduction, deliver, identity
from .ufunc_methods import accumulate, reduce, run_reduction


def _total(ufunc: np.ufunc, skips_nan: bool) -> Callable[..., Array]:
    def total(
        a: ArrayLike,
        axis: Axes | None = None,
        dtype: DTypeLike | None = None,
        out: Array | None = None,
        keepdims: Flag = False,
        initial: Scalar = ABSENT,
        where: ArrayLike = True,
    ) -> Array:
        reduction = Reduction(a, axis, keepdims, where)
        if skips_nan:
            reduction.skip_nan()
        return run_reduction(ufunc, reduction, dtype, out, initial)

    return total


def _extreme(ufunc: np.ufunc) -> Callable[..., Array]:
    def extreme(
        a: ArrayLike,
        axis: Axes | None = None,
        out: Array | None = None,
        keepdims: Flag = False,
        initial: Scalar = ABSENT,
        where: ArrayLike = True,
    ) -> Array:
        return reduce(ufunc, a, axis, None, out, keepdims, initial, where)

    return extreme


def _logical(ufunc: np.ufunc) -> Callable[..., Array]:
    def logical(
        a: ArrayLike,
        axis: Axes | None = None,
        out: Array | None = None,
        keepdims: Flag = False,
        *,
        where: ArrayLike = True,
    ) -> Array:
        return reduce(ufunc, a, axis, BOOL, out, keepdims, where=where)

    return logical


def _without_nan(array: Array, replacement: float) -> Array:
    if array.dtype.kind not in "fc":
        return array
    value = array.read_value()
    return Array.of(select(is_nan(value), replacement, value), layout.order_by_strides(array.steps))


def _cumulative(ufunc: np.ufunc, skips_nan: bool) -> Callable[..., Array]:
    def cumulative(
        a: ArrayLike, axis: IntLike | None = None, dtype: DTypeLike | None = None, out: Array | None = None
    ) -> Array:
        array = _without_nan(as_array(a), ufunc.identity) if skips_nan else as_array(a)
        if axis is None or not array.ndim:
            array = Array.of(array.read_value().reshape([product(array.extents)]))
        return accumulate(ufunc, array, 0 if axis is None else axis, dtype, out)

    return cumulative


def _arg_extreme(kind: str, skips_nan: bool) -> Callable[..., Array]:
    def arg_extreme(
        a: ArrayLike, axis: IntLike | None = None, out: Array | None = None, *, keepdims: Flag = False
    ) -> Array:
        if type(axis) is tuple:
            raise TypeError("'tuple' object cannot be interpreted as an integer")
        reduction = Reduction(a, axis, keepdims)
        reduction.require_elements(f"attempt to get arg{kind} of an empty sequence")
        value = reduction.array.read_value()
        if skips_nan and value.dtype.kind in "fc":
            all_nan = reduction.combine("and", is_nan(value))
            checks.require(~all_nan.reduce("or", range(all_nan.ndim)), lambda: ValueError("All-NaN slice encountered"))
            value = select(is_nan(value), identity(kind, value.real.dtype), value)
        if isinstance(out, Array) and not np.can_cast(out.dtype, np.intp):
            raise TypeError(f"Cannot cast array data from {out.dtype!r} to {np.dtype(np.intp)!r}")
        is_fastest = not reduction.kept or layout.order_by_strides(reduction.array.steps)[-1] in reduction.axes
        return deliver(reduction.with_kept_dims(first_extreme(kind, value, reduction.axes, is_fastest)), out)

    return arg_extreme


implements(np.sum, method="sum")(_total(np.add, skips_nan=False))
implements(np.prod, method="prod")(_total(np.multiply, skips_nan=False))
implements(np.nansum)(_total(np.add, skips_nan=True))
implements(np.nanprod)(_total(np.multiply, skips_nan=True))
implements(np.max, np.amax, method="max")(_extreme(np.maximum))
implements(np.min, np.amin, method="min")(_extreme(np.minimum))
implements(np.nanmax)(_extreme(np.fmax))
implements(np.nanmin)(_extreme(np.fmin))
implements(np.any, method="any")(_logical(np.logical_or))
implements(np.all, method="all")(_logical(np.logical_and))
implements(np.cumsum, method="cumsum")(_cumulative(np.add, skips_nan=False))
implements(np.cumprod, method="cumprod")(_cumulative(np.multiply, skips_nan=False))
implements(np.nancumsum)(_cumulative(np.add, skips_nan=True))
implements(np.nancumprod)(_cumulative(np.multiply, skips_nan=True))
implements(np.argmax, method="argmax")(_arg_extreme("max", skips_nan=False))
implements(np.argmin, method="argmin")(_arg_extreme("min", skips_nan=False))
implements(np.nanargmax)(_arg_extreme("max", skips_nan=True))
implements(np.nanargmin)(_arg_extreme("min", skips_nan=True))


@implements(np.ptp)
def ptp(a: ArrayLike, axis: Axes | None = None, out: Any = None, keepdims: Flag = False) -> Any:
    highest = reduce(np.maximum, a, axis, None, out, keepdims)
    return np.subtract(highest, reduce(np.minimum, a, axis, None, None, keepdims), out=out)


@implements(np.count_nonzero)
def count_nonzero(a: ArrayLike, axis: Axes | None = None, *, keepdims: Flag = False) -> Array:
    reduction = Reduction(a, axis, keepdims)
    if reduction.array.dtype != BOOL:
        reduction.order_as_a_copy()
    return reduction.finish(reduction.combine("add", reduction.array.read_value().cast(BOOL).cast(np.intp)))
