"""Iterators. Those over ranges and arrays can also compute any later item from its position, so their loops can be
traced.
"""

import enum
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, cast

import numpy as np

from ...bytecodes.program import RETURNED
from ...bytecodes.stack_iterators import OF_ARRAY, OF_RANGE, parts_of
from ...tracing import Array, Traced, Unsupported
from ...tracing.string import String
from .. import interpreter
from ..boundary import inputs
from ..boundary.guards import ExternalValue
from ..callees import polyfills
from ..exceptions import Opaque, Raised, refuse
from ..frame import Frame
from ..stored import lists, policy
from ..values import (
    MAX_ITEMS,
    Condition,
    Constant,
    Count,
    Dict,
    Forced,
    Instance,
    List,
    Model,
    Range,
    Set,
    Symbolic,
    View,
    is_a,
    is_tuple,
    type_of,
)
from . import attributes, containers, dynamic_index, operators

if TYPE_CHECKING:
    from ..context import Context


class _Exhausted(enum.Enum):
    DONE = "what an iterator gives in place of an item once it has no more"


DONE = _Exhausted.DONE
_MAX_STORED_ITEMS = 2**44


class ForeignIterator(Opaque):
    """An iterator that only Python can advance."""


@dataclass(eq=False, repr=False)
class Iterator(Model):
    """An iterator, whose state is not merged after a traced branch.

    So only a `for` loop that is its sole user may advance it on some paths and not others. It is then `spent`, and
    nothing else may use it.
    """

    users: int = field(default=0, init=False)
    spent: bool = field(default=False, init=False)

    def parts(self) -> Sequence[Symbolic]:
        """The iterators that this one advances."""
        return []

    def next(self, cx: "Context") -> Symbolic:
        raise NotImplementedError

    def remaining(self, cx: "Context") -> Symbolic:
        """How many items are left, if `ahead` can give them."""
        return None

    def ahead(self, cx: "Context", count: Symbolic) -> Symbolic:
        """The item `count` steps after the next one, without advancing."""
        raise NotImplementedError

    def has(self, cx: "Context", count: Symbolic) -> Condition:
        """Whether there is an item `count` steps after the next one, given that `remaining` allows one."""
        found: Symbolic = True
        for part in self.parts():
            more = cast(Iterator, part).has(cx, count)
            found = more if found is True else found if more is True else operators.binary(cx, "and", found, more)
        return cast(Condition, found)

    def whole_range(self) -> range | Range | None:
        """The range that this iterates over, if it runs forwards over all of one and has not started."""
        return None


@dataclass(eq=False, repr=False)
class Indexed(Iterator):
    """Iterates over `sequence` from its start, or backwards from the index `last`."""

    sequence: Symbolic
    last: Symbolic = None
    position: Symbolic = 0
    is_exhausted: bool = False

    @property
    def _is_started(self) -> bool:
        return type(self.position) is not int or self.position > 0

    def _length(self, cx: "Context") -> Symbolic:
        return containers.length(cx, self.sequence) if self.last is None else operators.binary(cx, "add", self.last, 1)

    def next(self, cx: "Context") -> Symbolic:
        more = not self.is_exhausted and operators.truth(
            cx, operators.binary(cx, "lt", self.position, self._length(cx))
        )
        if more is False:
            self.is_exhausted = True
            return DONE
        if more is not True:
            raise Unsupported("the length of a loop that cannot be in the graph is known only at run time")
        try:
            item = self.ahead(cx, 0)
        except Raised:
            refuse("iterating backwards over a list that has shrunk")
        self.position = operators.binary(cx, "add", self.position, 1)
        return item

    def remaining(self, cx: "Context") -> Symbolic:
        if self.is_exhausted or type(self.sequence) not in (range, Range, Array, str, bytes, String):
            return None
        return operators.binary(cx, "sub", self._length(cx), self.position) if self._is_started else self._length(cx)

    def ahead(self, cx: "Context", count: Symbolic) -> Symbolic:
        index = operators.binary(cx, "add", count, self.position) if self._is_started else count
        index = index if self.last is None else operators.binary(cx, "sub", self.last, index)
        if not is_a(self.sequence, (range, Range)):
            return containers.get_item(cx, self.sequence, index)
        start, _, stride = range_bounds(self.sequence)
        return operators.binary(cx, "add", start, operators.binary(cx, "mul", index, stride))

    def whole_range(self) -> range | Range | None:
        is_whole = self.last is None and not self._is_started
        return self.sequence if is_whole and is_a(self.sequence, (range, Range)) else None


