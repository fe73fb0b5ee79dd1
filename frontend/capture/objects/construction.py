"""Calls of a class, and the objects that capture can create."""

import inspect
import types
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from ...tracing import UNBOUND
from ..exceptions import refuse
from ..values import DESCRIPTORS, Error, Instance, Symbolic, is_a, is_mutable_class, items_of, type_of
from . import attributes, iterators

if TYPE_CHECKING:
    from ..context import Context


def construct(cx: "Context", cls: type, args: Sequence[Symbolic], kwargs: Mapping[str, Symbolic]) -> Symbolic:
    if (hook := attributes.overridden(cx, type(cls), "__call__")) is not None:
        return cx.apply(hook, (cls, *args), kwargs)
    if (new := attributes.overridden(cx, cls, "__new__")) is not None:
        made = cx.force(cx.apply(attributes.bind(cx, new, UNBOUND, cls), (cls, *args), kwargs))
    elif issubclass(cls, BaseException):
        made = _new_error(cx, cls, args)
    elif cls.__new__ is tuple.__new__ and not kwargs:
        made = new_tuple(cx, cls, *args)
    else:
        made = new_object(cx, cls)
    if not issubclass(type_of(made), cls):
        return made
    if (initialise := attributes.overridden(cx, type_of(made), "__init__")) is not None:
        caller = cx.frames[-1]
        caller.constructed = made if caller.callee is cls else None
        try:
            result = cx.apply(initialise, (made, *args), kwargs)
        finally:
            caller.constructed = None
        if cx.force(result) is not None:
            cx.throw(TypeError)
    elif cls is types.SimpleNamespace and not args:
        assert is_a(made, Instance) and made.attributes is not None
        made.attributes.fields.update(kwargs.items())
    elif new is None and (kwargs or (args and type(made) is Instance)):
        refuse(f"creating a {cls.__name__} with these arguments")
    return made


def new_object(cx: "Context", cls: type) -> Instance:
    """Create an object whose real construction can be deferred: one with no builtin state and no finalizer."""
    is_plain = all(is_mutable_class(base) and _is_pure_python(base) for base in attributes.mro(cx, cls)[:-1])
    if not (is_plain or cls is types.SimpleNamespace) or attributes.lookup(cx, cls, "__del__") is not UNBOUND:
        refuse(f"creating a {cls.__name__}")
    if inspect.isabstract(cls):
        cx.throw(TypeError)
    return cx.new(Instance(cls, cx.new_dict({}, "attributes") if cls.__dictoffset__ else None))


def _is_pure_python(cls: type) -> bool:
    return not any(is_a(member, (*DESCRIPTORS, types.BuiltinFunctionType)) for member in vars(cls).values())


def new_tuple(cx: "Context", cls: type, items: Symbolic = ()) -> tuple[Symbolic, ...]:
    if cls.__dictoffset__ or attributes.lookup(cx, cls, "__del__") is not UNBOUND:
        refuse(f"creating a {cls.__name__}")
    items = cx.force(items)
    return tuple.__new__(cls, items_of(items) if type(items) is tuple else iterators.drain(cx, items))


def _new_error(cx: "Context", cls: type, args: Sequence[Symbolic]) -> Error:
    # These constructors choose a subclass, or check their arguments.
    if issubclass(cls, (OSError, UnicodeError, SyntaxError, BaseExceptionGroup)):
        refuse(f"creating a {cls.__name__}")
    return cx.new(Error(cls, cx.new_dict({}, "attributes"), tuple(args)))
