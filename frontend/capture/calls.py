"""Calls: inlines Python functions, and dispatches any other callee to its handler."""

import copy
import functools
import inspect
import sys
import types
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

from .. import numpy_ops
from ..bytecodes.program import program_of
from ..controls import DISABLED_CODE, NONSTRICT_CODE
from ..tracing import UNBOUND, Traced, Unsupported
from . import interpreter
from .boundary import constants
from .boundary.guards import ExternalValue
from .callees import (
    distributions,
    generators,
    iteration,
    library_calls,
    numba_calls,
    numpy_calls,
    numpy_vectorize,
    polyfills,
    print_and_log,
    pure,
    registry,
    sparse_matrices,
    taught,
)
from .control import recursion
from .exceptions import Opaque, refuse
from .frame import Frame
from .objects import attributes, construction, containers, iterators, strings
from .stored import policy
from .values import (
    DESCRIPTORS,
    Cell,
    Dict,
    Error,
    Forced,
    Function,
    Instance,
    List,
    Method,
    MethodDescriptor,
    Partial,
    Set,
    Symbolic,
    is_a,
    is_atom,
    is_tuple,
    type_of,
)

if TYPE_CHECKING:
    from .context import Context

MAX_FRAMES = 48
_CACHED = type(functools.cache(abs))
ASYNCHRONOUS = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR | inspect.CO_ITERABLE_COROUTINE


class TooDeep(Opaque):
    """Calls nest more deeply than capture will inline."""


def resolve(
    cx: "Context", callee: Symbolic, args: Sequence[Symbolic], kwargs: Mapping[str, Symbolic]
) -> tuple[Forced, Sequence[Symbolic], Mapping[str, Symbolic]]:
    """Unwrap bound methods, partials and callable objects, and return the underlying callee and its arguments."""
    while True:
        callee = cx.force(callee)
        if taught.lesson_for(cx, callee) or numba_calls.is_dispatcher(callee):
            return callee, args, kwargs
        if type(callee) is Method:
            args, callee = (callee.receiver, *args), callee.function
        elif type(callee) is Partial:
            args, kwargs, callee = (*callee.args, *args), {**callee.keywords, **kwargs}, callee.function
        elif type(callee) is numpy_vectorize.Vectorized:
            args, callee = (callee.function, callee.otypes, *args), numpy_vectorize.each_element
        elif is_a(callee, Instance) and attributes.overridden(cx, callee.cls, "__call__"):
            callee = attributes.special(cx, callee, "__call__")
        elif is_a(callee, Instance) and callee.cls is _CACHED and _is_cached_type_test(source := callee.source):
            cx.guards.same(source)
            callee = ExternalValue.constant(source.value.__wrapped__, source.label)
        else:
            return callee, args, kwargs


def _is_cached_type_test(source: ExternalValue | None) -> TypeGuard[ExternalValue]:
    """Whether `source` is SciPy's cached test of which library an array is from. The cache only saves time."""
    return source is not None and ".array_api_compat." in str(source.value.__module__)


def call(cx: "Context", callee: Symbolic, args: Sequence[Symbolic], kwargs: Mapping[str, Symbolic]) -> Symbolic:
    callee, args, kwargs = resolve(cx, callee, args, kwargs)
    if lesson := taught.lesson_for(cx, callee):
        return taught.call(cx, lesson, callee, args, kwargs)
    if type(callee) is Function:
        return _inline(cx, callee, args, kwargs)
    if numba_calls.is_dispatcher(callee):
        return numba_calls.call(cx, callee, args, kwargs)
    if (handler := registry.HANDLERS.get(id(callee))) is not None and callable(callee):
        return registry.run(cx, callee, handler, args, kwargs)
    if generators.is_constructor(callee) and len(args) + len(kwargs) <= 1 and kwargs.keys() <= {"seed"}:
        return generators.construct(cx, callee, *args, **kwargs)
    if is_a(callee, DESCRIPTORS) and args:
        return _builtin_method(cx, callee, cx.force(args[0]), args[1:], kwargs)
    if is_a(callee, Instance) and callee.source is not None and _is_library_method(real := callee.source.value):
        cx.guards.check(callee.source, f".__name__ == {real.__name__!r}", f"is the method {real.__name__}")
        return call(
            cx, getattr(type(real.__self__), real.__name__), (callee.source.attribute("__self__"), *args), kwargs
        )
    if is_a(callee, Instance) and callee.source is not None and attributes.is_cython_function(callee.cls):
        cx.guards.same(callee.source)
        return library_calls.call(cx, callee.source.value, args, kwargs)
    if is_a(callee, (Traced, Instance)) or not callable(callee):
        refuse(f"a call of {callee.source.label if is_a(callee, Instance) and callee.source else 'this object'}")
    if pure.is_pure(callee):
        return pure.call(cx, callee, args, kwargs)
    if numpy_ops.handles(callee):
        return _from_table(cx, callee, args, kwargs)
    if type(callee) is types.FunctionType:
        return call(cx, ExternalValue.constant(callee, callee.__name__, fixed=True), args, kwargs)
    if numpy_calls.is_written_in_python(callee):
        return numpy_calls.call_source(cx, callee, args, kwargs)
    if is_a(callee, type):
        return construction.construct(cx, callee, args, kwargs)
    return library_calls.call(cx, callee, args, kwargs)


