"""Generates the Python code that runs after the graph: it builds real objects, and replays writes to external ones."""

import collections
import itertools
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ...device_libraries.exchange import on_host
from ...tracing import UNBOUND, UNUSED, Array, Traced, memmaps, string
from ..callees import device_arrays
from ..control import appended_lists
from ..exceptions import Opaque, Rewind
from ..frame import Progress
from ..objects import iterators
from ..stored import arrays, lists, policy, rebuilding
from ..stored.forms import Codec
from ..values import (
    DESCRIPTORS,
    Alternatives,
    Cell,
    Dict,
    Foreign,
    Function,
    Holder,
    Instance,
    List,
    Method,
    MethodDescriptor,
    Model,
    Partial,
    QuietErrors,
    Range,
    Removed,
    Set,
    Super,
    Symbolic,
    View,
    is_a,
    is_tuple,
    items_of,
)
from .guards import ExternalValue

if TYPE_CHECKING:
    from ..context import Context

_AT_END = f"{sys.maxsize}:"


class Rebuilder:
    """Collects the generated `lines`, and in `outputs` the traced values that they use as `o0`, `o1` and so on.

    A line may be run twice, after an interrupt. So what it cannot repeat, it does by a store and not by a call.
    """

    def __init__(self, cx: "Context", is_for_exit: bool = False, runs_unseen_code: bool = False) -> None:
        self.cx, self.constant, self.is_for_exit = cx, cx.guards.constant, is_for_exit
        # Whether Python will run only code that capture has seen. Handlers it has not seen.
        self.allows_copies = is_for_exit and not (
            runs_unseen_code or any(frame.program.protected for frame in cx.frames)
        )
        # Each with the names of the real list and of its rows.
        self._with_copies: list[tuple[List, str, str]] = []
        # The codecs of the stored containers of arrays that have been built.
        self.with_arrays: list[Codec] = []
        self.lines: list[str] = []
        self.outputs: list[Traced] = []
        self._names: dict[int, tuple[object, str]] = {}
        self._replayed: set[Holder] = set()
        self._unfinished: set[Holder] = set()

    def expression(self, value: Symbolic) -> str:
        if (source := self.cx.source_of(value)) is not None:
            return self.cx.guards.name(source)
        if id(value) in self._names:
            return self._names[id(value)][1]
        if string.may_be_string(value):
            return self._assign(value, f"{self.constant(string.restored)}{self.sequence(string.as_outputs(value))}")
        if type(value) is Foreign:
            if is_a(value.data, Traced) and self.cx.source_of(value.data) is None:
                data = self._output(value.data)
            else:
                data = self.expression(value.data)
            return self._assign(value, device_arrays.rebuilding(self.cx, value, data))
        if is_a(value, Traced) and device_arrays.copies_results_to_host(self.cx):
            copies = self._assign(on_host, "{}")
            return self._assign(value, f"{self.constant(on_host)}({self._output(value)}, {copies})")
        if is_a(value, Traced) and np.memmap in memmaps.classes_of(value):
            return self._memmap(value)
        if is_a(value, Traced):
            return self._remember(value, self._output(value))
        if policy.is_stored(value, lists.Container | lists.Pool):  # type: ignore[arg-type]
            return self._assign(value, rebuilding.expression(self, value))
        if is_a(value, Holder):
            return self._holder(value)
        if is_a(value, Model):
            return self._assign(value, self._model(value))
        if type(value) is slice:
            return f"slice{self.sequence((value.start, value.stop, value.step))}"
        if not is_tuple(value):
            return self.constant(UNBOUND if value is UNUSED else value)
        items = self.sequence(items_of(value))
        return self._assign(
            value, items if type(value) is tuple else f"tuple.__new__({self.constant(type(value))}, {items})"
        )

    def running(self, iterator: "iterators.Iterator", progress: Progress | None) -> None:
        """Build the iterator of a `for` loop that is under way. `progress` says how far a traced one is."""
        if progress is not None and (whole := iterator.whole_range()) is not None:
            index, _, stop, step = map(self.expression, (progress.number, *iterators.range_bounds(whole)))
            self._assign(iterator, f"iter(range({index} + {step} * {progress.has_taken_item}, {stop}, {step}))")
            return
        taken = "0" if progress is None else f"{self.expression(progress.number)} + {progress.has_taken_item}"
        self._running(iterator, taken)

    def _running(self, iterator: Symbolic, taken: str) -> str:
        if not is_a(iterator, iterators.Iterator) or id(iterator) in self._names:
            return self.expression(iterator)
        return self._assign(iterator, self._iterator(iterator, taken, lambda part: self._running(part, taken)))

    def _memmap(self, value: Traced) -> str:
        if type(value) is not Array or value.classes != memmaps.MEMMAP:
            raise Opaque("an array that may or may not be a memmap outlives the graph")
        files = ", ".join(self.cx.guards.name(each) for each in self.cx.inputs if type(each.value) is np.memmap)
        return self._assign(value, f"{self.constant(memmaps.restored)}({self._output(value)}, {files})")

    def sequence(self, values: Iterable[Symbolic]) -> str:
        return f"({''.join(f'{self.expression(value)}, ' for value in values)})"

    def _output(self, value: Traced) -> str:
        self.outputs.append(value)
        return f"o{len(self.outputs) - 1}"

    def _remember(self, value: object, name: str) -> str:
        self._names[id(value)] = value, name
        return name

    def _assign(self, value: object, expression: str) -> str:
        # Building its parts may already have built the value, if they refer back to it.
        if id(value) in self._names:
            return self._names[id(value)][1]
        name = self._remember(value, f"t{len(self._names)}")
        self.lines.append(f"{name} = {expression}")
        return name

    def _holder(self, holder: Holder) -> str:
        """Create the object empty and fill it afterwards, since its items may refer to it."""
        empty = {List: "[]", Dict: "{}", Cell: f"{self.constant(types.CellType)}()"}.get(type(holder))
        if type(holder) is Instance:
            cls = self.constant(holder.cls)
            empty = f"{cls}()" if holder.cls is types.SimpleNamespace else f"object.__new__({cls})"
        name = self._assign(holder, empty or self._refuse(holder))
        if isinstance(holder, Instance) and holder.attributes is not None:
            if id(holder.attributes) in self._names:
                self._refuse(holder)
            self._write_attributes(holder.cls, holder.attributes, name)
        self._write(holder, name)
        return name

    def _write_attributes(self, cls: type, attributes: Dict, name: str) -> None:
        namespace = f"object.__getattribute__({name}, '__dict__')"
        # CPython reads attributes faster from an object whose `__dict__` has never been asked for.
        if not all(
            type(key) is str and not any(key in vars(base) for base in cls.__mro__) for key in attributes.fields
        ):
            return self._write(attributes, self._assign(attributes, namespace))
        self._remember(attributes, namespace)
        self._unfinished.add(attributes)
        for key, value in attributes.fields.items():
            self.lines.append(f"object.__setattr__({name}, {self.constant(key)}, {self.expression(value)})")
        self._unfinished.remove(attributes)

    def _write(self, holder: Holder, name: str) -> None:
        self._unfinished.add(holder)
        self._write_fields(holder, name)
        self._unfinished.remove(holder)

    def _write_fields(self, holder: Holder, name: str) -> None:
        fields = holder.fields
        if type(holder) is List:
            return self._write_items(holder, name)
        is_class = holder.cls is types.MappingProxyType
        owner = self.constant(holder.source.parent.value) if is_class and holder.source and holder.source.parent else ""
        for key in sorted(fields, key=lambda key: type(key) is not Removed):
            if type(key) is Removed:
                key = self.constant(key.key)
                remove = f"type.__delattr__({owner}, {key})" if is_class else f"del {name}[{key}]"
                self.lines.append(f"if {key} in {name}: {remove}")
                continue
            first = self._flag_on_entry(holder, key) if is_a(fields[key], (bool, Traced)) else None
            value, key = self._field(holder, key, name), self.constant(key)
            if first is not None and not is_class:
                # If the flag is as it was, another thread's write must stay.
                self.lines.append(f"if {value} is not {first}: {name}[{key}] = {value}")
                continue
            if type(holder) is Cell:
                self.lines.append(f"{name}.cell_contents = {value}")
                if fields[Cell.CONTENTS] is UNBOUND or is_a(fields[Cell.CONTENTS], Traced):
                    self.lines.append(f"if {value} is {self.constant(UNBOUND)}: del {name}.cell_contents")
            elif type(holder) is Dict:
                self.lines.append(
                    f"type.__setattr__({owner}, {key}, {value})" if is_class else f"{name}[{key}] = {value}"
                )
            else:
                self.lines.append(f"{key}.__set__({name}, {value})")

    def _write_items(self, items: List, name: str) -> None:
        """Write the items that capture knows, and then those that a loop has appended."""
        if (changes := self._assigned_items(items)) is not None:
            for position, item in changes.items():
                old = items.source and items.source.item(position)
                value = self._merged(items, List.ITEMS, old, self.expression(item), f"{name}[{position}]")
                self.lines.append(f"{name}[{position}] = {value}")
        else:
            part = List.ITEMS if List.ITEMS in items.fields else List.ADDED
            known = self.sequence(items.stored(self.cx, part))
            self.lines.append(f"{name}[:] = {known}" if part == List.ITEMS else f"{name}[{_AT_END}] = {known}")
        if appended_lists.has_rows(items):
            rows, as_items = appended_lists.for_python(self.cx, items, self.allows_copies)
            self._with_copies += [(items, name, self.expression(rows))] * (not self.allows_copies)
            self.lines.append(f"{name}[{_AT_END}] = {self.constant(as_items)}({self.expression(rows)})")

    def _field(self, holder: Holder, key: object, name: str) -> str:
        """Source for the value to store."""
        value, literal = self.expression(holder.fields[key]), self.constant(key)
        if holder.source is None or (holder, key) in self.cx.overwritten:
            return value
        now = {Cell: f"{name}.cell_contents", Dict: f"{name}[{literal}]"}.get(
            type(holder), f"{literal}.__get__({name})"
        )
        merged = self._merged(holder, key, holder.fetch(self.cx, holder.source, key), value, now)
        is_stored_by_call = type(holder) is Instance or holder.cls is types.MappingProxyType
        return self._assign(object(), merged) if is_stored_by_call else merged

    def _merged(self, holder: Holder, key: object, first: Symbolic, value: str, now: str) -> str:
        """`value`, plus what other threads have added meanwhile to a number that this call has only added to."""
        is_counter = type(first) is ExternalValue and is_a(first.value, (int, float)) and type(first.value) is not bool
        if not is_counter or (holder, key) in self.cx.overwritten:
            return value
        was = self.cx.guards.name(cast(ExternalValue, first))
        return f"{value} if {now} is {was} else {now} + ({value} - {was})"

    def _flag_on_entry(self, holder: Holder, key: object) -> bool | None:
        """The `bool` that an external dict had at `key`, if the program has read it and so it is guarded."""
        if type(holder) is not Dict or holder.source is None or type(holder.source.value.get(key)) is not bool:
            return None
        first = self.cx.forced.get(holder.source.item(key).key)
        return first if type(first) is bool and Removed(key) not in holder.fields else None

    def _assigned_items(self, items: List) -> dict[int, Symbolic] | None:
        """The new items of an external list that keeps its length. The other places may belong to other threads."""
        if items.source is None or List.ITEMS not in items.fields:
            return None
        source, stored = items.source, items.stored(self.cx, List.ITEMS)
        if len(stored) != len(source.value) or self.cx.guards.length(source) != len(stored):
            return None
        sources = map(self.cx.source_of, stored)
        return {k: stored[k] for k, now in enumerate(sources) if now is None or now.key != source.item(k).key}

    def replay(self) -> None:
        """Write back what the capture changed in external objects, and guard that those do not alias each other."""
        external = [holder for holder in self.cx.holders if holder.source is not None]
        changed = [holder for holder in external if holder.fields]
        for holder in changed:
            self._replay_once(holder)
        for cls in dict.fromkeys(holder.cls for holder in changed if holder.cls is not types.MappingProxyType):
            self._guard_distinct([holder for holder in external if holder.cls is cls])
        for items, name, rows in self._with_copies:
            if (last := appended_lists.last_original(items)) is not None and id(last) in self._names:
                self.lines.append(f"if len({rows}): {name}[-1] = {self.expression(last)}")
            appended_lists.require_no_original(self.cx, items, self.outputs)
        if not self.allows_copies:
            arrays.require_distinct(self.cx, self.with_arrays, self.outputs)
        written = [holder.source for holder in changed if type(holder) is List and holder.source]
        for (codec, outer), inner in itertools.product(self.cx.viewed.items(), written):
            if codec.has_lists:
                # A view has a copy of its inner lists.
                names = map(self.cx.guards.name, (inner, outer))
                self.cx.guards.require(
                    "id({}) not in map(id, {})".format(*names), f"{inner.label} is not in {outer.label}"
                )
                if any(item is inner.value for item in outer.value):
                    policy.give_up(self.cx, codec)
        for generator in self.cx.generators:
            if generator.frame.current in generator.frame.program.protected:
                raise Rewind("a generator is left suspended inside `try` or `with`", generator.step)

    def _replay_once(self, holder: Holder) -> None:
        if holder.source is not None and holder.fields and holder not in self._replayed:
            self._replayed.add(holder)
            self._write(holder, self.cx.guards.typed(holder.source))

    def _filled(self, iterator: "iterators.Iterator", container: Symbolic) -> str:
        """Source for `container`, after its pending writes, which must come before `iterator` is created."""
        if is_a(holder := container.mapping if type(container) is View else container, Holder):
            if holder in self._unfinished:
                self._refuse(iterator)
            self._replay_once(holder)
        return self.expression(container)

    def _guard_distinct(self, holders: list[Holder]) -> None:
        guards, sources = self.cx.guards, [holder.source for holder in holders if holder.source]
        pairs = [(a.source, b.source) for a, b in itertools.combinations(holders, 2) if a.fields or b.fields]
        if len(pairs) <= 2 * len(holders):
            for a, b in pairs:
                assert a and b
                if not (a.fixed or b.fixed):
                    guards.identity(a, b)
        else:
            identities = ", ".join(f"id({guards.name(source)})" for source in sources)
            guards.require(f"len({{{identities}}}) == {len(sources)}", "the objects that are changed are distinct")

    def _model(self, value: Model) -> str:
        each, constant = self.expression, self.constant
        match value:
            case Set() if value.recipe is not None and value.recipe.makes(value.real):
                return f"{constant(value.recipe)}()"
            case View():
                return f"{each(value.mapping)}.{value.kind}()"
            case Range():
                return f"range{self.sequence((value.start, value.stop, value.stride))}"
            case Super():
                return f"super{self.sequence((value.after, value.receiver))}"
            case Alternatives():
                return f"{each(value.first)} if {each(value.condition)} else {each(value.second)}"
            case Method(receiver=QuietErrors(modes=modes)) if self.is_for_exit:
                return f"{constant(_entered_errstate)}({constant(modes)})"
            case Method() if is_a(value.receiver, Traced):
                return f"getattr({each(value.receiver)}, {constant(cast(MethodDescriptor, value.function).__name__)})"
            case Method(function=ExternalValue() as function) if policy.is_stored(value.receiver):
                return f"getattr({each(value.receiver)}, {function.value.__name__!r})"
            case Method() if is_a(value.function, DESCRIPTORS):
                return f"{constant(value.function)}.__get__({each(value.receiver)})"
            case Method():
                return f"{constant(types.MethodType)}{self.sequence((value.function, value.receiver))}"
            case Partial():
                keywords = ", ".join(f"{constant(key)}: {each(item)}" for key, item in value.keywords.items())
                return f"{constant(value.cls)}(*{self.sequence((value.function, *value.args))}, **{{{keywords}}})"
            case Function():
                parts = (value.parts.get(name) for name in ("defaults", "kwdefaults", "closure", "annotations"))
                return f"{constant(_function)}{self.sequence((value.code, value.globals, *parts))}"
            case iterators.Iterator() if not value.spent:
                return self._iterator(value, "0", each)
        return self._refuse(value)

    def _iterator(self, value: "iterators.Iterator", taken: str, part: Callable[[Symbolic], str]) -> str:
        """`taken` is source for how many items a traced loop has taken. `part` builds an inner iterator."""
        each, constant = self.expression, self.constant
        match value:
            case iterators.Indexed() if value.is_exhausted:
                return "iter(())"
            case iterators.Indexed() if value.last is None:
                return f"{constant(_forwards)}({self._filled(value, value.sequence)}, {each(value.position)} + {taken})"
            case iterators.Indexed():
                index = f"{each(value.last)} - {each(value.position)} - ({taken})"
                return f"{constant(_backwards)}({self._filled(value, value.sequence)}, {index})"
            case iterators.Computed() if value.arguments is not None:
                made = f"{constant(value.cls)}(*{self.sequence(value.arguments)})"
                return f"{constant(_advanced)}({made}, {value.position} + {taken})"
            case iterators.Open():
                return rebuilding.iterator(self, value.cursor, f"{each(value.position)} + {taken}")
            case iterators.Enumerate():
                return f"enumerate({part(value.inner)}, {each(value.count)} + {taken})"
            case iterators.Zip():
                return f"zip({''.join(f'{part(inner)}, ' for inner in value.inners)}strict={value.strict})"
            case iterators.Entries() if value.is_unchanged(self.cx):
                return f"{constant(_advanced)}(iter({self._filled(value, value.container)}), {value.position})"
        return self._refuse(value)

    def _refuse(self, value: Model) -> str:
        what = "an iterator" if is_a(value, iterators.Iterator) else f"a {value.cls.__name__}"
        what = "a generator" if type(value) is iterators.Generator else what
        raise Rewind(f"{what} that is created during capture is still in use when Python takes over", value.step)