@dataclass(eq=False, repr=False)
class Selecting(Indexed):
    """Stands in for an iterator over a list or tuple while its loop is traced. See `control/uniform_items.py`."""

    def remaining(self, cx: "Context") -> Symbolic:
        return operators.binary(cx, "sub", self._length(cx), self.position)

    def ahead(self, cx: "Context", count: Symbolic) -> Symbolic:
        index = operators.binary(cx, "add", count, self.position)
        index = index if self.last is None else operators.binary(cx, "sub", self.last, index)
        # The loop may assign to items, but one that changes the length is not traced.
        assert containers.is_sequence(self.sequence)
        return dynamic_index.choose(cx, containers.sequence_items(cx, self.sequence), index)


def range_bounds(value: range | Range) -> tuple[Symbolic, Symbolic, Symbolic]:
    return value.start, value.stop, value.step if type(value) is range else value.stride


@dataclass(eq=False, repr=False)
class Computed(Iterator):
    """An iterator with `total` items, each of which `item(number)` computes."""

    total: Symbolic
    item: Callable[[Symbolic], Symbolic]
    # The arguments from which `cls` creates the equivalent real iterator.
    arguments: Sequence[Symbolic] | None
    position: int = 0

    def next(self, cx: "Context") -> Symbolic:
        if (more := operators.truth(cx, self.remaining(cx))) is False:
            return DONE
        if more is not True:
            raise Unsupported("the length of a loop that cannot be in the graph is known only at run time")
        item = self.ahead(cx, 0)
        self.position += 1
        return item

    def remaining(self, cx: "Context") -> Symbolic:
        return operators.binary(cx, "sub", self.total, self.position)

    def ahead(self, cx: "Context", count: Symbolic) -> Symbolic:
        return self.item(operators.binary(cx, "add", count, self.position))


@dataclass(eq=False, repr=False)
class Open(Iterator):
    """Iterates over a stored container, whose length may change meanwhile. Only a traced loop can advance it."""

    cursor: Instance
    position: Symbolic = 0

    def next(self, cx: "Context") -> Symbolic:
        refuse("this way of iterating over a container whose items are known only at run time")

    def remaining(self, cx: "Context") -> Symbolic:
        return _MAX_STORED_ITEMS

    def has(self, cx: "Context", count: Symbolic) -> Condition:
        return operators.truth(
            cx, policy.method(cx, self.cursor, "has", operators.binary(cx, "add", self.position, count))
        )

    def ahead(self, cx: "Context", count: Symbolic) -> Symbolic:
        return policy.method(cx, self.cursor, "at", operators.binary(cx, "add", self.position, count))


def is_open(iterator: Symbolic) -> bool:
    return any(type(part) is Open for part in chain(iterator))


def _opened(cx: "Context", value: Instance, *kind: str) -> Open:
    cursor = value if value.cls is lists.Cursor else policy.method(cx, value, "_cursor", *kind)
    return cx.new(Open(Open, cast(Instance, cursor)))


