"""Defines the float16 conversions that LLVM calls where x86-64 has no instruction, since libc lacks them."""

from ..emit import Val, select
from ..lowlevel import define, type_of

# Bit patterns of float16.
_INFINITY = 0x7C00
_QUIET_NAN = 0x7E00
_MIN_NORMAL = 0x0400
_SIGN = 0x8000
_DROPPED_BITS = 52 - 10
_REBIAS = (1023 - 15) << 52
_DOUBLE_INFINITY = 0x7FF << 52


def define_conversions() -> None:
    define("__extendhfsf2", "h", lambda x: _widen(x).convert("arith.truncf", type_of("f")), "weak")
    define("__extendhfdf2", "h", _widen, "weak")
    define("__truncsfhf2", "f", lambda x: _narrow(x.convert("arith.extf", type_of("d"))), "weak")
    define("__truncdfhf2", "d", _narrow, "weak")


def _reinterpret(x: Val, letter: str) -> Val:
    return x.convert("arith.bitcast", type_of(letter))


def _widen(x: Val) -> Val:
    bits = _reinterpret(x, "s").convert("arith.extui", type_of("i"))
    magnitude = bits & _SIGN - 1
    shifted = magnitude << _DROPPED_BITS
    subnormal = _reinterpret(magnitude.convert("arith.sitofp", type_of("d")) * 2.0**-24, "i")
    finite = select(magnitude < _MIN_NORMAL, subnormal, shifted + _REBIAS)
    return _reinterpret(select(magnitude < _INFINITY, finite, shifted | _DOUBLE_INFINITY) | (bits & _SIGN) << 48, "d")


def _narrow(x: Val) -> Val:
    """Rounds once, to nearest with ties to even."""
    bits = _reinterpret(x, "i")
    magnitude = bits & 2**63 - 1
    kept = magnitude >> _DROPPED_BITS
    normal = (magnitude - _REBIAS + (2 ** (_DROPPED_BITS - 1) - 1) + (kept & 1)) >> _DROPPED_BITS
    # Doubles near 2**28 are as far apart as subnormal halves, so the addition does the rounding.
    absolute = _reinterpret(magnitude, "d")
    subnormal = _reinterpret(absolute + 2.0**28, "i") & 2 * _MIN_NORMAL - 1
    number = select(absolute < 2.0**-14, subnormal, normal.min(_INFINITY))
    result = select(magnitude > _DOUBLE_INFINITY, kept & _MIN_NORMAL - 1 | _QUIET_NAN, number) | bits >> 48 & _SIGN
    return _reinterpret(result.convert("arith.trunci", type_of("s")), "h")
