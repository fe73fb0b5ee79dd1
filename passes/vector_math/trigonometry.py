"""The circular functions and their inverses."""

import math

from ..emit import Val, const, op, select
from .coefficients import ASIN, ATAN, COS, PI, SIN, SIN_WIDE
from .floats import (
    Partial,
    at_most,
    by_width,
    flip_sign,
    fma,
    format_of,
    magnitude,
    nearest_integer,
    odd_polynomial,
    polynomial,
    row,
    sign_bit,
    to_bits,
)


def _reduce(x: Val, fraction_of_pi: float) -> tuple[Val, Val]:
    """r and the low bits of k, where x = k step + r. The terms of pi are positive, so a zero keeps its sign."""
    k, count = nearest_integer(x, 1 / (math.pi * fraction_of_pi))
    for term in row(PI, x):
        x = fma(k, -term * fraction_of_pi, x)
    return x, count


def _too_large_to_reduce(x: Val) -> Val:
    return magnitude(x) > by_width(x, 2**17, 2**40)


def _bit_as_sign(count: Val, bit: int) -> Val:
    top = format_of(count).bits - 1
    return (count << top - bit) & (1 << top)


def sin(x: Val) -> Partial:
    r, half_turns = _reduce(x, 1)
    # Rounding must not take the result past 1, out of the domain of asin or of sqrt(1 - s s).
    size = at_most(odd_polynomial(magnitude(r), r * r, SIN_WIDE), 1)
    return Partial(flip_sign(size, sign_bit(r) ^ _bit_as_sign(half_turns, 0)), _too_large_to_reduce(x))


def _in_quadrant(x: Val) -> tuple[Val, Val, Val]:
    """sin(r), cos(r), and the low bits of the number of quarter turns from r to x."""
    r, quarter_turns = _reduce(x, 0.5)
    square = r * r
    return odd_polynomial(r, square, SIN), fma(square, polynomial(square, row(COS, r)), 1), quarter_turns


def cos(x: Val) -> Partial:
    sine, cosine, quarter_turns = _in_quadrant(x)
    unsigned = select(_bit_as_sign(quarter_turns, 0) < 0, sine, cosine)
    return Partial(flip_sign(unsigned, _bit_as_sign(quarter_turns + 1, 1)), _too_large_to_reduce(x))


def tan(x: Val) -> Partial:
    sine, cosine, quarter_turns = _in_quadrant(magnitude(x))
    odd_sign = _bit_as_sign(quarter_turns, 0)
    odd = odd_sign < 0
    ratio = select(odd, cosine, sine) / select(odd, sine, cosine)
    return Partial(flip_sign(ratio, odd_sign ^ sign_bit(x)), _too_large_to_reduce(x))


def _fold_at_half(size: Val) -> tuple[Val, Val, Val]:
    """Whether `size` is above 1/2, and z and sqrt(z) for asin(size) = pi/2 - 2 asin(sqrt(z)); z is size^2 below."""
    folded = fma(size, -0.5, 0.5)
    return size > 0.5, at_most(folded, size * size), op("math.sqrt", [folded])


def _offset_asin(offset: Val, s: Val, z: Val) -> Val:
    """offset + c asin(sqrt(z)), given s = c sqrt(z)."""
    return fma(s * z, polynomial(z, row(ASIN, z)), offset + s)


def asin(x: Val) -> Val:
    size = magnitude(x)
    steep, z, root = _fold_at_half(size)
    offset = select(steep, const(x.type, math.pi / 2), 0)
    return flip_sign(_offset_asin(offset, select(steep, root * -2, size), z), sign_bit(x))


def acos(x: Val) -> Val:
    steep, z, root = _fold_at_half(magnitude(x))
    offset = select(steep, select(x < 0, const(x.type, math.pi), 0), math.pi / 2)
    return _offset_asin(offset, select(steep, flip_sign(root + root, sign_bit(x)), -x), z)


def _first_quadrant_angle(rise: Val, run: Val) -> Val:
    steep = rise > run
    slope = select(steep, run, rise) / select(steep, rise, run)
    angle = odd_polynomial(slope, slope * slope, ATAN)
    return select(steep, math.pi / 2 - angle, angle)


def atan(x: Val) -> Val:
    return flip_sign(_first_quadrant_angle(magnitude(x), const(x.type, 1)), sign_bit(x))


def atan2(y: Val, x: Val) -> Val:
    rise, run = magnitude(y), magnitude(x)
    # Two zeros and two infinities have no quotient.
    angle = select(rise.eq(run), select(rise.eq(0), rise, math.pi / 4), _first_quadrant_angle(rise, run))
    return flip_sign(select(to_bits(x) < 0, math.pi - angle, angle), sign_bit(y))
