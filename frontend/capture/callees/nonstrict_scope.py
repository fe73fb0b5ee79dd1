"""The closure and globals of a function that is traced by running it.

A copy of the function runs, whose closure and globals have been forced: arrays in them are graph inputs, and everything
else is guarded.
"""

import builtins
import functools
import itertools
import operator
import types
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ... import numpy_ops, tree
from ...bytecodes.program import program_of
from ...bytecodes.versions import Operation
from ...controls import DISABLED_CODE, NONSTRICT_CODE
from ...tensor import Tensor
from ...tracing import UNBOUND, Traced
from ...tracing.traced import Dispatch
from ..boundary.guards import ExternalValue
from ..boundary.pytrees import TreeConverter
from ..exceptions import Raised, refuse
from ..frame import is_library
from ..objects import attributes, containers
from ..values import (
    DESCRIPTORS,
    Cell,
    Dict,
    Function,
    Holder,
    Instance,
    List,
    Method,
    Partial,
    Set,
    Symbolic,
    is_a,
    is_mutable_class,
    is_tuple,
    retuple,
)

if TYPE_CHECKING:
    from ..context import Context

# These builtins would describe a stand-in rather than the object that it represents, so they are replaced.
_INQUIRIES = (isinstance, type, hasattr, getattr, callable, vars, dir)


class _TracedModule:
    """Wraps NumPy so that functions return traced arrays even for constant arguments, and `np.zeros(3)` is writable."""

    def __init__(self, module: types.ModuleType) -> None:
        self.__module = module

    def __getattr__(self, name: str) -> object:
        found = getattr(self.__module, name)
        if is_a(found, types.ModuleType):
            return _TracedModule(found)
        if is_a(found, (type, np.ufunc)) or not numpy_ops.handles(found):
            return found
        return lambda *args, **kwargs: Dispatch.call(found, args, kwargs) if _is_flat(args) else found(*args, **kwargs)


def _is_flat(args: Sequence[object]) -> bool:
    """Whether no argument has an `__array_function__` of its own to call."""
    leaves = tree.flatten(args)[0]
    return all(is_a(leaf, (Traced, np.ndarray)) or not hasattr(leaf, "__array_function__") for leaf in leaves)


def _forwarded(function: Any) -> Callable[..., Any]:
    return lambda *args: _parts(args[0])[0].perform(function, *args)


class Proxy:
    """A proxy for an object or a module. Capture interprets each use of it, and so guards reads and replays writes."""

    def __init__(self, surroundings: "NonstrictScope", value: Symbolic) -> None:
        object.__setattr__(self, "parts", (surroundings, value))

    def __getattribute__(self, name: str) -> object:
        surroundings, value = _parts(self)
        return surroundings.attribute(value, name)

    def __call__(self, /, *args: object, **kwargs: object) -> object:
        return self.__call__(*args, **kwargs)

    def __iter__(self) -> Iterator[object]:
        return iter(_parts(self)[0].perform(tuple, self))

    def __hash__(self) -> int:
        refuse("hashing an object in a function that is traced by running it")

    __setattr__, __delattr__, __repr__, __str__, __format__ = map(_forwarded, (setattr, delattr, repr, str, format))
    __getitem__, __setitem__, __contains__ = map(_forwarded, (operator.getitem, operator.setitem, operator.contains))
    __bool__, __len__ = _forwarded(bool), _forwarded(len)
    __eq__, __ne__ = _forwarded(operator.eq), _forwarded(operator.ne)


def _parts(watched: object) -> tuple["NonstrictScope", Symbolic]:
    return object.__getattribute__(watched, "parts")


