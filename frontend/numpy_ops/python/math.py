"""The `math` module, which raises where NumPy gives NaN or infinity."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ....dialects.types import INT64
from ...tracing import Number, Unsupported, checks, sizes
from ...tracing.array import to_size
from ...tracing.exceptions import WIDE_INT
from ...tracing.number import integer, python_type
from ...tracing.value import Value, apply, select
from ..argument_types import IntLike, PyBool, PyFloat, PyInt, PyNumber, Scalar
from ..conversion import example
from ..table import call, implements
from ..ufunc.float_loops import is_finite, is_infinite, is_nan, libm_power
from ..ufunc.kernels import known, run_loop
from . import ints
from .builtins import float_to_int, float_value, python_number
from .rounding import rounded_hypot

# The arguments for which each function raises a domain error. NaN is never one of them.
_DOMAIN_ERRORS: dict[str, Callable[[Value], Value]] = {
    "sqrt": lambda x: x < 0,
    "log1p": lambda x: x <= -1,
    "acosh": lambda x: x < 1,
    "atanh": lambda x: abs(x) >= 1,
    **dict.fromkeys(("log", "log2", "log10"), lambda x: x <= 0),
    **dict.fromkeys(("asin", "acos"), lambda x: abs(x) > 1),
    **dict.fromkeys(("sin", "cos", "tan"), is_infinite),
}
_OVERFLOWING = ("exp", "exp2", "expm1", "sinh", "cosh")
_NEVER_RAISING = ("atan", "tanh", "asinh", "cbrt", "erf", "erfc")
_AS_UFUNCS = ("fabs", "degrees", "radians", "isnan", "isinf", "isfinite", "copysign", "nextafter")


def _refuse_domain(outside: Value) -> None:
    checks.require(~outside, lambda: ValueError("math domain error"))


def _refuse_overflow(result: Value, *arguments: Value) -> None:
    overflowed = functools.reduce(operator.and_, map(is_finite, arguments), is_infinite(result))
    checks.require(~overflowed, lambda: OverflowError("math range error"))


def _primitive(name: str, x: Scalar, /) -> PyFloat:
    value = float_value(x)
    if name in _DOMAIN_ERRORS:
        _refuse_domain(_DOMAIN_ERRORS[name](value))
    result = apply(name, value) if name == "sqrt" else apply(name, value, libm=True)
    if name in _OVERFLOWING:
        _refuse_overflow(result, value)
    return Number.of(result)


def _as_ufunc(ufunc: np.ufunc, *args: Scalar) -> PyFloat:
    if len(args) != ufunc.nin:
        raise TypeError(f"expected {ufunc.nin} arguments, got {len(args)}")
    return Number.of(run_loop(ufunc, *map(float_value, args)))


def _rounded(function: Callable[[Any], int], x: Any, /) -> PyInt:
    # Some of NumPy's types lack `__trunc__`.
    function(example(x))
    if python_type(x) in (bool, int):
        return +x
    return float_to_int(apply(function.__name__, float_value(x)))


for _name in (*_DOMAIN_ERRORS, *_OVERFLOWING, *_NEVER_RAISING):
    implements(getattr(math, _name))(partial(_primitive, _name))
for _name in _AS_UFUNCS:
    implements(getattr(math, _name))(partial(_as_ufunc, getattr(np, _name)))
for _function in (math.floor, math.ceil, math.trunc):
    implements(_function)(partial(_rounded, _function))


@implements(math.log)
def _log(x: Scalar, /, *base: Scalar) -> PyFloat:
    if len(base) > 1:
        raise TypeError("math.log requires 1 to 2 arguments")
    return functools.reduce(operator.truediv, [_primitive("log", number) for number in (x, *base)])


@implements(math.atan2)
def _atan2(y: Scalar, x: Scalar, /) -> PyFloat:
    return Number.of(apply("atan2", float_value(y), float_value(x), libm=True))


@implements(math.pow)
def _pow(x: Scalar, y: Scalar, /) -> PyFloat:
    base, exponent = float_value(x), float_value(y)
    result = libm_power(base, exponent)
    constant = known(exponent)
    if constant is None or constant < 0 or not constant.is_integer():
        _refuse_domain(is_finite(base) & is_finite(exponent) & (is_nan(result) | (base.eq(0) & (exponent < 0))))
    _refuse_overflow(result, base, exponent)
    return Number.of(result)


@implements(math.fmod)
def _fmod(x: Scalar, y: Scalar, /) -> PyFloat:
    a, b = float_value(x), float_value(y)
    result = apply("rem", a, b)
    _refuse_domain(is_nan(result) & ~(is_nan(a) | is_nan(b)))
    return Number.of(result)


@implements(math.hypot)
def _hypot(first: Scalar, /, *others: Scalar) -> PyFloat:
    return Number.of(rounded_hypot(*map(float_value, (first, *others))))


@implements(math.dist)
def _dist(p: Sequence[Scalar], q: Sequence[Scalar], /) -> PyFloat:
    return _hypot(*(Number.of(float_value(a) - float_value(b)) for a, b in zip(p, q, strict=True)))


@implements(math.modf)
def _modf(x: Scalar, /) -> tuple[PyNumber, ...]:
    return tuple(map(python_number, run_loop(np.modf, float_value(x))))


@implements(math.frexp)
def _frexp(x: Scalar, /) -> tuple[PyNumber, ...]:
    return tuple(map(python_number, run_loop(np.frexp, float_value(x))))


@implements(math.ldexp)
def _ldexp(x: Scalar, i: PyInt, /) -> PyFloat:
    if python_type(i) not in (bool, int):
        raise TypeError("Expected an int as second argument to ldexp.")
    value = float_value(x)
    result = run_loop(np.ldexp, value, ints.value_of(to_size(i)))
    _refuse_overflow(result, value)
    return Number.of(result)


@implements(math.isclose)
def _isclose(a: Scalar, b: Scalar, *, rel_tol: Scalar = 1e-9, abs_tol: Scalar = 0.0) -> PyBool:
    x, y, relative, absolute = map(float_value, (a, b, rel_tol, abs_tol))
    checks.require(~((relative < 0) | (absolute < 0)), lambda: ValueError("tolerances must be non-negative"))
    gap = abs(x - y)
    near = (gap <= abs(relative * x)) | (gap <= abs(relative * y)) | (gap <= absolute)
    return Number.of(x.eq(y) | (near & ~(is_infinite(x) | is_infinite(y))))


@implements(math.gcd)
def _gcd(first: IntLike, /, *others: IntLike) -> PyInt:
    result = ints.absolute(to_size(first))
    for other in (ints.absolute(to_size(number)) for number in others):
        greatest = max(sizes.interval(result)[1], sizes.interval(other)[1])
        result = ints.bounded_size(run_loop(np.gcd, ints.value_of(result), ints.value_of(other)), 0, greatest)
    return integer(result)


@implements(math.lcm)
def _lcm(first: IntLike, /, *others: IntLike) -> PyInt:
    result = _gcd(first)
    for other in map(_gcd, others):
        result = result // call(max, (_gcd(result, other), 1), {}) * other
    return result


@implements(math.isqrt)
def _isqrt(n: IntLike, /) -> PyInt:
    size = to_size(n)
    checks.require_at_least(size, 0, lambda: ValueError("isqrt() argument must be nonnegative"))
    value = ints.value_of(size)
    # Rounding to a float can only make the root one too large.
    root = apply("sqrt", value.cast(np.float64)).cast(INT64)
    root = select(root * root > value, root - 1, root)
    return integer(ints.bounded_size(root, 0, math.isqrt(max(sizes.interval(size)[1], 0)), [size]))


@implements(math.factorial)
def _factorial(n: IntLike, /) -> PyInt:
    table = [math.factorial(k) for k in range(21)]
    size = to_size(n)
    checks.require_at_least(size, 0, lambda: ValueError("factorial() not defined for negative values"))
    checks.require_at_least(len(table) - 1, size, WIDE_INT)
    return integer(ints.bounded_size(Value.constant(table, INT64).gather(ints.value_of(size)), 1, table[-1]))


@implements(math.prod)
def _prod(factors: Sequence[Scalar], /, *, start: Scalar = 1) -> Scalar:
    if type(factors) not in (list, tuple):
        raise Unsupported("math.prod() of something other than a list or a tuple")
    return functools.reduce(operator.mul, factors, start)
