"""Forces external values: converts each real object to a symbolic value, and guards everything that it relies on."""

import functools
import struct
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, cast

import numpy as np

from ... import numpy_ops
from ...compiled import CompiledFunction, TransformedFunction, plain_function_of
from ...device_array import DeviceArray
from ...tracing import UNBOUND
from ...tracing.string import String, code_points
from ...tracing.value import UnsupportedDtype
from ..callees import device_arrays, generators, numpy_calls
from ..callees.registry import HANDLERS
from ..exceptions import Opaque, Text, refuse
from ..values import (
    MAX_ITEMS,
    NUMBERS,
    Cell,
    Constant,
    Dict,
    Forced,
    Function,
    Instance,
    List,
    Method,
    Partial,
    Set,
    Symbolic,
    external_items,
    is_a,
    is_atom,
    is_mutable_class,
    is_static,
    is_tuple,
    retuple,
)
from . import constants
from .guards import ExternalValue, Guards

if TYPE_CHECKING:
    from ..context import Context

_PACKAGE = __name__.partition(".")[0]
_BUILTIN_METHODS = (types.BuiltinMethodType, types.MethodWrapperType)
_KNOWN_RECEIVERS = (list, dict, set, tuple, str, np.ndarray)
# An axis of up to this size, in an array of at least this many elements, starts out static.
_MAX_COMPONENT_AXIS_SIZE = 8
_LARGE_ARRAY_ELEMENTS = 2**14


def force(cx: "Context", source: ExternalValue) -> Forced:
    if (key := source.key) not in cx.forced:
        cx.forced_in_step.append(source)
        cx.forced[key] = _convert(cx, source)
    return cx.forced[key]


def stands_for_itself(value: object) -> bool:
    """Whether `value` is a class, a module, or a callable that capture knows by identity."""
    if is_a(value, _BUILTIN_METHODS):
        return value.__self__ is None or is_a(value.__self__, (type, types.ModuleType, np.ufunc))
    is_known = is_static(value) or id(value) in HANDLERS or numpy_calls.is_written_in_python(value)
    return is_known or generators.is_constructor(value) or (_is_library_callable(value) and numpy_ops.handles(value))


def _is_library_callable(value: object) -> bool:
    # `numpy_ops.handles` reads the object's attributes, which must not run user code.
    return callable(value) and (
        not is_mutable_class(type(value)) or type(value).__module__.startswith(("numpy", "_cy"))
    )


def _convert(cx: "Context", source: ExternalValue) -> Forced:
    value, cls, guards = source.value, type(source.value), cx.guards
    if is_a(value, (*NUMBERS, np.number, np.bool_)) and is_atom(value):
        return _number(cx, source)
    if cls is np.ndarray or cls is DeviceArray or (cls is np.memmap and cx.graph.is_for_cpu_calls):
        return _canonical(cx, source, _array)
    if cls is np.datetime64 or cls is np.timedelta64:
        return _time(cx, source)
    if value is None or is_a(value, np.ufunc):
        guards.same(source)
        return value
    if (fresh := class_made_per_call(cx, source)) is not None:
        raise Opaque(f"the class {fresh.__name__} is made anew on each call; define it once, outside the function")
    if stands_for_itself(value):
        guard_callable(guards, source)
        return value
    if is_atom(value):
        return _atom(cx, source)
    if is_tuple(value) and cls.__getitem__ is tuple.__getitem__ and cls.__len__ is tuple.__len__:
        made = retuple(value, external_items(cx, source))
        if value:
            cx.origins[id(made)] = made, source
        return made
    if cls is slice:
        return slice(*(source.attribute(name) for name in ("start", "stop", "step")))
    guards.typed(source)
    if device_arrays.is_exact_array(cls) and (memory := device_arrays.memory_of(cx, source)) is not None:
        return _canonical(cx, source, functools.partial(device_arrays.force_array, memory=memory))
    if cls is types.MethodType:
        return Method(cls, source.attribute("__func__"), source.attribute("__self__"), source=source)
    if cls in _BUILTIN_METHODS and type(value.__self__) in _KNOWN_RECEIVERS:
        descriptor = getattr(type(value.__self__), value.__name__)
        guards.typed(receiver := source.attribute("__self__"))
        guards.check(source, f".__name__ == {value.__name__!r}", f"is the method {value.__name__}")
        return Method(cls, descriptor, receiver, source=source)
    if cls is functools.partial:
        args, keywords = (
            cx.force_as(tuple, source.attribute("args")),
            cx.force_as(Dict, source.attribute("keywords")).entries(cx),
        )
        return Partial(cls, source.attribute("func"), args, cast("dict[str, Symbolic]", keywords), source=source)
    if cls in (types.FunctionType, CompiledFunction, TransformedFunction):
        return _function(cx, source)
    if cls is types.MappingProxyType and source.parent and is_a(source.parent.value, type):
        return cx.new(Dict(cls, f"{source.parent.label}.", source=source))
    return _canonical(cx, source, _object)


