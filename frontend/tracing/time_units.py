"""Casts from and to `datetime64` and `timedelta64`. A time is an `int64` count of its unit, and the lowest is NaT."""

import math
from fractions import Fraction

import numpy as np

from ...dialects.types import INT64
from .exceptions import Unsupported
from .value import Value, apply, select

NAT = -(2**63)

_MONTHS = {"Y": 12, "M": 1}
_SECONDS = {
    **{"W": Fraction(7 * 86400), "D": Fraction(86400), "h": Fraction(3600), "m": Fraction(60)},
    **{unit: Fraction(1, 1000**k) for k, unit in enumerate(["s", "ms", "us", "ns", "ps", "fs", "as"])},
}
# The Gregorian calendar repeats every 400 years. Its years are counted from March here, so that a leap day is last.
_DAYS_PER_CYCLE = 400 * 365 + 97
_DAYS_BEFORE_EPOCH = 719468
_MONTHS_BEFORE_EPOCH = 1970 * 12 - 2


def count_of(time: Value) -> Value:
    return time.bitcast(INT64)


def from_float(count: Value, dtype: np.dtype) -> Value:
    """Truncates. A count that is not finite, or does not fit, becomes NaT."""
    count = count.cast(np.float64)
    return select(abs(count) < 2.0**63, count.cast(INT64), NAT).bitcast(dtype)


def cast(value: Value, dtype: np.dtype) -> Value:
    """`value.astype(dtype)`, where one of the two dtypes is a time."""
    source, refusal = value.dtype, Unsupported(f"a cast from {value.dtype} to {dtype} is not compiled")
    if dtype.kind in "biuf":
        return count_of(value).cast(dtype)
    if dtype.kind not in "mM" or source.kind not in f"biuf{dtype.kind}":
        raise refusal
    unit, multiple = np.datetime_data(dtype)
    if source.kind != dtype.kind:
        if unit == "generic" and dtype.kind == "M":
            raise refusal
        return from_float(value, dtype) if source.kind == "f" else value.cast(INT64).bitcast(dtype)
    old_unit, old_multiple = np.datetime_data(source)
    if old_unit == "generic":
        return value.bitcast(dtype)
    if unit == "generic" or (dtype.kind == "m" and (unit in _MONTHS) != (old_unit in _MONTHS)):
        raise refusal
    # NumPy raises if the ratio of the units overflows.
    np.zeros(1, source).astype(dtype)
    count = count_of(value)
    old, new = (Fraction((_MONTHS | _SECONDS)[u] * n) for u, n in ((old_unit, old_multiple), (unit, multiple)))
    if (unit in _MONTHS) == (old_unit in _MONTHS):
        result = _scaled(count, old / new)
    elif unit in _MONTHS:
        result = _scaled(_month_of(_scaled(count, old / _SECONDS["D"])), 1 / new)
    else:
        result = _scaled(_first_day(_scaled(count, old)), _SECONDS["D"] / new)
    return select(count.eq(NAT), NAT, result).bitcast(dtype)


def _scaled(count: Value, ratio: Fraction) -> Value:
    """Rounds down, to the unit in which a time lies."""
    if math.prod(ratio.as_integer_ratio()) >= 2**63:
        raise Unsupported("a cast between units of time that are this far apart is not compiled")
    return _floor_divide(count * ratio.numerator, ratio.denominator)


def _floor_divide(x: Value, divisor: int) -> Value:
    return x if divisor == 1 else select(x < 0, x - (divisor - 1), x) / divisor


def _days_before(year: Value) -> Value:
    """The days of a cycle that come before one of its years."""
    return year * 365 + year / 4 - year / 100 + year / 400


def _month_of(day: Value) -> Value:
    """The month in which a day lies, both counted from the start of 1970."""
    cycle = _floor_divide(day + _DAYS_BEFORE_EPOCH, _DAYS_PER_CYCLE)
    day = day + _DAYS_BEFORE_EPOCH - cycle * _DAYS_PER_CYCLE
    year = day / 365
    year = select(_days_before(year) > day, year - 1, year)
    # From March on, any five months in a row have 153 days.
    return (cycle * 400 + year) * 12 + ((day - _days_before(year)) * 5 + 2) / 153 - _MONTHS_BEFORE_EPOCH


def _first_day(month: Value) -> Value:
    """The day on which a month begins, both counted from the start of 1970."""
    cycle = _floor_divide(month + _MONTHS_BEFORE_EPOCH, 400 * 12)
    month = month + _MONTHS_BEFORE_EPOCH - cycle * (400 * 12)
    in_year = (apply("rem", month, 12) * 153 + 2) / 5
    return cycle * _DAYS_PER_CYCLE + _days_before(month / 12) + in_year - _DAYS_BEFORE_EPOCH
