"""Formulas that `grad` differentiates in place of the real ufunc loops that work on bits or by special cases.

A special case gives the right value but the wrong derivative. For example, the loop of `x % y` selects a constant where
the remainder is zero.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...tracing.value import Value, apply, conform, select
from .float_loops import copysign, is_finite
from .kernels import LOOPS, SURROGATES, known, stop_gradient


def _zero(x: Value) -> Value:
    return x.full(0)


def _remainder(x: Value, y: Value) -> Value:
    return x - stop_gradient(LOOPS[np.floor_divide, "f"](x, y)) * y


def _power(x: Value, y: Value) -> Value | None:
    return apply("pow", x, y) if known(y) is None else None


def _log_of_sum(exp: str, log_of_e: float, x: Value, y: Value) -> Value:
    x, y = conform(x, y)
    high, low = select(x >= y, x, y), select(x >= y, y, x)
    # Nothing here is close to 1, so no derivative cancels when the two are far apart.
    smooth = high + apply("log1p", apply(exp, low - high)) * log_of_e
    return select(is_finite(low) | x.ne(y), smooth, (x + y) * 0.5)


def _times_power_of_two(x: Value, times: Value) -> Value:
    """`x * 2**times`, in two steps, since `2**times` alone may overflow or underflow."""
    half = times >> 1
    first, second = (LOOPS[np.ldexp, "f"](Value.constant(1, x.dtype), each) for each in (half, times - half))
    return x * stop_gradient(first) * stop_gradient(second)


def _frexp(x: Value) -> tuple[Value, None]:
    return _times_power_of_two(x, -LOOPS[np.frexp, "f"](x)[1]), None


def _xlogy(x: Value, y: Value) -> Value:
    """At the origin it is flat in `y`, and infinitely steep in `x`."""
    x, y = conform(x, y)
    by_y = apply("surrogate", _zero(x), apply("slope", x, 1 / y))
    at_origin = apply("slope", x, apply("log", y)) + apply("slope", y, by_y)
    return select(x.eq(0) & y.eq(0), at_origin, x * apply("log", y))


_ON_FLOATS: dict[str, Callable[..., Any]] = {
    # `--sw-grad` knows a sign by this formula.
    "sign": partial(copysign, 1),
    "spacing": _zero,
    "nextafter": lambda x, y: x,
    "modf": lambda x: (x, None),
    "remainder": _remainder,
    "divmod": lambda x, y: (None, _remainder(x, y)),
    "power": _power,
    "logaddexp": partial(_log_of_sum, "exp", 1),
    "logaddexp2": partial(_log_of_sum, "exp2", math.log2(math.e)),
    "ldexp": _times_power_of_two,
    "frexp": _frexp,
    "expit": lambda x: apply("tanh", x * 0.5) * 0.5,
    "xlogy": _xlogy,
}


SURROGATES.update({(name, "f"): formula for name, formula in _ON_FLOATS.items()})
