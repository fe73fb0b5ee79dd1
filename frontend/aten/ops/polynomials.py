"""Orthogonal polynomials, by their three-term recurrences. Each element may have a degree of its own."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ....dialects.types import INT64
from ...numpy_ops.ufunc.kernels import anywhere
from ...tracing import Array, Number, control
from ...tracing.value import Value, apply, select
from ..dtypes import FLOAT64
from .operands import fitted, leave_to_aten_if
from .pointwise import operand
from .special import is_large
from .table import Call, moves

# From this degree, a Chebyshev polynomial between -1 and 1 is computed from an angle.
_MIN_TRIGONOMETRIC_DEGREE = 9
# ATen's Hermite polynomials are NaN beyond these degrees.
_MAX_HERMITE_DEGREE = {np.dtype(np.float32): 128, FLOAT64: 512}


def _recurrence(n: Value, first: Value, following: Callable[[Value, Value, Value], Value]) -> Value:
    """Degree 0 is 1 and degree 1 is `first`. `following(k, p, q)` is degree k + 1, from degrees k - 1 and k."""

    def iteration(carried: list[Array]) -> control.Iteration:
        k, p, q = (each.read_value() for each in carried)
        # Everything after a NaN is NaN, which ends a huge degree early.
        goes_on = (k < n) & q.eq(q)
        values = k + 1, q, select(goes_on, following(k.cast(q.dtype), p, q), q)
        return Number.of(anywhere(goes_on & (k + 1 < n))), [*map(Array.result, values)]

    *_, last = control.loop([*map(Array.result, (Value.constant(1), first.full(1), first))], iteration)
    return select(n < 0, 0, select(n.eq(0), 1, last.read_value()))


def _polynomial(name: str) -> Callable[[Callable[[Value, Value], Value]], object]:
    def register(function: Callable[[Value, Value], Value]) -> object:
        def translate(call: Call, *args: Any) -> Value:
            leave_to_aten_if("chebyshev" in name and is_large(call))
            x, n = (fitted(operand(call, each), call.shape) for each in args)
            # A degree that is NaN or beyond int64 converts to a negative one in ATen.
            return function(x, select(abs(n) < 2.0**63, n, -1).cast(INT64))

        return moves(f"special_{name}")(translate)

    return register


def _chebyshev(kind: str, is_shifted: bool, x: Value, n: Value) -> Value:
    x = x + x - 1 if is_shifted else x
    first = {"t": x, "u": x + x, "v": x + x - 1, "w": x + x + 1}[kind]
    is_trigonometric = (abs(x) <= 1) & (n >= _MIN_TRIGONOMETRIC_DEGREE)
    by_steps = _recurrence(select(is_trigonometric, 0, n), first, lambda k, p, q: (x + x) * q - p)
    angle, degree = apply("acos", abs(x).cast(FLOAT64)), n.cast(FLOAT64)

    def ratio(name: str, offset: float) -> Value:
        quotient = apply(name, (degree + offset) * angle) / apply(name, angle * offset)
        return select(angle.eq(0), degree / offset + 1, quotient) if name == "sin" else quotient

    # Reflecting x changes the sign of an odd degree, and swaps the third kind with the fourth.
    if kind in "tu":
        size = apply("cos", degree * angle) if kind == "t" else ratio("sin", 1)
    else:
        size = select((x < 0) ^ (kind == "v"), ratio("cos", 0.5), ratio("sin", 0.5))
    return select(is_trigonometric, select((x < 0) & (n & 1).eq(1), -size, size).cast(x.dtype), by_steps)


def _hermite(scale: int, x: Value, n: Value) -> Value:
    is_too_high = n > _MAX_HERMITE_DEGREE[x.dtype]
    found = _recurrence(select(is_too_high, 0, n), x * scale, lambda k, p, q: x * scale * q - k * scale * p)
    return select(is_too_high, math.nan, found)


for _kind in "tuvw":
    _polynomial(f"chebyshev_polynomial_{_kind}")(functools.partial(_chebyshev, _kind, False))
    _polynomial(f"shifted_chebyshev_polynomial_{_kind}")(functools.partial(_chebyshev, _kind, True))
_polynomial("hermite_polynomial_h")(functools.partial(_hermite, 2))
_polynomial("hermite_polynomial_he")(functools.partial(_hermite, 1))


@_polynomial("laguerre_polynomial_l")
def _laguerre(x: Value, n: Value) -> Value:
    n = select(x.eq(0), apply("min", n, 0), n)
    return _recurrence(n, 1 - x, lambda k, p, q: ((k + k + (1 - x)) * q - k * p) / (k + 1))


@_polynomial("legendre_polynomial_p")
def _legendre(x: Value, n: Value) -> Value:
    n = select(abs(x).eq(1) & (n > 0), n & 1, n)
    return _recurrence(n, x, lambda k, p, q: ((k + k + 1) * x * q - k * p) / (k + 1))
