"""Bessel functions of `float64` values and of order 0 or 1, as vector code like that of `special_functions.py`."""

import math

from ...tracing.value import Value, apply, select
from . import special_coefficients as fits
from .special_functions import polynomial

_SERIES_END = 8
_K_SERIES_END = 2


def _fit(name: str, order: int, x: Value) -> Value:
    return polynomial(x, getattr(fits, name.replace("#", str(order))))


def _odd(order: int, x: Value, positive: Value) -> Value:
    return select(x < 0, -positive, positive) if order else positive


def _i_series(order: int, x: Value, terms: int) -> Value:
    total = polynomial(x * x * 0.25, [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(terms)])
    return total * (x * 0.5) if order else total


def i(order: int, x: Value, is_scaled: bool = False) -> Value:
    """Scaled, it is divided by exp(|x|)."""
    size = abs(x)
    small, large = _i_series(order, x, 24), _odd(order, x, _fit("I#", order, 16 / size - 1) / apply("sqrt", size))
    if is_scaled:
        return select(size <= _SERIES_END, apply("exp", -size) * small, large)
    return select(size <= _SERIES_END, small, apply("exp", size) * large)


def k(order: int, x: Value, is_scaled: bool = False) -> Value:
    """Scaled, it is multiplied by exp(x)."""
    logarithmic, regular = apply("log", x) * _i_series(order, x, 13), _fit("K#", order, x * x)
    small = select(x.eq(0), math.inf, regular / x + logarithmic if order else regular - logarithmic)
    large = _fit("K#_TAIL", order, 4 / x - 1) / apply("sqrt", x)
    if is_scaled:
        return select(x <= _K_SERIES_END, apply("exp", x) * small, large)
    return select(x <= _K_SERIES_END, small, apply("exp", -x) * large)


def _waves(order: int, x: Value) -> tuple[Value, Value]:
    """j and y for a large positive x, in Hankel's form."""
    t, cosine, sine = 128 / (x * x) - 1, apply("cos", x), apply("sin", x)
    p, q, scale = _fit("J#_P", order, t), _fit("J#_Q", order, t) / x, apply("sqrt", x) * math.sqrt(math.pi)
    cosine, sine = (sine - cosine, -(cosine + sine)) if order else (cosine + sine, sine - cosine)
    return (p * cosine - q * sine) / scale, (p * sine + q * cosine) / scale


def _small_j(order: int, x: Value) -> Value:
    total = 1 + x * x * _fit("J#", order, x * x * (1 / 32) - 1)
    return total * (x * 0.5) if order else total


def j(order: int, x: Value) -> Value:
    return select(abs(x) <= _SERIES_END, _small_j(order, x), _odd(order, x, _waves(order, abs(x))[0]))


def y(order: int, x: Value) -> Value:
    logarithmic, regular = apply("log", x) * _small_j(order, x), _fit("Y#", order, x * x * (1 / 32) - 1)
    small = (logarithmic - 1 / x) * (2 / math.pi) + x * regular if order else logarithmic * (2 / math.pi) + regular
    return select(x <= _SERIES_END, select(x.eq(0), -math.inf, small), _waves(order, x)[1])
