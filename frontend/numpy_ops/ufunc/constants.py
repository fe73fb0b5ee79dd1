"""Folds a ufunc on constants to the value that compiled code gives it, which may differ from NumPy's by a few ulp.

Otherwise `np.log(x) / np.log(255)` would miss 1 where `x` is 255.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from mlir import ir

from ....dialects import decode
from ....dialects.elementwise import TRANSCENDENTALS
from ....passes.folding import EXACT_IN_NUMPY
from ....passes.walk import producer
from ...tracing import Unsupported
from ...tracing.value import Value
from ..argument_types import Scalar
from .kernels import run_loop

_APPROXIMATE = {getattr(np, name) for name in (*TRANSCENDENTALS, "pow", "atan2") if hasattr(np, name)}
_APPROXIMATE |= {np.float_power, np.hypot, np.logaddexp, np.logaddexp2}

_EXACT: dict[str, Callable[..., Any]] = {
    **EXACT_IN_NUMPY,
    "sw.constant": lambda value: value,
    "sw.copysign": np.copysign,
    "sw.max": lambda x, y: x if x > y or x != x else y,
    "sw.min": lambda x, y: x if x < y or x != x else y,
    "sw.select": lambda condition, x, y: x if condition else y,
}


def as_compiled(ufunc: np.ufunc, inputs: Sequence[Scalar], result: Any) -> Any:
    """`result` is NumPy's, for scalar `inputs`. It stands if we agree with NumPy to the bit, or have no such loop."""
    if not isinstance(result, np.inexact):
        return result
    is_from_scipy = getattr(np, ufunc.__name__, None) is not ufunc
    if not (ufunc in _APPROXIMATE or is_from_scipy or (ufunc is np.sqrt and result.dtype.kind == "c")):
        return result
    try:
        with np.errstate(all="ignore"):
            value = run_loop(ufunc, *(Value.constant(x, result.dtype) for x in inputs))
            known: dict[ir.Value, np.generic | np.ndarray] = {}
            return np.array([_computed(part, known) for part in value.parts]).view(result.dtype)[0]
    except Unsupported:
        return result


def _computed(value: ir.Value, known: dict[ir.Value, np.generic | np.ndarray]) -> Any:
    if value not in known:
        op = producer(value)
        assert op is not None
        operands, params = decode(op)
        name = op.name.removeprefix("sw.")
        if name == "surrogate":
            return _computed(operands[0], known)
        arguments = [_computed(operand, known) for operand in operands]
        if op.name in _EXACT:
            known[value] = np.asarray(_EXACT[op.name](*arguments, **params))[()]
        elif name in (*TRANSCENDENTALS, "pow", "atan2"):
            # Imported late, so that a program which finds its code in the cache loads no pass.
            from ....passes.vector_math.evaluate import evaluate

            dtype = arguments[0].dtype
            widened = [x.astype(np.promote_types(dtype, np.float32)) for x in arguments]
            known[value] = evaluate("math.powf" if name == "pow" else f"math.{name}", *widened).astype(dtype)
        else:
            raise Unsupported(f"{op.name} is not folded")
    return known[value]