def over_views(cx: "Context", iterator: Symbolic) -> Symbolic:
    """`iterator`, or one that runs through a stored view instead of each long list from outside."""
    made = iterator
    if type(iterator) is Indexed and iterator.position == 0 and (view := policy.view_of(cx, iterator.sequence)):
        made = _opened(cx, view, "forwards" if iterator.last is None else "backwards")
        made.users = 1
    elif type(iterator) is Enumerate:
        iterator.inner = over_views(cx, iterator.inner)
    elif type(iterator) is Zip:
        iterator.inners = [over_views(cx, inner) for inner in iterator.inners]
    return made


@dataclass(eq=False, repr=False)
class Enumerate(Iterator):
    inner: Symbolic
    count: Symbolic

    def parts(self) -> Sequence[Symbolic]:
        return [self.inner]

    def next(self, cx: "Context") -> Symbolic:
        if (item := _step(cx, self.inner)) is DONE:
            return DONE
        number, self.count = self.count, operators.binary(cx, "add", self.count, 1)
        return number, item

    def remaining(self, cx: "Context") -> Symbolic:
        return remaining(cx, self.inner)

    def ahead(self, cx: "Context", count: Symbolic) -> Symbolic:
        return operators.binary(cx, "add", self.count, count), _ahead(cx, self.inner, count)


@dataclass(eq=False, repr=False)
class Zip(Iterator):
    inners: Sequence[Symbolic]
    strict: bool

    def parts(self) -> Sequence[Symbolic]:
        return self.inners

    def next(self, cx: "Context") -> Symbolic:
        items: list[Symbolic] = []
        for inner in self.inners:
            if (item := _step(cx, inner)) is DONE:
                if self.strict and (items or any(_step(cx, other) is not DONE for other in self.inners[1:])):
                    cx.throw(ValueError)
                return DONE
            items.append(item)
        return tuple(items) if items else DONE

    def remaining(self, cx: "Context") -> Symbolic:
        counts = [remaining(cx, inner) for inner in self.inners]
        if not counts or any(count is None for count in counts):
            return None
        if self.strict and is_open(self):
            return None
        if self.strict and not all(
            operators.truth(cx, operators.binary(cx, "eq", n, counts[0])) is True for n in counts
        ):
            return None
        return counts[0] if self.strict else cx.call(min, counts[0], *counts)

    def ahead(self, cx: "Context", count: Symbolic) -> Symbolic:
        return tuple(_ahead(cx, inner, count) for inner in self.inners)


@dataclass(eq=False, repr=False)
class Entries(Iterator):
    """Iterates over a dict view or a set. `keys` are the keys that it had at the start."""

    container: View | Set
    keys: list[Constant]
    position: int = 0

    def next(self, cx: "Context") -> Symbolic:
        container = self.container
        if self.position > len(self.keys):
            return DONE
        if not self.is_unchanged(cx):
            refuse("changing a container while iterating over it")
        self.position += 1
        if self.position > len(self.keys):
            return DONE
        key = self.keys[self.position - 1]
        if isinstance(container, Set) or container.kind == "keys":
            return key
        return container.mapping.get(cx, key) if container.kind == "values" else (key, container.mapping.get(cx, key))

    def is_unchanged(self, cx: "Context") -> bool:
        return self.keys == _keys(cx, self.container)


def _keys(cx: "Context", container: View | Set) -> list[Constant]:
    return list(container.real) if isinstance(container, Set) else container.mapping.keys(cx)


@dataclass(eq=False, repr=False)
class Generator(Iterator):
    frame: Frame
    is_started: bool = False

    def next(self, cx: "Context") -> Symbolic:
        return self.send(cx, None)

    def send(self, cx: "Context", value: Symbolic) -> Symbolic:
        frame = self.frame
        if frame in cx.frames or (value is not None and not self.is_started):
            refuse("this use of a generator")
        if frame.place == RETURNED:
            return DONE
        if self.is_started:
            frame.stack.append(value)
            cx.generators.remove(self)
        self.is_started, frame.is_suspended = True, False
        try:
            interpreter.run_frame(cx, frame)
        except Raised as raised:
            if issubclass(raised.error.cls, StopIteration):
                refuse("StopIteration inside a generator")
            frame.place, frame.variables[frame.program.result_slot] = RETURNED, None
            raise
        if not frame.is_suspended:
            return DONE
        cx.generators.append(self)
        return frame.stack.pop()


