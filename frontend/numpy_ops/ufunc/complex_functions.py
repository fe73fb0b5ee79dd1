"""Transcendental functions of complex128, with C's branch cuts and special values, and no intermediate overflow."""

import math
import operator
from collections.abc import Callable
from functools import partial

import numpy as np

from ...tracing.value import Value, apply, conform, select
from .complex_loops import divide
from .float_loops import copysign, hypot, is_finite, is_infinite, is_nan
from .kernels import known, loop, power_by_squaring, run_loop

_pair = Value.from_parts
_sin, _cos, _exp, _log, _atan2 = (partial(apply, name) for name in ("sin", "cos", "exp", "log", "atan2"))

_LOG_2 = math.log(2)
# Above this, the square of a part may overflow though the result does not.
_HUGE = 2.0**500
# Above this, `exp` of the real part may overflow though the result does not.
_MAX_EXP_ARGUMENT = 700.0
# NumPy computes a power by multiplications if the exponent is an integer of smaller magnitude than this.
_INTEGER_POWER_LIMIT = 100


def _either_exceeds(z: Value, bound: float) -> Value:
    return (abs(z.real) > bound) | (abs(z.imag) > bound)


def _by_magnitude(z: Value, if_huge: float, if_tiny: float, otherwise: float) -> Value:
    ordinary = select(_either_exceeds(z, 1 / _HUGE), Value.constant(otherwise), if_tiny)
    return select(_either_exceeds(z, _HUGE), if_huge, ordinary)


def _scaled(z: Value, factor: Value | float) -> Value:
    return z.each_part(lambda part: part * factor)


@loop("c", np.sqrt)
def _sqrt(z: Value) -> Value:
    w = _scaled(z, _by_magnitude(z, 2.0**-2, 2.0**108, 1.0))
    major = apply("sqrt", (abs(w.real) + hypot(w.real, w.imag)) * 0.5) * _by_magnitude(z, 2.0, 2.0**-54, 1.0)
    minor = select(major.eq(0), 0, abs(z.imag) / (2 * major))
    root = select(z.real < 0, _pair(minor, copysign(major, z.imag)), _pair(major, copysign(minor, z.imag)))
    return select(is_infinite(z.imag), _pair(abs(z.imag), z.imag), root)


def _log_magnitude(z: Value) -> Value:
    w = _scaled(z, _by_magnitude(z, 0.5, 2.0**54, 1.0))
    return _log(hypot(w.real, w.imag)) + _by_magnitude(z, _LOG_2, -54 * _LOG_2, 0.0)


@loop("c", np.log)
def _logarithm(z: Value) -> Value:
    major, minor = (apply(name, abs(z.real), abs(z.imag)) for name in ("max", "min"))
    near_one = 0.5 * apply("log1p", (major - 1) * (major + 1) + minor * minor)
    return _pair(select((major > 0.5) & (major < 2), near_one, _log_magnitude(z)), _atan2(z.imag, z.real))


loop("c", np.log2)(lambda z: _scaled(_logarithm(z), math.log2(math.e)))
loop("c", np.log10)(lambda z: _scaled(_logarithm(z), math.log10(math.e)))
loop("Fc", np.log1p)(lambda z: _pair(_log(hypot(z.real + 1, z.imag)), _atan2(z.imag, z.real + 1)))


def _times_cube(z: Value, is_large: Value, factor: Value) -> Value:
    """Multiplies `z` by `factor**3` where `is_large`. There `z` holds only `factor`, an exponential's fourth root."""
    factor = select(is_large, factor, 1)
    return _scaled(_scaled(_scaled(z, factor), factor), factor)


@loop("c", np.exp)
def _exponential(z: Value) -> Value:
    x, y = z.real, z.imag
    is_large = x > _MAX_EXP_ARGUMENT
    growth = _exp(select(is_large, x * 0.25, x))
    w = _times_cube(_scaled(_pair(_cos(y), _sin(y)), growth), is_large, growth)
    w = _pair(w.real, select(y.eq(0), y, w.imag))
    unbounded = select(x > 0, _pair(x, math.nan), _pair(x.full(0), copysign(0, y)))
    return select(is_infinite(x) & ~is_finite(y), unbounded, w)


loop("Fc", np.exp2)(lambda z: run_loop(np.exp, _scaled(z, _LOG_2)))


@loop("Fc", np.expm1)
def _expm1(z: Value) -> Value:
    half = _sin(z.imag * 0.5)
    return _pair(apply("expm1", z.real) * _cos(z.imag) - 2 * half * half, _exp(z.real) * _sin(z.imag))


def _hyperbolic(z: Value, odd: bool) -> Value:
    """`sinh` if `odd`, else `cosh`."""
    x, y = z.real, z.imag
    is_large, growth = abs(x) > _MAX_EXP_ARGUMENT, _exp(abs(x) * 0.25)
    sinh = select(is_large, copysign(growth * 0.5, x), apply("sinh", x))
    cosh = select(is_large, growth * 0.5, apply("cosh", x))
    first, second = (sinh, cosh) if odd else (cosh, sinh)
    w = _times_cube(_pair(first * _cos(y), second * _sin(y)), is_large, growth)
    no_angle = ~is_finite(y)
    real = select(no_angle & is_infinite(x), math.inf, w.real)
    if odd:
        return _pair(select(no_angle & x.eq(0), x, real), select(y.eq(0), y, w.imag))
    return _pair(real, select(y.eq(0), y * copysign(1, x), select(no_angle & x.eq(0), 0, w.imag)))


