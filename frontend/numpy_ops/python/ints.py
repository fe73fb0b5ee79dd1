"""Arithmetic on Python `int`s, held as polynomials. A result that overflows 64 bits falls back to Python."""

import operator
from collections.abc import Callable, Sequence

import numpy as np

from ....passes.analysis.polynomial import Poly, Size, terms
from ...tracing import Number, Unsupported, checks, sizes
from ...tracing.exceptions import WIDE_INT
from ...tracing.number import fits_int64, relation
from ...tracing.value import Value, apply
from ..argument_types import PyBool
from ..ufunc.kernels import power_by_squaring, run_loop

# A result within this bound needs no overflow check. The margin lets loop counters exceed their nominal ranges.
_MAX_UNCHECKED_MAGNITUDE = 2**63 - 2**60
_INT64_MIN, _INT64_MAX = sizes.INT64_RANGE
# A polynomial with more factors than this, over all its terms, is evaluated and replaced by a new symbol.
_MAX_POLYNOMIAL_FACTORS = 24


def _is_big(size: Size) -> bool:
    return isinstance(size, int) and not fits_int64(size)


def value_of(size: Size) -> Value:
    if _is_big(size):
        raise Unsupported("an int of more than 64 bits meets a value that is known only at run time")
    return Value.of_size(size)


def bounded_size(value: Value, low: int, high: int, ceilings: Sequence[Size] = ()) -> Size:
    """Wraps an `int64` scalar as a symbolic size that is within `low..high` and at most each of `ceilings`."""
    symbol = sizes.Symbol(max(low, _INT64_MIN), min(high, _INT64_MAX), value.parts[0])
    symbol.ceilings = tuple(ceilings)
    return Poly.of(symbol)


def _is_safe(size: Size) -> bool:
    """Whether `size` is proved, or can be guarded, to be far from overflow."""
    low, high = sizes.interval(size)
    if max(-low, high) <= _MAX_UNCHECKED_MAGNITUDE:
        return True
    now = sizes.hint(size)
    return (
        now is not None
        and abs(now) <= _MAX_UNCHECKED_MAGNITUDE
        and sizes.at_least(size, -_MAX_UNCHECKED_MAGNITUDE)
        and sizes.at_least(_MAX_UNCHECKED_MAGNITUDE, size)
    )


def _exact(name: str, a: Size, b: Size) -> Size:
    result: Size = getattr(operator, name)(a, b)
    if isinstance(result, int) or result in (a, b):
        return result
    if sum(map(len, terms(result))) <= _MAX_POLYNOMIAL_FACTORS and _is_safe(result):
        return result
    x, y = value_of(a), value_of(b)
    low, high = sizes.interval(result)
    if max(-low, high) > _MAX_UNCHECKED_MAGNITUDE:
        checks.require(~apply("overflows", x, y, of=name), WIDE_INT)
    return bounded_size(apply(name, x, y), low, high)


def add(a: Size, b: Size) -> Size:
    return _exact("add", a, b)


def subtract(a: Size, b: Size) -> Size:
    return _exact("sub", a, b)


def multiply(a: Size, b: Size) -> Size:
    return _exact("mul", a, b)


def absolute(a: Size) -> Size:
    if sizes.at_least(a, 0, guard=False):
        return a
    # The outer maximum changes no value: it tells range analysis that the result is not negative.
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
    if sizes.interval(a)[0] < -_MAX_UNCHECKED_MAGNITUDE and sizes.interval(b)[0] <= -1 <= sizes.interval(b)[1]:
        checks.require(value_of(a).ne(_INT64_MIN) | value_of(b).ne(-1), WIDE_INT)
    return sizes.floor_divide(a, b)


def modulo(a: Size, b: Size) -> Size:
    _prepare_division(a, b, "integer modulo by zero")
    if sizes.at_least(a, 0, guard=False) and sizes.at_least(b - 1, a, guard=False):
        return a
    return sizes.modulo(a, b)


def power(a: Size, b: Size) -> Size:
    """`a**b`, for an exponent that is not negative."""
    if isinstance(b, int):
        return power_by_squaring(a, b, multiply) if b else 1
    if a == 2:
        return shift_left(1, b)
    if a == -1:
        return 1 - 2 * sizes.modulo(b, 2)
    x, y = value_of(a), value_of(b)
    checks.require(
        apply("pow", abs(x.cast(np.float64)), y.cast(np.float64)) < float(_MAX_UNCHECKED_MAGNITUDE), WIDE_INT
    )
    return bounded_size(run_loop(np.power, x, y), 0 if sizes.interval(a)[0] >= 0 else _INT64_MIN, _INT64_MAX)


def _shift_counts(count: Size) -> tuple[int, int]:
    """Checks that a shift count is not negative, and returns its range, clamped to 64."""
    checks.require_at_least(count, 0, lambda: ValueError("negative shift count"))
    low, high = (min(max(end, 0), 64) for end in sizes.interval(count))
    return low, high


def shift_left(a: Size, count: Size) -> Size:
    counts = _shift_counts(count)
    if isinstance(count, int) and 0 <= count < 63:
        return multiply(a, 1 << count)
    x, y = value_of(a), value_of(count)
    ends = [end << n for end in sizes.interval(a) for n in counts]
    if max(map(abs, ends)) > _MAX_UNCHECKED_MAGNITUDE:
        checks.require(((x << y) >> y).eq(x), WIDE_INT)
    return bounded_size(x << y, min(ends), max(ends))


def shift_right(a: Size, count: Size) -> Size:
    counts = _shift_counts(count)
    if isinstance(count, int) and 0 <= count < 63:
        return sizes.floor_divide(a, 1 << count)
    ends = [end >> n for end in sizes.interval(a) for n in counts]
    return bounded_size(value_of(a) >> value_of(count), min(ends), max(ends), [a] * (min(ends) >= 0))


def bitwise(function: Callable[[Value, Value], Value], a: Size, b: Size) -> Size:
    value = function(value_of(a), value_of(b))
    natural = [size for size in (a, b) if sizes.interval(size)[0] >= 0]
    if function is operator.and_ and natural:
        return bounded_size(value, 0, min(sizes.interval(size)[1] for size in natural), natural)
    bound = 1 << max(end.bit_length() for size in (a, b) for end in sizes.interval(size))
    return bounded_size(value, 0 if len(natural) == 2 else -bound, bound - 1)


def compare(name: str, a: Size, b: Size) -> PyBool:
    """Applies the comparison `operator.<name>`."""
    if _is_big(a) or _is_big(b):
        return getattr(operator, name)(*(size if isinstance(size, int) else 0 for size in (a, b)))
    if name in ("lt", "le"):
        name, a, b = name.replace("l", "g"), b, a
    difference = a - b - (name == "gt")
    if isinstance(difference, int) or _is_safe(difference):
        return relation({"eq": "==", "ne": "!="}.get(name, ">="), difference)
    return Number.of(apply("compare", value_of(a), value_of(b), predicate=name))
