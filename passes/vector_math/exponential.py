"""Exponentials, and the functions that are built on them. Each splits e^x into 2^k e^r, with r near zero."""

import math

from ..emit import Val, const, select
from .coefficients import COTH, ERF, ERFC, EXP, EXP2, EXP_PRECISE, LN2
from .floats import (
    Partial,
    Table,
    at_least,
    at_most,
    by_width,
    exact_product,
    exact_sum,
    flip_sign,
    fma,
    format_of,
    magnitude,
    nearest_integer,
    patch_rare,
    polynomial,
    power_of_two,
    row,
    sign_bit,
)


class _Scaling:
    """Multiplies by 2^k, where k is the integer nearest to `x / unit`, so that results underflow gradually.

    The smallest 2^k is below the normal range. So the scale is 2^(k + headroom), and the caller multiplies the other
    factor by `shrink`, which folds into a polynomial's coefficients. Very negative x get a scale of exactly zero, which
    avoids subnormal arithmetic. Only results close to overflow need a slower path.
    """

    def __init__(self, x: Val, unit: float) -> None:
        self._format, self._unit = format_of(x), unit
        self._headroom = self._format.fraction_bits + 3
        self.shrink = 2.0**-self._headroom
        offset = self._format.bias + self._headroom
        self.x = at_least(x, -offset * unit)
        self.k, self._exponent = nearest_integer(self.x, 1 / unit, offset)

    def apply(self, shrunk: Val) -> Val:
        bias, excess = self._format.bias, 2 * self._headroom

        def near_overflow() -> list[Val]:
            scaled = shrunk * power_of_two(self._exponent - excess) * 2.0**excess
            return [select(self.x > (bias + 2) * self._unit, math.inf, scaled)]

        rare = self.x > (bias - self._headroom) * self._unit
        return patch_rare(rare, [shrunk * power_of_two(self._exponent)], near_overflow)[0]

    def apply_to_series(self, r: Val, table: Table) -> Val:
        """2^k (1 + r P(r))."""
        return self.apply(fma(r, polynomial(r, [value * self.shrink for value in row(table, r)]), self.shrink))


def exp(x: Val) -> Val:
    scaling = _Scaling(x, math.log(2))
    high, low = row(LN2, x)
    return scaling.apply_to_series(fma(scaling.k, -low, fma(scaling.k, -high, scaling.x)), EXP)


def exp2(x: Val) -> Val:
    scaling = _Scaling(x, 1)
    return scaling.apply_to_series(scaling.x - scaling.k, EXP2)


def exp_of_sum(x: Val, tail: Val) -> Val:
    """e^(x + tail) for a tiny `tail`. The error before the last rounding is so small that exact results are exact."""
    scaling = _Scaling(x, math.log(2))
    high, low = row(LN2, x)
    r, tail = fma(scaling.k, -high, scaling.x), fma(scaling.k, -low, tail)
    head, lost = exact_sum(const(x.type, 1), r)
    whole = r + tail
    rest = fma(whole * whole, polynomial(whole, row(EXP_PRECISE, x)), lost + tail)
    return scaling.apply((head + rest) * scaling.shrink)


def _expm1_of_twice(x: Val, split_ln2: bool = False) -> tuple[Val, Val]:
    """The numerator and denominator of e^2x - 1, for a normal e^2x, from e^2r - 1 = 2 r / (r coth(r) - r).

    One float of log(2) is enough where the caller's result is insensitive to e^2x once x is large.
    """
    k, exponent = nearest_integer(x, 2 / math.log(2), format_of(x).bias)
    high, low = row(LN2, x)
    r = fma(k, -high / 2, x)
    if split_ln2:
        r = fma(k, -low / 2, r)
    square, scale = r * r, power_of_two(exponent)
    denominator = fma(square, polynomial(square, row(COTH, x)), -r) + 1
    return fma(scale - 1, denominator, scale * (r + r)), denominator


def _saturation(x: Val) -> float:
    """A point beyond which e^-x is lost when added to 1."""
    return by_width(x, 20, 40)


def _near_overflow(x: Val) -> Val:
    return x > (format_of(x).bias - 1) * math.log(2)


def tanh(x: Val) -> Val:
    numerator, denominator = _expm1_of_twice(at_most(magnitude(x), _saturation(x) / 2))
    return flip_sign(numerator / fma(denominator, 2, numerator), sign_bit(x))


def _expm1(x: Val) -> Val:
    numerator, denominator = _expm1_of_twice(x * 0.5, split_ln2=True)
    # Halving loses a subnormal's last bit, and the sum loses a zero's sign.
    return select(magnitude(x) < 2.0**-60, x, numerator / denominator)


def expm1(x: Val) -> Partial:
    return Partial(_expm1(at_least(x, -_saturation(x))), _near_overflow(x))


def sinh(x: Val) -> Partial:
    size = magnitude(x)
    grown = _expm1(size)
    return Partial(flip_sign((grown + grown / (grown + 1)) * 0.5, sign_bit(x)), _near_overflow(size))


def cosh(x: Val) -> Partial:
    size = magnitude(x)
    grown = _expm1(size)
    return Partial(fma(grown * 0.5, grown / (grown + 1), 1), _near_overflow(size))


def erf(x: Val) -> Val:
    """1 - e^-y, where y = -log(erfc |x|) is smooth enough for one polynomial."""
    size = at_most(magnitude(x), by_width(x, 4, 6))
    y = fma(size, polynomial(size, row(ERF, x)), size)
    numerator, denominator = _expm1_of_twice(y * -0.5)
    return flip_sign(magnitude(numerator / denominator), sign_bit(x))


def erfc(x: Val) -> Val:
    size = at_most(magnitude(x), by_width(x, 11, 28))
    envelope = exp_of_sum(*exact_product(-size, size)) / fma(size, 2, 1)
    t = size / (size + 3)
    upper_tail = fma(envelope, t * polynomial(fma(t, 2, -1), row(ERFC, x)), envelope)
    return select(x < 0, 2 - upper_tail, upper_tail)