def _tanh(z: Value) -> Value:
    x, y = z.real, z.imag
    sinh, sin, cos = apply("sinh", x), _sin(y), _cos(y)
    scale = sinh * sinh + cos * cos
    flat = _pair(copysign(1, x), select(is_finite(y), 4 * sin * cos * _exp(-2 * abs(x)), copysign(0, y)))
    saturated = (abs(x) > 40) & (is_finite(y) | is_infinite(x))
    w = select(saturated, flat, _pair(sinh * apply("cosh", x) / scale, sin * cos / scale))
    return _pair(select(x.eq(0), x, w.real), select(y.eq(0), y, w.imag))


def _arcsin_arccos_parts(z: Value) -> tuple[Value, Value, Value]:
    """The real parts of `asin` and `acos`, and the imaginary part of `asin`, by Kahan's formulas."""
    x, y = z.real, z.imag
    below, above = _sqrt(_pair(1 - x, -y)), _sqrt(_pair(1 + x, y))
    huge = _either_exceeds(z, _HUGE)
    sine = _atan2(x, select(huge, abs(y), below.real * above.real - below.imag * above.imag))
    cosine = select(huge, _atan2(abs(y), x), 2 * _atan2(below.real, above.real))
    height = select(huge, _log_magnitude(z) + _LOG_2, apply("asinh", below.real * above.imag - below.imag * above.real))
    return select(x.eq(0), x, sine), select(x.eq(0), math.pi / 2, cosine), copysign(height, y)


def _arcsin(z: Value) -> Value:
    real, _, imag = _arcsin_arccos_parts(z)
    return _pair(real, imag)


@loop("c", np.arccos)
def _arccos(z: Value) -> Value:
    _, real, imag = _arcsin_arccos_parts(z)
    return _pair(real, -imag)


@loop("c", np.arccosh)
def _arccosh(z: Value) -> Value:
    _, angle, height = _arcsin_arccos_parts(z)
    return _pair(abs(height), copysign(angle, z.imag))


def _arctanh(z: Value) -> Value:
    x, y = abs(z.real), z.imag
    real = 0.25 * apply("log1p", 4 * x / ((1 - x) * (1 - x) + y * y))
    real = select(x.eq(1) & (abs(y) < 1 / _HUGE), 0.5 * (_LOG_2 - _log(abs(y))), real)
    imag = 0.5 * _atan2(2 * y, (1 - x) * (1 + x) - y * y)
    half = hypot(x * 0.5, y * 0.5)
    far_real = select(is_infinite(half), 0, x * 0.25 / half / half)
    far = _pair(far_real, select(is_nan(y) | is_nan(half), math.nan, copysign(math.pi / 2, y)))
    w = select(_either_exceeds(z, _HUGE), far, _pair(real, imag))
    return _pair(copysign(select(x.eq(0), 0, w.real), z.real), w.imag)


def _mirrored(function: Callable[[Value], Value], z: Value) -> Value:
    """`function(iz) / i`, for an odd function that is real on the real axis."""
    w = function(_pair(z.imag, z.real))
    return _pair(w.imag, w.real)


_ODD: list[tuple[np.ufunc, np.ufunc, Callable[[Value], Value]]] = [
    (np.sinh, np.sin, partial(_hyperbolic, odd=True)),
    (np.tanh, np.tan, _tanh),
    (np.arcsin, np.arcsinh, _arcsin),
    (np.arctanh, np.arctan, _arctanh),
]
for _ufunc, _twin, _function in _ODD:
    loop("c", _ufunc)(_function)
    loop("c", _twin)(partial(_mirrored, _function))

loop("c", np.cosh)(partial(_hyperbolic, odd=False))
loop("c", np.cos)(lambda z: _hyperbolic(_pair(-z.imag, z.real), odd=False))


def power_by_bits(x: Value, count: Value) -> Value:
    """Like `ascending_power`, for a `count` up to `_INTEGER_POWER_LIMIT` that is a float known only at run time."""
    bits, result = count.cast(np.int64), x.full(1)
    for bit in range(_INTEGER_POWER_LIMIT.bit_length()):
        result, x = select((bits & (1 << bit)).ne(0), result * x, result), x * x
    return result


def integer_power(x: Value, n: Value) -> Value:
    """`x**n` by repeated squaring, for a real `n` that is an integer below `_INTEGER_POWER_LIMIT` in magnitude."""
    result = power_by_bits(x, abs(n))
    result = select(n < 0, divide(x.full(1), result), result)
    return select(n.eq(1), x, select(n.eq(2), x * x, select(n.eq(3), x * x * x, result)))


@loop("c", np.power, np.float_power)
def _power(x: Value, y: Value) -> Value:
    exponent = known(y)
    if exponent in (1, 2, 3):
        result = power_by_squaring(x, int(exponent.real), operator.mul)
    elif exponent in range(1 - _INTEGER_POWER_LIMIT, _INTEGER_POWER_LIMIT):
        result = ascending_power(x, abs(int(exponent.real)))
        result = divide(x.full(1), result) if exponent.real < 0 else result
    else:
        x, y = conform(x, y)
        result = _exponential(y * _logarithm(x))
        if exponent is None:
            whole = y.imag.eq(0) & apply("trunc", y.real).eq(y.real) & (abs(y.real) < _INTEGER_POWER_LIMIT)
            result = select(whole, integer_power(x, y.real), result)
    of_zero = select(y.real > 0, y.full(0), complex(math.nan, math.nan))
    return select(y.cast(bool), select(x.cast(bool), result, of_zero), 1)


def ascending_power(x: Value, count: int) -> Value:
    """`x**count` by squaring. It starts from 1 and multiplies the lowest powers first, as NumPy and Python do."""
    result = x.full(1)
    for bit in range(count.bit_length()):
        result, x = result * x if count >> bit & 1 else result, x * x
    return result
