"""Formulas that `grad` differentiates in place of the ufunc loops that work on bits or by special cases.

A special case gives the right value but the wrong derivative. For example, the loop of `x % y` selects a constant where
the remainder is zero.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...tracing.value import Value, apply, conform, select
from .complex_functions import integer_power
from .complex_loops import divide
from .float_loops import hypot, is_finite
from .kernels import LOOPS, SURROGATES, known, power_by_squaring, stop_gradient

_pair = Value.from_parts
_exp, _log, _sin, _cos, _sinh, _cosh = (partial(apply, name) for name in ("exp", "log", "sin", "cos", "sinh", "cosh"))


def _zero(x: Value) -> Value:
    return x.full(0)


def _remainder(x: Value, y: Value) -> Value:
    return x - stop_gradient(LOOPS[np.floor_divide, "f"](x, y)) * y


def _power(x: Value, y: Value) -> Value | None:
    return apply("pow", x, y) if known(y) is None else None


def _log_of_sum(exp: str, log: str, x: Value, y: Value) -> Value:
    x, y = conform(x, y)
    highest = apply("max", x, y)
    shift = stop_gradient(highest)
    return select(is_finite(highest), apply(log, apply(exp, x - shift) + apply(exp, y - shift)), highest)


def _times_power_of_two(x: Value, times: Value) -> Value:
    """`x * 2**times`, in two steps, since `2**times` alone may overflow or underflow."""
    half = times >> 1
    first, second = (LOOPS[np.ldexp, "f"](Value.constant(1, x.dtype), each) for each in (half, times - half))
    return x * stop_gradient(first) * stop_gradient(second)


def _frexp(x: Value) -> tuple[Value, None]:
    return _times_power_of_two(x, -LOOPS[np.frexp, "f"](x)[1]), None


def _expit(x: Value) -> Value:
    small = _exp(select(x < 0, x, -x))
    # Each branch leaves out its limit (0 or 1), so that the derivative stays accurate for large `abs(x)`.
    return select(x < 0, small / (1 + small), -small / (1 + small))


_ON_FLOATS: dict[str, Callable[..., Any]] = {
    "sign": _zero,
    "spacing": _zero,
    "nextafter": lambda x, y: x,
    "modf": lambda x: (x, None),
    "remainder": _remainder,
    "divmod": lambda x, y: (None, _remainder(x, y)),
    "power": _power,
    "logaddexp": partial(_log_of_sum, "exp", "log"),
    "logaddexp2": partial(_log_of_sum, "exp2", "log2"),
    "ldexp": _times_power_of_two,
    "frexp": _frexp,
    "expit": _expit,
    "xlogy": lambda x, y: x * _log(select(x.eq(0) & y.eq(0), 1, y)),
}


def _times_i(z: Value) -> Value:
    return _pair(-z.imag, z.real)


def _exponential(z: Value) -> Value:
    return _pair(_exp(z.real) * _cos(z.imag), _exp(z.real) * _sin(z.imag))


def _logarithm(z: Value) -> Value:
    return _pair(_log(hypot(z.real, z.imag)), apply("atan2", z.imag, z.real))


def _root(z: Value) -> Value:
    return _exponential(_logarithm(z) * 0.5)


def _hyperbolic_sine(z: Value) -> Value:
    return _pair(_sinh(z.real) * _cos(z.imag), _cosh(z.real) * _sin(z.imag))


def _hyperbolic_cosine(z: Value) -> Value:
    return _pair(_cosh(z.real) * _cos(z.imag), _sinh(z.real) * _sin(z.imag))


def _hyperbolic_tangent(z: Value) -> Value:
    is_left = z.real < 0
    small = _exponential(select(is_left, z, -z) * 2)
    distance = divide(small * 2, small + 1)
    return select(is_left, distance, -distance)


def _one_minus_and_plus(z: Value) -> tuple[Value, Value]:
    """`1 - z` and `1 + z`, on the side of a branch cut that the sign of a zero gives."""
    return _pair(1 - z.real, -z.imag), _pair(1 + z.real, z.imag)


def _arcsine(z: Value) -> Value:
    """Kahan's formula, which has no cancellation."""
    below, above = map(_root, _one_minus_and_plus(z))
    real = apply("atan2", z.real, below.real * above.real - below.imag * above.imag)
    return _pair(real, apply("asinh", below.real * above.imag - below.imag * above.real))


def _arccosh(z: Value) -> Value:
    return _logarithm(z + _root(_pair(z.real - 1, z.imag)) * _root(_pair(z.real + 1, z.imag)))


def _arctanh(z: Value) -> Value:
    below, above = map(_logarithm, _one_minus_and_plus(z))
    return (above - below) * 0.5


def _complex_power(x: Value, y: Value) -> Value:
    exponent = known(y)
    if exponent is not None and exponent.imag == 0 and exponent.real in range(100):
        return power_by_squaring(x, int(exponent.real), operator.mul) if exponent else _zero(x)
    # The logarithm has no derivative at zero. There, exponents of 0, or of 1 and more, use an integer power's.
    is_at_zero = ~x.cast(bool) & ((y.real >= 1) | ~y.cast(bool))
    x, count = conform(x, apply("min", apply("ceil", y.real), 99))
    return select(is_at_zero, integer_power(x, count), _exponential(y * _logarithm(x)))


_ON_COMPLEX: dict[str, Callable[..., Any]] = {
    "sqrt": _root,
    "exp": _exponential,
    "log": _logarithm,
    "log2": lambda z: _logarithm(z) * math.log2(math.e),
    "log10": lambda z: _logarithm(z) * math.log10(math.e),
    "power": _complex_power,
    "float_power": _complex_power,
    "sinh": _hyperbolic_sine,
    "cosh": _hyperbolic_cosine,
    "tanh": _hyperbolic_tangent,
    "sin": lambda z: -_times_i(_hyperbolic_sine(_times_i(z))),
    "cos": lambda z: _hyperbolic_cosine(_times_i(z)),
    "tan": lambda z: -_times_i(_hyperbolic_tangent(_times_i(z))),
    "arcsin": _arcsine,
    "arccos": lambda z: -_arcsine(z),
    "arctan": lambda z: -_times_i(_arctanh(_times_i(z))),
    "arcsinh": lambda z: -_times_i(_arcsine(_times_i(z))),
    "arccosh": _arccosh,
    "arctanh": _arctanh,
}

SURROGATES.update({(name, "f"): formula for name, formula in _ON_FLOATS.items()})
SURROGATES.update({(name, "c"): formula for name, formula in _ON_COMPLEX.items()})
