"""`math.gamma` and `math.lgamma`. CPython has its own, so these take the same steps, to round in the same way.

Both rest on Lanczos's approximation with 13 terms, as a ratio of two polynomials.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from ...tracing import Number, checks, control
from ...tracing.value import Value, apply, select
from ..argument_types import PyFloat, Scalar
from ..table import implements
from ..ufunc.float_loops import is_finite, libm_power
from ..ufunc.kernels import with_derivative_of
from ..ufunc.special_functions import gammaln, polynomial
from .builtins import float_value

_G = 6.024680040776729583740234375
_NUMERATOR = (
    23531376880.410759688572007674451636754734846804940,
    42919803642.649098768957899047001988850926355848959,
    35711959237.355668049440185451547166705960488635843,
    17921034426.037209699919755754458931112671403265390,
    6039542586.3520280050642916443072979210699388420708,
    1439720407.3117216736632230727949123939715485786772,
    248874557.86205415651146038641322942321632125127801,
    31426415.585400194380614231628318205362874684987640,
    2876370.6289353724412254090516208496135991145378768,
    186056.26539522349504029498971604569928220784236328,
    8071.6720023658162106380029022722506138218516325024,
    210.82427775157934587250973392071336271166969580291,
    2.5066282746310002701649081771338373386264310793408,
)
# x (x + 1) ... (x + 11)
_DENOMINATOR = np.poly(-np.arange(12))[::-1].tolist()
_FACTORIALS = [float(math.factorial(k)) for k in range(23)]
_TINY = 1e-20
# From here on, the power in `gamma` is split so that it does not overflow. Beyond the second, the result does.
_SPLIT_POWER, _OUT_OF_RANGE = 140, 200


def _libm(name: str, x: Value) -> Value:
    return apply(name, x, libm=True)


def _either(condition: Value, then: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
    chosen = control.branch(Number.of(condition), lambda: [Number.of(then())], lambda: [Number.of(otherwise())])
    assert chosen is not None
    return float_value(chosen[0])


def _lanczos_sum(x: Value) -> Value:
    def in_reciprocals(coefficients: list[float]) -> Value:
        return functools.reduce(lambda total, term: total / x + term, coefficients[1:], x.full(coefficients[0]))

    return _either(
        x < 5,
        lambda: polynomial(x, _NUMERATOR) / polynomial(x, _DENOMINATOR),
        lambda: in_reciprocals([*_NUMERATOR]) / in_reciprocals(_DENOMINATOR),
    )


def _sin_pi(x: Value) -> Value:
    """Of a positive x, from the nearest multiple of a half."""
    y = apply("rem", x, 2.0)
    halves = apply("floor", y * 2 + 0.5)
    angle = select(halves.eq(2), 1 - y, y - halves * 0.5) * math.pi
    return select(halves.eq(1), _libm("cos", angle), select(halves.eq(3), -_libm("cos", angle), _libm("sin", angle)))


def _argument(x: Scalar) -> tuple[Value, Value]:
    """The number, and whether it is whole."""
    value = float_value(x)
    is_whole = apply("floor", value).eq(value)
    checks.require(is_finite(value), "the gamma function of a number that is not finite")
    checks.require(~is_whole | (value > 0), lambda: ValueError("math domain error"))
    return value, is_whole


def _result(value: Value, formula: Callable[[], Value]) -> PyFloat:
    checks.require(is_finite(value), lambda: OverflowError("math range error"))
    return Number.of(with_derivative_of(value, formula))


@implements(math.lgamma)
def _lgamma(x: Scalar, /) -> PyFloat:
    (value, is_whole), size = _argument(x), abs(float_value(x))
    found = _libm("log", _lanczos_sum(size)) - _G + (size - 0.5) * (_libm("log", size + _G - 0.5) - 1)

    def unusual() -> Value:
        reflected = math.log(math.pi) - _libm("log", abs(_sin_pi(size))) - _libm("log", size) - found
        return select(size < _TINY, -_libm("log", size), reflected)

    result = select(is_whole & (value <= 2), 0, _either(value < _TINY, unusual, lambda: found))
    return _result(result, lambda: gammaln(value))


@implements(math.gamma)
def _gamma(x: Scalar, /) -> PyFloat:
    (value, is_whole), size = _argument(x), abs(float_value(x))
    checks.require(size <= _OUT_OF_RANGE, "the gamma function of so large a number")
    shifted, lanczos, is_split = size + (_G - 0.5), _lanczos_sum(size), size >= _SPLIT_POWER
    # The relative effect of the rounding in `shifted`.
    error = select(size > _G - 0.5, shifted - size - (_G - 0.5), shifted - (_G - 0.5) - size) * _G / shifted
    power, growth = libm_power(shifted, select(is_split, size / 2 - 0.25, size - 0.5)), _libm("exp", shifted)
    again = select(is_split, power, 1)

    def positive() -> Value:
        ratio = lanczos / growth
        return (ratio + error * ratio) * power * again

    def negative() -> Value:
        ratio = -math.pi / _sin_pi(size) / size * growth / lanczos
        return (ratio - error * ratio) / power / again

    last = len(_FACTORIALS)
    factorial = Value.constant(_FACTORIALS).gather(apply("min", apply("max", size, 1), last).cast(np.int64) - 1)
    result = select(size < _TINY, 1 / value, _either(value < 0, negative, positive))
    result = select(is_whole & (value <= last), factorial, result)
    return _result(result, lambda: apply("copysign", apply("exp", gammaln(value)), result))
