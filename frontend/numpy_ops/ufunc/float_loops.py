"""Ufunc loops on real floats."""

import math
import operator
from functools import partial

import numpy as np

from ...tracing.value import Value, apply, conform, select
from .kernels import known, loop, power_by_squaring, with_derivative_of

_PRIMITIVES = """
    sqrt floor ceil trunc rint copysign exp exp2 expm1 log log2 log10 log1p cbrt sin cos tan sinh cosh tanh
    asin acos atan atan2 asinh acosh atanh
"""
for _name in _PRIMITIVES.split():
    loop("ef", getattr(np, _name))(partial(apply, _name))


@loop("efFc", np.isnan)
def is_nan(x: Value) -> Value:
    return is_nan(x.real) | is_nan(x.imag) if x.is_complex else x.ne(x)


loop("ef", np.divide)(operator.truediv)
loop("ef", np.reciprocal)(lambda x: 1.0 / x)
loop("ef", np.fabs)(abs)
loop("f", np.deg2rad, np.radians)(lambda x: x * (math.pi / 180))
loop("f", np.rad2deg, np.degrees)(lambda x: x * (x.dtype.type(180) / math.pi))
loop("ef", np.sign)(lambda x: select(x > 0, 1, select(x < 0, -1, abs(x))))
loop("ef", np.heaviside)(lambda x, y: select(x.eq(0), y, select(x > 0, 1, select(x < 0, 0, x))))
loop("ef", np.fmax)(lambda x, y: select((x >= y) | is_nan(y), x, y))
loop("ef", np.fmin)(lambda x, y: select((x <= y) | is_nan(y), x, y))
# Given 0.0 and -0.0, NumPy's float16 loops return the first operand.
loop("e", np.maximum)(lambda x, y: apply("max", y, x))
loop("e", np.minimum)(lambda x, y: apply("min", y, x))


@loop("ef", np.isinf)
def is_infinite(x: Value) -> Value:
    return abs(x).eq(math.inf)


@loop("ef", np.isfinite)
def is_finite(x: Value) -> Value:
    return abs(x) < math.inf


def _bits(x: Value) -> Value:
    return x.bitcast(f"i{x.dtype.itemsize}")


@loop("ef", np.signbit)
def sign_bit(x: Value) -> Value:
    return _bits(x) < 0


def copysign(magnitude: Value | float, sign: Value) -> Value:
    return apply("copysign", magnitude, sign)


@loop("f", np.divmod)
def _divmod(x: Value, y: Value) -> tuple[Value, Value]:
    """The quotient is derived from the exact remainder, so that the two agree."""
    rest = apply("rem", x, y)
    rounded_up = rest.ne(0) & ((y < 0) ^ (rest < 0))
    quotient = (x - rest) / y - rounded_up.cast(x.dtype)
    whole = apply("floor", quotient)
    whole = select(quotient - whole > 0.5, whole + 1, whole)
    quotient = select(y.eq(0), x / y, select(quotient.eq(0), copysign(0, x / y), whole))
    return quotient, select(rest.eq(0), copysign(0, y), select(rounded_up, rest + y, rest))


loop("f", np.floor_divide)(lambda x, y: _divmod(x, y)[0])
loop("f", np.remainder)(lambda x, y: _divmod(x, y)[1])


@loop("e", np.power)
@loop("f", np.float_power)
def c_power(x: Value, y: Value) -> Value:
    """A power with the special values of C's `pow`. Each shortcut has the bits that `sw.pow` gives its exponent."""
    match known(y):
        case 0:
            return x.full(1)
        case -1:
            return 1.0 / x
        case 0.5:
            return select(x.eq(-math.inf), math.inf, abs(apply("sqrt", x)))
        case 1 | 2 as count:
            return power_by_squaring(x, int(count), operator.mul)
        case 3 | 4 as count:
            return with_derivative_of(apply("pow", x, y), lambda: power_by_squaring(x, int(count), operator.mul))
    return apply("pow", x, y)


def libm_power(x: Value, y: Value) -> Value:
    """The C library's `pow`, which Python calls. Even a square can differ from `x * x` in the last bit."""
    if known(y) in (0, 1):
        return c_power(x, y)
    return with_derivative_of(apply("pow", x, y, libm=True), lambda: c_power(x, y))


