"""Python's `int` as a polynomial. A result that leaves 64 bits hands the call back to Python."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ....passes.analysis.polynomial import Poly, Size, terms
from ...tracing import Number, Unsupported, checks, sizes
from ...tracing.exceptions import WIDE_INT
from ...tracing.number import fits_int64, relation
from ...tracing.value import Value, apply
from ..ufunc.kernels import repeated_product, run_loop

# Results are trusted only this far, which leaves room for loop counters to drift past their nominal ranges.
SAFE = 2**63 - 2**60
_LEAST, _GREATEST = sizes.INT64_RANGE
# A polynomial with more factors than this, over all its terms, is computed and becomes one unknown.
_MAX_FACTORS = 24


def _is_big(size: Size) -> bool:
    return isinstance(size, int) and not fits_int64(size)


def value_of(size: Size) -> Value:
    if _is_big(size):
        raise Unsupported("an int of more than 64 bits meets a value that is known only at run time")
    return Value.of_size(size)


def ranged(value: Value, low: int, high: int, ceilings: Sequence[Size] = ()) -> Size:
    """The size that an `int64` scalar holds, given what is known of it."""
    symbol = sizes.Symbol(max(low, _LEAST), min(high, _GREATEST), value.parts[0])
    symbol.ceilings = tuple(ceilings)
    return Poly.of(symbol)


def _is_safe(size: Size) -> bool:
    """By proof, or else by a guard."""
    low, high = sizes.interval(size)
    if max(-low, high) <= SAFE:
        return True
    now = sizes.hint(size)
    return now is not None and abs(now) <= SAFE and sizes.at_least(size, -SAFE) and sizes.at_least(SAFE, size)


def _exact(name: str, a: Size, b: Size) -> Size:
    result: Size = getattr(operator, name)(a, b)
    if isinstance(result, int) or result in (a, b):
        return result
    if sum(map(len, terms(result))) <= _MAX_FACTORS and _is_safe(result):
        return result
    x, y = value_of(a), value_of(b)
    low, high = sizes.interval(result)
    if max(-low, high) > SAFE:
        checks.require(~apply("overflows", x, y, of=name), WIDE_INT)
    return ranged(apply(name, x, y), low, high)


def add(a: Size, b: Size) -> Size:
    return _exact("add", a, b)


def subtract(a: Size, b: Size) -> Size:
    return _exact("sub", a, b)


def multiply(a: Size, b: Size) -> Size:
    return _exact("mul", a, b)


def absolute(a: Size) -> Size:
    if sizes.at_least(a, 0, guard=False):
        return a
    # The outer maximum only tells the range.
    return sizes.maximum(sizes.maximum(a, subtract(0, a)), 0)


def require_nonzero(size: Size, message: str) -> None:
    nonzero = relation("!=", size)
    if nonzero is False:
        raise ZeroDivisionError(message)
    checks.require(nonzero is True or nonzero.value, lambda: ZeroDivisionError(message))


def _prepare_division(a: Size, b: Size, message: str) -> None:
    if _is_big(a) or _is_big(b):
        value_of(a if _is_big(a) else b)
    require_nonzero(b, message)
    # Guarding an argument's sign, where it can be done, makes the result's range tight.
    sizes.at_least(b, 0)


def floor_divide(a: Size, b: Size) -> Size:
    _prepare_division(a, b, "integer division or modulo by zero")
    if sizes.interval(a)[0] < -SAFE and sizes.interval(b)[0] <= -1 <= sizes.interval(b)[1]:
        checks.require(value_of(a).ne(_LEAST) | value_of(b).ne(-1), WIDE_INT)
    return sizes.floor_divide(a, b)


def modulo(a: Size, b: Size) -> Size:
    _prepare_division(a, b, "integer modulo by zero")
    if sizes.at_least(a, 0, guard=False) and sizes.at_least(b - 1, a, guard=False):
        return a
    return sizes.modulo(a, b)


def power(a: Size, b: Size) -> Size:
    """For an exponent that is not negative."""
    if isinstance(b, int):
        return repeated_product(a, b, multiply) if b else 1
    if a == 2:
        return shift_left(1, b)
    if a == -1:
        return 1 - 2 * sizes.modulo(b, 2)
    x, y = value_of(a), value_of(b)
    checks.require(apply("pow", abs(x.cast(np.float64)), y.cast(np.float64)) < float(SAFE), WIDE_INT)
    return ranged(run_loop(np.power, x, y), 0 if sizes.interval(a)[0] >= 0 else _LEAST, _GREATEST)


def _shift_counts(count: Size) -> tuple[int, int]:
    """Check a shift count, and give its range up to where it stops mattering."""
    checks.require_at_least(count, 0, lambda: ValueError("negative shift count"))
    low, high = (min(max(end, 0), 64) for end in sizes.interval(count))
    return low, high


def shift_left(a: Size, count: Size) -> Size:
    counts = _shift_counts(count)
    if isinstance(count, int) and 0 <= count < 63:
        return multiply(a, 1 << count)
    x, y = value_of(a), value_of(count)
    ends = [end << n for end in sizes.interval(a) for n in counts]
    if max(map(abs, ends)) > SAFE:
        checks.require(((x << y) >> y).eq(x), WIDE_INT)
    return ranged(x << y, min(ends), max(ends))


def shift_right(a: Size, count: Size) -> Size:
    counts = _shift_counts(count)
    if isinstance(count, int) and 0 <= count < 63:
        return sizes.floor_divide(a, 1 << count)
    ends = [end >> n for end in sizes.interval(a) for n in counts]
    return ranged(value_of(a) >> value_of(count), min(ends), max(ends), [a] * (min(ends) >= 0))


def bitwise(function: Callable[[Value, Value], Value], a: Size, b: Size) -> Size:
    value = function(value_of(a), value_of(b))
    natural = [size for size in (a, b) if sizes.interval(size)[0] >= 0]
    if function is operator.and_ and natural:
        return ranged(value, 0, min(sizes.interval(size)[1] for size in natural), natural)
    bound = 1 << max(end.bit_length() for size in (a, b) for end in sizes.interval(size))
    return ranged(value, 0 if len(natural) == 2 else -bound, bound - 1)


def compare(name: str, a: Size, b: Size) -> Any:
    """`name` is that of the function in `operator`."""
    if _is_big(a) or _is_big(b):
        return getattr(operator, name)(*(size if isinstance(size, int) else 0 for size in (a, b)))
    if name in ("lt", "le"):
        name, a, b = name.replace("l", "g"), b, a
    difference = a - b - (name == "gt")
    if isinstance(difference, int) or _is_safe(difference):
        return relation({"eq": "==", "ne": "!="}.get(name, ">="), difference)
    return Number.of(apply("compare", value_of(a), value_of(b), predicate=name))