class NonstrictScope(TreeConverter):
    """Makes the real objects, copies and proxies that the running function sees."""

    def __init__(self, cx: "Context") -> None:
        super().__init__(cx)
        self.copies: dict[int, object] = {}
        # For each list, dict and cell: the copy that the function gets, and that copy's initial contents.
        self.container_copies: dict[Holder, tuple[Any, list[object]]] = {}
        self.unchanged: list[tuple[object, list[object], tree.TreeSpec]] = []
        self.introspection = {each.__name__: functools.partial(self._introspect, each) for each in _INQUIRIES}

    def real(self, value: Symbolic, depth: int = 0) -> Any:
        value = self.cx.force(value)
        if type(value) is Method and is_a(self.cx.force(value.function), Function):
            return types.MethodType(self.real(value.function), self.to_real(value.receiver))
        if type(value) is Method and is_a(value.function, DESCRIPTORS):
            if type(receiver := self.to_real(value.receiver)) is Proxy:
                refuse(f"{value.function.__qualname__} in a function that is traced by running it")
            return getattr(receiver, value.function.__name__)
        if type(value) is Instance:
            return self._object(value, depth)
        return self._function(value) if type(value) is Function else super().real(value, depth)

    def _object(self, value: Instance, depth: int) -> object:
        if id(value) in self.copies:
            return self.copies[id(value)]
        if value.cls not in (*tree.NODES, Tensor, tree.TreeSpec):
            return self.copies.setdefault(id(value), Proxy(self, value))
        made = self.copies[id(value)] = super().real(value, depth)
        if value.cls is Tensor:
            vars(made).update(self.to_real(attributes.own_namespace(self.cx, value)))
        self.keep_unchanged(vars(made) if value.cls is Tensor else made)
        return made

    def keep_unchanged(self, copy: object) -> None:
        """Have `write_back` refuse any change to the pytree `copy`, since the change would be lost."""
        self.unchanged.append((copy, *tree.flatten(copy)))

    def value(self, real: object) -> Symbolic:
        return _parts(real)[1] if type(real) is Proxy else super().value(real)

    def to_real(self, value: Symbolic) -> Any:
        cx, value = self.cx, self.cx.force(value)
        if is_a(value, types.ModuleType) and value.__name__.partition(".")[0] == "numpy":
            return _TracedModule(value)
        if is_a(value, types.ModuleType):
            return self.copies.setdefault(id(value), Proxy(self, value))
        if is_a(value, (List, Dict, Cell)):
            return self._copy_of(value)
        if is_tuple(value):
            return retuple(value, map(self.to_real, containers.sequence_items(cx, value)))
        if type(value) is Set and value.source is not None:
            cx.guards.check(value.source, f" == {cx.guards.constant(frozenset(value.real))}", "is unchanged")
            return frozenset(value.real)
        if type(value) is Partial:
            keywords = {name: self.to_real(item) for name, item in value.keywords.items()}
            return functools.partial(self.to_real(value.function), *self.to_real(value.args), **keywords)
        if is_a(value, type):
            self._guard_class(value)
        return self.real(value)

    def _guard_class(self, cls: type) -> None:
        """Guard all of a class's attributes, since the function gets the real class rather than a proxy."""
        for base in filter(is_mutable_class, attributes.mro(self.cx, cls)):
            for name, member in vars(base).items():
                if is_a(member, (np.ndarray, list, dict, set)) and not name.startswith("_"):
                    refuse(f"reading {base.__name__}.{name} in a function that is traced by running it")
                if not name.startswith("__"):
                    found = attributes.class_namespace(self.cx, base).get(self.cx, name)
                    self.cx.guards.same(cast(ExternalValue, found))

    def attribute(self, value: Symbolic, name: str) -> object:
        if type(value) is Instance and (source := value.source) and _is_library_method(value.cls, name):
            # A library method, such as a logger's or a file's, runs on the real object. Its state is not tracked.
            self.cx.guards.same(source)
            return getattr(source.value, name)
        return self.perform(getattr, Proxy(self, value), name)

    def perform(self, function: Callable[..., object], *args: object) -> Any:
        """Interpret a call of the builtin `function`, and return the result as a real object."""
        try:
            return self.to_real(self.cx.call(function, *map(self.value, args)))
        except Raised as raised:
            raise raised.error.cls(*map(self.real, raised.error.args or ())) from None

    def _introspect(self, function: Callable[..., object], *args: object) -> object:
        args = tuple(type if arg is self.introspection["type"] else arg for arg in args)
        if not args:
            refuse(f"{function.__name__}() in a function that is traced by running it")
        return self.perform(function, *args) if is_a(args[0], (Traced, Proxy)) else function(*args)

    def _copy_of(self, holder: Holder) -> Any:
        cx = self.cx
        if holder not in self.container_copies:
            copy: Any = {List: list, Dict: dict, Cell: types.CellType}[type(holder)]()
            self.container_copies[holder], self.models[id(copy)] = (copy, before := []), (copy, holder)
            if type(holder) is List:
                copy.extend(map(self.to_real, holder.items(cx)))
            elif type(holder) is Dict:
                copy.update({key: self.to_real(item) for key, item in holder.entries(cx).items()})
            elif (found := holder.get(cx, Cell.CONTENTS)) is not UNBOUND:
                copy.cell_contents = self.to_real(found)
            before += _contents(copy)
        return self.container_copies[holder][0]

    def write_back(self) -> None:
        """Write the function's changes to the copies back to the original lists, dicts and cells."""
        cx = self.cx
        for copy, leaves, spec in self.unchanged:
            leaves_now, spec_now = tree.flatten(copy)
            if spec_now != spec or any(map(operator.is_not, leaves_now, leaves)):
                refuse("changing a pytree in a function that is traced by running it")
        for holder, (copy, before) in list(self.container_copies.items()):
            after = _contents(copy)
            if len(after) == len(before) and all(map(operator.is_, after, before)):
                continue
            if type(holder) is List:
                holder.set(cx, List.ITEMS, tuple(map(self.value, after)))
            elif type(holder) is Cell:
                holder.set(cx, Cell.CONTENTS, self.value(after[0]) if after else UNBOUND)
            else:
                containers.method(cx, holder, "clear", [], {})
                containers.method(cx, holder, "update", [self.value(dict(copy))], {})

    def _function(self, function: Function) -> object:
        cx, code = self.cx, function.code
        if code in (NONSTRICT_CODE, DISABLED_CODE):
            return self.real(cx.force_as(Cell, function.cells(cx)[0]).get(cx, Cell.CONTENTS))
        if function.real is not None and is_library(code):
            cx.guards.same(function.real)
            return function.real.value
        identity = id(function.real.value if function.real else function)
        if identity in self.copies:
            return self.copies[identity]
        assert function.globals.source is not None
        operations = list(_operations(code))
        _require_runnable(operations)
        names = {**function.globals.source.value, "__builtins__": {**vars(builtins), **self.introspection}}
        cells = tuple(self._copy_of(cx.force_as(Cell, cell)) for cell in function.cells(cx))
        copy = types.FunctionType(code, names, None, None, cells)
        # If the function is in its own closure, copying the cells has already copied it.
        if self.copies.setdefault(identity, copy) is copy:
            self.models[id(copy)] = copy, function
            copy.__defaults__ = self.to_real(function.part(cx, "defaults"))
            copy.__kwdefaults__ = self.to_real(function.part(cx, "kwdefaults"))
            for name in dict.fromkeys(argument for kind, argument in operations if kind == "load_global"):
                if (found := function.globals.get(cx, name)) is not UNBOUND:
                    names[name] = self.to_real(found)
        return self.copies[identity]


