"""The values that the interpreter computes with, and the types that name them.

Immutable constants, classes, modules and builtins represent themselves. A tuple or slice is a real one that holds
symbolic values. Arrays and run-time numbers are `Traced`. An `ExternalValue` is a real object that has not been
*forced* yet: inspected, guarded, and converted to one of the others. Every other object is represented by a `Model`.
"""

import enum
import functools
import types
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias, TypeGuard, TypeVar, cast, final, overload

import numpy as np

from ..bytecodes.program import Program
from ..dispatch import KeySet
from ..tracing import UNBOUND, Either, Traced, Unsupported
from .boundary.guards import ExternalValue
from .exceptions import Opaque
from .stored.forms import Codec

if TYPE_CHECKING:
    from typing_extensions import TypeIs

    from .boundary.set_recipes import Recipe
    from .context import Context
    from .control.mixed_items import Mixture

A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
_ClassInfo = type | types.UnionType | tuple[type, ...]

MAX_ITEMS = 4096

NUMBERS = (bool, int, float, complex)
_ATOMS = {*NUMBERS, str, bytes, range, types.NoneType, types.EllipsisType, types.NotImplementedType}
_CONSTANT_RECORDS = {np.finfo, np.iinfo, frozenset, types.UnionType, types.GenericAlias, types.CodeType}
DESCRIPTORS = (types.MethodDescriptorType, types.WrapperDescriptorType, types.ClassMethodDescriptorType)


@overload
def is_a(value: object, kinds: type[A]) -> "TypeIs[A]": ...
@overload
def is_a(value: object, kinds: tuple[type[A], type[B]]) -> "TypeIs[A | B]": ...
@overload
def is_a(value: object, kinds: tuple[type[A], type[B], type[C]]) -> "TypeIs[A | B | C]": ...
@overload
def is_a(value: object, kinds: _ClassInfo) -> bool: ...
def is_a(value: object, kinds: _ClassInfo) -> bool:
    """Like `isinstance`, but never reads `value.__class__`, which could run user code."""
    return issubclass(type(value), kinds)


def is_atom(value: object) -> bool:
    """Whether `value` is immutable and none of its operations has side effects."""
    cls = type(value)
    is_numpy = issubclass(cls, np.number | np.bool_ | np.dtype | np.ufunc) and not is_mutable_class(cls)
    # `np.timedelta64` subclasses `np.integer`, but it has a unit.
    is_numpy = is_numpy and cls is not np.timedelta64
    return (type(cls) is type and (cls in _ATOMS or cls in _CONSTANT_RECORDS)) or is_numpy


def is_static(value: object) -> bool:
    """Whether `value` represents itself and is guarded by identity, as a class or a module is."""
    return value is UNBOUND or is_a(value, (type, types.ModuleType, enum.Enum, KeySet, *DESCRIPTORS))


def is_mutable_class(cls: type) -> bool:
    return not cls.__flags__ & (1 << 8)  # Py_TPFLAGS_IMMUTABLETYPE


def has_finalizer(value: object) -> bool:
    """Whether a real object has a `__del__` that is written in Python."""
    cls = type(value)
    return is_mutable_class(cls) and any(type(vars(base).get("__del__")) is types.FunctionType for base in cls.__mro__)


def is_tuple(value: object) -> "TypeGuard[tuple[Symbolic, ...]]":
    """Whether `value` is a tuple, or of a Python subclass that has no `__dict__`, such as a named tuple."""
    cls = type(value)
    return cls is tuple or (issubclass(cls, tuple) and is_mutable_class(cls) and not cls.__dictoffset__)


def retuple(like: "tuple[Symbolic, ...]", items: "Iterable[Symbolic]") -> "tuple[Symbolic, ...]":
    return tuple.__new__(type(like), items)


def items_of(value: "tuple[Symbolic, ...]") -> "Iterator[Symbolic]":
    return tuple.__iter__(value)


def type_of(value: "Symbolic") -> type:
    """The type that plain Python would see."""
    if is_a(value, Either):
        raise Unsupported("a value's type is known only at run time")
    if is_a(value, Model) and issubclass(value.cls, Model):
        raise Opaque("this use of an iterator, or of a result that depends on the path taken, cannot be captured")
    if is_a(value, Traced):
        return value.python_type  # type: ignore[attr-defined]  # Every subclass but `Either` has one.
    return value.cls if is_a(value, Model) else type(value)


