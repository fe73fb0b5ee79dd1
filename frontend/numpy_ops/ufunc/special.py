"""The ufuncs of `scipy.special`, for a program that has imported it, and `np.i0`."""

import math
import sys
from collections.abc import Callable
from functools import partial

import numpy as np

from ...tracing import Array
from ...tracing.value import Value, apply, select
from ..argument_types import ArrayLike, Implementation
from ..conversion import as_array
from ..table import RESOLVERS, implements
from . import bessel, special_functions
from .calling import call_ufunc, memory_order
from .float_loops import is_nan
from .kernels import loop


def _logit(p: Value) -> Value:
    # Near p = 0.5 the odds are close to 1, where `log` loses precision and `log1p` does not.
    return select((p > 0.3) & (p < 0.65), apply("log1p", (2 * p - 1) / (1 - p)), apply("log", p / (1 - p)))


def in_double_precision(function: Callable[[Value], Value]) -> Callable[[Value], Value]:
    return lambda x: function(x.cast(np.float64)).cast(x.dtype)


_LOOPS: dict[str, Callable[..., Value]] = {
    **{name: in_double_precision(getattr(special_functions, name)) for name in ("gammaln", "ndtri")},
    "i0": in_double_precision(partial(bessel.i, 0)),
    "j0": in_double_precision(partial(bessel.j, 0)),
    "psi": in_double_precision(special_functions.digamma),
    "erf": partial(apply, "erf"),
    "erfc": partial(apply, "erfc"),
    "ndtr": lambda x: 0.5 * apply("erfc", x.cast(np.float64) * -math.sqrt(0.5)).cast(x.dtype),
    "expit": lambda x: 1 / (1 + apply("exp", -x)),
    "logit": _logit,
    "xlogy": lambda x, y: select(x.eq(0) & ~is_nan(y), 0, x * apply("log", y)),
}


def _resolve(function: object) -> Implementation | None:
    if not isinstance(function, np.ufunc) or function.__name__ not in _LOOPS:
        return None
    if id(function) != id(getattr(sys.modules.get("scipy.special"), function.__name__, None)):
        return None
    loop("f", function)(_LOOPS[function.__name__])
    return partial(call_ufunc, function)


RESOLVERS.insert(0, _resolve)


@implements(np.i0)
def _i0(x: ArrayLike) -> Array:
    array = as_array(x)
    if array.dtype.kind == "c":
        raise TypeError("i0 not supported for complex values")
    value = array.read_value().cast(array.dtype if array.dtype.kind == "f" else np.float64)
    return Array.of(_LOOPS["i0"](value), memory_order([array]))
