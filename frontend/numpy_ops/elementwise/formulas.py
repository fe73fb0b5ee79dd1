"""Elementwise functions that NumPy composes from ufuncs."""

import math
import operator
from functools import partial
from typing import Any

import numpy as np

from ...tracing import Array, Unsupported
from ...tracing.value import Value, apply, select
from ..argument_types import ArrayLike, Flag, IntLike, PyBool, Scalar
from ..conversion import FLOAT64, as_array, is_ndarray, is_scalar
from ..orders import fortran_or_c
from ..table import call, implements
from ..ufunc.calling import call_ufunc, memory_order
from ..ufunc.kernels import run_loop, with_derivative_of


@implements(np.round, np.around, method="round")
def _round(a: ArrayLike, decimals: IntLike = 0, out: Array | None = None) -> Array:
    x, digits = as_array(a), operator.index(decimals)
    if out is not None and not (is_ndarray(out) and (out.dtype, out.extents) == (x.dtype, x.extents)):
        raise Unsupported("round into an array of another dtype or shape")
    if (x.dtype.kind == "b" and digits) or abs(digits) > 22:
        raise Unsupported(f"round of {x.dtype} to {digits} decimals")
    if x.dtype.kind in "iu" and digits >= 0:
        if out is not None or not x.ndim:
            return call_ufunc(np.positive, x, out=out)
        return call(np.copy, (x,), {})
    if not digits:
        return call_ufunc(np.rint, x, out=out)

    def rounded(part: Value) -> Value:
        scale = as_array(10.0 ** abs(digits), part.dtype).read_value()
        return apply("rint", part * scale) / scale if digits > 0 else apply("rint", part / scale) * scale

    value = x.read_value()
    value = (value.cast(FLOAT64) if x.dtype.kind in "iu" else value).each_part(rounded).cast(x.dtype)
    if out is not None:
        out.write_value(value)
        return out
    return Array.result(value, memory_order([x], "K" if x.dtype.kind == "c" else fortran_or_c(x)))


@implements(np.fix)
def _fix(x: ArrayLike, out: Array | None = None) -> Array | np.generic:
    return call_ufunc(np.trunc, x, out=out)


def _is_infinity(infinity: float, x: ArrayLike, out: Array | None = None) -> Array:
    if (x := as_array(x)).dtype.kind == "c":
        raise TypeError(f"This operation is not supported for {x.dtype} values because it would be ambiguous.")
    return call_ufunc(np.equal, x, infinity, out=out)


implements(np.isposinf)(partial(_is_infinity, math.inf))
implements(np.isneginf)(partial(_is_infinity, -math.inf))


@implements(np.real)
def _real(val: ArrayLike) -> Scalar:
    return (val if is_scalar(val) else as_array(val)).real


@implements(np.imag)
def _imag(val: ArrayLike) -> Scalar:
    return (val if is_scalar(val) else as_array(val)).imag


@implements(np.isreal)
def _isreal(x: ArrayLike) -> Array | PyBool | np.bool_:
    return _imag(x) == 0


@implements(np.iscomplex)
def _iscomplex(x: ArrayLike) -> Array:
    array = as_array(x)
    return array.imag != 0 if array.dtype.kind == "c" else Array.result(array.read_value().cast(bool).full(False))


@implements(method="conj")
@implements(method="conjugate")
def _conjugate(x: Array) -> Array:
    return call_ufunc(np.conjugate, x) if x.dtype.kind == "c" else x


@implements(np.angle)
def _angle(z: ArrayLike, deg: Flag = False) -> Array:
    z = as_array(z)
    angle = call_ufunc(np.arctan2, *((z.imag, z.real) if z.dtype.kind == "c" else (0, z)))
    return angle * (180 / math.pi) if deg else angle


@implements(np.sinc)
def _sinc(x: ArrayLike) -> Array:
    exact = math.pi * as_array(x)
    angle = np.where(exact, exact, np.finfo(exact.dtype).eps if exact.dtype.kind == "f" else 1e-20)
    ratio: Any = np.sin(angle) / angle
    value = with_derivative_of(ratio.read_value(), lambda: _sinc_by_series(exact.read_value(), ratio.read_value()))
    return Array.result(value, memory_order([ratio], "K"))


def _sinc_by_series(angle: Value, ratio: Value) -> Value:
    """Uses the Taylor series near zero, where the derivative of `sin(x) / x` suffers from cancellation."""
    series = angle.full(1)
    for power in range(18, 0, -2):
        series = 1 - series * (angle * angle) * (1 / (power * (power + 1)))
    return select(run_loop(np.absolute, angle) < 1, series, ratio)


@implements(np.polyval)
def _polyval(p: ArrayLike, x: ArrayLike) -> Array:
    x = as_array(x)
    total = call(np.zeros_like, (x,), {})
    for coefficient in as_array(p):
        total = total * x + coefficient
    return total