@dataclass(eq=False, repr=False)
class Model:
    """Represents an external object at `source`, or else one that the program created at root step `step`.

    `cls` is the real object's class, or the model's own class where that is unknown. `born` is `Context.clock` at
    creation, or 0 for an external object.
    """

    cls: type
    source: ExternalValue | None = field(default=None, kw_only=True)
    born: int = field(default=0, init=False)
    step: int = field(default=0, init=False)
    # Where the program created a holder or a set. A later attempt uses this to find the same object.
    birthplace: "Birthplace" = field(default=None, init=False)


# A method of a builtin type, as found in that type's `__dict__`.
MethodDescriptor: TypeAlias = types.MethodDescriptorType | types.WrapperDescriptorType | types.ClassMethodDescriptorType
# A real object that capture uses directly: it is immutable (`is_atom`), or known by identity (`is_static`, and the
# functions that capture has a handler for). `UNBOUND` and `UNUSED` are among the enum members.
Constant: TypeAlias = (
    bool
    | int
    | float
    | complex
    | str
    | bytes
    | range
    | frozenset["Constant"]
    | tuple["Constant", ...]
    | types.EllipsisType
    | np.generic
    | np.dtype
    | np.finfo
    | np.iinfo
    | type
    | types.UnionType
    | types.GenericAlias
    | types.CodeType
    | types.ModuleType
    | enum.Enum
    | KeySet
    | Codec
    | types.MemberDescriptorType
    | Callable[..., object]
    | None
)
# What `Context.force` returns. The items of a tuple and the bounds of a slice may still be unforced.
Forced: TypeAlias = Constant | Traced | Model | tuple["Symbolic", ...] | slice
# Any value of the interpreter: what a variable, a stack slot or a field holds.
Symbolic: TypeAlias = Forced | ExternalValue
# A truth value that is known either during capture or only when the graph runs.
Condition: TypeAlias = bool | Traced
# A number of items or iterations, likewise.
Count: TypeAlias = int | Traced
# Identifies a `Holder` across attempts: its role, its class, and the position of each frame when it was created.
Birthplace: TypeAlias = tuple[str, type, *tuple[tuple[Program, int], ...]] | None


@final
@dataclass(frozen=True)
class Removed:
    """A key in the fields of an external dict. It records that the real dict's entry for `key` has been deleted."""

    key: object


# The state of a `Holder`, by dict key, slot descriptor or a name such as `List.ITEMS`.
Fields: TypeAlias = dict[object, Symbolic]


@dataclass(eq=False, repr=False)
class Holder(Model):
    """A mutable object. For an external one, `fields` has only what capture wrote. An absent field is `UNBOUND`."""

    fields: Fields = field(default_factory=dict, init=False)
    # Set when the graph keeps a copy of it, or it is such a copy. It must not change then.
    is_frozen: bool = field(default=False, init=False)

    def get(self, cx: "Context", key: object) -> Symbolic:
        """A field that the program reads."""
        if self.source is not None and key in self.fields:
            cx.rereads.note_written(self, self.source, key)
        return self.peek(cx, key)

    def peek(self, cx: "Context", key: object) -> Symbolic:
        if key in self.fields:
            return self.fields[key]
        return UNBOUND if self.source is None else self.fetch(cx, self.source, key)

    def fetch(self, cx: "Context", source: ExternalValue, key: object) -> Symbolic:
        raise NotImplementedError

    def set(self, cx: "Context", key: object, value: Symbolic) -> None:
        cx.touch(self)
        self._release(cx, key, value)
        if self.source is not None:
            cx.note_store(self, key)
        self.fields[key] = value

    def _release(self, cx: "Context", key: object, new: Symbolic) -> None:
        """Call before replacing what an external object holds at `key`."""


def _slot_is_set(descriptor: types.MemberDescriptorType, instance: object) -> bool:
    try:
        descriptor.__get__(instance)
    except AttributeError:
        return False
    return True


