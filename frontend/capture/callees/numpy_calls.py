"""Calls of NumPy functions: through `numpy_ops`, an argument's override protocol, or NumPy's own Python source."""

import types
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...tracing import Traced
from ..boundary.guards import ExternalValue
from ..exceptions import Opaque, refuse
from ..objects import attributes, containers, list_arrays, operators
from ..values import Instance, Symbolic, is_a, is_tuple, type_of

if TYPE_CHECKING:
    from ..context import Context

_DISPATCHED: type = type(np.sum)


def call(
    cx: "Context", function: Callable[..., object], args: Sequence[Symbolic], kwargs: Mapping[str, Symbolic]
) -> Symbolic:
    """Call one of NumPy's functions, or let an argument's `__array_ufunc__` or `__array_function__` do it."""
    args = list_arrays.as_arguments(cx, function, args, kwargs)
    ufunc: Any = function if is_a(function, np.ufunc) else getattr(function, "__self__", None)
    is_ufunc = is_a(ufunc, np.ufunc)
    objects = [value for arg in (*args, *kwargs.values()) for value in _objects_in(cx, arg, 1)]
    if not objects or not (is_ufunc or type(function) is _DISPATCHED):
        return operators.call_numpy_op(cx, function, args, kwargs)
    first, classes = objects[0], tuple(dict.fromkeys(value.cls for value in objects))
    for value in objects:
        first = value if value.cls is not first.cls and issubclass(value.cls, first.cls) else first
    hook = attributes.overridden(cx, first.cls, "__array_ufunc__" if is_ufunc else "__array_function__")
    if hook is None or issubclass(first.cls, np.ndarray) or not all(issubclass(first.cls, cls) for cls in classes):
        refuse(f"{function.__name__} of a {first.cls.__name__}")
    if not is_ufunc:
        arrays = (np.ndarray,) * any(_has_array(cx, arg) for arg in (*args, *kwargs.values()))
        result = cx.call(hook, first, function, classes + arrays, tuple(args), cx.new_dict(kwargs))
    else:
        method = "__call__" if function is ufunc else function.__name__
        if len(args) > {"__call__": ufunc.nin, "outer": 2, "at": 3}.get(method, 1):
            refuse(f"{function.__name__} of a {first.cls.__name__} with options by position")
        if "out" in kwargs and not is_tuple(out := cx.force(kwargs["out"])):
            kwargs = {name: value for name, value in kwargs.items() if name != "out"}
            kwargs |= {} if out is None else {"out": (out,)}
        result = cx.apply(hook, (first, ufunc, method, *args), kwargs)
    if cx.force(result) is NotImplemented:
        refuse(f"{function.__name__} of a {first.cls.__name__}")
    return result


def is_written_in_python(function: object) -> bool:
    """Whether `function` is a NumPy dispatcher around an implementation in Python."""
    source = getattr(function, "__wrapped__", None) if type(function) is _DISPATCHED else None
    return type(source) is types.FunctionType and source.__module__.partition(".")[0] == "numpy"


def call_source(cx: "Context", function: Any, args: Sequence[Symbolic], kwargs: Mapping[str, Symbolic]) -> Symbolic:
    """Inline NumPy's source for a function that `numpy_ops` lacks. It may use only functions that are supported."""
    name = f"{function.__module__}.{function.__name__}"
    if any(_objects_in(cx, arg, 2) for arg in (*args, *kwargs.values())):
        return call(cx, function, args, kwargs)
    try:
        return cx.apply(ExternalValue.constant(function.__wrapped__, name), args, kwargs)
    except Opaque as error:
        error.reason = f"a call of {name} cannot be captured"
        raise


def _objects_in(cx: "Context", value: Symbolic, depth: int) -> list[Instance]:
    value = cx.force(value)
    if depth and containers.is_sequence(value):
        return [found for item in containers.sequence_items(cx, value) for found in _objects_in(cx, item, depth - 1)]
    return [value] if is_a(value, Instance) else []


def _has_array(cx: "Context", value: Symbolic) -> bool:
    value = cx.force(value)
    items = containers.sequence_items(cx, value) if containers.is_sequence(value) else [value]
    return any(is_a(item, Traced) and type_of(item) is np.ndarray for item in map(cx.force, items))
