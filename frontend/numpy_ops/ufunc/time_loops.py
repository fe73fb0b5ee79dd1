"""Ufunc loops on `datetime64` and `timedelta64`. They work on the counts, once NumPy has chosen a common unit."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ....dialects.types import INT64
from ...tracing import Unsupported
from ...tracing.time_units import NAT, count_of, from_float
from ...tracing.value import Value, select
from .integer_loops import COMPARISONS
from .kernels import run_loop

CLIP: np.ufunc = np._core.umath.clip  # type: ignore[attr-defined]
# These give NaT if an operand is NaT, and otherwise what they give for the counts.
_ON_COUNTS = (np.add, np.subtract, np.multiply, np.negative, np.positive, np.absolute, np.maximum, np.minimum, CLIP)
_DIVISIONS = (np.divide, np.floor_divide, np.remainder, np.divmod)
TIME_UFUNCS = (*_ON_COUNTS, *_DIVISIONS, *COMPARISONS, np.fmax, np.fmin, np.isnat, np.isnan, np.isinf, np.isfinite)


def run_time_loop(ufunc: np.ufunc, values: Sequence[Value], results: Sequence[np.dtype]) -> Any:
    """As `run_loop`, where an operand is a time. `results` are the dtypes of the results."""
    if ufunc not in TIME_UFUNCS or not any(value.dtype.kind in "mM" for value in values):
        raise Unsupported(f"{ufunc.__name__} is not compiled for times")
    dtype = results[0]
    counts = [count_of(value) if value.dtype.kind in "mM" else value for value in values]
    any_nat = functools.reduce(operator.or_, (count_of(x).eq(NAT) for x in values if x.dtype.kind in "mM"))
    if ufunc in (np.isnat, np.isnan, np.isfinite, np.isinf):
        return {np.isfinite: ~any_nat, np.isinf: any_nat.full(False)}.get(ufunc, any_nat)
    if ufunc in COMPARISONS:
        return select(any_nat, ufunc is np.not_equal, run_loop(ufunc, *counts))
    if ufunc in (np.fmax, np.fmin):
        # NaT is the lowest count, so a maximum skips it.
        return select(any_nat, run_loop(np.maximum, *counts), run_loop(ufunc, *counts)).bitcast(dtype)
    if any(count.dtype != INT64 for count in counts):
        x, y = (count.cast(np.float64) for count in counts)
        result = count_of(from_float(x * y if ufunc is np.multiply else x / y, dtype))
    elif ufunc in _ON_COUNTS:
        result = run_loop(ufunc, *counts)
    elif values[1].dtype == INT64:
        # Even `//` truncates here.
        result = select(counts[1].eq(0), NAT, counts[0] / counts[1])
    elif ufunc is np.divide:
        return select(any_nat, np.nan, counts[0].cast(dtype) / counts[1].cast(dtype))
    else:
        is_undefined, (quotient, rest) = any_nat | counts[1].eq(0), run_loop(np.divmod, *counts)
        both = select(is_undefined, 0, quotient), select(is_undefined, NAT, rest).bitcast(values[0].dtype)
        return both if ufunc is np.divmod else both[ufunc is np.remainder]
    return select(any_nat, NAT, result).bitcast(dtype)
