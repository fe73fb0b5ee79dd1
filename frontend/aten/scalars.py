"""Lowers SymPy expressions to scalar ops, because an exported program has no Python to evaluate them."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..numpy_ops.ufunc.kernels import run_loop
from ..tracing import Unsupported
from ..tracing.value import Value

# By the name of the expression's class.
_ON_FLOATS: dict[str, Any] = {
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), np.divide),
    **dict.fromkeys(("FloorToInt", "floor"), np.floor),
    **dict.fromkeys(("CeilToInt", "ceiling"), np.ceil),
    **dict.fromkeys(("TruncToInt", "TruncToFloat"), np.trunc),
    **{f"OpaqueUnaryFn_{name}": getattr(np, name) for name in ("sqrt", "exp", "log", "log2", "sin", "cos", "tanh")},
    **{"RoundToInt": np.rint, "ToFloat": np.positive, "FloatPow": np.float_power},
}
_ON_ANY: dict[str, Any] = {
    **{"Add": np.add, "Mul": np.multiply, "Max": np.maximum, "Min": np.minimum, "Abs": np.absolute},
    **dict.fromkeys(("FloorDiv", "CleanDiv"), np.floor_divide),
    **dict.fromkeys(("Mod", "PythonMod"), np.remainder),
    **dict.fromkeys(("Pow", "PowByNatural"), np.power),
    **{"Equality": np.equal, "Unequality": np.not_equal, "LessThan": np.less_equal, "StrictLessThan": np.less},
    **{"GreaterThan": np.greater_equal, "StrictGreaterThan": np.greater},
    **{"And": np.logical_and, "Or": np.logical_or, "Not": np.logical_not},
}


def computed(expression: Any, of_symbol: Callable[[Any], Value]) -> Value:
    if expression.is_Symbol:
        return of_symbol(expression)
    if expression.is_Number:
        return Value.constant(int(expression) if expression.is_Integer else float(expression))
    name, operands = type(expression).__name__, [computed(part, of_symbol) for part in expression.args]
    if (ufunc := _ON_FLOATS.get(name) or _ON_ANY.get(name)) is None:
        raise Unsupported(f"the number {expression} is not compiled")
    is_float = name in _ON_FLOATS or (name == "Pow" and not expression.is_integer)
    dtype = np.result_type(*(operand.dtype for operand in operands), *[np.float64] * is_float)
    loop, operands = functools.partial(run_loop, ufunc), [operand.cast(dtype) for operand in operands]
    value: Value = loop(*operands) if ufunc.nin == 1 else functools.reduce(loop, operands)
    return value.cast(np.int64) if getattr(expression, "is_integer", False) else value
