"""Python's rules for reading, writing and deleting attributes."""

import collections
import functools
import types
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

from ...compiled import FunctionLike
from ...numpy_ops.shape.reshaping import set_shape
from ...tracing import UNBOUND, Array, Either, Traced, memmaps
from ...tracing.array import MEMMAP_ATTRIBUTES, PLAIN
from ..boundary import constants, inputs
from ..boundary.guards import ExternalValue
from ..exceptions import Opaque, Raised, refuse
from ..values import (
    DESCRIPTORS,
    Dict,
    Error,
    Forced,
    Function,
    Instance,
    Method,
    Model,
    Partial,
    Range,
    Super,
    Symbolic,
    is_a,
    is_atom,
    is_mutable_class,
    is_static,
    is_tuple,
    type_of,
)
from . import containers

if TYPE_CHECKING:
    from ..context import Context

_TUPLE_GETTER = type(vars(collections.namedtuple("Pair", "first"))["first"])
# Builtin types that define their own `__getattribute__` or `__setattr__`, but behave as `object` does.
_ORDINARY = (
    *(object, int, float, str, tuple, list, dict, set, BaseException, types.SimpleNamespace, types.GeneratorType),
    *(enumerate, zip, reversed, range, slice, functools.partial, collections.deque, collections.defaultdict),
)
_FIELDS = (types.MemberDescriptorType, types.GetSetDescriptorType)
# These packages import a submodule on first access.
_LAZY_PACKAGES = ("numpy", "scipy")
_STORED_PACKAGE = f"{__name__.rsplit('.', 2)[0]}.stored."
_NAMES = ("__name__", "__qualname__", "__doc__", "__module__")


def _may_change(cls: type) -> bool:
    return is_mutable_class(cls) and not str(cls.__module__).startswith(_STORED_PACKAGE)


def class_namespace(cx: "Context", cls: type) -> Dict:
    return cx.force_as(Dict, ExternalValue.constant(cls, cls.__name__, not _may_change(cls)).attribute("__dict__"))


def mro(cx: "Context", cls: type) -> tuple[type, ...]:
    if _may_change(cls):
        cx.guards.same(ExternalValue.constant(cls, cls.__name__).attribute("__mro__", f"the bases of {cls.__name__}"))
    return cls.__mro__


def lookup(cx: "Context", cls: type, name: str, after: type | None = None) -> Symbolic:
    """What a class or its bases have under `name`, or `UNBOUND`."""
    bases = mro(cx, cls)
    for base in bases[bases.index(after) + 1 :] if after else bases:
        if not is_mutable_class(base):
            if name in vars(base):
                member = vars(base)[name]
                return member if is_a(member, DESCRIPTORS) else ExternalValue.constant(member, name, fixed=True)
        elif (found := class_namespace(cx, base).get(cx, name)) is not UNBOUND:
            return found
    return UNBOUND


def _kind(cx: "Context", member: Symbolic) -> type:
    """The type of a class's member, without forcing it."""
    if type(member) is not ExternalValue:
        return object if is_a(member, Either) else type_of(member)
    cx.guards.typed(member)
    return types.FunctionType if is_a(member.value, FunctionLike) else type(member.value)


def _is_data_descriptor(cx: "Context", member: Symbolic) -> bool:
    kind = _kind(cx, member)
    return any(lookup(cx, kind, name) is not UNBOUND for name in ("__set__", "__delete__"))


def overridden(cx: "Context", cls: type, name: str) -> Symbolic:
    """The class's special method `name`, unless it is missing or written in C."""
    member = lookup(cx, cls, name) if is_mutable_class(cls) else UNBOUND
    is_builtin = member is UNBOUND or _kind(cx, member) in (*DESCRIPTORS, types.BuiltinFunctionType)
    return None if is_builtin else member


def special(cx: "Context", value: Symbolic, name: str) -> Symbolic:
    """The bound special method `name`, or `UNBOUND`."""
    member = lookup(cx, type_of(value), name)
    return member if member is UNBOUND else bind(cx, member, value, type_of(value))


