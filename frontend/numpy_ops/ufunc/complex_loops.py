"""Ufunc loops for complex arithmetic, order and classification."""

import math
import operator
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from ...tracing.value import Value, apply, select
from .float_loops import copysign, hypot, is_finite, is_infinite, is_nan
from .integer_loops import COMPARISONS
from .kernels import loop
from .lengths import length_of

loop("Fc", np.conjugate)(lambda z: Value.from_parts(z.real, -z.imag))
loop("Fc", np.absolute)(lambda z: length_of(z.real, z.imag))
loop("Fc", np.rint)(lambda z: z.each_part(partial(apply, "rint")))
loop("Fc", np.isinf)(lambda z: is_infinite(z.real) | is_infinite(z.imag))
loop("Fc", np.isfinite)(lambda z: is_finite(z.real) & is_finite(z.imag))
loop("Fc", np.equal)(lambda x, y: x.real.eq(y.real) & x.imag.eq(y.imag))
loop("Fc", np.not_equal)(lambda x, y: x.real.ne(y.real) | x.imag.ne(y.imag))
loop("Fc", np.maximum)(lambda x, y: select(is_nan(x) | _ordered(operator.ge, x, y), x, y))
loop("Fc", np.minimum)(lambda x, y: select(is_nan(x) | _ordered(operator.le, x, y), x, y))
loop("Fc", np.fmax)(lambda x, y: select(is_nan(y) | _ordered(operator.ge, x, y), x, y))
loop("Fc", np.fmin)(lambda x, y: select(is_nan(y) | _ordered(operator.le, x, y), x, y))


@cache
def _numpy_fuses(ufunc: np.ufunc, dtype: np.dtype) -> bool:
    """Whether the installed NumPy's complex product uses a fused multiply-add on this CPU."""
    part = 1 + np.finfo(dtype).eps
    return bool(ufunc(*[np.full(8, complex(part, part), dtype)] * ufunc.nin).real.any())


def _product(ufunc: np.ufunc, x: Value, y: Value) -> Value:
    if not _numpy_fuses(ufunc, x.dtype):
        return x * y
    real, imag = apply("fma", x.real, y.real, -(x.imag * y.imag)), apply("fma", x.real, y.imag, x.imag * y.real)
    return Value.from_parts(real, imag)


loop("Fc", np.multiply)(partial(_product, np.multiply))
loop("Fc", np.square)(lambda z: _product(np.square, z, z))


def _ordered(predicate: Callable[[Value, Value], Value], x: Value, y: Value) -> Value:
    """Compares the real parts, and the imaginary parts if those are equal."""
    by_real = predicate(x.real, y.real) & ~(is_nan(x.imag) | is_nan(y.imag))
    return select(x.real.eq(y.real), predicate(x.imag, y.imag), by_real)


for _ufunc in (np.less, np.less_equal, np.greater, np.greater_equal):
    loop("Fc", _ufunc)(partial(_ordered, COMPARISONS[_ufunc]))


def _smith_terms(z: Value) -> tuple[Value, Value, Value]:
    """Whether the real part is the larger, the smaller part over the larger, and `|z|**2` over the larger."""
    real_is_larger = abs(z.real) >= abs(z.imag)
    major, minor = select(real_is_larger, z.real, z.imag), select(real_is_larger, z.imag, z.real)
    ratio = minor / major
    return real_is_larger, ratio, major + minor * ratio


def scaled_quotient(x: Value, y: Value) -> tuple[Value, Value]:
    """`x / y` as a complex numerator and a real denominator, by Smith's method, which squares nothing."""
    real_is_larger, ratio, scale = _smith_terms(y)
    real = select(real_is_larger, x.real, x.imag) + select(real_is_larger, x.imag, x.real) * ratio
    imag = select(real_is_larger, x.imag, -x.real) + select(real_is_larger, -x.real, x.imag) * ratio
    return Value.from_parts(real, imag), scale


@loop("Fc", np.divide)
def divide(x: Value, y: Value) -> Value:
    numerator, scale = scaled_quotient(x, y)
    nonzero = y.cast(bool)
    factor = select(nonzero, 1.0 / scale, math.inf)
    return select(nonzero, numerator, x).each_part(lambda part: part * factor)


@loop("Fc", np.reciprocal)
def _reciprocal(z: Value) -> Value:
    real_is_larger, ratio, scale = _smith_terms(z)
    return Value.from_parts(select(real_is_larger, 1, ratio) / scale, -select(real_is_larger, ratio, 1) / scale)


@loop("Fc", np.sign)
def _sign(z: Value) -> Value:
    length = hypot(z.real, z.imag)
    along_real = select(is_infinite(z.imag), complex(math.nan, math.nan), Value.from_parts(copysign(1, z.real), 0))
    unbounded = select(is_infinite(z.real), along_real, Value.from_parts(z.real.full(0), copysign(1, z.imag)))
    return select(length.eq(0), 0, select(is_infinite(length), unbounded, z.each_part(lambda part: part / length)))
