"""`math`, and the builtins that convert or format a value. They are folded on constants, and otherwise traced."""

import cmath
import math
import types
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ... import numpy_ops
from ...tracing import Traced
from ...tracing.string import may_be_string
from ..boundary import constants
from ..exceptions import refuse
from ..objects import attributes, operators, strings
from ..values import Error, Forced, Instance, Symbolic, is_a, type_of

if TYPE_CHECKING:
    from ..context import Context

_TEXT: dict[object, str] = {ascii: "__repr__", repr: "__repr__", str: "__str__", format: "__format__"}
_CONVERSIONS = {abs: "__abs__", float: "__float__", int: "__int__", complex: "__complex__", round: "__round__"}
_PURE = (*_TEXT, *_CONVERSIONS, bin, bytes, chr, divmod, hex, oct, ord, pow, np.dtype, np.finfo, np.iinfo)
_PURE_IDS = {id(function) for function in (*_PURE, np.lib.array_utils.normalize_axis_index)}


def is_pure(function: object) -> bool:
    is_math = type(function) is types.BuiltinFunctionType and function.__self__ in (math, cmath)
    return is_math or id(function) in _PURE_IDS


def call(
    cx: "Context", function: Callable[..., object], args: Sequence[Symbolic], kwargs: Mapping[str, Symbolic]
) -> Symbolic:
    """Call a function that has no side effects unless an argument's class gives it some."""
    first: Forced = cx.force(args[0]) if args else None
    if function in _TEXT and type(first) is Error and first.args is not None and len(args) == 1:
        return _describe_error(cx, function, first)
    is_on_string = function in (ord, int, str) and may_be_string(first)
    if (is_on_string or (function is chr and is_a(first, Traced))) and len(args) == 1 and not kwargs:
        return strings.convert(cx, function, first)
    name = _TEXT.get(function) or _CONVERSIONS.get(function)
    is_own = is_a(first, Instance) or (function in _TEXT and constants.has_custom_format(first))
    if name and is_own and (method := attributes.overridden(cx, type_of(first), name)) and not kwargs:
        result = cx.force(cx.call(method, *args, *[""] * (function is format and len(args) == 1)))
        expected = str if function in _TEXT else function if isinstance(function, type) else type_of(result)
        if type_of(result) is expected and function is not ascii:
            return result
    elif numpy_ops.handles(function) and any(constants.holds_traced(cx, arg) for arg in (*args, *kwargs.values())):
        return operators.call_numpy_op(cx, function, args, kwargs)
    return constants.fold(cx, function, args, kwargs, makes_text=function in _TEXT)


def _describe_error(cx: "Context", function: Callable[..., object], error: Error) -> Symbolic:
    if error.cls.__module__ != "builtins":
        refuse(f"formatting a {error.cls.__name__}")
    return constants.fold(cx, lambda args: function(error.cls(*args)), [error.args], makes_text=True)