@dataclass(eq=False, repr=False)
class Instance(Holder):
    """An object of any class. `fields` has its `__slots__`, keyed by descriptor, and `attributes` is its `__dict__`."""

    attributes: "Dict | None" = None

    def fetch(self, cx: "Context", source: ExternalValue, key: Any) -> Symbolic:
        label = f"{source.label}.{key.__name__}"
        if not _slot_is_set(key, source.value):
            call = f"{cx.guards.constant(_slot_is_set)}({cx.guards.constant(key)}, {cx.guards.typed(source)})"
            cx.guards.require(f"not {call}", f"{label} is not set")
            return UNBOUND
        return cx.fetched(source.through(_slot_reader(key), label))


@functools.lru_cache(maxsize=1024)
def _slot_reader(descriptor: types.MemberDescriptorType) -> Callable[[object], object]:
    return descriptor.__get__


@dataclass(eq=False, repr=False)
class Error(Instance):
    """An exception. `args` is None where only Python knows the message."""

    args: tuple[Symbolic, ...] | None = None
    has_context: bool = False


@dataclass(eq=False, repr=False)
class Foreign(Instance):
    """A PyTorch or CuPy array on a device. The model is immutable: only the elements of its traced `data` change."""

    library: Any = None
    data: Symbolic = None
    is_bfloat16: bool = False
    is_paired: bool = False

    def is_like(self, other: Symbolic) -> "TypeGuard[Foreign]":
        return type(other) is Foreign and (other.library, other.is_bfloat16, other.is_paired) == self._kind

    @property
    def _kind(self) -> tuple[object, bool, bool]:
        return self.library, self.is_bfloat16, self.is_paired

    def holding(self, data: Symbolic) -> "Foreign":
        made = Foreign(self.cls, None, self.library, data, self.is_bfloat16, self.is_paired)
        made.step = self.step
        return self if data is self.data else made


@dataclass(eq=False, repr=False)
class Cell(Holder):
    CONTENTS: ClassVar[str] = "contents"

    def fetch(self, cx: "Context", source: ExternalValue, key: object) -> Symbolic:
        if not _slot_is_set(vars(types.CellType)["cell_contents"], source.value):
            cx.guards.check(source, f" == {cx.guards.constant(_EMPTY_CELL)}", "is unbound")
            return UNBOUND
        return cx.fetched(source.attribute("cell_contents"))


_EMPTY_CELL = types.CellType()


@final
@dataclass(eq=False, repr=False)
class List(Holder):
    """A list. Appending to an external one does not read it, so a growing log causes no recompile."""

    ITEMS: ClassVar[str] = "items"
    ADDED: ClassVar[str] = "added"

    # For a list that grows at run time (`control/appended_lists.py`): the `ItemType` of its rows, and how items are
    # encoded in them if they are not stored directly.
    kind: Any = field(default=None, init=False)
    mixture: "Mixture | None" = field(default=None, init=False)
    # The memory of the arrays that those rows are copies of, and whether each was appended once, by its own iteration.
    copied: set[object] = field(default_factory=set, init=False)
    are_copies_distinct: bool = field(default=True, init=False)
    # By the graph's clock. Sizes that are known by then can be the shape of its rows.
    empty_at: int = field(default=0, init=False)

    def fetch(self, cx: "Context", source: ExternalValue, key: object) -> Symbolic:
        return () if key == self.ADDED else (*external_items(cx, source), *self.stored(cx, self.ADDED))

    def stored(self, cx: "Context", key: str) -> tuple[Symbolic, ...]:
        """The field `ITEMS` or `ADDED`."""
        return cast("tuple[Symbolic, ...]", self.get(cx, key))

    def items(self, cx: "Context") -> tuple[Symbolic, ...]:
        cx.require_known_items(self)
        return self.stored(cx, self.ITEMS)

    def extend(self, cx: "Context", items: Iterable[Symbolic]) -> None:
        if len(items := tuple(items)) == 1 and cx.append_as_row(self, items[0]):
            return
        cx.require_known_items(self)
        key = self.ITEMS if self.ITEMS in self.fields else self.ADDED
        self.set(cx, key, (*self.stored(cx, key), *items))