def class_made_per_call(cx: "Context", source: ExternalValue) -> type | None:
    """The class that `source` is or has, if a version that is guarded on it would never be used again."""
    cls = source.value if is_a(source.value, type) else type(source.value)
    may_vary = is_mutable_class(cls) and source.is_from_argument and not cx.graph.fullgraph
    return cls if may_vary and cx.history.is_new_each_time(source.key, cls) else None


def guard_callable(guards: Guards, source: ExternalValue) -> None:
    if is_a(source.value, (*_BUILTIN_METHODS, types.MethodType)) and not is_a(source.value.__self__, types.ModuleType):
        # Each lookup makes a new method object.
        guards.check(source, f" == {guards.constant(source.value)}", "is unchanged")
    else:
        guards.same(source)


def _canonical(cx: "Context", source: ExternalValue, make: Callable[["Context", ExternalValue], Forced]) -> Forced:
    """Keep one symbolic value for each real object, however it is reached, and guard that the paths still alias."""
    if id(source.value) not in cx.known:
        cx.known[id(source.value)] = make(cx, source)
    value = cx.known[id(source.value)]
    first = cx.source_of(value)
    assert first is not None
    cx.guards.identity(source, first)
    return value


def _object(cx: "Context", source: ExternalValue) -> Forced:
    cls = type(source.value)
    if cls is set:
        return Set(cls, source.value, source=source)
    if cls.__module__.startswith("numpy.random") and cls in (np.random.Generator, np.random.RandomState):
        return _input(cx, source, cx.graph.opaque_input(source.value))
    kind = List if cls is list else Dict if cls is dict else Cell if cls is types.CellType else Instance
    made = cx.new(kind(cls, source=source))
    if type(made) is List:
        cx.start_list(made)
    return made


def _input(cx: "Context", source: ExternalValue, traced: Forced) -> Forced:
    cx.guards.name(source)
    cx.inputs.append(source)
    cx.input_sites.append(cx.guards.site)
    cx.origins[id(traced)] = traced, source
    return traced


def _array(cx: "Context", source: ExternalValue) -> Forced:
    key, shape = source.key, source.value.shape
    changing = [axis for axis in range(len(shape)) if _is_symbolic(cx, source, axis)]
    axes = [] if key in cx.hints.frozen else changing
    cx.symbolic += [key] * bool(axes)
    try:
        return _input(cx, source, cx.graph.input(source.value, axes))
    except UnsupportedDtype as error:
        raise UnsupportedDtype(error.dtype, source.label) from None


