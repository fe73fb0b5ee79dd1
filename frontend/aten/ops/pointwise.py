"""Arithmetic, comparisons and elementary functions, with torch's promotion."""

import functools
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ....dialects.elementwise import TRANSCENDENTALS
from ....dialects.types import BOOL, INT64
from ...numpy_ops.ufunc.kernels import anywhere, known, power_by_squaring, run_loop
from ...tracing import Unsupported, checks
from ...tracing.value import Value, apply, select
from ..dtypes import FLOAT64, element_of, promoted, widened
from .operands import as_value, fitted, limits_of, wrapped
from .table import Call, Function, moves, precondition, rule


def operand(call: Call, x: Any, dtype: np.dtype | None = None, rounds: bool = True) -> Value:
    """Cast `x` to the promoted type and then to the compute type. Without `rounds`, a scalar skips the first cast."""
    dtype = dtype or call.dtype
    if isinstance(x, Value) and x.ndim:
        return fitted(x.cast(dtype).cast(widened(dtype)), call.shape)
    return wrapped(x, dtype if rounds else widened(dtype)).cast(widened(dtype))


def pointwise(names: str, unrounded: int | None = None, wraps: bool = True) -> Callable[[Function], Function]:
    """Register an elementwise rule. Its arguments, other than None and strings, arrive converted by `operand`.

    Eager's 16-bit kernels differ in whether they round a scalar to 16 bits first: those from position `unrounded` on
    are not rounded. Without `wraps`, a number that does not fit the type causes a fallback.
    """

    def register(function: Function) -> Function:
        def translate(call: Call, *args: Any, **kwargs: Any) -> Any:
            def lifted(position: int, x: Any) -> Any:
                if x is None or isinstance(x, str):
                    return x
                x = x if wraps else as_value(x, call.dtype)
                return operand(call, x, rounds=unrounded is None or position < unrounded)

            named = {name: lifted(len(args), x) for name, x in kwargs.items()}
            return function(*itertools.starmap(lifted, enumerate(args)), **named)

        moves(names)(translate)
        return function

    return register


def _ufunc(ufunc: np.ufunc) -> Callable[..., Value]:
    return functools.partial(run_loop, ufunc)


for _name in [*TRANSCENDENTALS, "sqrt", "atan2"]:
    pointwise(f"prims::{_name}" if _name == "cbrt" else f"{_name} prims::{_name}")(functools.partial(apply, _name))

_UFUNCS = {
    "abs prims::abs": np.absolute,
    "neg prims::neg": np.negative,
    "floor prims::floor": np.floor,
    "ceil prims::ceil": np.ceil,
    "trunc prims::trunc": np.trunc,
    "reciprocal prims::reciprocal": np.reciprocal,
    "maximum prims::maximum": np.maximum,
    "minimum prims::minimum": np.minimum,
    "copysign": np.copysign,
    "fmax": np.fmax,
    "fmin": np.fmin,
    "hypot": np.hypot,
    "logaddexp": np.logaddexp,
    "logaddexp2": np.logaddexp2,
    "gcd prims::gcd": np.gcd,
    "bitwise_and prims::bitwise_and": np.bitwise_and,
    "bitwise_or prims::bitwise_or": np.bitwise_or,
    "bitwise_xor prims::bitwise_xor": np.bitwise_xor,
    "bitwise_not prims::bitwise_not": np.invert,
    "bitwise_left_shift __lshift__": np.left_shift,
    "bitwise_right_shift __rshift__": np.right_shift,
    "logical_and": np.logical_and,
    "logical_or": np.logical_or,
    "logical_xor": np.logical_xor,
    "logical_not": np.logical_not,
}
for _names, _function in _UFUNCS.items():
    pointwise(_names)(_ufunc(_function))


def _scaled(x: Value, alpha: Value | None) -> Value:
    return x if alpha is None or known(alpha) == 1 else run_loop(np.multiply, x, alpha)


pointwise("add prims::add")(lambda x, y, alpha=None: run_loop(np.add, x, _scaled(y, alpha)))
pointwise("sub prims::sub")(lambda x, y, alpha=None: x - _scaled(y, alpha))
pointwise("rsub")(lambda x, y, alpha=None: y - _scaled(x, alpha))
pointwise("mul prims::mul", unrounded=1)(_ufunc(np.multiply))
pointwise("addcmul", unrounded=3)(lambda x, y, z, value=None: x + _scaled(y, value) * z)
pointwise("prims::fma", unrounded=0)(lambda x, y, z: apply("fma", x, y, z) if x.dtype.kind == "f" else x * y + z)
pointwise("addcdiv", unrounded=3)(lambda x, y, z, value=None: x + _scaled(y, value) / z)
pointwise("lerp", unrounded=2)(lambda a, b, t: select(abs(t) < 0.5, a + t * (b - a), b - (b - a) * (1 - t)))
pointwise("round.default prims::round")(lambda x: apply("rint", x) if x.dtype.kind == "f" else x)
pointwise("angle")(lambda x: select(x.ne(x), x, select(x < 0, x.full(math.pi), 0)))
pointwise("frac")(lambda x: x - apply("trunc", x))


@pointwise("rsqrt prims::rsqrt")
def rsqrt(x: Value) -> Value:
    return 1.0 / apply("sqrt", x)


@pointwise("sign sgn prims::sign")
def sign(x: Value) -> Value:
    return x if x.dtype == BOOL else (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype)


@moves("round.decimals")
def _round_to(call: Call, x: Value, *, decimals: int) -> Value:
    x, scale = operand(call, x), 10.0 ** abs(decimals)
    return apply("rint", x * scale) / scale if decimals >= 0 else apply("rint", x / scale) * scale


