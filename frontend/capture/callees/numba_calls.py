"""Calls of `numba.njit` functions: inlined from their Python source where that keeps Numba's result, or else called.

On `float64` and `int64`, Numba differs from Python only where Python raises, widens an int, divides a NumPy number by
zero or compares with NaN. In all those cases the graph exits to before the call, and Python calls Numba's code.
"""

import builtins
import math
import operator
import sys
import types
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...bytecodes.program import program_of
from ...tracing import Array, Either, Traced, Unsupported
from ...tracing.either import for_each_case
from ...tracing.host import callbacks
from ...tracing.number import python_type
from ..boundary import constants
from ..boundary.guards import ExternalValue
from ..control import loop_policy
from ..exceptions import Fails, Opaque, Raised, Retry, refuse
from ..objects import operators
from ..values import Function, Instance, Symbolic, is_a, is_tuple, items_of

if TYPE_CHECKING:
    from ..context import Context

_SAME_NAMES = """
    abs arctan arctan2 atan atan2 ceil cos cosh e exp expm1 fabs float floor hypot inf int isfinite isinf isnan len log
    log10 log1p log2 max min pi range shape sin sinh size sqrt tan tanh
"""
_NEUTRAL_OPTIONS = {"nopython", "nogil", "boundscheck", "inline", "cache"}
_WIDE_DTYPES = {np.dtype(np.float64), np.dtype(np.int64)}
# Numba multiplies out a power with an int exponent, which up to this one is as accurate.
_MAX_MULTIPLIED_POWER = 4
_REASON = "Numba's arithmetic differs from Python's here"


def is_dispatcher(value: Symbolic) -> bool:
    return is_a(value, Instance) and value.source is not None and _is_dispatcher(value.source.value)


def _is_dispatcher(value: object) -> bool:
    return type(value) is getattr(sys.modules.get("numba.core.registry"), "CPUDispatcher", None)


def call(cx: "Context", callee: Any, args: Sequence[Symbolic], kwargs: Mapping[str, Symbolic]) -> Symbolic:
    source: ExternalValue = callee.source
    dispatcher, name = source.value, source.value.py_func.__name__
    cx.guards.same(source)
    args = [cx.force(arg) for arg in args]
    if kwargs or len(args) != dispatcher.py_func.__code__.co_argcount or not dispatcher._can_compile:
        refuse(f"this call of the Numba function {name}")
    cases = [[*(arg.cases if type(arg) is Either else [arg])] for arg in args]
    signatures = [{_numba_type(case, name) for case in each} for each in cases]
    if any(len(each) > 1 for each in signatures):
        # As with a sum that starts as the int 0. Each type may be another specialization.
        position = next(k for k, each in enumerate(signatures) if len(each) > 1)
        return for_each_case(
            lambda arg: call(cx, callee, [*args[:position], arg, *args[position + 1 :]], {}), [args[position]], {}
        )
    result = _result_type(dispatcher, tuple(each.pop() for each in signatures), name)
    is_wide = all(_dtype(case) in _WIDE_DTYPES for each in cases for case in each)
    if (
        is_wide
        and (cx.position, dispatcher.py_func.__code__) not in cx.hints.called
        and _means_the_same(dispatcher, set())
    ):
        return _inline(cx, dispatcher, args, result)
    return _call_back(cx, dispatcher, args, result)


def _dtype(value: Any) -> np.dtype:
    return value.dtype if type(value) is Array else np.dtype(python_type(value))


def _numba_type(value: Any, name: str) -> Any:
    numba = sys.modules["numba"]
    if type(value) is Array and python_type(value) is np.ndarray:
        order = "C" if value.is_dense(range(value.ndim)) else "F" if value.is_dense(range(value.ndim)[::-1]) else "A"
        is_writeable = value.writeable and all(each.flags.writeable for each in value.possible_inputs())
        return numba.types.Array(numba.from_dtype(value.dtype), value.ndim, order, readonly=not is_writeable)
    if not is_a(value, (Traced, int, float, complex, np.number)) or _dtype(value).kind not in "biufc":
        refuse(f"a call of the Numba function {name} with anything but arrays and numbers")
    return numba.from_dtype(_dtype(value))


def _result_type(dispatcher: Any, signature: tuple[Any, ...], name: str) -> Any:
    """None, a Python number's class, or a tuple of those."""
    kinds = sys.modules["numba"].types

    def convert(result: Any) -> Any:
        if isinstance(result, kinds.BaseAnonymousTuple):
            return tuple(map(convert, result))
        classes = {kinds.NoneType: None, kinds.Boolean: bool, kinds.Integer: int, kinds.Float: float}
        for kind, cls in classes.items():
            if isinstance(result, kind):
                return cls
        refuse(f"a call of the Numba function {name}, which returns more than numbers,")

    try:
        dispatcher.compile(signature)
    except sys.modules["numba"].errors.NumbaError:
        refuse(f"a call of the Numba function {name}")
    return convert(dispatcher.overloads[signature].signature.return_type)


