"""Operators, truth and identity."""

import functools
import operator
import types
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ... import numpy_ops
from ...numpy_ops.ufunc import elision
from ...tracing import UNBOUND, Array, Either, Number, Traced, Unsupported
from ...tracing.either import for_each_case
from ...tracing.string import may_be_string
from ..boundary import constants
from ..boundary.guards import ExternalValue
from ..callees import numba_calls
from ..exceptions import refuse
from ..values import (
    NUMBERS,
    Condition,
    Foreign,
    Function,
    Holder,
    Instance,
    Model,
    Symbolic,
    is_a,
    is_atom,
    is_mutable_class,
    is_static,
    type_of,
)
from . import attributes, containers, list_arrays, strings, temporaries

if TYPE_CHECKING:
    from ..context import Context

_UFUNCS = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "floordiv": np.floor_divide},
    **{"mod": np.remainder, "pow": np.power, "matmul": np.matmul, "lshift": np.left_shift, "rshift": np.right_shift},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "eq": np.equal, "ne": np.not_equal},
    **{"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal},
}
_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}


def call_numpy_op(
    cx: "Context",
    function: Callable[..., object],
    args: Sequence[Symbolic],
    kwargs: Mapping[str, Symbolic] = types.MappingProxyType({}),
) -> Symbolic:
    return constants.trace(cx, lambda args, kwargs: numpy_ops.call(function, args, kwargs), args, kwargs)


def has_own_class(value: Symbolic) -> bool:
    """Whether `value` may have special methods that are written in Python."""
    return is_a(value, Instance) or (not is_a(value, (Traced, Model)) and is_mutable_class(type(value)))


def binary(cx: "Context", name: str, a: Symbolic, b: Symbolic) -> Symbolic:
    function, a, b = getattr(operator, f"__{name}__"), cx.force(a), cx.force(b)
    if cx.numba_depth:
        numba_calls.check_operands(cx, name, (a, b))
    base = name if name in _UFUNCS else name[1:]
    if type(a) is Array and not a.is_scalar:
        b = list_arrays.as_array(cx, b)
    elif type(b) is Array and not b.is_scalar and name == base:
        a = list_arrays.as_array(cx, a)
    special_names = [f"__{name}__", f"__{base}__", f"__{_MIRRORED.get(base, f'r{base}')}__", "__eq__"]
    for value in filter(has_own_class, (a, b)):
        if is_a(value, Instance) or any(attributes.overridden(cx, type(value), each) for each in special_names):
            return _by_protocol(cx, name, base, a, b)
    if may_be_string(a) or may_be_string(b):
        return strings.binary(cx, name, a, b)
    if (result := containers.binary(cx, name, a, b)) is not NotImplemented:
        return result
    is_text = type(a) in (str, bytes)
    if is_a(a, Either) or (is_a(b, Either) and not (is_text and name == "mod")):
        on_cases = functools.partial(_on_cases, cx, name, function)
        return constants.trace(cx, functools.partial(for_each_case, on_cases), (a, b), {})
    # NumPy's power of constants must have the value that it has in an array.
    is_power = base == "pow" and all(is_a(value, (int, float, complex, np.number)) for value in (a, b))
    is_numpy_power = is_power and (is_a(a, np.number) or is_a(b, np.number))
    if (is_a(a, Traced) or is_a(b, Traced) or is_numpy_power) and not is_text:
        return _in_elided_order(cx, name, a, b, call_numpy_op(cx, function, (a, b)))
    if name in ("eq", "ne") and any(type(value) is Function or value is None for value in (a, b)):
        return identical(cx, a, b) == (name == "eq")
    has_message = name in ("add", "iadd") and any(is_a(value, Model) and value.cls is str for value in (a, b))
    makes_text = has_message or (is_text and name in ("mod", "imod"))
    return constants.fold(cx, function, (a, b), makes_text=makes_text)


def _on_cases(cx: "Context", name: str, function: Callable[..., Symbolic], a: Symbolic, b: Symbolic) -> Symbolic:
    """Apply `function` to one case of each operand. If it raises, as `None < 1` does, that case is left to Python."""
    if not is_a(a, Traced) and not is_a(b, Traced):
        return function(a, b)
    if (a is None or b is None) and function not in (operator.eq, operator.ne):
        raise TypeError("unsupported operand")
    return _in_elided_order(cx, name, a, b, numpy_ops.call(function, (a, b), {}))


def _in_elided_order(cx: "Context", name: str, a: Symbolic, b: Symbolic, result: Symbolic) -> Symbolic:
    if is_a(a, Array) and is_a(b, Array) and is_a(result, Array):
        return elision.in_elided_order(name, a, b, result, functools.partial(temporaries.is_temporary, cx))
    return result