def _is_symbolic(cx: "Context", source: ExternalValue, axis: int) -> bool:
    """A large array's short axis holds components, such as x, y and z. Code is several times faster if it is static."""
    array, history = source.value, cx.history
    key, size = (source.key, array.ndim, axis), array.shape[axis]
    is_symbolic = history.is_symbolic(key, size, from_the_start=True)
    if not is_symbolic or size > _MAX_COMPONENT_AXIS_SIZE or array.ndim == 1:
        return is_symbolic
    if array.size >= _LARGE_ARRAY_ELEMENTS:
        return not history.takes_component(key, size)
    if history.takes_component(key):
        name = cx.guards.typed(source)
        is_other = f"{name}.size < {_LARGE_ARRAY_ELEMENTS} or {name}.shape[{axis}] > {_MAX_COMPONENT_AXIS_SIZE}"
        cx.guards.require(is_other, f"{source.label} is small, or its axis {axis} is long")
    return True


def _time(cx: "Context", source: ExternalValue) -> Forced:
    """The input is the count of units, so one graph serves every time of that unit."""
    dtype = source.value.dtype
    cx.guards.check(source, f".dtype == {cx.guards.constant(dtype)}", f"has dtype {dtype}")
    count = source.through(_count_of, source.label)
    traced = cx.graph.input(count.value)
    _input(cx, count, traced)
    with cx.graph.inside(cx.graph.top):
        time: Forced = traced.view(dtype)
    cx.origins[id(time)] = time, source
    return time


def _count_of(time: np.generic) -> np.generic:
    return time.view(np.int64)


def bits(number: complex | np.generic) -> int | bytes:
    """A key that distinguishes any two numbers of one type, including signed zeros and NaNs."""
    if isinstance(number, np.generic):
        return number.tobytes()
    return number if is_a(number, int) else struct.pack("dd", number.real, number.imag)


def _number(cx: "Context", source: ExternalValue) -> Forced:
    value, cls, key = source.value, type(source.value), source.key
    if source.is_constant:
        return value
    if cls is bool:
        cx.guards.same(source)
        return value
    fits = cls is not int or abs(value) < 2**62
    changing = fits and cx.history.is_symbolic((key, cls), bits(value), source.is_from_argument)
    changing |= fits and key in cx.history.varying and cx.history.dynamic is not False
    if (changing or (is_a(value, np.inexact) and value.itemsize <= 8)) and key not in cx.hints.frozen:
        cx.symbolic += [key] * cx.history.may_specialize(key, value)
        return _input(cx, source, cx.graph.input(value))
    guard_number(cx.guards, source)
    return value


def rows(cx: "Context", source: ExternalValue) -> Forced:
    """An array whose number of rows is never worth specializing."""
    if source.key not in cx.forced:
        cx.forced[source.key] = _input(cx, source, cx.graph.input(source.value, [0]))
    return cx.forced[source.key]


def position(cx: "Context", source: ExternalValue) -> Forced:
    """An iterator's position, which is never worth specializing."""
    if source.key not in cx.forced and abs(source.value) < 2**62:
        cx.forced[source.key] = _input(cx, source, cx.graph.input(source.value))
    return force(cx, source)


def guard_number(guards: Guards, source: ExternalValue) -> None:
    value = source.value
    if is_a(value, (int, np.integer)) or (type(value) is float and value == value and value):
        guards.check(source, f" == {guards.constant(value)}", f"is {value!r}" if abs(value) < 1e99 else "is unchanged")
    else:
        name = guards.typed(source)
        exact = f"{guards.constant(bits)}({name}) == {guards.constant(bits(value))}"
        guards.require(f"({name} is {guards.constant(value)} or {exact})", f"{source.label} is {value!r}")


