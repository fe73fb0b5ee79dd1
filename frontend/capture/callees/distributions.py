"""The methods of `scipy.stats.norm`, written for the interpreter to inline. SciPy's own spend their time on masks."""

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

_ROOT_TWO_PI = math.sqrt(2 * math.pi)


def polyfill_for(receiver: object, name: str) -> Callable[..., object] | None:
    is_norm = receiver is getattr(sys.modules.get("scipy.stats"), "norm", polyfill_for)
    return {"pdf": pdf, "logpdf": logpdf, "cdf": cdf, "sf": sf}.get(name) if is_norm else None


def _standardized(x: Any, loc: Any, scale: Any) -> Any:
    z = (np.asarray(x) - np.asarray(loc)) / np.asarray(scale)
    return np.asarray(z, np.promote_types(np.asarray(x).dtype, np.float64))


def _where_valid(result: Any, scale: Any) -> Any:
    chosen = np.array(np.where(np.asarray(scale) > 0, result, np.nan), order="C")
    return chosen[()] if chosen.ndim == 0 else chosen


def pdf(ndtr: Any, x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return _where_valid(np.exp(-(_standardized(x, loc, scale) ** 2) / 2.0) / _ROOT_TWO_PI / np.asarray(scale), scale)


def logpdf(ndtr: Any, x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    density = -(_standardized(x, loc, scale) ** 2) / 2.0 - math.log(_ROOT_TWO_PI)
    return _where_valid(density - np.log(np.asarray(scale)), scale)


def cdf(ndtr: Any, x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return _where_valid(ndtr(_standardized(x, loc, scale)), scale)


def sf(ndtr: Any, x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return _where_valid(ndtr(-_standardized(x, loc, scale)), scale)
