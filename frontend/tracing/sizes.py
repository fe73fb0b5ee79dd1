"""Symbolic integers: sizes, strides, indices and Python's ints.

A size is *backed* when it follows from the inputs alone. It then has a hint, its value in the call being captured,
and questions about it are answered by the hint and turned into guards. Others need a proof or a run-time check.
"""

import math
import operator
from collections.abc import Callable, Sequence

import numpy as np
from mlir import ir

from ...passes.analysis.polynomial import Atom, Poly, Size, atoms, divide, sorted_terms, split, substitute, terms
from .exceptions import Unsupported
from .recorder import current

INT64_RANGE = (-(2**63), 2**63 - 1)

DERIVED: dict[str, Callable[[int, int], int]] = {"min": min, "max": max, "//": operator.floordiv, "%": operator.mod}


class Symbol(Atom):
    """An integer in `low..high` that is held in `value`, or else is `operation` applied to `operands`.

    `floors` and `ceilings` are further inclusive bounds. `source` is a Python expression for the symbol, with `{0}` for
    input 0 and so on.
    """

    def __init__(self, low: int, high: int, value: ir.Value | None = None) -> None:
        super().__init__()
        self.low, self.high, self.value = low, high, value
        self.born = self.order
        self.operation = ""
        self.operands: tuple[Size, ...] = ()
        self.floors: tuple[Size, ...] = ()
        self.ceilings: tuple[Size, ...] = ()
        self.hint: int | None = None
        self.source = ""
        # The value that `estimate` uses if there is no hint.
        self.typical = 1000


def backed_symbol(source: str, hint: int, signed: bool) -> Poly:
    """A new `i64` argument. It is guarded to be small if it is now, which proves most arithmetic free of overflow."""
    recorder = current()
    limit = next(bound for bound in (2**31, 2**48, 2**63) if -bound <= hint < bound)
    symbol = Symbol(-limit if signed else 0, limit - 1, recorder.add_argument(ir.IntegerType.get_signless(64), source))
    symbol.source, symbol.hint, symbol.born = source, hint, 0
    size = Poly.of(symbol)
    for bound in [limit - 1 - size, *[size + limit] * signed]:
        assert isinstance(bound, Poly)
        recorder.assumptions[">=", bound] = recorder.site
    return size


def unknown(value: ir.Value, low: int = INT64_RANGE[0], high: int = INT64_RANGE[1], typical: int | None = None) -> Poly:
    """The size that an `i64` value holds."""
    symbol = Symbol(low, high, value)
    if typical is not None:
        symbol.typical = typical
    return Poly.of(symbol)


def hint(size: Size) -> int | None:
    if any(symbol.hint is None for symbol in atoms(size)):
        return None
    value = substitute(size, lambda symbol: symbol.hint)
    assert isinstance(value, int)
    return value


def is_backed(*sizes: Size) -> bool:
    return all(hint(size) is not None for size in sizes)


def born(size: Size) -> int:
    """When the last value that `size` needs was defined."""
    return max((symbol.born for symbol in atoms(size)), default=0)


def source(size: Size) -> str:
    """A Python expression for a backed size."""
    if isinstance(size, int):
        return str(size)
    parts = [
        "*".join([str(factor)] * (factor != 1 or not monomial) + [symbol.source for symbol in monomial])
        for monomial, factor in sorted_terms(size)
    ]
    return " + ".join(parts).replace("+ -", "- ")


def interval(size: Size) -> tuple[int, int]:
    low = high = 0
    for monomial, factor in terms(size).items():
        ends = (factor, factor)
        for symbol in monomial:
            corners = [end * bound for end in ends for bound in (symbol.low, symbol.high)]
            ends = (min(corners), max(corners))
        low, high = low + ends[0], high + ends[1]
    return low, high


