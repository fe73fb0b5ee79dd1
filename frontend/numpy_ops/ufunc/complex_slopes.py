"""The derivatives of complex ufuncs.

Those of a holomorphic function come from its complex derivative, which is again such a function. Differentiating its
real and imaginary parts would meet the loop's special cases, and cancel or overflow far from the origin.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from ... import transform_stack
from ...tracing.value import Value, apply, conform, select
from .float_loops import hypot
from .kernels import LOOPS, SURROGATES, known, power_by_squaring
from .lengths import direction

# Evaluates the function of that name, with the derivatives that outer gradients need.
Evaluate: TypeAlias = Callable[..., Value]

_pair = Value.from_parts


def _loop(name: str, *operands: Value) -> Value:
    return LOOPS[getattr(np, name), "c"](*operands)


def _times_i(z: Value) -> Value:
    return _pair(-z.imag, z.real)


def _scaled(z: Value, factor: float) -> Value:
    return z.each_part(lambda part: part * factor)


def _plus(z: Value, number: float) -> Value:
    """Keeps the sign of a zero imaginary part, which chooses the side of a branch cut."""
    return _pair(z.real + number, z.imag)


def _square(z: Value) -> Value:
    return z * z


def _squared_secant(z: Value) -> Value:
    """`1 / cosh(z)**2`."""
    decay = _loop("exp", _scaled(select(z.real < 0, z, -z), 2))
    return _scaled(decay, 4) * _square(_loop("reciprocal", _plus(decay, 1)))


def _over(name: str, a: Value, b: Value) -> Value:
    """`1 / (f(a) * f(b))` for the ufunc `f` of that name, without the product, which may overflow."""
    return _loop("reciprocal", _loop(name, a)) * _loop("reciprocal", _loop(name, b))


def _times_power(z: Value, w: Value, count: int) -> Value:
    """`z * w**count`. `w` is about `1 / z` or less for a large `z`, so this order does not underflow early."""
    return z if not count else _times_power(z * w, w, count - 1)


# Derivatives that are functions in their own right, because their formulas would cancel if they were differentiated.
_AUXILIARY: dict[str, Callable[[Value], Value]] = {
    "tanh'": _squared_secant,
    "arcsin'": lambda z: _over("sqrt", _plus(-z, 1), _plus(z, 1)),
    "arccosh'": lambda z: _over("sqrt", _plus(z, -1), _plus(z, 1)),
    "arctanh'": lambda z: _loop("reciprocal", _plus(-z, 1)) * _loop("reciprocal", _plus(z, 1)),
}

_DERIVATIVES: dict[str, Callable[[Evaluate, Value], Value]] = {
    "reciprocal": lambda f, z: -_square(f("reciprocal", z)),
    "sqrt": lambda f, z: _scaled(f("reciprocal", f("sqrt", z)), 0.5),
    "exp": lambda f, z: f("exp", z),
    "expm1": lambda f, z: f("exp", z),
    "log": lambda f, z: f("reciprocal", z),
    "log2": lambda f, z: _scaled(f("reciprocal", z), math.log2(math.e)),
    "log10": lambda f, z: _scaled(f("reciprocal", z), math.log10(math.e)),
    "log1p": lambda f, z: f("reciprocal", _plus(z, 1)),
    "sin": lambda f, z: f("cos", z),
    "cos": lambda f, z: -f("sin", z),
    "tan": lambda f, z: f("tanh'", _times_i(z)),
    "sinh": lambda f, z: f("cosh", z),
    "cosh": lambda f, z: f("sinh", z),
    "tanh": lambda f, z: f("tanh'", z),
    "arcsin": lambda f, z: f("arcsin'", z),
    "arccos": lambda f, z: -f("arcsin'", z),
    "arctan": lambda f, z: f("arctanh'", _times_i(z)),
    "arcsinh": lambda f, z: f("arcsin'", _times_i(z)),
    "arccosh": lambda f, z: f("arccosh'", z),
    "arctanh": lambda f, z: f("arctanh'", z),
    "tanh'": lambda f, z: _scaled(f("tanh", z) * f("tanh'", z), -2),
    "arcsin'": lambda f, z: _times_power(z, f("arcsin'", z), 3),
    "arccosh'": lambda f, z: -_times_power(z, f("arccosh'", z), 3),
    "arctanh'": lambda f, z: _scaled(_times_power(z, f("arctanh'", z), 2), 2),
}


def _with_slope(z: Value, slope: Value) -> Value:
    """A formula whose complex derivative with respect to `z` is `slope`."""
    x, y = partial(apply, "slope", z.real), partial(apply, "slope", z.imag)
    return _pair(x(slope.real) + y(-slope.imag), x(slope.imag) + y(slope.real))


def _power(f: Evaluate, x: Value, y: Value) -> Value:
    exponent = known(y)
    if exponent is not None and exponent.imag == 0 and exponent.real in range(100):
        return power_by_squaring(x, int(exponent.real), operator.mul) if exponent else x.full(0)
    x, y = conform(x, y)
    is_zero = ~x.cast(bool)
    # x**0 is flat even at 0, and so is 0**y for a positive y.
    lowered = select(is_zero & ~y.cast(bool), 1, y - 1) if exponent is None else y.full(exponent - 1)
    by_base = _with_slope(x, y * f("power", x, lowered))
    if exponent is not None:
        return by_base
    return by_base + _with_slope(y, f("power", x, y) * f("log", select(is_zero & (y.real > 0), 1, x)))


def _formula(name: str, orders: int, *operands: Value) -> Value:
    """A formula with the function's derivatives, up to the order `orders`."""
    f = partial(_evaluate, orders - 1)
    return _power(f, *operands) if name == "power" else _with_slope(operands[0], _DERIVATIVES[name](f, operands[0]))


def _evaluate(orders: int, name: str, *operands: Value) -> Value:
    value = _AUXILIARY[name](*operands) if name in _AUXILIARY else _loop(name, *operands)
    if not orders:
        return value
    formula = _formula(name, orders, *operands)
    return _pair(apply("surrogate", value.real, formula.real), apply("surrogate", value.imag, formula.imag))


def _holomorphic(name: str, *operands: Value) -> Value:
    orders = sum(transform.kind == "grad" for transform in transform_stack.active())
    return _formula(name, orders, *(z.cast(np.complex128) for z in operands)).cast(operands[0].dtype)


SURROGATES.update({(name, "c"): partial(_holomorphic, name) for name in _DERIVATIVES if name not in _AUXILIARY})
SURROGATES["power", "c"] = SURROGATES["float_power", "c"] = partial(_holomorphic, "power")
SURROGATES["sign", "c"] = lambda z: _pair(*direction(hypot(z.real, z.imag), [z.real, z.imag]))
