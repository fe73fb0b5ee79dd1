"""Results that Python rounds only once, though they take several operations on floats."""

import functools
import math
import operator
from functools import partial

import numpy as np

from ....dialects.types import INT64
from ...tracing.value import Value, apply, select
from ..ufunc.float_loops import copysign, is_finite
from ..ufunc.lengths import as_length

_FRACTION_BITS = 52
_EXPONENT_BIAS = 1023
# The size of one digit of a long division. Two of them hold more bits than a float, and each is easy to estimate.
_DIGIT_BITS = 29


def _halves(x: Value) -> tuple[Value, Value]:
    """Two floats of 26 bits that add up to `x`."""
    spread = x * (2.0**27 + 1)
    high = spread - (spread - x)
    return high, x - high


def exact_product(x: Value, y: Value) -> tuple[Value, Value]:
    """The rounded product, and what the rounding lost, by Dekker's method."""
    product, (a, b), (c, d) = x * y, _halves(x), _halves(y)
    return product, a * c - product + a * d + b * c + b * d


def rounded_hypot(*sides: Value) -> Value:
    """The length of a vector of `float64`. One step of Newton's method on the exact sum of squares corrects it."""
    lengths = [abs(side) for side in sides]
    longest = functools.reduce(partial(apply, "max"), lengths)
    scale = select(longest > 2.0**300, 2.0**-600, select(longest < 2.0**-300, 2.0**700, Value.constant(1.0)))
    (total, lost), *others = [exact_product(scaled, scaled) for scaled in (length * scale for length in lengths)]
    for square, error in others:
        before, total = total, total + square
        added = total - before
        lost = lost + error + ((before - (total - added)) + (square - added))
    root = apply("sqrt", total)
    square, error = exact_product(root, root)
    corrected = (root + (total - square - error + lost) / (root + root)) / scale
    is_infinite = functools.reduce(operator.or_, (length.eq(math.inf) for length in lengths))
    result = select(is_finite(root) & root.ne(0), corrected, select(is_infinite, math.inf, root))
    return as_length(result, sides)


def _normalised(n: Value) -> tuple[Value, Value]:
    """`n` shifted left until it fills an `int64`, and the shift."""
    exponent = (abs(n.cast(np.float64)).bitcast(INT64) >> _FRACTION_BITS) - _EXPONENT_BIAS
    shift = apply("min", apply("max", 62 - exponent, 0), 62)
    return n << shift, shift


def rounded_quotient(a: Value, b: Value) -> Value:
    """`a / b` for any `int64`s with `b != 0`, correctly rounded.

    It is a long division whose digits are estimated in floats. Each remainder is smaller than the divisor, so it is
    exact though the products wrap. The last one adds a sticky bit to the quotient, whose conversion then rounds.
    """
    (rest, a_shift), (divisor, b_shift) = _normalised(a), _normalised(b)
    factor, quotient = 2.0**_DIGIT_BITS / divisor.cast(np.float64), Value.constant(0, INT64)
    for _ in range(2):
        digit = apply("rint", rest.cast(np.float64) * factor).cast(INT64)
        rest, quotient = (rest << _DIGIT_BITS) - digit * divisor, (quotient << _DIGIT_BITS) + digit
    sticky = select(rest.eq(0), 0, ((rest ^ divisor) >> 63) | 1)
    exponent = b_shift - a_shift + (_EXPONENT_BIAS - 2 * _DIGIT_BITS - 1)
    scaled = (quotient * 2 + sticky).cast(np.float64) * (exponent << _FRACTION_BITS).bitcast(np.float64)
    return copysign(scaled, (a ^ b).cast(np.float64))