def iterate(cx: "Context", value: Symbolic) -> Forced:
    """`iter(value)`. The caller counts as one more user of the iterator."""
    value = cx.force(value)
    if policy.is_stored(value, lists.Container | lists.Cursor):  # type: ignore[arg-type]
        value = _opened(cx, value)
    elif operators.has_own_class(value) and (method := attributes.overridden(cx, type_of(value), "__iter__")):
        value = cx.force(cx.call(method, value))
        if not is_a(value, Iterator) and not hasattr(type_of(value), "__next__"):
            cx.throw(TypeError)
        if is_a(value, Instance):
            return value
    elif is_a(value, Instance):
        if (
            not hasattr(value.cls, "__next__")
            or not hasattr(value.cls, "__iter__")
            or value.cls.__module__ != "builtins"
        ):
            refuse(f"iterating over a {value.cls.__name__}")
        return value
    elif type(value) in (List, Range, range, str, bytes, String, Array) or is_tuple(value):
        cx.require_known_items(value)
        if type(value) is Array:
            containers.length(cx, value)
        value = cx.new(Indexed(Indexed, value))
    elif type(value) is frozenset:
        value = cx.new(Indexed(Indexed, tuple(value)))
    elif is_a(value, (Dict, View)) or (type(value) is Set and value.source is None):
        container = cx.new(View(type({}.keys()), value, "keys")) if type(value) is Dict else value
        value = cx.new(Entries(Entries, container, _keys(cx, container)))
    elif value is None or (not is_a(value, Traced) and type(value) in (bool, int, float)):
        cx.throw(TypeError)
    elif not is_a(value, Iterator):
        refuse(f"iterating over a {type_of(value).__name__}")
    use(value)
    return value


def take_over(cx: "Context", source: ExternalValue) -> Iterator | None:
    """A model of the rest of a real iterator that nothing else refers to, if a traced loop could run through it."""
    cls, parts = type(source.value), source.through(parts_of, "the position of a loop")
    made: Iterator | None = None
    if cls is OF_RANGE:
        return cast(
            Iterator, iterate(cx, cx.call(range, inputs.position(cx, parts.item(0)), parts.item(1), parts.item(2)))
        )
    if cls is enumerate and (inner := take_over(cx, parts.item(0))):
        made = Enumerate(enumerate, inner, inputs.position(cx, parts.item(1)))
    elif cls is zip and all(inners := [take_over(cx, parts.item(k)) for k in range(cx.guards.length(parts) - 1)]):
        made = Zip(zip, inners, bool(cx.force(parts.item(len(inners)))))
    elif cls in (OF_ARRAY, reversed) and type(parts.value[0]) is np.ndarray:
        array, index = cx.force(parts.item(0, "the array of a loop")), inputs.position(cx, parts.item(1))
        made = Indexed(Indexed, array, last=index) if cls is reversed else Indexed(Indexed, array, position=index)
    if made is not None:
        use(cx.new(made))
    return made


def use(iterator: Symbolic) -> None:
    if is_a(iterator, Iterator):
        if any(part.spent for part in chain(iterator) if is_a(part, Iterator)):
            raise Unsupported("an iterator is used again after a loop in the graph")
        iterator.users += 1


def chain(iterator: Symbolic) -> list[Symbolic]:
    parts = iterator.parts() if is_a(iterator, Iterator) else []
    return [iterator, *(inner for part in parts for inner in chain(part))]


def is_private(iterator: Symbolic) -> bool:
    """Whether only the current loop has used the iterator, and its only state is positions."""
    return all(is_a(part, Iterator) and type(part) is not Generator and part.users <= 1 for part in chain(iterator))


