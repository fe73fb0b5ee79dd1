"""Traces a loop. It carries the variables and fields that its body changes, and the place at which it exits."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import TYPE_CHECKING, TypeVar, cast

from ...bytecodes.program import RETURNED, Loop
from ...tracing import UNBOUND, UNUSED, Array, Unsupported, sizes
from ...tracing.array import to_size
from ...tracing.number import integer
from ...tracing.unrolling import is_worth_unrolling
from .. import interpreter
from ..boundary.guards import ExternalValue
from ..exceptions import Mismatch, Retry
from ..frame import Frame, Progress, Region
from ..hints import Position, Spot
from ..objects import iterators, operators, temporaries
from ..stored import policy
from ..stored.forms import Codec
from ..values import (
    Birthplace,
    Cell,
    Condition,
    Count,
    Dict,
    Forced,
    Foreign,
    Holder,
    List,
    Removed,
    Symbolic,
    is_tuple,
    items_of,
    retuple,
)
from . import appended_lists, branches, carried_containers, interrupts, planned_exits

if TYPE_CHECKING:
    from ..context import Context

_T = TypeVar("_T")
# What one iteration yields: whether to run another, and the loop-carried values.
Outcome = tuple[Condition, list[Symbolic]]

# Each loop that is unrolled for fusion costs another attempt.
_MAX_LOOPS_UNROLLED_FOR_FUSION = 8


class TracedLoop:
    def __init__(self, cx: "Context", frame: Frame, loop: Loop, items: Symbolic, count: Count | None) -> None:
        self.cx, self.frame, self.loop, self.count = cx, frame, loop, count
        # The iterator that gives a `for` loop's items.
        self.items = cast(iterators.Iterator, items)
        self.is_handled = interrupts.is_handled(cx) and cx.graph.can_hand_over and not frame.is_stored
        # Whether `count` is only a bound, since the loop runs through a container that it may change.
        self.is_open = iterators.is_open(items)
        program = self.program = frame.program
        self.spot = program, loop.header
        # A library's loop serves many callers, so what it carries depends on where it is called.
        self.key: Spot | Position = cx.position if frame.is_library else self.spot
        self.variables, self.stack = list(frame.variables), list(frame.stack)
        # Where a `for` loop goes when it runs out of items.
        self.end = None if count is None else frame.target
        body = program.body(loop)
        returns = any(program.has(place, "return") for place in body)
        self.runs_to_its_end = not (returns or self.is_open) and all(
            successor in body for place in body if place != loop.header for successor in program.successors(place)
        )
        self.written = program.slots(body, written=True) | ({program.result_slot} if returns else set())
        self.slots = sorted(self.written & frame.live([loop.header, *program.exits(loop), *[RETURNED] * returns]))
        written = cx.hints.written.get(self.key, ())
        self.fields = [*dict.fromkeys((holder, key) for place, key in written for holder in self._at(place))]
        self.exits: dict[int, int] = {}
        first = self.first = [
            *map(self._first_value, self.slots),
            *(holder.peek(cx, key) for holder, key in self.fields),
        ]
        cx.history.varying.update(value.key for value in first[len(self.slots) :] if type(value) is ExternalValue)
        self.layouts = [cx.hints.recreated.get((self.spot, position)) for position in range(len(first))]
        # The containers that the first iteration gets copies of.
        self.originals: list[Holder] = []
        self.initial = self._each(self._flattened, first, self.layouts)
        # Whether nothing else refers to them, so that the copies can take their place for good.
        self.owns_originals = all(temporaries.references(cx, holder) == 1 for holder in self.originals)
        # How many rows each iteration appends to each growing list.
        self.growth: dict[Holder, sizes.Size] = {}
        # For each growing list of arrays, the variable that holds its last row's original after every iteration.
        self.last_items: dict[Holder, int] = {}

    def _each(self, function: Callable[..., _T], *columns: Iterable[object]) -> list[_T]:
        """Map `function` over the carried values. A mismatch gets the name of its variable or attribute."""
        names = [*map(self.program.name_of, self.slots)]
        names += [str(key) if type(holder) is Dict else "" for holder, key in self.fields]
        results = []
        for name, *arguments in zip(names, *columns, strict=True):
            try:
                results.append(function(*arguments))
            except Mismatch as error:
                raise error.named(name) from None
        return results

    def _flattened(self, value: Symbolic, layout: "carried_containers.ContainerLayout | None") -> Symbolic:
        if _is_placeholder(value):
            return value
        return self._deeply_forced(carried_containers.flatten(self.cx, value, layout, self.originals))

    def _at(self, place: ExternalValue | Birthplace) -> list[Holder]:
        if type(place) is ExternalValue:
            return [self.cx.force_as(Holder, place)]
        return [holder for holder in self.cx.holders if holder.source is None and holder.birthplace == place]

    def _first_value(self, slot: int) -> Symbolic:
        surely_runs = type(self.count) is int and self.count > 0 and not self.is_open
        value = self.variables[slot]
        is_unused = (value.value if type(value) is ExternalValue else value) is UNUSED
        if slot in self.frame.live([self.loop.header + surely_runs]) and not is_unused:
            return value
        return self.cx.hints.shapes.get((self.key, slot), UNUSED)

    def _deeply_forced(self, value: Symbolic) -> Forced:
        value = self.cx.force(value)
        return retuple(value, map(self._deeply_forced, items_of(value))) if is_tuple(value) else value

    def trace(self) -> None:
        cx, frame, graph = self.cx, self.frame, self.cx.graph
        start = [UNUSED if self.end is None else self.end, *(leaf for value in self.initial for leaf in _leaves(value))]
        cx.work += 1
        kept, handler = frame.kept, self.program.instructions[self.loop.header].handler
        if self.is_handled and handler:
            # The exit after the loop gives the handler its variables, whichever way the loop was left.
            frame.kept |= self.program.live[handler.target]
        cx.drop(frame, self.written - kept)
        cx.has_effects |= any(holder.source is not None for holder, _ in self.fields)
        cx.prepare()
        if not self.owns_originals and (self.is_handled or cx.hints.exits or not self._surely_runs()):
            # The copy of a shared object would outlive the first iteration, or reach code that capture has not seen.
            self._each(_require_no_layout, self.layouts)
        thawed = [holder for holder in self.originals if not holder.is_frozen]
        for holder in thawed:
            holder.is_frozen = True
        if self.end is None:
            results = graph.loop(start, self._iteration)
        else:
            iterator = cast(iterators.Iterator, self.stack[-1])
            iterators.require_advanceable(cx, iterator, by_its_loop=True)
            iterators.spend(iterator)
            whole_range = iterator.whole_range()
            if whole_range is not None:
                bounds, item = iterators.range_bounds(whole_range), lambda number: number
            else:
                bounds, item = (0, self.count, 1), lambda number: self.items.ahead(cx, number)

            def body(number: Symbolic, carried: list[Symbolic]) -> Outcome | None:
                return self._iteration(carried, number, item)

            graph.latest_loop = None
            results = graph.counted_loop(*bounds, start, body)
            self._unroll_if_fusible()
            self.exits[self.end] = len(self.stack) - 1
        if not self.exits:
            raise interpreter.Ended
        results = branches.mark_merged(cx, results)
        if (type(self.count) is int or self.end is None) and not (self.is_open or frame.is_stored):
            cx.finished_loops.append(self.spot)
        frame.current = self.loop.header
        for holder in thawed:
            holder.is_frozen = False
        self._enter(results[1:], is_iteration=False)
        self._count_rows()
        for holder, slot in self.last_items.items():
            holder.set(cx, appended_lists.LAST, frame.variables[slot])
        if self.is_handled and RETURNED not in self.exits:
            interrupts.after_work(cx)
        frame.kept = kept
        frame.move_to(self.exits, results[0])
        if frame.paths and frame.leaving_depth is None:
            frame.leaving_depth = len(cx.regions)

    def _surely_runs(self) -> bool:
        return self.end is None or (not self.is_open and sizes.at_least(to_size(self.count), 1))

    def _unroll_if_fusible(self) -> None:
        made, fusible = self.cx.graph.latest_loop, self.cx.hints.fusible
        may_unroll = self.runs_to_its_end and len(fusible) < _MAX_LOOPS_UNROLLED_FOR_FUSION and made is not None
        may_unroll = may_unroll and not self.cx.hints.rolled.get(self.spot)
        if may_unroll and type(self.count) is int and is_worth_unrolling(made, self.count):
            fusible[self.spot] = self.count
            raise Retry

    def _count_rows(self) -> None:
        """If each iteration appends equally many rows to a list, compute its length from the trip count."""
        for (holder, key), first in zip(self.fields, self.initial[len(self.slots) :], strict=True):
            if key == appended_lists.COUNT and holder in self.growth and sizes.is_backed(self.growth[holder]):
                added = operators.binary(self.cx, "mul", integer(self.growth[holder]), self.count)
                holder.set(self.cx, key, operators.binary(self.cx, "add", first, added))

    def _row_counts(self) -> dict[Holder, sizes.Size]:
        lists = (holder for holder, key in self.fields if type(holder) is List and key == appended_lists.COUNT)
        return {holder: to_size(holder.fields[appended_lists.COUNT]) for holder in lists}

    def _enter(self, leaves: list[Symbolic], is_iteration: bool) -> None:
        remaining = iter(leaves)
        values = [
            carried_containers.unflatten(
                self.cx, _rebuilt(value, remaining), layout, is_frozen=is_iteration and not self.owns_originals
            )
            for value, layout in zip(self.initial, self.layouts, strict=True)
        ]
        self.frame.variables = [UNUSED if slot in self.written else v for slot, v in enumerate(self.variables)]
        self.frame.stack = list(self.stack)
        for slot, value in zip(self.slots, values, strict=False):
            self.frame.variables[slot] = value
        for (holder, key), value in zip(self.fields, values[len(self.slots) :], strict=True):
            if value is not UNBOUND and not holder.is_frozen:
                holder.set(self.cx, key, value)

    def _iteration(
        self,
        carried: list[Symbolic],
        index: Symbolic = None,
        item: Callable[[Symbolic], Symbolic] | None = None,
    ) -> Outcome | None:
        cx, frame, loop = self.cx, self.frame, self.loop
        holder_count = len(cx.holders)
        carried = branches.mark_merged(cx, carried)

        def go() -> None:
            self._enter(carried[1:], is_iteration=True)
            counts, seconds = self._row_counts(), cx.python_seconds
            frame.current = loop.header
            frame.move_to({loop.header: len(self.stack)}, None)
            if item is not None:
                region.iterator, region.progress = self.stack[-1], Progress(index, has_taken_item=False)
            # A `for` has an item here, so variables that only the code after the loop reads need not have values yet.
            live_at = loop.header + (item is not None and not self.is_open)
            if not frame.is_stored and not cx.rereads.add_exit(self.spot, live_at):
                interrupts.begin_iteration(cx, self.is_handled)
            if item is None:
                frame.limit, outer = self.program.order[loop.latch], frame.limit
                interpreter.step(cx, frame, may_trace_loop=False)
                frame.limit = outer
            else:
                cx.locate()
                cx.side_exits.mark(live_at)
                self._take_item(region, index, item)
            interpreter.run(cx, frame, self.program.order[loop.latch])
            planned_exits.count_savings(cx, self.spot, cx.python_seconds - seconds)
            if self.end is not None and self.runs_to_its_end:
                self.growth = {holder: count - counts[holder] for holder, count in self._row_counts().items()}

        with cx.region(frame, loop.header, is_loop=True) as region:
            region.trip_count = self.count if type(self.count) is int and self.runs_to_its_end else None
            region.key = self.key
            region.may_end_early = self.end is None or not self.runs_to_its_end
            outcome = self._outcome(region) if interpreter.attempt(cx, frame, go) else None
            region.undo()
        cx.holders[holder_count:] = [holder for holder in cx.holders[holder_count:] if holder.source is not None]
        return outcome

    def _take_item(self, region: Region, index: Symbolic, item: Callable[[Symbolic], Symbolic]) -> None:
        cx, frame = self.cx, self.frame

        def taken() -> Iterator[Symbolic]:
            yield from (self.stack[-1], item(index))
            region.progress = Progress(index, has_taken_item=True)

        has_item = self.items.has(cx, index) if self.is_open else True
        frame.stack.pop()
        if has_item is True:
            frame.stack += taken()
            frame.place += 1
        elif has_item is False:
            frame.place = frame.target
        else:
            frame.limit, outer = self.program.order[self.loop.latch], frame.limit
            interpreter.fork(cx, frame, has_item, (self.loop.header + 1, taken()), (frame.target, []))
            frame.limit = outer

    def _outcome(self, region: Region) -> Outcome:
        cx, frame, latch = self.cx, self.frame, self.loop.latch
        if cx.is_outdated:
            raise Retry
        self._record_writes(region)
        places = frame.places
        if any(new is not old for new, old in zip(frame.stack, [*self.stack, None], strict=False)):
            raise Unsupported("a loop is left in the middle of an expression")
        live = frame.live([*places, *[self.loop.header] * self.is_handled])
        values = [frame.variables[slot] if slot in live else UNUSED for slot in self.slots]
        values += [holder.peek(cx, key) for holder, key in self.fields]
        self._find_last_items(values)
        values = self._as_carried(values, region)
        for slot, first, value in zip(self.slots, self.initial, values, strict=False):
            if first is UNUSED and (is_tuple(value) or type(value) is Foreign):
                cx.hints.shapes[self.key, slot] = _rebuilt(value, iter(lambda: UNUSED, None))
                cx.is_outdated = True
        if cx.is_outdated:
            raise Retry
        leaves = [leaf for each in self._each(_matching_leaves, self.initial, values) for leaf in each]
        self.exits |= {place: depth for place, depth in places.items() if place != latch}
        where = frame.where if frame.paths else frame.place
        if latch not in places or not frame.paths:
            return latch in places, [self.end if latch in places and self.end is not None else where, *leaves]
        again = cx.graph.truth(operators.call_numpy_op(cx, operator.eq, (where, latch)), False)
        if self.end is not None:
            chosen = cx.graph.branch(again, lambda: [self.end], lambda: [frame.where])
            assert chosen is not None
            where = chosen[0]
        return again, [where, *leaves]

    def _find_last_items(self, values: list[Symbolic]) -> None:
        count = len(self.slots)
        self.last_items = {
            holder: slot
            for (holder, key), first, last in zip(self.fields, self.first[count:], values[count:], strict=True)
            if type(holder) is List and key == appended_lists.LAST and type(last) is Array and not last.is_scalar
            for slot, before, after in zip(self.slots, self.first, values, strict=False)
            if after is last and (first is UNUSED or first is before)
        }

    def _as_carried(self, values: list[Symbolic], region: Region) -> list[Symbolic]:
        """Flatten the containers that the iteration created. A newly discovered one outdates this attempt."""
        cx = self.cx
        seen: set[Holder] = set()
        new_lists = (value for value in values if type(value) is List and value.born > region.opened)
        policy.want_all(cx, [items for items in new_lists if appended_lists.may_grow(items)])

        def carried(position: int, value: Symbolic, layout: "carried_containers.ContainerLayout | None") -> Symbolic:
            policy.unify(cx, self.first[position], value)
            found = carried_containers.layout_of(cx, value, region.opened, seen)
            if found and not layout and (position < len(self.slots) or self.initial[position] is not UNUSED):
                cx.hints.recreated[self.spot, position], cx.is_outdated, layout = found, True, found
            if found != layout and value is not UNUSED:
                raise Mismatch.in_loop()
            return self._deeply_forced(carried_containers.flatten(cx, value, layout, []))

        return self._each(carried, range(len(values)), values, self.layouts)

    def _record_writes(self, region: Region) -> None:
        """Check that each field that the body wrote is carried. If not, add it to the hints and restart."""
        carried, found = {(id(holder), key) for holder, key in self.fields}, []
        for holder, before in region.saved.items():
            if is_resized := any(key not in holder.fields for key in before):
                policy.want_if_changed_often(self.cx, holder)
            for key, value in holder.fields.items():
                is_new = key not in before and type(holder) is not Cell and holder.source is None
                if is_resized or is_new or type(key) is Removed or (type(holder) is List and key == List.ADDED):
                    policy.want_if_changed_often(self.cx, holder)
                    raise Unsupported("a loop adds to a container, or removes from it")
                is_items = type(holder) is List and key == List.ITEMS and key in before
                if is_items and len(cast(Sized, value)) != len(cast(Sized, before[key])):
                    policy.want_if_changed_often(self.cx, holder)
                if (id(holder), key) not in carried and (key not in before or value is not before[key]):
                    found.append((holder, key))
        if found:
            # The loops around this one will find the same, so they are told now, which saves an attempt for each.
            for loop in (each for each in self.cx.regions if each.key is not None):
                known = self.cx.hints.written.get(loop.key, ())
                new = [(holder.source or holder.birthplace, key) for holder, key in found if holder.born < loop.opened]
                self.cx.hints.written[loop.key] = (*dict.fromkeys([*known, *new]),)
            raise Retry
        for (holder, _), first in zip(self.fields, self.initial[len(self.slots) :], strict=True):
            if first is UNBOUND and type(holder) is not Cell and holder in region.saved:
                raise Unsupported("a loop adds an attribute or an entry")


def _require_no_layout(layout: "carried_containers.ContainerLayout | None") -> None:
    if layout is not None:
        raise Mismatch.in_loop()


def _leaves(value: Symbolic) -> Iterator[Symbolic]:
    if is_tuple(value):
        for item in items_of(value):
            yield from _leaves(item)
    else:
        yield value.data if type(value) is Foreign else value


def _is_placeholder(value: Symbolic) -> bool:
    """Whether it has only the structure of a variable that has no value before the loop."""
    return type(value) is tuple and {*map(id, _leaves(value))} == {id(UNUSED)}


def _rebuilt(like: Symbolic, leaves: Iterator[Symbolic]) -> Symbolic:
    if type(like) is Foreign:
        return like.holding(next(leaves))
    return retuple(like, [_rebuilt(item, leaves) for item in items_of(like)]) if is_tuple(like) else next(leaves)


def _matching_leaves(first: Symbolic, value: Symbolic) -> list[Symbolic]:
    if value is UNUSED:
        return [UNUSED for _ in _leaves(first)]
    if is_tuple(first) and type(first) is type(value) and len(first) == len(value):
        return [leaf for both in zip(items_of(first), items_of(value), strict=True) for leaf in _matching_leaves(*both)]
    if type(first) is Foreign and first.is_like(value):
        return [value.data]
    if is_tuple(first) and is_tuple(value):
        raise Unsupported("a loop changes the length of a list or tuple")
    if first is UNUSED and type(value) is Codec:
        return [value]
    if first is not value and not (branches.can_vary(first) and branches.can_vary(value)):
        raise Mismatch.in_loop()
    return [value]