@loop("f", np.power)
def _power(x: Value, y: Value) -> Value:
    """NumPy takes the square root for a scalar exponent of 0.5, which differs from `pow` at -0.0 and -inf."""
    exponent = known(y)
    if exponent == 0.5:
        return apply("sqrt", x)
    if exponent is None and not y.ndim:
        return select(y.eq(0.5), apply("sqrt", x), c_power(x, y))
    return c_power(x, y)


def hypot(*sides: Value) -> Value:
    dtype = sides[0].dtype
    first, *others = lengths = [abs(side).cast(np.float64) for side in sides]
    infinite, longest = first.eq(math.inf), first
    for length in others:
        infinite, longest = infinite | length.eq(math.inf), apply("max", longest, length)
    scale = unscale = Value.constant(1.0)
    if dtype == np.float64:
        huge, tiny = longest > 2.0**500, longest < 2.0**-500
        scale, unscale = (select(huge, 1 / factor, select(tiny, factor, scale)) for factor in (2.0**600, 2.0**-600))
    squares = [scaled * scaled for scaled in (length * scale for length in lengths)]
    return select(infinite, math.inf, apply("sqrt", sum(squares[1:], squares[0])) * unscale).cast(dtype)


@loop("f", np.logaddexp)
def _logaddexp(x: Value, y: Value) -> Value:
    return apply("max", x, y) + select(x.eq(y), math.log(2), apply("log1p", apply("exp", -abs(x - y))))


@loop("f", np.logaddexp2)
def _logaddexp2(x: Value, y: Value) -> Value:
    return apply("max", x, y) + select(x.eq(y), 1, apply("log1p", apply("exp2", -abs(x - y))) * math.log2(math.e))


@loop("ef", np.modf)
def _modf(x: Value) -> tuple[Value, Value]:
    whole = apply("trunc", x)
    return copysign(select(is_infinite(x), 0, x - whole), x), whole


@loop("f", np.frexp)
def _frexp(x: Value) -> tuple[Value, Value]:
    limits = np.finfo(x.dtype)
    subnormal = abs(x) < limits.smallest_normal
    bits = _bits(select(subnormal, x * 2.0**limits.nmant, x))
    field = (2**limits.nexp - 1) << limits.nmant
    fraction = ((bits & ~field) | _bits(Value.constant(0.5, x.dtype))).bitcast(x.dtype)
    exponent = ((bits & field) >> limits.nmant).cast(np.int32) + limits.minexp
    exponent = select(subnormal, exponent - limits.nmant, exponent)
    ordinary = is_finite(x) & x.ne(0)
    return select(ordinary, fraction, x), select(ordinary, exponent, 0)


@loop("f", np.ldexp)
def _ldexp(x: Value, shift: Value) -> Value:
    limits = np.finfo(x.dtype)

    def clamped(n: Value, bound: int) -> Value:
        return apply("max", apply("min", n, bound), -bound)

    def power_of_two(n: Value) -> Value:
        return ((n.cast(f"i{x.dtype.itemsize}") + (limits.maxexp - 1)) << limits.nmant).bitcast(x.dtype)

    fraction, exponent = _frexp(x)
    total = clamped(exponent + clamped(shift, 2**20).cast(np.int32), limits.maxexp * 3 // 2)
    # The first product is exact, so a subnormal result is rounded only once.
    half = total >> 1
    return fraction * power_of_two(half) * power_of_two(total - half)


@loop("ef", np.nextafter)
def _nextafter(x: Value, y: Value) -> Value:
    x, y = conform(x, y)
    neighbour = select((x < y) ^ (x < 0), _bits(x) + 1, _bits(x) - 1).bitcast(x.dtype)
    neighbour = select(x.eq(0), copysign(float(np.finfo(x.dtype).smallest_subnormal), y), neighbour)
    # From 0.0 towards -0.0, the float16 loop of some NumPy versions stays where it is.
    equal = y if np.signbit(np.nextafter(x.dtype.type(0.0), x.dtype.type(-0.0))) else x
    return select(is_nan(x) | is_nan(y), math.nan, select(x.eq(y), equal, neighbour))


@loop("ef", np.spacing)
def _spacing(x: Value) -> Value:
    """The distance to the next float away from zero. For float16, it is to the next float towards +inf."""
    upward = x.full(math.inf)
    target = upward if x.dtype == np.float16 else select(x < 0, -upward, upward)
    return select(is_finite(x), _nextafter(x, target) - x, math.nan)
