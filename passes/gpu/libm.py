"""Scalar functions that CPU code gets from libm, which a GPU lacks. They may use any other `math` op."""

import functools
import math
from collections.abc import Callable

from mlir import ir

from .. import emit
from ..emit import Val, select
from ..vector_math import trigonometry
from ..vector_math.composite import COMPOSITE
from ..vector_math.floats import apply, flip_sign, fma, magnitude, sign_bit, to_bits

_BITS = 1216  # Enough bits of 2 / pi for the largest double.
_WINDOW = 192  # How many of them one reduction uses, which leaves 190 bits of fraction.


def _half_exp(x: Val) -> Val:
    """e^|x| / 2, which is finite a little further than e^|x|."""
    root = apply("exp", magnitude(x) * 0.5)
    return root * 0.5 * root


@functools.cache
def _two_over_pi() -> int:
    """2 / pi times 2^_BITS, from Machin's formula."""
    one = 1 << _BITS + 64

    def arccot(n: int) -> int:
        return sum((-1) ** k * (one // ((2 * k + 1) * n ** (2 * k + 1))) for k in range(_BITS // 4))

    return (2 * one << _BITS) // (16 * arccot(5) - 4 * arccot(239))


def _quarter_turns(x: Val) -> tuple[Val, Val]:
    """r and k modulo 4, where the large double |x| = k pi / 2 + r, by Payne and Hanek's method."""
    word, bits = emit.integer(64), to_bits(magnitude(x))
    shift = _BITS - (_WINDOW - 2) - ((bits >> 52) - 1075)

    def widened(value: Val, width: int) -> Val:
        return value.convert("arith.extui", emit.integer(width))

    def shifted_down(value: Val, count: Val | int) -> Val:
        return emit.op("arith.shrui", [value, value.lift(count)])

    window = emit.const(emit.integer(256), 0)
    for place in range(4):
        chosen = emit.const(word, 0)
        for first in range(_BITS // 64 - place):
            digits = _two_over_pi() >> 64 * (first + place) & 2**64 - 1
            chosen = select((shift >> 6).eq(first), emit.const(word, digits), chosen)
        window |= widened(chosen, 256) << 64 * place
    window = shifted_down(window, widened(shift & 63, 256)).convert("arith.trunci", emit.integer(_WINDOW))
    quadrants = window * widened(bits & 2**52 - 1 | 2**52, _WINDOW)
    fraction = quadrants << 2
    is_negative = fraction < 0
    distance = select(is_negative, -fraction, fraction)
    high, low = (
        shifted_down(distance, n).convert("arith.trunci", word).convert("arith.uitofp", x.type) for n in (128, 64)
    )
    r = fma(high, math.pi / 2**65, low * (math.pi / 2**129))
    count = shifted_down(quadrants, _WINDOW - 2).convert("arith.trunci", word) + widened(is_negative, 64)
    return select(is_negative, -r, r), count


def _circular(name: str, x: Val) -> Val:
    if x.type.width == 32:
        wide = _circular(name, x.convert("arith.extf", ir.F64Type.get()))
        return wide.convert("arith.truncf", x.type)
    r, count = _quarter_turns(x)
    sine, cosine = trigonometry.sin(r).value, trigonometry.cos(r).value
    count += name == "cos"
    is_odd = (count & 1).eq(1)
    if name == "tan":
        result = select(is_odd, -cosine, sine) / select(is_odd, sine, cosine)
    else:
        result = flip_sign(select(is_odd, cosine, sine), (count & 2) << 62)
    return select(magnitude(x) < math.inf, result if name == "cos" else flip_sign(result, sign_bit(x)), math.nan)


# The slow paths, for the arguments that the inline code in passes/vector_math leaves to libm.
RARE: dict[str, Callable[[Val], Val]] = {
    "math.expm1": lambda x: apply("exp", x),
    "math.sinh": lambda x: flip_sign(_half_exp(x), sign_bit(x)),
    "math.cosh": _half_exp,
    "math.log1p": lambda x: apply("log", x + 1),
    **{f"math.{name}": functools.partial(_circular, name) for name in ("sin", "cos", "tan")},
}


def _remainder(x: Val, y: Val) -> Val:
    """Long division, in which each step is exact. LLVM's own for NVPTX is not."""
    divisor = magnitude(y)
    is_defined = (magnitude(x) < math.inf) & (divisor > 0)
    rest = select(is_defined, magnitude(x), math.nan)
    (largest,) = emit.while_loop([divisor], lambda part: part + part <= rest, lambda part: [part + part])
    rest, _ = emit.while_loop(
        [rest, largest],
        lambda rest, _: rest >= divisor,
        lambda rest, part: [select(rest >= part, rest - part, rest), part * 0.5],
    )
    return flip_sign(rest, sign_bit(x))


WHOLE: dict[str, Callable[..., Val]] = {**COMPOSITE, "arith.remf": _remainder}
