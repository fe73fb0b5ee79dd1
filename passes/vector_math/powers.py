"""Powers. A simple exponent, such as 3 or 0.5, has a short formula.

A lane whose exponent turns out to be simple at run time uses that formula too, so `x**y` has one value whether or not
`y` is a constant.
"""

import math
from collections.abc import Callable
from typing import TypeAlias

from ..emit import Val, for_loop, if_else, op, select
from ..vectors import all_lanes
from .floats import Partial, constant_in, exact_product, fma, format_of, magnitude, patch_rare
from .logarithm import general_power

# A float, and the small error that belongs to it.
Pair: TypeAlias = tuple[Val, Val]

_EXPONENT_BITS = 5
_WHOLE_EXPONENTS = range(3, 2**_EXPONENT_BITS)
_ONE_OP_EXPONENTS = (-1, 0.5, 2)
# glibc's and musl's `pow` are within 0.52 ulp for results between 2^-200 and 2^200. So they round correctly unless the
# exact result is within 0.02 ulp of halfway between two floats.
_LIBM_RANGE = 2.0**200
_LIBM_MARGIN = 0.5 / 0.48


def is_simple_exponent(exponent: float, has_fma: bool) -> bool:
    return exponent in _ONE_OP_EXPONENTS or (has_fma and exponent in _WHOLE_EXPONENTS)


def _squared(pair: Pair) -> Pair:
    high, low = pair
    square, lost = exact_product(high, high)
    return square, fma(high + high, low, lost)


def _times(pair: Pair, x: Val) -> Pair:
    product, lost = exact_product(pair[0], x)
    return product, fma(pair[1], x, lost)


def _rounded(pair: Pair) -> Val:
    high, low = pair
    # The sum would turn an infinity into NaN, and lose a zero's sign.
    total = high + low
    return select(total.compare("one", 0), total, high)


def _whole_power(x: Val, exponent: int) -> Pair:
    """Exponentiation by squaring. Each product's rounding error is carried along, so there is one rounding in all."""
    _, first, *others = list(f"{exponent:b}")
    pair = exact_product(x, x)
    pair = _times(pair, x) if first == "1" else pair
    for bit in others:
        pair = _times(_squared(pair), x) if bit == "1" else _squared(pair)
    return pair


def _whole_power_by_lane(x: Val, y: Val) -> Pair:
    """The steps of `_whole_power`, for exponents that differ by lane."""

    def step(_: Val, high: Val, low: Val, bits: Val) -> list[Val]:
        is_set, square = bits >= 1, _squared((high, low))
        pair = [select(is_set, a, b) for a, b in zip(_times(square, x), square, strict=True)]
        return [*pair, select(is_set, bits - 1, bits) * 2]

    high, low, _ = for_loop(0, _EXPONENT_BITS, 1, [x.lift(1), x.lift(0), y * 2.0 ** (1 - _EXPONENT_BITS)], step)
    return high, low


def simple_power(x: Val, exponent: float) -> Val:
    if exponent == 0.5:
        return select(x.eq(-math.inf), math.inf, magnitude(op("math.sqrt", [x])))
    if exponent == -1:
        return 1 / x
    return x * x if exponent == 2 else _rounded(_whole_power(x, int(exponent)))


def power(x: Val, y: Val) -> Val:
    return _power(x, y, general_power, has_fma=True)


def power_without_fma(x: Val, y: Val, general: Callable[[Val, Val], Val]) -> Val:
    return _power(x, y, general, has_fma=False)


def _power(x: Val, y: Val, general: Callable[[Val, Val], Val], has_fma: bool) -> Val:
    if (exponent := constant_in(y)) is not None:
        return simple_power(x, exponent) if is_simple_exponent(exponent, has_fma) else general(x, y)
    is_simple = y.eq(-1) | y.eq(0.5) | y.eq(2)
    if has_fma:
        is_simple |= op("math.roundeven", [y]).eq(y) & (y >= _WHOLE_EXPONENTS.start) & (y < _WHOLE_EXPONENTS.stop)

    def simple() -> list[Val]:
        result = _rounded(_whole_power_by_lane(x, y)) if has_fma else x
        for each in _ONE_OP_EXPONENTS:
            result = select(y.eq(each), simple_power(x, each), result)
        return [result]

    usual = if_else(all_lanes(is_simple), lambda: [x], lambda: [general(x, y)], [x.type])
    return patch_rare(is_simple, usual, simple)[0]


def libm_power(x: Val, exponent: float) -> Partial:
    """The C library's result for a simple exponent. About one lane in 25 is too close to a tie to be sure of it."""
    if format_of(x).bits != 64:
        return Partial(x, x.compare("true", x))
    if exponent == 0.5:
        result = op("math.sqrt", [x])
        error = fma(-result, result, x) / (result + result)
    elif exponent == -1:
        result = 1 / x
        error = fma(-result, x, 1) * result
    elif exponent == 2:
        result, error = exact_product(x, x)
    else:
        high, low = _whole_power(x, int(exponent))
        result = high + low
        error = (high - result) + low
    size = magnitude(result)
    is_sure = fma(error, _LIBM_MARGIN, result).eq(result) & (size > 1 / _LIBM_RANGE) & (size < _LIBM_RANGE)
    return Partial(result, ~(is_sure | x.eq(0)) if exponent == 2 else ~is_sure)