def _from_table(cx: "Context", function: Any, args: Sequence[Symbolic], kwargs: Mapping[str, Symbolic]) -> Symbolic:
    """With arguments that the table does not take, a function of SciPy's is called as any other of that library."""
    open_op = cx.graph.scope.open_op
    try:
        return numpy_calls.call(cx, function, args, kwargs)
    except Unsupported as error:
        is_scipys = str(getattr(function, "__module__", "")).startswith("scipy.")
        if type(error) is not Unsupported or not is_scipys or cx.graph.scope.open_op is not open_op or not cx.regions:
            raise
    return library_calls.call(cx, function, args, kwargs)


def _is_library_method(value: Any) -> bool:
    """Whether it is a bound method of a C object's, such as `splu(a).solve`."""
    is_bound = type(value) is types.BuiltinMethodType
    return is_bound and is_a(getattr(type(value.__self__), value.__name__, None), types.MethodDescriptorType)


def _inline(cx: "Context", function: Function, args: Sequence[Symbolic], kwargs: Mapping[str, Symbolic]) -> Symbolic:
    code = function.code
    if code is DISABLED_CODE:
        label = function.source.label if function.source else "a function"
        refuse(f"a call of {label}, which is marked with disable,")
    if code is NONSTRICT_CODE:
        from .callees import nonstrict

        return nonstrict.call(cx, cx.force_as(Cell, function.cells(cx)[0]).get(cx, "contents"), args, kwargs)
    if code in print_and_log.LOGGING and print_and_log.logs(cx, print_and_log.LOGGING[code], args, kwargs):
        return None
    if code.co_name in sparse_matrices.METHODS and args and not kwargs and function.real is not None:
        made = sparse_matrices.call(cx, function.real.value, cx.force(args[0]), args[1:])
        if made is not None:
            return made
    if cx.hints.called and (cx.position, code) in cx.hints.called and function.real is not None:
        cx.guards.same(function.real)
        return library_calls.call(cx, function.real.value, args, kwargs)
    receiver = cx.source_of(cx.force(args[0])) if code.co_qualname.startswith("rv_continuous.") and args else None
    if receiver is not None and (polyfill := distributions.polyfill_for(receiver.value, code.co_name)) is not None:
        cx.guards.same(receiver)
        return cx.apply(polyfill, (sys.modules["scipy.special"], *args[1:]), kwargs)
    if code.co_flags & ASYNCHRONOUS:
        refuse("an asynchronous function")
    if len(cx.frames) >= MAX_FRAMES:
        raise TooDeep(f"calls nest more than {MAX_FRAMES} deep")
    if code in cx.hints.recursive:
        return recursion.call(cx, function, bind(cx, function, args, kwargs))
    frame = new_frame(cx, function, bind(cx, function, args, kwargs))
    if code.co_flags & inspect.CO_GENERATOR:
        return cx.new(iterators.Generator(types.GeneratorType, frame))
    interpreter.run_frame(cx, frame)
    return frame.result


def new_frame(cx: "Context", function: Function, variables: Sequence[Symbolic], place: int = 0) -> Frame:
    program = program_of(function.code)
    unbound = [UNBOUND] * (program.own_slots - len(variables))
    return Frame(function, program, [*variables, *unbound, *function.cells(cx)], place)


