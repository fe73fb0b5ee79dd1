"""The builtins that convert, round and choose among numbers."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ....dialects.types import INT64
from ...tracing import Array, Number, Unsupported, checks, control, sizes
from ...tracing.array import to_size
from ...tracing.either import for_each_case, truth
from ...tracing.exceptions import WIDE_INT
from ...tracing.number import DTYPES, integer, is_number, python_type
from ...tracing.value import Value, apply, select
from ..argument_types import IntLike, PyBool, PyFloat, PyInt, PyNumber, Scalar
from ..conversion import FLOAT64, as_array, dtype_of, example, is_scalar
from ..table import call, implements
from ..ufunc.float_loops import copysign
from .ints import bounded_size, value_of
from .numbers import value_as
from .rounding import exact_product

# Floats become ints natively up to here, which leaves room to add to them without a check.
_MAX_CONVERTED_FLOAT = 2**62

implements(bool)(lambda x, /: truth(x, guard=False))


def python_number(value: Value) -> PyNumber:
    """The Python number that a scalar of any dtype converts to."""
    if value.dtype.kind in "iu":
        return integer(to_size(Array.result(value)))
    return Number.of(value.cast(DTYPES[type(value.dtype.type(0).item())]))


def _as_number(x: Any) -> PyNumber:
    if is_number(x):
        return x
    if isinstance(x, Array):
        return python_number(_scalar_value(x))
    if not isinstance(x, np.number | np.bool_):
        raise Unsupported(f"a {type(x).__name__} is not compiled as a number")
    return x.item()


def _scalar_value(x: Scalar) -> Value:
    if (array := as_array(x)).ndim:
        raise TypeError("only 0-dimensional arrays can be converted to Python scalars")
    return array.read_value()


def float_value(x: Scalar) -> Value:
    """`float(x)`."""
    if not is_number(x):
        return _real(_scalar_value(x)).cast(FLOAT64)
    if python_type(x) is complex:
        raise TypeError("must be real number, not complex")
    return value_as(float, x)


def _real(value: Value) -> Value:
    if value.is_complex:
        raise Unsupported("a complex number is converted to a real one")
    return value


def float_to_int(x: Value) -> PyInt:
    """`int(x)` of a float. NaN, infinities and values beyond 2**62 fall back to Python."""
    checks.require(abs(x) <= float(_MAX_CONVERTED_FLOAT), WIDE_INT)
    return integer(bounded_size(x.cast(INT64), -_MAX_CONVERTED_FLOAT, _MAX_CONVERTED_FLOAT))


@implements(float)
def _float(x: Scalar, /) -> PyFloat:
    return Number.of(float_value(x))


@implements(int)
def _int(x: Scalar, /) -> PyNumber:
    number = _as_number(x)
    return +number if python_type(number) in (bool, int) else float_to_int(float_value(x))


@implements(complex)
def _complex(real: Scalar = 0, imag: Scalar | None = None) -> PyNumber:
    if imag is None:
        return Number.of(value_as(complex, _as_number(real)))
    if complex in (python_type(_as_number(part)) for part in (real, imag)):
        raise Unsupported("complex() of two arguments that are not both real")
    return Number.of(Value.from_parts(float_value(real), float_value(imag)))


@implements(operator.index)
def _index(x: IntLike, /) -> PyInt:
    return integer(to_size(x))


@implements(float.is_integer)
def _is_integer(x: Scalar, /) -> PyBool:
    value = float_value(x)
    return Number.of((value - apply("trunc", value)).eq(0))


@implements(int.bit_count)
def _bit_count(n: PyInt, /) -> PyInt:
    return integer(bounded_size(apply("popcount", abs(value_of(to_size(n)))), 0, 64))


@implements(int.bit_length)
def _bit_length(n: PyInt, /) -> PyInt:
    bits = abs(value_of(to_size(n)))
    for power in range(6):
        bits = bits | (bits >> 2**power)
    return integer(bounded_size(apply("popcount", bits), 0, 64))


@implements(method="item")
def _item(x: Array) -> PyNumber:
    message = "can only convert an array of size 1 to a Python scalar"
    checks.require_equal(to_size(x.size), 1, lambda: ValueError(message))
    return python_number(x.element_value([0] * x.ndim))


@implements(round)
def _round(number: Any, ndigits: IntLike | None = None) -> Scalar:
    if not is_scalar(number):
        raise Unsupported("round() of something other than a number")
    # Any TypeError depends only on the types, so a call on examples raises it.
    round(*example((number, ndigits)))
    if ndigits is not None and not is_number(number):
        return call(np.round, (number, ndigits), {})
    is_whole = dtype_of(number).kind in "biu"
    if ndigits is None:
        return _int(number) if is_whole else float_to_int(apply("rint", float_value(number)))
    if (digits := operator.index(ndigits)) not in range(23):
        raise Unsupported("round() to a power of ten that no float holds exactly")
    return +_as_number(number) if is_whole else Number.of(_round_decimal(float_value(number), 10.0**digits))


def _round_decimal(x: Value, scale: float) -> Value:
    """Rounds `x * scale` to an integer, and divides by `scale`.

    Python rounds the exact product. So where the float product is a tie, its rounding error decides the direction.
    """
    scaled, error = exact_product(x, Value.constant(scale))
    nearest = apply("rint", scaled)
    false_tie = abs(scaled - nearest).eq(0.5) & error.ne(0)
    nearest = select(false_tie, apply("rint", scaled + copysign(0.5, error)), nearest)
    return select(abs(scaled) < 2.0**53, copysign(nearest / scale, x), x)


@implements(pow)
def _pow(base: Any, exp: Any, mod: PyInt | None = None) -> Scalar:
    if mod is None:
        return base**exp
    if any(python_type(x) is not int for x in (base, exp, mod)):
        raise Unsupported("pow() of three arguments that are not all ints")
    checks.require_at_least(to_size(exp), 0)
    checks.require_at_least(to_size(mod), 1)

    def body(carried: list[Any]) -> tuple[PyBool, list[PyInt]]:
        result, square, bits = carried
        result = result * _choose(bits & 1 == 1, square, 1) % mod
        return bits > 1, [result, square * square % mod, bits >> 1]

    return control.loop([1, base % mod, exp], body)[0]


def _choose(condition: Scalar, then: Scalar, otherwise: Scalar) -> Scalar:
    holds = truth(condition, guard=False)
    is_alike = python_type(then) is python_type(otherwise) is not int and is_scalar(then)
    if isinstance(holds, Number) and is_alike and dtype_of(then) == dtype_of(otherwise):
        value = select(holds.value, _scalar_value(then), _scalar_value(otherwise))
        return Number.of(value) if is_number(then) else Array.result(value)
    merged = control.branch(holds, lambda: [then], lambda: [otherwise])
    assert merged is not None
    return merged[0]


def _better(beats: Callable[..., Scalar], best: Scalar, candidate: Scalar) -> Scalar:
    if not all(is_scalar(x) or isinstance(x, Array) for x in (best, candidate)):
        raise Unsupported("min() or max() of values that are not numbers")
    both = [to_size(x) for x in (best, candidate) if python_type(x) is int]
    if len(both) == 2 and all(not isinstance(n, int) or abs(n) < 2**63 for n in both):
        return integer((sizes.minimum if beats is operator.lt else sizes.maximum)(*both))
    return _choose(beats(candidate, best), candidate, best)


def _extreme(beats: Callable[..., Scalar], best: Scalar, second: Scalar, /, *others: Scalar) -> Scalar:
    """`min` or `max`. As in Python, the first of equal candidates wins, and a NaN wins only if it comes first."""
    for candidate in (second, *others):
        best = for_each_case(partial(_better, beats), (best, candidate), {})
    return best


implements(min)(partial(_extreme, operator.lt))
implements(max)(partial(_extreme, operator.gt))
