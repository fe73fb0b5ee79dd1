"""Building blocks of the math functions: bit fields, polynomials, exact sums and products, and slow paths."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from mlir import ir

from ..emit import Operand, Val, const, element_of, if_else, integer, op, select
from ..walk import producer

Table: TypeAlias = Mapping[int, Sequence[float]]


class Format(NamedTuple):
    bits: int
    fraction_bits: int
    bias: int


FORMATS = {32: Format(32, 23, 127), 64: Format(64, 52, 1023)}


class Partial(NamedTuple):
    """A result that is correct except in the lanes `left_to_libm`, which libm must compute."""

    value: Val
    left_to_libm: Val


def format_of(x: Val) -> Format:
    return FORMATS[element_of(x.type).width]


def by_width(x: Val, single: float, double: float) -> float:
    return single if format_of(x).bits == 32 else double


def row(table: Table, x: Val) -> Sequence[float]:
    return table[format_of(x).bits]


def to_bits(x: Val) -> Val:
    return x.convert("arith.bitcast", integer(format_of(x).bits))


def from_bits(bits: Val) -> Val:
    return bits.convert("arith.bitcast", ir.F32Type.get() if format_of(bits).bits == 32 else ir.F64Type.get())


def apply(name: str, x: Val) -> Val:
    return op(f"math.{name}", [x])


def fma(a: Val, b: Operand, c: Operand) -> Val:
    return op("math.fma", [a, a.lift(b), a.lift(c)])


def magnitude(x: Val) -> Val:
    return op("math.absf", [x])


def sign_bit(x: Val) -> Val:
    return to_bits(x) & (1 << format_of(x).bits - 1)


def flip_sign(x: Val, sign: Val) -> Val:
    return from_bits(to_bits(x) ^ sign)


def at_most(x: Val, limit: Operand) -> Val:
    """Keeps a NaN in `x`. Unlike `arith.minimumf`, it is one x86 instruction."""
    limit = x.lift(limit)
    return select(limit < x, limit, x)


def at_least(x: Val, limit: Operand) -> Val:
    limit = x.lift(limit)
    return select(limit > x, limit, x)


def nearest_integer(x: Val, factor: float, offset: int = 0) -> tuple[Val, Val]:
    """The integer k nearest to `x * factor`: as a float, and as bits of which the low ones hold `k + offset`.

    Adding a number whose ulp is 1 does both, and AVX2 has no conversion to 64-bit integers.
    """
    shifter = const(x.type, 1.5 * 2 ** format_of(x).fraction_bits + offset)
    shifted = fma(x, factor, shifter)
    return shifted - shifter, to_bits(shifted)


def power_of_two(biased_exponent: Val) -> Val:
    return from_bits(biased_exponent << format_of(biased_exponent).fraction_bits)


def polynomial(x: Val, coefficients: Sequence[float]) -> Val:
    """Horner's rule, lowest power first. A long one runs in x squared over pairs of terms, for half the latency."""
    terms: list[Operand] = list(coefficients)
    if len(terms) > 6:
        pairs = [fma(x, terms[i + 1], terms[i]) for i in range(0, len(terms) - 1, 2)]
        x, terms = x * x, [*pairs, *terms[2 * len(pairs) :]]
    total = x.lift(terms.pop())
    for term in reversed(terms):
        total = fma(total, x, term)
    return total


def odd_polynomial(x: Val, square: Val, table: Table) -> Val:
    """x + x^3 P(x^2)."""
    return fma(x * square, polynomial(square, row(table, x)), x)


def exact_sum(larger: Val, smaller: Val) -> tuple[Val, Val]:
    """The rounded sum, and what the rounding lost. `larger` may also be zero."""
    total = larger + smaller
    return total, (larger - total) + smaller


def exact_product(a: Val, b: Operand) -> tuple[Val, Val]:
    """The rounded product, and what the rounding lost."""
    product = a * b
    return product, fma(a, b, -product)


def constant_in(x: Val) -> float | None:
    """The float in all lanes of `x`, if it is a constant."""
    made = producer(x.value)
    if made is not None and made.name in ("vector.broadcast", "vector.from_elements") and len(made.operands) == 1:
        return constant_in(Val(made.operands[0]))
    if made is None or made.name != "arith.constant":
        return None
    literal = made.attributes["value"]
    if isinstance(literal, ir.DenseElementsAttr):
        return float(literal.get_splat_value().value) if literal.is_splat else None
    return float(literal.value)


def patch_rare(rare: Val, usual: Sequence[Val], patches: Callable[[], Sequence[Val]]) -> list[Val]:
    """`usual`, with `patches()` in the `rare` lanes. They are computed on a cold branch, if any lane is rare."""
    flag = integer(1)
    any_rare = op("vector.reduction", [rare], flag, kind=ir.Attribute.parse("#vector.kind<or>"))
    return if_else(
        op("llvm.intr.expect", [any_rare, const(flag, 0)]),
        lambda: [select(rare, patch, value) for patch, value in zip(patches(), usual, strict=True)],
        lambda: usual,
        [value.type for value in usual],
    )
