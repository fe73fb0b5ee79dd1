"""Whether arrays are equal, or nearly so."""

from typing import Any

import numpy as np

from ...tracing import Array, Number, Unsupported, sizes
from ...tracing.number import is_number, python_type
from ..argument_types import ArrayLike, Flag, PyBool, PyNumber, Scalar
from ..conversion import as_array, common_dtype, evaluate, holds_traced
from ..table import implements
from ..ufunc.calling import call_ufunc
from ..ufunc.kernels import anywhere


def _everywhere(condition: Scalar) -> PyBool:
    return Number.of(~anywhere(~condition.read_value())) if isinstance(condition, Array) else bool(condition)


def _both_nan(a: ArrayLike, b: ArrayLike) -> Array | np.bool_:
    return call_ufunc(np.isnan, a) & call_ufunc(np.isnan, b)


def _as_operand(x: Any) -> Array | PyNumber:
    """Python numbers stay as they are, so that they are weakly typed."""
    return x if is_number(x) else as_array(x)


@implements(np.isclose)
def _isclose(
    a: ArrayLike, b: ArrayLike, rtol: ArrayLike = 1e-5, atol: ArrayLike = 1e-8, equal_nan: Flag = False
) -> Array | np.bool_:
    a, b, rtol, atol = map(_as_operand, (a, b, rtol, atol))
    if isinstance(b, Array):
        b = as_array(b, common_dtype(b, 1.0))
    elif python_type(b) in (bool, int):
        b = b * 1.0
    close = call_ufunc(np.less_equal, abs(a - b), atol + rtol * abs(b)) & call_ufunc(np.isfinite, b) | (a == b)
    return close | _both_nan(a, b) if equal_nan else close


@implements(np.allclose)
def _allclose(
    a: ArrayLike, b: ArrayLike, rtol: ArrayLike = 1e-5, atol: ArrayLike = 1e-8, equal_nan: Flag = False
) -> PyBool:
    return _everywhere(_isclose(a, b, rtol, atol, equal_nan))


@implements(np.array_equal)
def _array_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: Flag = False) -> PyBool:
    if not holds_traced((a1, a2)):
        return evaluate(np.array_equal, a1, a2, bool(equal_nan))
    a, b = as_array(a1), as_array(a2)
    matches = [a.ndim == b.ndim, *map(sizes.decide_equal, a.extents, b.extents)]
    if False in matches:
        return False
    if None in matches:
        raise Unsupported("array_equal of shapes that are known only at run time")
    return _everywhere((a == b) | _both_nan(a, b) if equal_nan else a == b)