def _by_protocol(cx: "Context", name: str, base: str, a: Symbolic, b: Symbolic) -> Symbolic:
    if is_a(a, (Array, np.generic)):
        # An array defers to the other operand's `__array_ufunc__`. If that is None, or is missing where the operand has
        # a higher priority, the array defers to the reflected method.
        if (hook := attributes.lookup(cx, type_of(b), "__array_ufunc__")) is UNBOUND:
            priority = cx.force(attributes.lookup(cx, type_of(b), "__array_priority__"))
            if not (is_a(priority, (int, float)) and priority > 0):
                refuse(f"an operator on an array and a {type_of(b).__name__}")
        elif cx.force(hook) is not None:
            return cx.apply(_UFUNCS[base], (a, b), {"out": (a,)} if name != base and type_of(a) is np.ndarray else {})
        if name != base:
            refuse(f"an operator on an array and a {type_of(b).__name__}")
    reflected = f"__{_MIRRORED.get(base, f'r{base}')}__"
    tries = [(a, f"__{base}__", b), (b, reflected, a)]
    left, right = type_of(a), type_of(b)
    if left is right and base not in _MIRRORED:
        del tries[1]
    elif left is not right and left in attributes.mro(cx, right):
        is_refined = getattr(right, reflected, None) is not getattr(left, reflected, None)
        if base in _MIRRORED or is_refined:
            tries.reverse()
    for receiver, method, other in [(a, f"__{name}__", b)] * (name != base) + tries:
        if (result := _try_method(cx, receiver, method, other)) is not NotImplemented:
            return result
    return identical(cx, a, b) == (name == "eq") if name in ("eq", "ne") else cx.throw(TypeError)


def _try_method(cx: "Context", receiver: Symbolic, name: str, other: Symbolic) -> Symbolic:
    cls = type_of(receiver)
    if (member := attributes.overridden(cx, cls, name)) is not None:
        return cx.force(cx.call(attributes.bind(cx, member, receiver, cls), other))
    builtin = attributes.lookup(cx, cls, name)
    if builtin is object.__ne__:
        equal = _try_method(cx, receiver, "__eq__", other)
        return equal if equal is NotImplemented else negate(cx, equal)
    # A builtin type's method returns NotImplemented for an object that derives from no builtin type.
    is_unrelated = is_a(other, Instance) and not any(not is_mutable_class(base) for base in other.cls.__mro__[:-1])
    is_simple = cls in (*NUMBERS, str, tuple, types.NoneType) or is_a(receiver, Array)
    if builtin is UNBOUND or getattr(builtin, "__objclass__", None) is object or (is_unrelated and is_simple):
        if cls in (str, tuple) and name in ("__mod__", "__mul__", "__rmul__"):
            refuse(f"{cls.__name__}.{name}")
        return NotImplemented
    refuse(f"{cls.__name__}.{name}")


def unary(cx: "Context", function: Callable[..., object], value: Symbolic) -> Symbolic:
    value = cx.force(value)
    if has_own_class(value) and (method := attributes.overridden(cx, type_of(value), f"__{function.__name__}__")):
        return cx.call(method, value)
    return call_numpy_op(cx, function, [value]) if is_a(value, Traced) else constants.fold(cx, function, [value])


def truth(cx: "Context", value: Symbolic) -> Condition:
    """A bool, real or traced."""
    if type(value) is bool:
        return value
    value = cx.force(value)
    if is_a(value, Traced):
        # What is known of a carried number in a loop's first trace may not hold in later iterations, so add no guard
        # there.
        return cx.trace(cx.graph.truth, value, not cx.in_traced_loop)
    if has_own_class(value):
        for name, expected in (("__bool__", bool), ("__len__", int)):
            if method := attributes.overridden(cx, type_of(value), name):
                if type_of(result := cx.force(cx.call(method, value))) is not expected:
                    refuse(f"a {name} whose result is not of type {expected.__name__}")
                return truth(cx, result)
            if attributes.lookup(cx, type_of(value), name) is not UNBOUND and is_a(value, Instance):
                refuse(f"the truth of a {value.cls.__name__}")
    if is_a(value, Model):
        return truth(cx, cx.call(len, value)) if hasattr(value.cls, "__len__") and not is_a(value, Instance) else True
    return bool(value)


def negate(cx: "Context", value: Symbolic) -> Condition:
    return cx.graph.negate(truth(cx, value))


def identical(cx: "Context", a: Symbolic, b: Symbolic) -> Symbolic:
    if type(a) is type(b) is ExternalValue:
        return cx.guards.identity(a, b)
    for lazy, other in ((a, b), (b, a)):
        # A test for None needs only that guard, so the value is not forced.
        if type(lazy) is ExternalValue and other is None:
            return cx.guards.identity(lazy, ExternalValue.constant(None, "None"))
    a, b = cx.force(a), cx.force(b)
    if a is b:
        return True
    for either, other in ((a, b), (b, a)):
        if is_a(either, Either):
            return cx.trace(either.map, lambda case, other=other: identical(cx, case, other))
    if is_a(a, Holder) and is_a(b, Holder) and (a.is_frozen or b.is_frozen):
        raise Unsupported("the identity of an object that a loop recreates is known only at run time")
    first, second = cx.source_of(a), cx.source_of(b)
    if first is not None and second is not None and not is_a(a, Number):
        return cx.guards.identity(first, second)
    if type(a) is type(b) is Foreign:
        return identical(cx, a.data, b.data)
    if is_a(a, Model) or is_a(b, Model) or (cls := type_of(a)) is not type_of(b) or is_static(a) or callable(a):
        return False
    if cls is bool:
        return binary(cx, "eq", a, b)
    if cls is np.ndarray and id(a) not in cx.merged and id(b) not in cx.merged:
        return False
    if is_atom(a) and is_atom(b) and repr(a) != repr(b):
        return False
    raise Unsupported(f"`is` on two values of type {cls.__name__} cannot be decided during capture")
