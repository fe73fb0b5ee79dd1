"""Python's operators, including the in-place ones. Dispatches on the operands to Python's rules or NumPy's."""

import math
import operator
from collections.abc import Callable
from functools import partial
from types import NoneType
from typing import Any

import numpy as np

from ...tracing import Array, Number, Unsupported, checks, sizes
from ...tracing.number import is_number, python_type
from ...tracing.value import Value, select
from ..argument_types import ArrayLike, Scalar
from ..conversion import as_array, common_dtype, dtype_of, evaluate, example, holds_traced, is_ndarray, is_scalar
from ..table import implements
from ..ufunc.calling import call_ufunc, memory_order
from ..ufunc.constants import as_compiled
from ..ufunc.float_loops import c_power
from .numbers import operate

_ARITHMETIC: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "and_": np.bitwise_and,
    "or_": np.bitwise_or,
    "xor": np.bitwise_xor,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
}
_COMPARISONS: dict[str, np.ufunc] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_UNARY: dict[str, np.ufunc] = {"neg": np.negative, "pos": np.positive, "invert": np.invert, "abs": np.absolute}
_UFUNCS = _ARITHMETIC | _COMPARISONS


def _in_order(predicate: Callable[[Value, Value], Value], x: Value, y: Value) -> Value:
    """Unlike the ufuncs, complex scalars ignore a NaN in an imaginary part if the real parts differ."""
    return select(x.real.eq(y.real), predicate(x.imag, y.imag), predicate(x.real, y.real))


_SCALAR_ARITHMETIC: dict[tuple[str, str], Callable[..., Value]] = {
    ("pow", "f"): c_power,
    ("mul", "c"): operator.mul,
    **{(name, "c"): partial(_in_order, getattr(operator, name)) for name in ("lt", "le", "gt", "ge")},
}

_SEQUENCES = (list, tuple, str, bytes)
# Types whose own operators run none of the user's code.
_INERT = (*_SEQUENCES, NoneType, dict, set, frozenset, range)


def _unary(name: str, x: ArrayLike, /) -> object:
    return operate(name, x) if is_number(x) else call_ufunc(_UNARY[name], x)


def _binary(name: str, a: ArrayLike, b: ArrayLike, /) -> object:
    if is_number(a) and is_number(b):
        return operate(name, a, b)
    if is_scalar(a) and is_scalar(b):
        return _on_scalars(name, a, b)
    for one, other in ((a, b), (b, a)):
        if name == "mul" and is_scalar(one) and type(other) in _SEQUENCES:
            return NotImplemented
        if name in ("eq", "ne") and other is None and isinstance(one, Array):
            return _same_everywhere(one, name == "ne")
        if isinstance(one, Number) and type(other) in _INERT and (name != "mod" or one is a):
            # The outcome is an error or "not equal" whatever the number's value, so an example gives it.
            return getattr(operator, name)(*example((a, b)))
    if not any(isinstance(x, Array | np.ndarray | np.generic) for x in (a, b)):
        raise Unsupported(f"`{name}` of a {python_type(a).__name__} and a {python_type(b).__name__}")
    return _on_arrays(name, a, b)


def _same_everywhere(x: Array, outcome: bool) -> Array | bool:
    if x.is_scalar:
        return outcome
    return Array.result(Value.constant(outcome).broadcast_to(x.extents), memory_order([x]))


def _on_scalars(name: str, a: Scalar, b: Any) -> Scalar:
    """Applies an operator to two scalars, of which at least one is a NumPy scalar."""
    if not holds_traced((a, b)):
        result = evaluate(getattr(operator, name), a, b)
        # Its `pow` differs from the ufunc's only in the sign of a zero and at infinity.
        is_ordinary_power = name == "pow" and 0 < abs(result) < math.inf
        return as_compiled(np.power, (a, b), result) if is_ordinary_power else result
    # An np.float64 is a float, so the methods of a complex on its left accept it.
    if python_type(a) is complex and python_type(b) is np.float64 and name not in ("lt", "le", "gt", "ge"):
        return operate(name, a, Number.of(b.read_value()) if isinstance(b, Array) else float(b))
    if any(isinstance(x, Array) and x.dtype.kind in "mM" for x in (a, b)):
        return call_ufunc(_UFUNCS[name], a, b)
    # NumPy's scalars have their own arithmetic, unless the operands promote to a dtype that neither has. Its `**` calls
    # C's `pow`, and its complex `*` is never fused.
    dtype = common_dtype(a, b)
    own = _SCALAR_ARITHMETIC.get((name, dtype.kind))
    if own is not None and any(dtype_of(x) == dtype for x in (a, b) if not is_number(x)):
        return Array.result(own(*(as_array(x, dtype).read_value() for x in (a, b))))
    return call_ufunc(_UFUNCS[name], a, b)


def _on_arrays(name: str, a: ArrayLike, b: ArrayLike, out: Array | None = None) -> Array:
    if name == "pow" and is_ndarray(a) and (shortcut := _power_shortcut(a.dtype, b)):
        return call_ufunc(shortcut, a, out=out)
    return call_ufunc(_UFUNCS[name], a, b, out=out)


def _power_shortcut(dtype: np.dtype, exponent: Any) -> np.ufunc | None:
    """The ufunc that `ndarray.__pow__` calls in place of `np.power`."""
    if isinstance(exponent, Number) and exponent.python_type is int:
        is_square = sizes.decide_equal(exponent.polynomial, 2)
        if is_square is None and dtype.kind == "b":
            # The square of booleans has another dtype than their other powers.
            checks.require(exponent.value.ne(2))
        return np.square if is_square else None
    if type(exponent) is int and exponent == 2:
        return np.square
    if dtype.kind in "fc" and type(exponent) in (int, float):
        return {(int, -1): np.reciprocal, (float, 0.5): np.sqrt}.get((type(exponent), exponent))
    return None


def _in_place(name: str, a: ArrayLike, b: ArrayLike, /) -> object:
    return _on_arrays(name, a, b, out=a) if is_ndarray(a) else _binary(name, a, b)


@implements(divmod)
def _divmod(a: ArrayLike, b: ArrayLike, /) -> tuple[Scalar, Scalar]:
    if is_number(a) and is_number(b):
        return operate("floordiv", a, b), operate("mod", a, b)
    return call_ufunc(np.divmod, a, b)


implements(abs)(partial(_unary, "abs"))
for _name in _UNARY:
    implements(getattr(operator, _name))(partial(_unary, _name))
for _name in _UFUNCS:
    implements(getattr(operator, _name))(partial(_binary, _name))
for _name in _ARITHMETIC:
    implements(getattr(operator, f"i{_name.rstrip('_')}"))(partial(_in_place, _name))