def external_items(cx: "Context", source: ExternalValue) -> list[ExternalValue]:
    if len(source.value) > MAX_ITEMS:
        raise Opaque(f"{source.label} has more than {MAX_ITEMS} items")
    if type(source.value) is not list:
        return [source.item(position) for position in range(cx.guards.length(source))]
    items = [source.item(position) for position in range(cx.rereads.length(source))]
    for item in items:
        cx.rereads.note_value(item)
    return items


@final
@dataclass(eq=False, repr=False)
class Dict(Holder):
    """A dict with constant keys, or the namespace of a module, class or object.

    Messages call a namespace's entries `naming + key`.
    """

    naming: str | None = None

    def fetch(self, cx: "Context", source: ExternalValue, key: object) -> Symbolic:
        if Removed(key) in self.fields:
            return UNBOUND
        if key not in source.value:
            # A name that a namespace lacks is looked up elsewhere, as `len` is, and is not worth watching.
            (cx.rereads if self.naming is None else cx.guards).membership(source, key)
            return UNBOUND
        return cx.fetched(source.item(key, None if self.naming is None else f"{self.naming}{key}"))

    def _release(self, cx: "Context", key: object, new: Symbolic) -> None:
        if self.source is not None and key not in self.fields:
            old, new_source = self.source.value.get(key), cx.source_of(new)
            if new_source is None or new_source.value is not old:
                cx.release(old)

    def delete(self, cx: "Context", key: object) -> None:
        cx.touch(self)
        self._release(cx, key, UNBOUND)
        self.fields.pop(key, None)
        if self.source is not None:
            self.fields[Removed(key)] = True

    def keys(self, cx: "Context") -> list[Constant]:
        own = [] if self.source is None else cx.external_keys(self.source)
        written = cast("list[Constant]", [key for key in self.fields if type(key) is not Removed])
        return list(dict.fromkeys([*(key for key in own if Removed(key) not in self.fields), *written]))

    def entries(self, cx: "Context") -> dict[Constant, Symbolic]:
        return {key: self.get(cx, key) for key in self.keys(cx)}


@dataclass(eq=False, repr=False)
class Set(Model):
    """A set of constants. It wraps a real set, since iteration order depends on the order of insertions."""

    real: set[Constant]
    # None if Python cannot be given this set.
    recipe: "Recipe | None" = None


@dataclass(eq=False, repr=False)
class View(Model):
    """A dict's `keys`, `values` or `items`."""

    mapping: Dict
    kind: str


@dataclass(eq=False, repr=False)
class Function(Model):
    """A Python function. If it is external, its parts are read from `real`, with any `compile` wrapper removed."""

    code: types.CodeType
    globals: Dict
    builtins: Dict
    real: ExternalValue | None = None
    parts: dict[str, Any] = field(default_factory=dict)

    def part(self, cx: "Context", name: str) -> Any:
        """`defaults`, `kwdefaults` or `closure`."""
        return self.parts.get(name) if self.real is None else cx.force(self.real.attribute(f"__{name}__"))

    def cells(self, cx: "Context") -> list[Symbolic]:
        if self.real is None or not self.code.co_freevars:
            return list(self.parts.get("closure", ()))
        closure = self.real.attribute("__closure__")
        return [closure.item(position, name) for position, name in enumerate(self.code.co_freevars)]


@dataclass(eq=False, repr=False)
class Method(Model):
    """A bound method. `function` may be the descriptor of a builtin method."""

    function: Symbolic
    receiver: Symbolic


@dataclass(eq=False, repr=False)
class Partial(Model):
    function: Symbolic
    args: tuple[Symbolic, ...]
    keywords: dict[str, Symbolic]


@dataclass(eq=False, repr=False)
class Super(Model):
    after: type
    receiver: Forced


@dataclass(eq=False, repr=False)
class Range(Model):
    """A range with a bound that is known only at run time."""

    start: Symbolic
    stop: Symbolic
    stride: Symbolic


@dataclass(eq=False, repr=False)
class QuietErrors(Model):
    """An `np.errstate` that raises nothing. A graph gives no floating-point warnings, so entering it does nothing."""

    modes: dict[str, Constant]


@dataclass(eq=False, repr=False)
class Alternatives(Model):
    """`first if condition else second`, for two return values that differ too much in structure to be merged."""

    condition: Symbolic
    first: Symbolic
    second: Symbolic
