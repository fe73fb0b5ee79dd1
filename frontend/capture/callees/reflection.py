"""The builtins that inspect an object's attributes and class, and `functools.partial`."""

import functools
import types
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from ...tracing import UNBOUND, Either, memmaps
from ...tracing.string import may_be_string
from ..exceptions import refuse
from ..objects import attributes, strings
from ..stored import policy
from ..values import (
    Cell,
    Foreign,
    Function,
    Instance,
    Method,
    Partial,
    Super,
    Symbolic,
    is_a,
    is_tuple,
    items_of,
    type_of,
)
from . import device_arrays, polyfills
from .registry import handles, inlined

if TYPE_CHECKING:
    from ..context import Context

handles(hasattr)(inlined(polyfills.has_attribute))


@handles(functools.partial)
def _partial(cx: "Context", function: Symbolic, /, *args: Symbolic, **keywords: Symbolic) -> Partial:
    if not _callable(cx, function):
        cx.throw(TypeError)
    return cx.new(Partial(functools.partial, function, args, keywords))


def _name(cx: "Context", name: Symbolic) -> str:
    if may_be_string(name := cx.force(name)):
        strings.unsupported()
    return name if type(name) is str else refuse("an attribute name that is not a constant string")


@handles(getattr)
def _getattr(cx: "Context", value: Symbolic, name: Symbolic, default: Symbolic = UNBOUND, /) -> Symbolic:
    if default is UNBOUND:
        return attributes.load(cx, value, _name(cx, name))
    return cx.call(polyfills.attribute_or, value, name, default)


handles(setattr)(lambda cx, value, name, new, /: attributes.store(cx, value, _name(cx, name), new))
handles(delattr)(lambda cx, value, name, /: attributes.store(cx, value, _name(cx, name), UNBOUND))
handles(vars)(lambda cx, value, /: cx.call(polyfills.namespace, value))
handles(object.__getattribute__)(
    lambda cx, value, name, /: attributes.load_ordinary(cx, _object(cx, value), _name(cx, name))
)


@handles(object.__setattr__, object.__delattr__)
def _store_ordinary(cx: "Context", value: Symbolic, name: Symbolic, new: Symbolic = UNBOUND, /) -> None:
    attributes.store_ordinary(cx, _object(cx, value), _name(cx, name), new)


def _object(cx: "Context", value: Symbolic) -> Instance:
    return value if is_a(value := cx.force(value), Instance) else refuse("this use of a method of object")


def _by_type(cx: "Context", value: Symbolic, function: Callable[[type], Symbolic]) -> Symbolic:
    """Apply `function` to the type of `value`. An external value needs only a type guard, and is not forced."""
    if (source := cx.source_of(value)) is not None and source is value:
        cx.guards.typed(source)
        return function(type(source.value))
    if policy.is_stored(value):
        return function(value.cls.POSES_AS)  # type: ignore[attr-defined]
    if is_a(value, Either):
        return cx.trace(value.map, lambda case: _by_type(cx, case, function))
    if np.memmap in (classes := memmaps.classes_of(value)):
        first, *others = map(function, classes)
        return refuse("asking whether this array is a memmap") if any(other != first for other in others) else first
    return function(device_arrays.class_of(value) if type(value) is Foreign else type_of(value))


@handles(type)
def _type(cx: "Context", value: Symbolic, /) -> Symbolic:
    return _by_type(cx, value, lambda cls: cls)


@handles(callable)
def _callable(cx: "Context", value: Symbolic, /) -> Symbolic:
    if is_a(value, (Function, Method)):
        return True
    return _by_type(cx, value, lambda cls: attributes.lookup(cx, cls, "__call__") is not UNBOUND)


@handles(isinstance)
def _isinstance(cx: "Context", value: Symbolic, classes: Symbolic, /) -> Symbolic:
    def check(cls: type) -> bool:
        if attributes.overridden(cx, cls, "__getattribute__") or any("__class__" in vars(b) for b in cls.__mro__[:-1]):
            refuse(f"isinstance of a {cls.__name__}")
        return _issubclass(cx, cls, classes)

    return _by_type(cx, value, check)


@handles(issubclass)
def _issubclass(cx: "Context", cls: Symbolic, classes: Symbolic, /) -> bool:
    cls, classes = cx.force(cls), cx.force(classes)
    if type(classes) is types.UnionType:
        classes = classes.__args__
    if is_tuple(classes):
        return any(_issubclass(cx, cls, each) for each in items_of(classes))
    if not is_a(cls, type) or not is_a(classes, type):
        refuse("a type check against something that is not a class")
    hooks = {type(classes).__instancecheck__, type(classes).__subclasscheck__}
    if hooks == {type.__instancecheck__, type.__subclasscheck__}:
        return classes in attributes.mro(cx, cls)
    if {getattr(hook, "__module__", None) for hook in hooks} != {"abc"}:
        refuse(f"a type check against {classes.__name__}")
    # A class can be registered with an abstract one at any time.
    result, name = issubclass(cls, classes), cx.guards.constant
    reason = f"{cls.__name__} is {'' if result else 'not '}a {classes.__name__}"
    cx.guards.require(f"issubclass({name(cls)}, {name(classes)}) is {result}", reason)
    return result


@handles(super)
def _super(cx: "Context", /, *args: Symbolic) -> Super:
    frame = cx.frames[-1]
    if not args and "__class__" in frame.program.code.co_freevars and frame.program.code.co_argcount:
        owner, receiver = frame.variables[frame.program.names.index("__class__")], frame.variables[0]
        if frame.program.names[0] in frame.program.code.co_cellvars:
            receiver = cx.force_as(Cell, receiver).get(cx, Cell.CONTENTS)
        args = cx.force_as(Cell, owner).get(cx, Cell.CONTENTS), receiver
    if len(args) != 2:
        refuse("this call of super")
    after, receiver = cx.force_as(type, args[0]), cx.force(args[1])
    if after not in type_of(receiver).__mro__ and not (is_a(receiver, type) and after in receiver.__mro__):
        cx.throw(TypeError)
    return cx.new(Super(super, after, receiver))