def _part(cx: "Context", member: Symbolic, name: str) -> Forced:
    if (source := cx.source_of(member)) is None:
        refuse("a descriptor created during capture")
    return cx.force(source.attribute(name))


def _builtin_descriptor(cx: "Context", member: Symbolic) -> Any:
    if (source := cx.source_of(member)) is None:
        return member
    cx.guards.same(source)
    return source.value


def is_cython_function(cls: type) -> bool:
    """Each version of Cython has a type of its own."""
    return cls.__name__ == "cython_function_or_method"


def bind(cx: "Context", member: Symbolic, instance: Symbolic, owner: type) -> Symbolic:
    """The descriptor protocol's `__get__`. `instance` is `UNBOUND` for an attribute of the class."""
    kind = _kind(cx, member)
    if kind is staticmethod:
        return _part(cx, member, "__func__")
    if kind is classmethod:
        return cx.bind(_part(cx, member, "__func__"), owner)
    if kind is types.ClassMethodDescriptorType:
        return _builtin_descriptor(cx, member).__get__(None, owner)
    if lookup(cx, kind, "__get__") is UNBOUND or kind is functools.partial:
        return member
    if (getter := overridden(cx, kind, "__get__")) is not None:
        return cx.call(getter, member, None if instance is UNBOUND else instance, owner)
    if instance is UNBOUND:
        return member
    if kind is types.FunctionType or is_cython_function(kind):
        return cx.new(Method(types.MethodType, member, instance))
    if kind in DESCRIPTORS:
        return cx.bind(_builtin_descriptor(cx, member), instance)
    if kind is property:
        return cx.call(_part(cx, member, "fget") or cx.throw(AttributeError), instance)
    if kind is _TUPLE_GETTER and is_tuple(instance):
        return _builtin_descriptor(cx, member).__get__(instance)
    if kind in _FIELDS:
        return _builtin_field(cx, _builtin_descriptor(cx, member), instance)
    refuse(f"an attribute that is a {kind.__name__}")


def _has_slot(instance: Symbolic, descriptor: object) -> "TypeGuard[Instance]":
    declared = type(descriptor) is types.MemberDescriptorType and "__slots__" in vars(descriptor.__objclass__)
    return declared and is_a(instance, Instance)


def _builtin_field(
    cx: "Context", descriptor: types.MemberDescriptorType | types.GetSetDescriptorType, instance: Symbolic
) -> Symbolic:
    name = descriptor.__name__
    if _has_slot(instance, descriptor):
        found = instance.get(cx, descriptor)
        return cx.throw(AttributeError) if found is UNBOUND else found
    if name == "__class__":
        return getattr(cls, "POSES_AS", cls) if not _may_change(cls := type_of(instance)) else cls
    if name == "__dict__" and (names := own_namespace(cx, instance)) is not None:
        return names
    if name == "args" and type(instance) is Error and instance.args is not None:
        return instance.args
    if is_a(instance, type) and name in (*_NAMES, "__mro__"):
        cx.guards.same(
            source := ExternalValue.constant(instance, instance.__name__, not _may_change(instance)).attribute(name)
        )
        return source.value
    refuse(f"{type_of(instance).__name__}.{name}")


def _dict_descriptor(cls: type) -> object:
    return next((vars(base)["__dict__"] for base in cls.__mro__ if "__dict__" in vars(base)), None)


def own_namespace(cx: "Context", value: Symbolic) -> Dict | None:
    if is_a(value, type):
        return class_namespace(cx, value)
    if is_a(value, types.ModuleType):
        return inputs.namespace(cx, vars(value), value.__name__)
    if not type_of(value).__dictoffset__:
        return None
    source = ExternalValue.constant(value, type_of(value).__name__) if is_static(value) else cx.source_of(value)
    if source is not None:
        cls = type_of(value)
        is_direct = not overridden(cx, cls, "__getattribute__") and is_a(_dict_descriptor(cls), _FIELDS)
        if not is_direct or type(names := cx.force(source.attribute("__dict__"))) is not Dict:
            refuse(f"an attribute of a {type_of(value).__name__}")
        names.naming = f"{source.label}."
        return names
    if not is_a(value, Instance):
        refuse(f"an attribute of a {type_of(value).__name__}")
    return value.attributes