def _means_the_same(dispatcher: Any, seen: set[Any]) -> bool:
    """Whether the source uses only what the two agree on. Numba freezes a global, so one that is data rules it out."""
    function = dispatcher.py_func
    code, options = function.__code__, {key for key, value in dispatcher.targetoptions.items() if value}
    if dispatcher in seen or dispatcher.locals or code.co_freevars or not options <= _NEUTRAL_OPTIONS:
        return False
    program = program_of(code)
    if program.protected or any(program.applies(place, operator.invert) for place in program.depths):
        return False
    if any(type(each) is types.CodeType for each in code.co_consts):
        return False

    def is_same(name: str) -> bool:
        value = function.__globals__.get(name, getattr(builtins, name, None))
        if _is_dispatcher(value):
            return _means_the_same(value, {*seen, dispatcher})
        is_known = value is None or any(value is getattr(module, name, None) for module in (math, np, builtins))
        return value is math or value is np or (name in _SAME_NAMES.split() and is_known)

    return all(map(is_same, code.co_names))


def _inline(cx: "Context", dispatcher: Any, args: Sequence[Symbolic], result: Any) -> Symbolic:
    function = cx.force_as(Function, ExternalValue.constant(dispatcher.py_func, dispatcher.py_func.__name__))
    attempt = cx.position, function.code
    cx.numba_depth += 1
    try:
        # This function is not the instruction's own callee, so no side exit leads into it.
        return _converted(cx, cx.call(function, *args), result)
    except (Unsupported, Raised):
        cx.hints.called.add(attempt)
        raise Retry from None
    finally:
        cx.numba_depth -= 1


def _converted(cx: "Context", value: Symbolic, cls: Any) -> Symbolic:
    if type(cls) is tuple and is_tuple(value := cx.force(value)):
        return tuple(_converted(cx, item, each) for item, each in zip(items_of(value), cls, strict=True))
    return None if cls is None else cx.call(cls, value)


def check_operands(cx: "Context", name: str, operands: Sequence[Symbolic]) -> None:
    """Call before an operator, `min` or `max` in inlined source."""
    cases = [case for each in operands for case in (each.cases if type(each) is Either else [each])]
    is_on_arrays = any(type(case) is Array and not case.is_scalar for case in cases)
    if is_on_arrays or (
        name.removeprefix("i") == "add" and all(python_type(case) in (bool, np.bool_) for case in cases)
    ):
        raise Unsupported(_REASON)
    cx.numba_depth, depth = 0, cx.numba_depth
    if name.removeprefix("i") in ("truediv", "floordiv", "mod"):
        tests = [operators.binary(cx, "ne", operands[1], 0)]
    elif name.removeprefix("i") == "pow" and not (
        type(operands[1]) is int and 0 <= operands[1] <= _MAX_MULTIPLIED_POWER
    ):
        tests = [python_type(operands[1]) is not int and operators.binary(cx, "gt", operands[0], 0)]
    elif name.removeprefix("i") in ("lshift", "rshift"):
        tests = [operators.binary(cx, "ge", operands[1], 0), operators.binary(cx, "lt", operands[1], 64)]
    else:
        tests = [operators.binary(cx, "eq", each, each) for each in operands if name in ("min", "max")]
    cx.numba_depth = depth
    for test in tests:
        if test is False:
            raise Unsupported(_REASON)
        cx.trace(cx.graph.require, test, _REASON)


def _call_back(cx: "Context", dispatcher: Any, args: Sequence[Symbolic], result: Any) -> Symbolic:
    """The function may write to any of its arrays, and draw from Numba's own generator."""
    name = dispatcher.py_func.__name__
    # Without a loop of its own, it takes less time than a call from the graph does.
    if not (program_of(dispatcher.py_func.__code__).loops and cx.graph.takes_fallbacks and cx.graph.can_hand_over):
        refuse(f"a call of the Numba function {name}")
    for frame in cx.frames:
        loop_policy.trace_if_evaluated(cx, frame)
    cx.prepare()
    if (
        not cx.regions
        or not cx.graph.errors_are_direct
        or (type(result) is tuple and not all(type(each) is type for each in result))
    ):
        refuse(f"a call of the Numba function {name}")
    sample = tuple(cls() for cls in result) if type(result) is tuple else result and result()

    def record(args: Sequence[Any], _: object) -> object:
        def for_one_case(*args: Any) -> object:
            arrays = [arg for arg in args if python_type(arg) is np.ndarray]
            written = [x for x in arrays if x.writeable and all(each.flags.writeable for each in x.possible_inputs())]
            shapes: list[list[Any]] = [[] for _ in callbacks.members(sample)]
            return callbacks.call_back(name, dispatcher, args, {}, sample, shapes, written=written, has_effects=True)

        return for_each_case(for_one_case, args, {})

    try:
        return constants.trace(cx, record, args, {})
    except Fails:
        raise Opaque(f"a call of the Numba function {name} cannot be captured") from None
