"""Operators on Python numbers, with Python's result types and errors."""

import errno
import math
import operator
import os
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from ....dialects.types import BOOL, INT64
from ....passes.analysis.polynomial import Size
from ...tracing import Number, checks, control, sizes
from ...tracing.array import to_size
from ...tracing.exceptions import WIDE_INT
from ...tracing.number import DTYPES, fits_int64, integer, number_value, python_type
from ...tracing.value import Value, apply, select
from ..argument_types import PyInt, PyNumber, Scalar
from ..ufunc.complex_functions import ascending_power, power_by_bits
from ..ufunc.complex_loops import scaled_quotient
from ..ufunc.float_loops import is_finite, is_infinite, libm_power
from ..ufunc.kernels import known, run_loop, with_derivative_of
from ..ufunc.lengths import length_of
from . import ints
from .rounding import rounded_hypot, rounded_quotient

_TOWER = (bool, int, float, complex)
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_BITWISE = ("and_", "or_", "xor")
_MAX_EXACT_INT = 2**53  # Every int up to this is exact as a float.
_MAX_CONSTANT_BITS = 1000  # A shorter int is a finite float, and no int divided by it is subnormal.
_MAX_MULTIPLIED_EXPONENT = 100  # Python multiplies out a complex power up to this whole exponent.

_ON_INTS: dict[str, Callable[..., Size]] = {
    "add": ints.add,
    "sub": ints.subtract,
    "mul": ints.multiply,
    "floordiv": ints.floor_divide,
    "mod": ints.modulo,
    "lshift": ints.shift_left,
    "rshift": ints.shift_right,
    "neg": partial(ints.subtract, 0),
    "pos": lambda a: a,
    "abs": ints.absolute,
    "invert": lambda a: -1 - a,
    **{name: partial(ints.bitwise, getattr(operator, name)) for name in _BITWISE},
}


def operate(name: str, *numbers: Any) -> PyNumber:
    """Applies `operator.<name>` to Python numbers, constant or traced."""
    if not any(isinstance(number, Number) for number in numbers):
        return getattr(operator, name)(*numbers)
    widest = max(map(python_type, numbers), key=_TOWER.index)
    if name in _COMPARISONS:
        return _compare(name, widest, *numbers)
    if widest is bool and name in _BITWISE:
        return Number.of(getattr(operator, name)(*map(number_value, numbers)))
    if widest in (bool, int):
        return _on_ints(name, *numbers)
    function = (_ON_FLOATS if widest is float else _ON_COMPLEX).get(name)
    if function is None:
        raise TypeError(f"unsupported operand type for {name}: '{widest.__name__}'")
    return Number.of(function(*(value_as(widest, number) for number in numbers)))


def value_as(type_: type, number: Scalar) -> Value:
    return number.value.cast(DTYPES[type_]) if isinstance(number, Number) else Value.constant(type_(number))


def _on_ints(name: str, *numbers: PyInt) -> PyNumber:
    operands = [to_size(number) for number in numbers]
    if name == "truediv":
        ints.require_nonzero(operands[1], "division by zero")
        return _true_divide(*numbers)
    if name != "pow":
        return integer(_ON_INTS[name](*operands))
    natural = sizes.decide_at_least(operands[1], 0)
    merged = control.branch(
        numbers[1] >= 0 if natural is None else natural,
        lambda: [integer(ints.power(*operands))],
        lambda: [Number.of(_float_power(value_as(float, numbers[0]), value_as(float, numbers[1]), whole=True))],
    )
    assert merged is not None
    return merged[0]


def _true_divide(a: PyInt, b: PyInt) -> PyNumber:
    """`a / b`, rounded once. A division of floats does that if both are exact as floats, as they nearly always are."""
    dividend, divisor = operands = to_size(a), to_size(b)
    doubtful = [ints.value_of(size) for size in operands if not _is_exact_as_float(size)]
    plain = Number.of(value_as(float, a) / value_as(float, b))
    if not doubtful or (isinstance(divisor, int) and abs(divisor).bit_count() == 1):
        return plain
    tests = [(value + _MAX_EXACT_INT).cast(np.uint64) <= 2 * _MAX_EXACT_INT for value in doubtful]
    are_exact = reduce(operator.and_, tests)
    if any(isinstance(size, int) and not fits_int64(size) for size in operands):
        checks.require(are_exact, WIDE_INT)
        return plain
    merged = control.branch(
        Number.of(are_exact),
        lambda: [plain],
        lambda: [Number.of(rounded_quotient(ints.value_of(dividend), ints.value_of(divisor)))],
    )
    assert merged is not None
    return merged[0]


def _is_exact_as_float(size: Size) -> bool:
    if isinstance(size, int):
        return size.bit_length() < _MAX_CONSTANT_BITS and float(size) == size
    return sizes.at_least(size, -_MAX_EXACT_INT) and sizes.at_least(_MAX_EXACT_INT, size)


