"""Functions that are short compositions of other `math` ops, on scalars or vectors."""

import math
from collections.abc import Callable
from typing import TypeAlias

from .. import emit
from ..emit import Val, select
from .floats import apply, flip_sign, fma, magnitude, sign_bit

# Emits a transcendental function, given its name.
Apply: TypeAlias = Callable[[str, Val], Val]


def _cbrt(x: Val, call: Apply = apply) -> Val:
    """One step of Newton's method refines the estimate. Scaling keeps its cube in range."""
    size = magnitude(x)
    scale = select(size < 1, emit.const(x.type, 2.0**20), 2.0**-20)
    size *= scale * scale * scale
    root = call("exp2", call("log2", size) * (1 / 3))
    square = root * root
    excess = fma(fma(root, root, -square), root, fma(square, root, -size))
    root = (root - excess / (square * 3)) / scale
    return select((size > 0) & (size < math.inf), flip_sign(root, sign_bit(x)), x)


def _log_of_sum_or_twice(size: Val, excess: Val, call: Apply) -> Val:
    """log(1 + excess), or for a large `size`, whose square may overflow, log(2 size)."""
    is_large = size > 2.0**28
    return call("log1p", select(is_large, size, excess)) + select(is_large, emit.const(size.type, math.log(2)), 0)


def _asinh(x: Val, call: Apply = apply) -> Val:
    size = magnitude(x)
    excess = size + size * size / (apply("sqrt", fma(size, size, 1)) + 1)
    return flip_sign(_log_of_sum_or_twice(select(size > 2.0**28, size - 1, size), excess, call), sign_bit(x))


def _acosh(x: Val, call: Apply = apply) -> Val:
    above = x - 1
    excess = above + apply("sqrt", fma(above, above, above + above))
    return select(x < 1, math.nan, _log_of_sum_or_twice(above, excess, call))


def _atanh(x: Val, call: Apply = apply) -> Val:
    size = magnitude(x)
    return flip_sign(call("log1p", (size + size) / (1 - size)) * 0.5, sign_bit(x))


COMPOSITE: dict[str, Callable[..., Val]] = {
    "math.cbrt": _cbrt,
    "math.asinh": _asinh,
    "math.acosh": _acosh,
    "math.atanh": _atanh,
}
