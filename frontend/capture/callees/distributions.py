"""The methods of `scipy.stats.norm`, written for the interpreter to inline. SciPy's own spend their time on masks."""

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

_ROOT_TWO_PI = math.sqrt(2 * math.pi)


def polyfill_for(receiver: object, name: str) -> Callable[..., object] | None:
    is_norm = receiver is getattr(sys.modules.get("scipy.stats"), "norm", polyfill_for)
    return {each.__name__: each for each in (pdf, logpdf, cdf, sf, ppf, isf)}.get(name) if is_norm else None


def _standardized(x: Any, loc: Any, scale: Any) -> Any:
    z = (np.asarray(x) - np.asarray(loc)) / np.asarray(scale)
    return np.asarray(z, np.promote_types(np.asarray(x).dtype, np.float64))


def _where_valid(result: Any, scale: Any) -> Any:
    chosen = np.array(np.where(np.asarray(scale) > 0, result, np.nan), order="C")
    return chosen[()] if chosen.ndim == 0 else chosen


def pdf(special: Any, x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return _where_valid(np.exp(-(_standardized(x, loc, scale) ** 2) / 2.0) / _ROOT_TWO_PI / np.asarray(scale), scale)


def logpdf(special: Any, x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    density = -(_standardized(x, loc, scale) ** 2) / 2.0 - math.log(_ROOT_TWO_PI)
    return _where_valid(density - np.log(np.asarray(scale)), scale)


def cdf(special: Any, x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return _where_valid(special.ndtr(_standardized(x, loc, scale)), scale)


def sf(special: Any, x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return _where_valid(special.ndtr(-_standardized(x, loc, scale)), scale)


def _at_quantile(z: Any, loc: Any, scale: Any) -> Any:
    moved = z.astype(np.float64) * np.asarray(scale) + np.asarray(loc)
    return _where_valid(moved, scale)


def ppf(special: Any, q: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return _at_quantile(special.ndtri(np.asarray(q)), loc, scale)


def isf(special: Any, q: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return _at_quantile(-special.ndtri(np.asarray(q)), loc, scale)
