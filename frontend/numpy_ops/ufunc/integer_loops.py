"""Ufunc loops on booleans and integers, and the loops that are the same for several kinds of dtype."""

import operator
from collections.abc import Callable
from functools import partial

import numpy as np

from ....dialects.types import BOOL
from ...tracing.value import Value, apply, select
from .kernels import known, loop, power_by_squaring, until_zero

NUMBERS, REALS, EVERY = "iuefFc", "biuef", "biuefFc"

COMPARISONS: dict[np.ufunc, Callable[..., Value]] = {
    np.equal: Value.eq,
    np.not_equal: Value.ne,
    np.less: operator.lt,
    np.less_equal: operator.le,
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
}

loop(NUMBERS, np.add)(operator.add)
loop(NUMBERS, np.subtract)(operator.sub)
loop("iuef", np.multiply)(operator.mul)
loop(NUMBERS, np.negative)(operator.neg)
loop("iuef", np.square)(lambda x: x * x)
loop(EVERY, np.positive)(lambda x: x)
loop(REALS, np.conjugate)(lambda x: x)
loop(REALS, np.absolute)(abs)
loop("iuf", np.maximum)(partial(apply, "max"))
loop("iuf", np.minimum)(partial(apply, "min"))
loop("iuef", np.fmod)(partial(apply, "rem"))
loop(EVERY, np.logical_and)(lambda x, y: x.cast(BOOL) & y.cast(BOOL))
loop(EVERY, np.logical_or)(lambda x, y: x.cast(BOOL) | y.cast(BOOL))
loop(EVERY, np.logical_xor)(lambda x, y: x.cast(BOOL) ^ y.cast(BOOL))
loop(EVERY, np.logical_not)(lambda x: ~x.cast(BOOL))

loop("b", np.add, np.maximum, np.fmax)(operator.or_)
loop("b", np.multiply, np.minimum, np.fmin)(operator.and_)
loop("biu", np.bitwise_and)(operator.and_)
loop("biu", np.bitwise_or)(operator.or_)
loop("biu", np.bitwise_xor)(operator.xor)
loop("biu", np.invert)(operator.invert)
loop("biu", np.floor, np.ceil, np.trunc)(lambda x: x)
loop("biu", np.isnan, np.isinf)(lambda x: Value.constant(False))
loop("biu", np.isfinite)(lambda x: Value.constant(True))
loop("iu", np.left_shift)(operator.lshift)
loop("iu", np.right_shift)(operator.rshift)
loop("iu", np.fmax)(partial(apply, "max"))
loop("iu", np.fmin)(partial(apply, "min"))
loop("iu", np.bitwise_count)(lambda x: apply("popcount", abs(x)).cast(np.uint8))
loop("iu", np.reciprocal)(lambda x: (1.0 / x.cast(np.float64)).cast(x.dtype))
loop("i", np.sign)(lambda x: apply("max", apply("min", x, 1), -1))
loop("u", np.sign)(lambda x: apply("min", x, 1))


def _compare(predicate: Callable[..., Value], x: Value, y: Value) -> Value:
    if x.dtype == y.dtype:
        return predicate(x, y)
    # One is an int64 and the other a uint64. A negative int64 is less than any uint64.
    signed = x if x.dtype.kind == "i" else y
    if_negative = predicate(Value.constant(x is not signed, np.int8), Value.constant(y is not signed, np.int8))
    return select(signed < 0, if_negative, predicate(x.cast(np.uint64), y.cast(np.uint64)))


for _ufunc, _predicate in COMPARISONS.items():
    loop(REALS, _ufunc)(partial(_compare, _predicate))


@loop("iu", np.divmod)
def _divmod(x: Value, y: Value) -> tuple[Value, Value]:
    divisor = known(y)
    if divisor is not None and divisor > 0 and divisor.bit_count() == 1:
        return x >> (divisor.bit_length() - 1), x & (divisor - 1)
    quotient, rest = x / y, apply("rem", x, y)
    if x.dtype.kind == "u":
        return quotient, rest
    rounded_up = rest < 0 if divisor is not None and divisor > 0 else rest.ne(0) & ((rest ^ y) < 0)
    return quotient - rounded_up.cast(x.dtype), select(rounded_up, rest + y, rest)


loop("iu", np.floor_divide)(lambda x, y: _divmod(x, y)[0])
loop("iu", np.remainder)(lambda x, y: _divmod(x, y)[1])


def _unsigned(x: Value) -> Value:
    return x.cast(f"u{x.dtype.itemsize}")


@loop("iu", np.power)
def _power(x: Value, y: Value) -> Value:
    """The caller refuses negative exponents."""
    if (count := known(y)) is not None:
        return power_by_squaring(x, count, operator.mul) if count > 0 else x.full(1)
    if known(x) == 2:
        return x.full(1) << y

    def step(result: Value, base: Value, bits: Value) -> tuple[Value, ...]:
        return select((bits & 1).ne(0), result * base, result), base * base, bits >> 1

    return until_zero(step, x.full(1), x, _unsigned(y))[0]


@loop("iu", np.gcd)
def _gcd(x: Value, y: Value) -> Value:
    def step(a: Value, b: Value) -> tuple[Value, Value]:
        return select(b.eq(0), a, b), apply("rem", a, b)

    return until_zero(step, _unsigned(abs(x)), _unsigned(abs(y)))[0].cast(x.dtype)


@loop("iu", np.lcm)
def _lcm(x: Value, y: Value) -> Value:
    return (_unsigned(abs(x)) / _unsigned(_gcd(x, y)) * _unsigned(abs(y))).cast(x.dtype)