def _atom(cx: "Context", source: ExternalValue) -> Forced:
    value = source.value
    if type(value) is range:
        return cx.force(cx.call(range, *(source.attribute(name) for name in ("start", "stop", "step"))))
    if type(value) in (str, bytes) and not source.is_constant:
        if source.key in cx.history.string_inputs and source.key not in cx.hints.frozen:
            return _string(cx, source)
        if not cx.graph.fullgraph and cx.history.keeps_changing(source.key, value):
            raise Text(f"{source.label} is a different string on each call")
        cx.history.is_symbolic(source.key, hash(value), False)
        cx.texts[id(value)] = value, source
    if type(value) in (str, bytes) or is_a(value, np.dtype):
        cx.guards.check(source, f" == {cx.guards.constant(value)}", f"is {value!r:.40}")
        return value
    if type(value) is frozenset and not all(map(constants.is_constant, value)):
        return _canonical(cx, source, _object)
    cx.guards.same(source)
    return value


def _string(cx: "Context", source: ExternalValue) -> String:
    codes = source.through(code_points, source.label)
    made = String(type(source.value), _input(cx, codes, cx.graph.input(codes.value, [0])))
    cx.symbolic.append(source.key)
    cx.origins[id(made)] = made, source
    return made


def _function(cx: "Context", source: ExternalValue) -> Function:
    real = source.attribute("_plain") if type(source.value) is TransformedFunction else source
    while (plain := plain_function_of(real.value)) is not None:
        cx.guards.same(real)
        real = ExternalValue.constant(plain, source.label)
    # Guard the code, not the function, so that a closure that is recreated for each call needs no new version.
    cx.guards.same(real.attribute("__code__", f"the code of {source.label}"))
    return function_at(cx, real, source)


def function_at(cx: "Context", real: ExternalValue, source: ExternalValue) -> Function:
    """The function at `real`, whose code is already guarded."""
    function = real.value
    if not real.is_constant:
        cx.guards.same(real.attribute("__globals__", f"the module of {source.label}"))
    own, shared = namespace(cx, function.__globals__), function.__builtins__
    shared = (
        Dict(dict, "", source=ExternalValue.constant(shared, "builtins", True))
        if _is_stepwell_module(own)
        else namespace(cx, shared)
    )
    return Function(types.FunctionType, function.__code__, own, shared, real, source=source)


def _is_stepwell_module(names: Dict) -> bool:
    return names.source is not None and names.source.fixed


def namespace(cx: "Context", names: dict[str, object], label: str = "") -> Dict:
    """A module's variables."""
    if type(names) is not dict:
        refuse("a function whose globals are not a dict")
    module = names.get("__name__")
    fixed = type(module) is str and module.partition(".")[0] == _PACKAGE
    found = cx.force_as(Dict, ExternalValue.constant(names, f"module {module}", fixed))
    found.naming = f"{label}." if label else ""
    return found


def keys(cx: "Context", source: ExternalValue) -> list[Constant]:
    found = list(source.value)
    if len(found) > MAX_ITEMS or not all(map(constants.is_constant, found)):
        refuse(f"iterating over the keys of {source.label}")
    if not source.fixed:
        name, reason = cx.guards.typed(source), f"{source.label} has the same keys"
        # Check the types first: 1, 1.0 and True are equal keys, and another type's `__eq__` may be user code.
        cx.guards.require(f"[*map(type, {name})] == {cx.guards.constant([*map(type, found)])}", reason)
        inexact = any(is_a(key, (tuple, float, complex, np.inexact)) for key in found)
        spelling, expected = (f"repr([*{name}])", repr(found)) if inexact else (f"[*{name}]", found)
        cx.guards.require(f"{spelling} == {cx.guards.constant(expected)}", reason)
    return list(found)


def boundness(cx: "Context", source: ExternalValue) -> Symbolic:
    """Guard whether a value of a resumed frame is `UNBOUND`, which represents an unbound variable or a NULL."""
    relation, state = ("is", "unbound") if source.value is UNBOUND else ("is not", "bound")
    condition = f"{cx.guards.name(source)} {relation} {cx.guards.constant(UNBOUND)}"
    cx.guards.require(condition, f"{source.label} is {state}")
    return UNBOUND if source.value is UNBOUND else source