def _hook(cx: "Context", cls: type, name: str) -> Symbolic:
    """The class's own attribute hook, or None if it has the usual one."""
    member = lookup(cx, cls, name)
    if not is_a(member, DESCRIPTORS):
        return member
    owner = member.__objclass__
    if (
        owner not in (*_ORDINARY, type, types.ModuleType)
        and not issubclass(owner, BaseException)
        and owner.__name__ != "SuperLU"
    ):
        refuse(f"an attribute of a {cls.__name__}")
    return None


def load(cx: "Context", value: Symbolic, name: str) -> Symbolic:
    value = cx.force(value)
    if is_a(value, Traced):
        return _of_traced(cx, value, name)
    if is_atom(value) or (not is_a(value, Model) and not is_tuple(value) and not is_static(value)):
        return _of_constant(cx, value, name)
    if (found := _of_model(cx, value, name)) is not UNBOUND:
        return found
    if is_a(value, types.ModuleType) and value.__name__ in _LAZY_PACKAGES and name in value.__all__:
        getattr(value, name)
    cls = type_of(value)
    try:
        hook = _hook(cx, cls, "__getattribute__")
        return load_ordinary(cx, value, name) if hook is None else cx.call(hook, value, name)
    except Raised as raised:
        if not issubclass(raised.error.cls, AttributeError):
            raise
        if is_a(value, types.ModuleType) and "__getattr__" in vars(value):
            refuse(f"the lazy attribute {value.__name__}.{name}")
        if (fallback := special(cx, value, "__getattr__")) is UNBOUND:
            raise
    return cx.call(fallback, name)


def load_ordinary(cx: "Context", value: Symbolic, name: str) -> Symbolic:
    """`object.__getattribute__`, and that of `type`."""
    cls = type_of(value)
    member = lookup(cx, cls, name)
    if member is not UNBOUND and _is_data_descriptor(cx, member):
        return bind(cx, member, value, cls)
    if is_a(value, type):
        if (own := lookup(cx, value, name)) is not UNBOUND:
            return bind(cx, own, UNBOUND, value)
    elif (names := own_namespace(cx, value)) is not None and (own := names.get(cx, name)) is not UNBOUND:
        return own
    return cx.throw(AttributeError) if member is UNBOUND else bind(cx, member, value, cls)


def _member(value: Symbolic, name: str) -> Symbolic:
    """The attribute `name` that the value's class provides to instances, ignoring the metaclass."""
    cls = type_of(value)
    return getattr(cls, name) if any(name in vars(base) for base in cls.__mro__) else UNBOUND


def _of_traced(cx: "Context", value: Traced, name: str) -> Symbolic:
    if name in (*MEMMAP_ATTRIBUTES, "__class__") and np.memmap in memmaps.classes_of(value):
        refuse(f"memmap.{name}")
    members = [_member(case, name) for case in (value.cases if is_a(value, Either) else [value])]
    if all(member is UNBOUND for member in members):
        cx.throw(AttributeError)
    if name == "__class__":
        return type_of(value)
    if method := next((member for member in members if callable(member)), None):
        if is_a(value, Either) and any(member is UNBOUND for member in members):
            # If the run-time type lacks the method, Python takes over.
            cx.trace(value.map, lambda case: cx.graph.require(_member(case, name) is not UNBOUND))
        return cx.bind(method, value)
    if name.startswith("__"):
        refuse(f"the special attribute {name} of an array or number")
    return constants.trace(cx, lambda *_: getattr(value, name), (), {})


def _of_constant(cx: "Context", value: Forced, name: str) -> Symbolic:
    if type(value) is slice and name in ("start", "stop", "step"):
        return getattr(value, name)
    if is_a(member := getattr(type(value), name, None), DESCRIPTORS) and not is_a(value, np.ufunc):
        return cx.bind(member, value)
    if not is_atom(value) and name not in _NAMES:
        refuse(f"the attribute {name} of a {type(value).__name__}")
    return constants.fold(cx, getattr, (value, name))


