"""Logarithms and powers. With x = 2^k (1 + f) and s = f / (2 + f), log(1 + f) is a short odd series in s."""

import math

from ..emit import Val, const, op, select
from .coefficients import LN2, LOG, LOG10_2, LOG_PRECISE, TWO_THIRDS
from .exponential import exp_of_sum
from .floats import (
    Partial,
    exact_product,
    exact_sum,
    flip_sign,
    fma,
    format_of,
    from_bits,
    magnitude,
    patch_rare,
    polynomial,
    power_of_two,
    row,
    sign_bit,
    to_bits,
)


def _split_normal(x: Val, exponent_bias: Val) -> tuple[Val, Val, Val]:
    """k, the biased bits of k, and m, where x = 2^k m and m lies between sqrt(1/2) and sqrt(2)."""
    _, fraction_bits, bias = format_of(x)
    one = bias << fraction_bits
    carry = round((2 - math.sqrt(2)) * 2**fraction_bits)
    moved = to_bits(x) + carry
    exponent = op("arith.shrui", [moved, moved.lift(fraction_bits)])
    # An integer written into the fraction of 2^fraction_bits is added to it. AVX2 cannot convert 64-bit integers.
    k = from_bits(exponent | (bias + fraction_bits << fraction_bits)) - exponent_bias
    return k, exponent, from_bits((moved & (1 << fraction_bits) - 1) + (one - carry))


def _exponent_bias(x: Val) -> Val:
    return const(x.type, 2 ** format_of(x).fraction_bits + format_of(x).bias)


def _split(x: Val) -> tuple[Val, Val]:
    """k and m for any x. Where log(x) is infinite or NaN, k is that and m is finite."""
    fraction_bits = format_of(x).fraction_bits
    least_normal, usual_bias = 1 << fraction_bits, _exponent_bias(x)
    rare = (to_bits(x) + least_normal) < 2 * least_normal

    def unusual() -> list[Val]:
        finite = select(x < math.inf, usual_bias + fraction_bits, -x)
        return [x * 2.0**fraction_bits, select(x.eq(0), math.inf, select(x < 0, math.nan, finite))]

    k, _, m = _split_normal(*patch_rare(rare, [x, usual_bias], unusual))
    return k, m


def _log_near_one(f: Val, two_plus_f: Val) -> Val:
    """log(1 + f). Writing 2 s as f - s f keeps the rounding of s out of the leading term."""
    s = f / two_plus_f
    square = s * s
    return fma(s, fma(square, polynomial(square, row(LOG, f)), -f), f)


def _log_parts(x: Val) -> tuple[Val, Val]:
    k, m = _split(x)
    return k, _log_near_one(m - 1, m + 1)


def log(x: Val) -> Val:
    k, rest = _log_parts(x)
    high, low = row(LN2, x)
    # A float32's `low` is too small to matter, and being negative it would turn an infinite k into NaN.
    return fma(k, high, fma(k, low, rest) if format_of(x).bits == 64 else rest)


def log2(x: Val) -> Val:
    k, rest = _log_parts(x)
    return fma(rest, math.log2(math.e), k)


def log10(x: Val) -> Val:
    k, rest = _log_parts(x)
    high, low = row(LOG10_2, x)
    return fma(k, high, fma(rest, math.log10(math.e), k * low))


def log1p(x: Val) -> Partial:
    bias = format_of(x).bias
    k, exponent, _ = _split_normal(x + 1, _exponent_bias(x))
    scale = power_of_two(2 * bias - exponent)
    f = fma(x, scale, scale - 1)
    result = fma(k, row(LN2, x)[0], _log_near_one(f, f + 2))
    return Partial(op("math.copysign", [result, x]), (x <= -1) | (x > 2.0 ** (bias - 1)))


def _log_as_sum(x: Val) -> tuple[Val, Val]:
    """log(x) with about 12 more bits than a float has: a power's exponent magnifies the error up to 745 times."""
    k, m = _split(x)
    f, inverse = m - 1, 1 / (m + 1)
    s = f * inverse
    s_tail = fma(-s, f, fma(s, -2, f)) * inverse
    square, square_tail = exact_product(s, s)
    cube, cube_tail = exact_product(square, s)

    high, low = row(TWO_THIRDS, x)
    factor, factor_tail = exact_sum(const(x.type, high), fma(square, polynomial(square, row(LOG_PRECISE, x)), low))
    term, tail = exact_product(cube, factor)
    tail = fma(cube, factor_tail, fma(fma(square_tail, s, cube_tail), factor, tail))
    slope = fma(fma(square, 2, 2), square, 2)
    near_one, lost = exact_sum(s + s, term)
    tail = fma(s_tail, slope, tail) + lost

    high, low = row(LN2, x)
    octaves, octaves_tail = exact_product(k, high)
    total, lost = exact_sum(octaves, near_one)
    return total, fma(k, low, octaves_tail) + tail + lost


def _is_integer(x: Val) -> Val:
    return op("math.roundeven", [x]).eq(x)


def general_power(x: Val, y: Val) -> Val:
    size = magnitude(x)
    logarithm, log_tail = _log_as_sum(size)
    product, tail = exact_product(y, logarithm)
    # The tail means nothing, and may be NaN, once the result is sure to be zero or infinite.
    tail = select(magnitude(product) < format_of(x).bias, fma(y, log_tail, tail), 0)
    result = exp_of_sum(product, tail)

    def special_cases() -> list[Val]:
        integral = _is_integer(y)
        unsigned = select(y.eq(0) | x.eq(1) | (size.eq(1) & integral), 1, result)
        signed = select(integral & ~_is_integer(y * 0.5), flip_sign(unsigned, sign_bit(x)), unsigned)
        return [select((x < 0) & (x > -math.inf) & ~integral, math.nan, signed)]

    return patch_rare((to_bits(x) < 0) | product.ne(product), [result], special_cases)[0]