def _assume(relation: str, size: Size) -> None:
    if isinstance(size, int):
        return
    recorder = current()
    recorder.assumptions.setdefault((relation, size), recorder.site)
    symbol = atoms(size)[0]
    factor, rest = split(size, symbol)
    if relation == ">=" and isinstance(factor, int) and isinstance(rest, int):
        if factor > 0:
            symbol.low = max(symbol.low, -(rest // factor))
        else:
            symbol.high = min(symbol.high, rest // -factor)


def at_least(a: Size, b: Size, guard: bool = True) -> bool:
    """Whether `a >= b` is known, by proof or, with `guard`, by a guard that holds now. False means "unknown"."""
    # A guard that only enables an optimisation must not narrow a declared size. A bound more than 2**48 away is
    # allowed, since it only rules out overflow.
    return _at_least(a, b, guard and (not current().has_declared_sizes or (hint(a - b) or 0) > 2**48))


def _at_least(a: Size, b: Size, guard: bool) -> bool:
    size = a - b
    low, high = interval(size)
    if low >= 0 or high < 0:
        return low >= 0
    open_symbols = [symbol for symbol in atoms(size) if symbol.hint is None or (symbol.operation and not guard)]
    if not open_symbols:
        if holds := guard and (hint(size) or 0) >= 0:
            _assume(">=", size)
        return holds
    symbol = open_symbols[-1]
    factor, rest = split(size, symbol)
    low, high = interval(factor)
    if symbol in atoms(factor) or low < 0 < high:
        return False
    rising = low >= 0

    def holds_at(bound: Size) -> bool:
        return _at_least(factor * bound + rest, 0, guard)

    if symbol.operation == ("min" if rising else "max") and all(map(holds_at, symbol.operands)):
        return True
    return any(map(holds_at, (*symbol.floors, symbol.low) if rising else (*symbol.ceilings, symbol.high)))


def decide_at_least(a: Size, b: Size, guard: bool = True) -> bool | None:
    """`a >= b`, or None if only the running graph can tell."""
    return True if _at_least(a, b, guard) else False if _at_least(b, a + 1, guard) else None


def decide_equal(a: Size, b: Size, guard: bool = True) -> bool | None:
    """`a == b`, or None if only the running graph can tell."""
    difference = a - b
    if isinstance(difference, int):
        return difference == 0
    if at_least(difference, 1, guard=False) or at_least(-1, difference, guard=False):
        return False
    if not guard or (now := hint(difference)) is None:
        return None
    _assume("!=" if now else "==", difference)
    return not now


def concrete(size: Size) -> int:
    """The value of a backed size, which the graph is then guarded on."""
    if (value := hint(size)) is None:
        raise Unsupported("a number that is known only at run time is needed as a constant")
    _assume("==", size - value)
    return value


def _derived(operation: str, a: Size, b: Size, low: int, high: int, **bounds: Sequence[Size]) -> Size:
    if low == high:
        return low
    known = current().symbols
    key = (operation, frozenset((a, b)) if operation.isalpha() else (a, b))
    if key not in known:
        symbol = Symbol(low, high)
        symbol.operation, symbol.operands, symbol.born = operation, (a, b), max(born(a), born(b))
        symbol.floors, symbol.ceilings = tuple(bounds.get("floors", ())), tuple(bounds.get("ceilings", ()))
        first, second = hint(a), hint(b)
        # A guard must not divide by zero, whatever the order in which guards run.
        is_safe = operation.isalpha() or isinstance(b, int)
        if first is not None and second is not None and (is_safe or interval(b)[0] >= 1):
            symbol.hint = DERIVED[operation](first, second)
            text = "{2}({0}, {1})" if operation.isalpha() else "(({0}) {2} ({1}))"
            symbol.source = text.format(source(a), source(b) if is_safe else f"max({source(b)}, 1)", operation)
        known[key] = Poly.of(symbol)
    return known[key]


def minimum(a: Size, b: Size) -> Size:
    if (a_is_greater := _greater(a, b)) is not None:
        return b if a_is_greater else a
    low, high = map(min, interval(a), interval(b))
    return _derived("min", a, b, low, high, ceilings=(a, b))


def maximum(a: Size, b: Size) -> Size:
    if (a_is_greater := _greater(a, b)) is not None:
        return a if a_is_greater else b
    low, high = map(max, interval(a), interval(b))
    return _derived("max", a, b, low, high, floors=(a, b))


def _greater(a: Size, b: Size) -> bool | None:
    return True if at_least(a, b, guard=False) else False if at_least(b, a, guard=False) else None


def floor_divide(a: Size, b: Size) -> Size:
    """`a // b`, for a divisor that the caller has made sure is not zero."""
    if isinstance(a, int) and isinstance(b, int):
        return a // b
    quotient, rest = divide(a, b)
    if isinstance(rest, int) and (rest == 0 or isinstance(b, int)):
        return quotient + (rest // b if isinstance(b, int) else 0)
    low, high = interval(a)
    if isinstance(b, int):
        ends = sorted((low // b, high // b))
    elif low >= 0 and interval(b)[0] >= 0:
        ends = [0, high]
    else:
        ends = [-max(-low, high), max(-low, high)]
    shrinks = low >= 0 and interval(b)[0] >= 0
    return _derived("//", a, b, ends[0], ends[1], ceilings=[a] * shrinks)


def modulo(a: Size, b: Size) -> Size:
    """`a % b`, for a divisor that the caller has made sure is not zero."""
    if isinstance(a, int) and isinstance(b, int):
        return a % b
    if divide(a, b)[1] == 0:
        return 0
    low, high = interval(b)
    return _derived("%", a, b, min(0, low + 1), max(0, high - 1), ceilings=[b - 1] * (low >= 0))


def estimate(size: Size) -> int:
    """A typical value, for heuristics that only compare sizes and strides with each other."""

    def typical(symbol: Symbol) -> int:
        if symbol.hint is None:
            return symbol.typical
        return symbol.hint if abs(symbol.hint) > 4 or symbol.low < 0 else 5

    return sum(factor * math.prod(map(typical, monomial)) for monomial, factor in terms(size).items())


def operand(size: Size) -> int | ir.Value:
    """`size` as a primitive's parameter."""
    return size if isinstance(size, int) else materialise(size)


def operands(sizes: Sequence[Size]) -> tuple[int | ir.Value, ...]:
    return tuple(map(operand, sizes))


def materialise(size: Size) -> ir.Value:
    """Compute `size` here. The arithmetic wraps, which is exact whenever the result fits."""
    build = current().build
    if isinstance(size, int):
        return build("constant", value=np.array(size % 2**64, np.uint64).view(np.int64))
    total = None
    for monomial, factor in sorted_terms(size):
        subtract = factor < 0 and total is not None
        scale = -factor if subtract else factor
        term, *others = [*map(_symbol_value, monomial), *([materialise(scale)] if scale != 1 or not monomial else [])]
        for other in others:
            term = build("mul", term, other)
        total = term if total is None else build("sub" if subtract else "add", total, term)
    return total


def _symbol_value(symbol: Symbol) -> ir.Value:
    if symbol.value is not None:
        return symbol.value
    build = current().build
    a, b = map(materialise, symbol.operands)
    if symbol.operation.isalpha():
        return build(symbol.operation, a, b)
    if isinstance(divisor := symbol.operands[1], int) and divisor > 0 and divisor.bit_count() == 1:
        if symbol.operation == "//":
            return build("shr", a, materialise(divisor.bit_length() - 1))
        return build("and", a, materialise(divisor - 1))
    truncated = build("div" if symbol.operation == "//" else "rem", a, b)
    if all(interval(size)[0] >= 0 for size in symbol.operands):
        return truncated
    zero, remainder = materialise(0), build("rem", a, b)
    signs_differ = build("compare", build("xor", remainder, b), zero, predicate="lt")
    rounded_up = build("and", signs_differ, build("compare", remainder, zero, predicate="ne"))
    corrected = build("add", truncated, materialise(-1) if symbol.operation == "//" else b)
    return build("select", rounded_up, corrected, truncated)