def _of_model(cx: "Context", value: Forced, name: str) -> Symbolic:
    if type(value) is Super:
        receiver = value.receiver
        cls = receiver if is_a(receiver, type) and value.after in receiver.__mro__ else type_of(receiver)
        if (member := lookup(cx, cls, name, value.after)) is UNBOUND:
            refuse(f"super().{name}")
        return bind(cx, member, UNBOUND if cls is receiver else receiver, cls)
    if type(value) is Function and name in _NAMES:
        if value.source is not None:
            return value.source.attribute(name)
        if name in ("__name__", "__qualname__"):
            return value.code.co_name if name == "__name__" else value.code.co_qualname
    fields = {
        Method: {"__self__": "receiver"},
        Partial: {"func": "function", "args": "args"},
        Range: {"start": "start", "stop": "stop", "step": "stride"},
    }.get(type(value), {})
    return getattr(value, fields[name]) if name in fields else UNBOUND


def store(cx: "Context", value: Symbolic, name: str, new: Symbolic) -> None:
    """`new` is `UNBOUND` to delete the attribute."""
    value = cx.force(value)
    is_complex = type(value) is Array and not value.is_scalar and value.dtype.kind == "c"
    if is_complex and name in ("real", "imag") and new is not UNBOUND:
        return containers.set_item(cx, load(cx, value, name), ..., cx.call(np.asarray, new))
    if type(value) is Array and type_of(value) is np.ndarray and name == "shape" and new is not UNBOUND:
        _require_only_stand_in(cx, value)
        constants.trace(cx, lambda args, _: set_shape(*args), (value, new), {})
        return None
    if not is_a(value, (Instance, Function, type, types.ModuleType)):
        refuse(f"changing an attribute of a {type_of(value).__name__}")
    if (hook := _hook(cx, type_of(value), "__delattr__" if new is UNBOUND else "__setattr__")) is None:
        store_ordinary(cx, value, name, new)
    else:
        cx.call(hook, value, name, *[new] * (new is not UNBOUND))


def _require_only_stand_in(cx: "Context", array: Array) -> None:
    """Refuse unless changing this stand-in changes all that the program can see of the array object, on every path."""
    memories = {*array.storage.possible_memories()}
    merged = (other for other in cx.merged.values() if type(other) is Array and other.born >= array.born)
    if (
        cx.source_of(array) is not None
        or array.classes != PLAIN
        or array.born < cx.graph.scope.opened
        or any(memory.is_copied_to_list for memory in memories)
        or any(not memories.isdisjoint(other.storage.possible_memories()) for other in merged)
    ):
        raise Opaque(
            "assigning to `.shape` of an argument, or of an array that a loop or a branch passes on, cannot be "
            "captured; write `x = x.reshape(...)` instead"
        )


def store_ordinary(cx: "Context", value: Symbolic, name: str, new: Symbolic) -> None:
    """`object.__setattr__` and `object.__delattr__`."""
    member = lookup(cx, type_of(value), name)
    if member is not UNBOUND and _is_data_descriptor(cx, member):
        _store_through(cx, member, value, new)
    elif is_a(value, type) and (name.startswith("__") or not is_mutable_class(value)):
        refuse(f"changing {value.__name__}.{name}")
    elif (names := own_namespace(cx, value)) is None or (new is UNBOUND and names.get(cx, name) is UNBOUND):
        cx.throw(AttributeError)
    elif new is UNBOUND:
        names.delete(cx, name)
    else:
        names.set(cx, name, new)


def _store_through(cx: "Context", member: Symbolic, value: Symbolic, new: Symbolic) -> None:
    kind, given = _kind(cx, member), [] if new is UNBOUND else [new]
    if (setter := overridden(cx, kind, "__set__" if given else "__delete__")) is not None:
        cx.call(setter, member, value, *given)
    elif kind is property:
        cx.call(_part(cx, member, "fset" if given else "fdel") or cx.throw(AttributeError), value, *given)
    elif (
        kind is types.MemberDescriptorType and given and _has_slot(value, descriptor := _builtin_descriptor(cx, member))
    ):
        value.set(cx, descriptor, new)
    else:
        refuse(f"changing this attribute of a {type_of(value).__name__}")