def spend(iterator: Symbolic) -> None:
    for part in chain(iterator):
        if is_a(part, Iterator):
            part.spent = True


def remaining(cx: "Context", iterator: Symbolic) -> Count | None:
    return cast("Count | None", iterator.remaining(cx)) if is_a(iterator, Iterator) else None


def _ahead(cx: "Context", iterator: Symbolic, count: Symbolic) -> Symbolic:
    """Only called once `remaining` has given a count, which it does for an `Iterator` alone."""
    return cast(Iterator, iterator).ahead(cx, count)


def require_advanceable(cx: "Context", iterator: Symbolic, by_its_loop: bool) -> None:
    older = [part for part in chain(iterator) if is_a(part, Iterator) and cx.predates_region(part)]
    if older:
        repeats = any(region.is_loop and region.opened > part.born for region in cx.regions for part in older)
        if repeats or not by_its_loop or not is_private(iterator):
            raise Unsupported("an iterator is advanced under a condition or in a loop that is known only at run time")
        spend(iterator)


def advance(cx: "Context", iterator: Symbolic, by_its_loop: bool = False) -> Symbolic:
    """The next item, or `DONE`."""
    require_advanceable(cx, iterator := cx.force(iterator), by_its_loop)
    return _step(cx, iterator)


def _step(cx: "Context", iterator: Symbolic) -> Symbolic:
    if is_a(iterator, Iterator):
        return iterator.next(cx)
    if (method := attributes.overridden(cx, type_of(iterator), "__next__")) is None:
        raise ForeignIterator(
            f"only Python can take the next item of this {type_of(iterator).__name__.replace('_', ' ')}, which was "
            "made outside the graph; see any other break in its loop"
        )
    try:
        return cx.call(method, iterator)
    except Raised as raised:
        if issubclass(raised.error.cls, StopIteration):
            return DONE
        raise


def drain(cx: "Context", iterable: Symbolic, limit: int = MAX_ITEMS) -> list[Symbolic]:
    """The items of `iterable`, stopping after `limit` if that is given."""
    iterable = cx.force(iterable)
    if type(iterable) is tuple or type(iterable) is List:
        return containers.sequence_items(cx, iterable)
    if limit < MAX_ITEMS and policy.is_stored(iterable, lists.Sequence):
        return [*cast("tuple[Symbolic, ...]", policy.method(cx, iterable, "_unpacked", limit))]
    iterator, work, items = iterate(cx, iterable), cx.work, []
    while (item := advance(cx, iterator)) is not DONE:
        items.append(item)
        if len(items) > limit:
            break
        if len(items) > interpreter.MAX_UNROLLED_ITERATIONS and cx.work > work:
            refuse(f"a sequence of more than {interpreter.MAX_UNROLLED_ITERATIONS} traced items")
    if len(items) > MAX_ITEMS:
        refuse(f"a sequence of more than {MAX_ITEMS} items")
    return items


def backwards(cx: "Context", value: Symbolic) -> Symbolic:
    value = cx.force(value)
    if policy.is_stored(value):
        return _opened(cx, value, "backwards")
    if operators.has_own_class(value):
        if method := attributes.overridden(cx, type_of(value), "__reversed__"):
            return cx.call(method, value)
        if not is_tuple(value):
            refuse(f"reversing a {type_of(value).__name__}")
    cx.require_known_items(value)
    if type(value) is range:
        return cx.new(Indexed(Indexed, value[::-1]))
    if type(value) in (Dict, View):
        entries = cast(Generator, cx.call(polyfills.reversed_entries, value))
        entries.cls = Generator
        return entries
    if type(value) not in (List, Range, str, bytes, String, Array) and not is_tuple(value):
        refuse(f"reversing a {type_of(value).__name__}")
    return cx.new(Indexed(Indexed, value, cx.call(operator.sub, containers.length(cx, value), 1)))