def _divisor(y: Value) -> Value:
    if y.dtype.kind != "f" and not known(y):
        checks.require(~anywhere(y.eq(0)), lambda: RuntimeError("ZeroDivisionError"))
    return y


@pointwise("div true_divide prims::div", unrounded=1)
def _divide(x: Value, y: Value, rounding_mode: str | None = None) -> Value:
    if rounding_mode == "floor":
        quotient: Value = run_loop(np.floor_divide, x, _divisor(y))
        return quotient
    quotient = x / _divisor(y)
    return apply("trunc", quotient) if rounding_mode and x.dtype.kind == "f" else quotient


pointwise("floor_divide", unrounded=1)(lambda x, y: _divide(x, y, "floor"))
pointwise("fmod prims::fmod")(lambda x, y: apply("rem", x, _divisor(y)))


@pointwise("remainder")
def _remainder(x: Value, y: Value) -> Value:
    rest = apply("rem", x, _divisor(y))
    return select(rest.ne(0) & ((rest < 0) ^ (y < 0)), rest + y, rest)


def power(x: Value, y: Value) -> Value:
    if x.dtype == BOOL:
        return x | ~y
    if x.dtype.kind == "f":
        return apply("pow", x, y)
    if (count := known(y)) is not None and count >= 0:
        return power_by_squaring(x, count, operator.mul) if count else x.full(1)
    # Only 1 and -1 have integer reciprocals.
    return select((y < 0) & abs(x).ne(1), 0, run_loop(np.power, x, select(y < 0, y & 1, y)))


pointwise("pow.Tensor_Tensor pow.Scalar prims::pow")(power)


@pointwise("pow.Tensor_Scalar", wraps=False)
def power_of_number(x: Value, y: Value) -> Value:
    """A power with a scalar exponent. It has the same special cases in which eager mode avoids `pow`."""
    match known(y) if x.dtype.kind == "f" else None:
        case 0:
            return x.full(1)
        case 0.5:
            return apply("sqrt", x)
        case -0.5:
            return rsqrt(x)
        case 1 | 2 | 3 | -1 | -2 as count:
            product: Value = power_by_squaring(x, abs(int(count)), operator.mul)
            return product if count > 0 else 1.0 / product
    return power(x, y)


@pointwise("clamp clamp_min", wraps=False)
def clamp(x: Value, low: Any = None, high: Any = None) -> Value:
    x = x if low is None else run_loop(np.maximum, as_value(low, x.dtype), x)
    return x if high is None else run_loop(np.minimum, as_value(high, x.dtype), x)


pointwise("clamp_max", wraps=False)(lambda x, high: clamp(x, None, high))


def _comparison(predicate: str) -> Callable[..., Value]:
    def compare(call: Call, x: Any, y: Any) -> Value:
        dtype = promoted(*call.examples)
        return apply("compare", *(operand(call, v, dtype) for v in (x, y)), predicate=predicate)

    return compare


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    moves(f"{_name} prims::{_name}")(_comparison(_name))


def _test(names: str, function: Callable[[Value], Value]) -> None:
    moves(names)(lambda call, x: function(x.cast(widened(x.dtype))))


_test("isnan", _ufunc(np.isnan))
_test("isinf", _ufunc(np.isinf))
_test("prims::isfinite", _ufunc(np.isfinite))
_test("signbit prims::signbit", lambda x: run_loop(np.signbit, x) if x.dtype.kind == "f" else x < 0)
_test("isposinf", lambda x: x.eq(math.inf) if x.dtype.kind == "f" else Value.constant(False))
_test("isneginf", lambda x: x.eq(-math.inf) if x.dtype.kind == "f" else Value.constant(False))


@moves("where.self prims::where")
def _where(call: Call, condition: Value, x: Any, y: Any) -> Value:
    choices = (fitted(as_value(v, call.dtype), call.shape) for v in (x, y))
    return select(fitted(condition.cast(BOOL), call.shape), *choices)


@rule("nextafter")
def _nextafter(call: Call, x: Value, y: Value) -> Any:
    if promoted(*call.examples).itemsize < 4:
        raise Unsupported("it is not compiled for 16-bit floats")
    return run_loop(np.nextafter, operand(call, x), operand(call, y))


@rule("ldexp")
def _ldexp(call: Call, x: Value, exponent: Value) -> Any:
    if x.dtype.kind != "f" or exponent.dtype.kind not in "iu":
        raise Unsupported("only a float with an integer exponent is scaled exactly")
    return run_loop(np.ldexp, operand(call, x), fitted(exponent.cast(INT64), call.shape))


@precondition("masked_fill index_fill")
def _fits(call: Call, x: Value, *args: Any) -> None:
    """Eager mode converts a 0-d tensor to a number, and refuses one that the result's type cannot hold."""
    dtype, value = element_of(call.examples[0].dtype), args[-1]
    if not isinstance(value, Value) or call.examples[-1].dtype == call.examples[0].dtype or dtype == BOOL:
        return
    if value.is_complex or dtype.kind == "c":
        raise Unsupported("it converts a tensor to a number of another, complex type")
    (low, high), number = limits_of(dtype), value.cast(FLOAT64)
    fits = (number >= float(low)) & (number <= float(high))
    fits = fits | ~run_loop(np.isfinite, number) if dtype.kind not in "iu" else fits
    checks.require(fits, lambda: RuntimeError(f"value cannot be converted to type {dtype} without overflow"))


@rule("_assert_async")
def _assert(call: Call, condition: Value, message: str = "Expected Tensor with single nonzero value") -> None:
    checks.require(anywhere(condition.cast(BOOL)), lambda: RuntimeError(message))


rule("frexp.Tensor")(lambda call, x: run_loop(np.frexp, x))
moves("masked_fill")(lambda call, x, mask, value: _where(call, mask, value, x))