def _is_library_method(cls: type, name: str) -> bool:
    member = next((vars(base)[name] for base in cls.__mro__[:-1] if name in vars(base)), None)
    is_foreign = is_library(member.__code__) if type(member) is types.FunctionType else is_a(member, DESCRIPTORS)
    return is_foreign and not issubclass(cls, Collection)


def _contents(copy: Any) -> list[object]:
    if type(copy) is types.CellType:
        return [] if copy == types.CellType() else [copy.cell_contents]
    return [*copy, *copy.values()] if type(copy) is dict else list(copy)


def _operations(code: types.CodeType) -> Iterator[Operation]:
    yield from (operation for step in program_of(code).instructions for operation in step.operations)
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _operations(inner)


def _require_runnable(operations: Sequence[Operation]) -> None:
    """Refuse code that would silently behave differently on stand-ins."""
    for (name, argument), (following, _) in itertools.pairwise(operations):
        is_catch_all = name == "load_global" and argument in ("Exception", "BaseException") and following == "copy"
        if name in ("store_global", "delete_global"):
            refuse("assigning to a global in a function that is traced by running it")
        if is_catch_all or (name, following) == ("begin_handling", "pop"):
            refuse("catching every exception in a function that is traced by running it")
        if (name == "apply" and argument[0] == "match_class") or (type(argument) is str and argument == "__class__"):
            refuse("a class pattern or `__class__` in a function that is traced by running it")
