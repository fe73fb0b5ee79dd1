"""The ufuncs of `scipy.special`, for a program that has imported it."""

import math
import sys
from collections.abc import Callable
from functools import partial

import numpy as np

from ...tracing.value import Value, apply, select
from ..argument_types import Implementation
from ..table import RESOLVERS
from .calling import call_ufunc
from .float_loops import is_nan
from .kernels import loop


def _logit(p: Value) -> Value:
    # Near p = 0.5 the odds are close to 1, where `log` loses precision and `log1p` does not.
    return select((p > 0.3) & (p < 0.65), apply("log1p", (2 * p - 1) / (1 - p)), apply("log", p / (1 - p)))


_LOOPS: dict[str, Callable[..., Value]] = {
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