def _function(
    code: types.CodeType,
    names: dict[str, object],
    defaults: tuple[object, ...] | None,
    kwdefaults: dict[str, object] | None,
    closure: tuple[types.CellType, ...] | None,
    annotations: Any,
) -> types.FunctionType:
    function = types.FunctionType(code, names, None, defaults, closure)
    function.__kwdefaults__ = kwdefaults
    if callable(annotations):
        function.__annotate__ = annotations  # type: ignore[attr-defined]
    elif annotations:
        function.__annotations__ = dict(zip(annotations[::2], annotations[1::2], strict=True))
    return function


def _entered_errstate(modes: dict[str, Any]) -> Callable[..., object]:
    """Enter an `np.errstate` that the graph only pretended to, and return its `__exit__`."""
    state = np.errstate(**modes)
    state.__enter__()
    return state.__exit__


def _advanced(iterator: Iterator[object], count: int) -> Iterator[object]:
    collections.deque(itertools.islice(iterator, count), maxlen=0)
    return iterator


def _forwards(sequence: Any, index: int) -> Iterator[object]:
    (iterator := iter(sequence)).__setstate__(index)
    return cast("Iterator[object]", iterator)


def _backwards(sequence: Any, index: int) -> Iterator[object]:
    if type(sequence) is range:
        return reversed(sequence[: index + 1])
    iterator: Any = reversed(sequence)
    iterator.__setstate__(index)
    return cast("Iterator[object]", iterator)