def bind(cx: "Context", function: Function, args: Sequence[Symbolic], kwargs: Mapping[str, Symbolic]) -> list[Symbolic]:
    """The values of the parameters, in the order of the frame's variables."""
    code = function.code
    positional, named = code.co_argcount, code.co_argcount + code.co_kwonlyargcount
    takes_rest, takes_keywords = code.co_flags & inspect.CO_VARARGS, code.co_flags & inspect.CO_VARKEYWORDS
    values, extra = dict(enumerate(args[:positional])), {}
    slots = {name: slot for slot, name in enumerate(code.co_varnames[:named]) if slot >= code.co_posonlyargcount}
    for name, value in kwargs.items():
        if name not in slots:
            extra[name] = value
        elif slots[name] in values:
            cx.throw(TypeError)
        else:
            values[slots[name]] = value
    if (extra and not takes_keywords) or (len(args) > positional and not takes_rest):
        cx.throw(TypeError)
    for slot in (slot for slot in range(named) if slot not in values):
        defaults = function.part(cx, "defaults" if slot < positional else "kwdefaults")
        if slot >= positional:
            values[slot] = UNBOUND if defaults is None else defaults.get(cx, code.co_varnames[slot])
        else:
            values[slot] = defaults[slot - positional] if positional - slot <= len(defaults or ()) else UNBOUND
        if values[slot] is UNBOUND:
            cx.throw(TypeError)
    rest, keywords = [tuple(args[positional:])] if takes_rest else [], [cx.new_dict(extra)] if takes_keywords else []
    return [*(values[slot] for slot in range(named)), *rest, *keywords]


def _builtin_method(
    cx: "Context",
    descriptor: MethodDescriptor,
    receiver: Forced,
    args: Sequence[Symbolic],
    kwargs: Mapping[str, Symbolic],
) -> Symbolic:
    name, owner = descriptor.__name__, descriptor.__objclass__
    if owner in (str, bytes) and strings.has_method_at_run_time(cx, descriptor, receiver, args):
        return strings.method(cx, receiver, name, args, kwargs)
    if is_a(receiver, Traced):
        return traced_method(cx, receiver, name, args, kwargs)
    if policy.is_stored(receiver) and receiver.cls.POSES_AS is owner:  # type: ignore[attr-defined]
        return cx.apply(getattr(receiver.cls, name), (receiver, *args), kwargs)
    if not issubclass(type_of(receiver), owner):
        refuse(f"{owner.__name__}.{name} on another type")
    if type(receiver) is Error and name == "__init__" and not kwargs and not issubclass(owner, (OSError, UnicodeError)):
        receiver.args = tuple(args)
        return None
    if type(receiver) in (List, Dict, Set) or is_tuple(receiver):
        return containers.method(cx, receiver, name, args, kwargs)
    if type(receiver) is iterators.Generator and name in ("send", "__next__") and len(args) == (name == "send"):
        return iteration.resume(cx, receiver, *args)
    if is_a(receiver, np.generic) and any(constants.holds_traced(cx, arg) for arg in args):
        refuse(f"{owner.__name__}.{name} with a traced argument")
    if is_atom(receiver) and name not in ("tofile", "dump"):
        args = [tuple(iterators.drain(cx, arg)) if is_a(cx.force(arg), iterators.Iterator) else arg for arg in args]
        result = constants.fold(cx, descriptor, (receiver, *args), kwargs, makes_text=name in ("format", "join"))
        strings.note_derived(cx, receiver, result)
        return result
    if generators.is_python_draw(receiver, name) and not kwargs:
        return generators.python_draw(cx, receiver, name, args)
    if is_a(receiver, Instance):
        return library_calls.call(cx, descriptor, (receiver, *args), kwargs)
    refuse(f"a call of {type_of(receiver).__name__}.{name}")


def traced_method(
    cx: "Context", receiver: Traced, name: str, args: Sequence[Symbolic], kwargs: Mapping[str, Symbolic]
) -> Symbolic:
    if name == "__copy__" and not args and not kwargs:
        return cx.call(copy.deepcopy, receiver)
    if name.startswith("__"):
        refuse(f"a direct call of {name}")
    if name == "tolist" and not (args or kwargs) and policy.has_run_time_items(cx, list, receiver):
        return cx.call(polyfills.items_of_vector, receiver)
    return constants.trace(cx, lambda args, kwargs: getattr(receiver, name)(*args, **kwargs), args, kwargs)