def _compare(name: str, widest: type, a: Any, b: Any) -> PyNumber:
    if widest in (bool, int):
        return ints.compare(name, to_size(a), to_size(b))
    if widest is complex:
        if name not in ("eq", "ne"):
            raise TypeError("complex numbers have no order")
        join = "and_" if name == "eq" else "or_"
        return operate(join, operate(name, a.real, b.real), operate(name, a.imag, b.imag))
    if python_type(b) is int:
        return Number.of(_compare_exactly(name, number_value(a), b))
    if python_type(a) is int:
        return _compare(name.translate(str.maketrans("lg", "gl")), widest, b, a)
    return Number.of(apply("compare", value_as(float, a), value_as(float, b), predicate=name))


def _compare_exactly(name: str, x: Value, n: PyInt) -> Value:
    """Compares a float with an int exactly.

    Rounding the int to a float gives the right answer, unless `x` equals the rounded int.
    """
    rounded = value_as(float, n)
    by_floats = apply("compare", x, rounded, predicate=name)
    if max(map(abs, sizes.interval(to_size(n)))) <= _MAX_EXACT_INT:
        return by_floats
    function = getattr(operator, name)
    if isinstance(n, int):
        return select(x.eq(rounded), function(float(n), n), by_floats)
    by_ints = select(x < 2.0**63, apply("compare", x.cast(INT64), n.value, predicate=name), function(1, 0))
    return select(x.eq(rounded), by_ints, by_floats)


def _nonzero(divisor: Value, message: str) -> Value:
    if known(divisor) in (None, 0):
        checks.require(divisor.cast(BOOL), lambda: ZeroDivisionError(message))
    return divisor


def _zero_to_negative_power() -> ZeroDivisionError:
    return ZeroDivisionError("0.0 cannot be raised to a negative power")


def _float_power(x: Value, y: Value, whole: bool = False) -> Value:
    """`whole` says that the exponent is known to be an integer."""
    base, exponent = known(x), known(y)
    if (base is None or base == 0) and (exponent is None or exponent < 0):
        checks.require(~(x.eq(0) & (y < 0) & is_finite(y)), _zero_to_negative_power)
    if (base is None or base < 0) and not whole and (exponent is None or not exponent.is_integer()):
        # The result would be complex.
        checks.require(~((x < 0) & is_finite(x) & (apply("floor", y) < y)), "this power is complex")
    result = libm_power(x, y)
    if exponent is None or not 0 <= exponent <= 1:
        overflowed = is_infinite(result) & is_finite(x) & is_finite(y)
        checks.require(~overflowed, lambda: OverflowError(errno.ERANGE, os.strerror(errno.ERANGE)))
    return result


def _complex_quotient(x: Value, y: Value) -> Value:
    numerator, scale = scaled_quotient(x, y)
    return numerator.each_part(lambda part: part / scale)


def _complex_power(x: Value, y: Value) -> Value:
    exponent = known(y)
    if exponent is not None and not exponent.imag and exponent.real in range(_MAX_MULTIPLIED_EXPONENT + 1):
        result = ascending_power(x, int(exponent.real))
        checks.require(~run_loop(np.isinf, result), lambda: OverflowError("complex exponentiation"))
        return result
    count = abs(y.real)
    is_whole = y.imag.eq(0) & apply("trunc", count).eq(count) & (count <= _MAX_MULTIPLIED_EXPONENT)
    product = power_by_bits(x, count)
    result = select(is_whole, select(y.real < 0, _complex_quotient(x.full(1), product), product), _polar_power(x, y))
    checks.require(x.cast(BOOL) & run_loop(np.isfinite, x) & run_loop(np.isfinite, result))
    return with_derivative_of(result, lambda: run_loop(np.power, x, y))


def _polar_power(x: Value, y: Value) -> Value:
    """`x**y` for a nonzero `x`, with the C library's functions in the order in which Python calls them."""
    libm = partial(apply, libm=True)
    length, angle = rounded_hypot(x.real, x.imag), libm("atan2", x.imag, x.real)
    scale, phase = libm("pow", length, y.real), angle * y.real
    if (exponent := known(y)) is None or exponent.imag:
        scale = scale / libm("exp", angle * y.imag)
        phase = select(y.imag.eq(0), phase, phase + y.imag * libm("log", length))
    return Value.from_parts(scale * libm("cos", phase), scale * libm("sin", phase))


def _complex_absolute(x: Value) -> Value:
    length = length_of(x.real, x.imag)
    checks.require(length.ne(math.inf) | run_loop(np.isinf, x), lambda: OverflowError("absolute value too large"))
    return length


_ON_INEXACT: dict[str, Callable[..., Value]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg")},
    "pos": lambda x: x,
}
_ON_FLOATS: dict[str, Callable[..., Value]] = {
    **_ON_INEXACT,
    "abs": Value.__abs__,
    "truediv": lambda x, y: x / _nonzero(y, "float division by zero"),
    "floordiv": lambda x, y: run_loop(np.floor_divide, x, _nonzero(y, "float floor division by zero")),
    "mod": lambda x, y: run_loop(np.remainder, x, _nonzero(y, "float modulo")),
    "pow": _float_power,
}
_ON_COMPLEX: dict[str, Callable[..., Value]] = {
    **_ON_INEXACT,
    "abs": _complex_absolute,
    "truediv": lambda x, y: _complex_quotient(x, _nonzero(y, "complex division by zero")),
    "pow": _complex_power,
}
