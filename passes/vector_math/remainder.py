"""The remainder of a division, which is exact."""

from ..emit import Val, op, select
from .floats import Partial, flip_sign, fma, format_of, magnitude, sign_bit


def remainder(x: Val, y: Val) -> Partial:
    """While the quotient fits the significand, it is correct or one too large, and one FMA gives the exact result."""
    a, b = magnitude(x), magnitude(y)
    quotient = op("math.trunc", [a / b])
    first = fma(-quotient, b, a)
    rest = select(first < 0, fma(1 - quotient, b, a), first)
    is_rare = quotient.compare("uge", 2 ** format_of(x).fraction_bits) | first.compare("uno", first)
    return Partial(flip_sign(rest, sign_bit(x)), is_rare)
