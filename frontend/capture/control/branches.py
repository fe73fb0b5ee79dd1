"""Traces the two arms of a branch from one state, and merges the states in which they end."""

import copy
from collections.abc import Callable, Sequence, Sized
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeGuard, cast

import numpy as np

from ...bytecodes.program import RETURNED
from ...tracing import UNBOUND, UNUSED, Either, Traced, Unsupported
from .. import interpreter
from ..exceptions import Mismatch
from ..frame import Frame
from ..objects import temporaries
from ..stored import policy
from ..values import (
    NUMBERS,
    Alternatives,
    Cell,
    Condition,
    Dict,
    Error,
    Fields,
    Foreign,
    Holder,
    Instance,
    List,
    Model,
    Removed,
    Symbolic,
    is_a,
    is_atom,
    is_tuple,
    items_of,
    retuple,
)

if TYPE_CHECKING:
    from ..context import Context


# Traces one arm, and returns the values that it yields, or None if it always raises.
Arm = Callable[[], list[Symbolic] | None]


def can_vary(value: Symbolic) -> bool:
    """Whether the graph can select at run time between `value` and another value for which this holds."""
    is_number = is_a(value, (*NUMBERS, np.number, np.bool_)) and is_atom(value)
    return is_number or is_a(value, Traced) or type(value) is str or any(value is v for v in (None, UNBOUND, UNUSED))


def mark_merged(cx: "Context", leaves: list[Symbolic]) -> list[Symbolic]:
    """Record `leaves` as results of traced control flow, which may alias other arrays, and return them."""
    for leaf in leaves:
        cases = leaf.cases if type(leaf) is Either else [leaf]
        cx.merged.update((id(case), case) for case in cases if id(case) not in cx.origins)
    return leaves


@dataclass
class _State:
    variables: list[Symbolic]
    stack: list[Symbolic]
    places: dict[int, int]
    where: Symbolic
    changed: dict[Holder, Fields]


@dataclass(frozen=True)
class _Slot:
    """A placeholder for one of the branch's results, used as a symbolic value until `_fill` replaces it."""

    number: int


class Branch:
    def __init__(self, cx: "Context", frame: Frame) -> None:
        self.cx, self.frame, self.opened = cx, frame, cx.tick()
        self.start = self._state({})
        self.current = frame.current
        self.ends: list[_State] = []
        self.leaves: tuple[list[Symbolic], list[Symbolic]] = [], []
        self.slots: dict[tuple[int, int], _Slot] = {}
        # By id, each holder that an arm created and that outlives the branch, with its counterpart in the other arm.
        self.partners: dict[int, tuple[Holder, Holder | None]] = {}
        self.in_reach = {id(value) for value in (*frame.variables, *frame.stack)}
        self.merged: _State | None = None

    def _state(self, changed: dict[Holder, Fields]) -> _State:
        frame = self.frame
        where = frame.where if frame.paths else frame.place
        return _State(list(frame.variables), list(frame.stack), dict(frame.places), where, changed)

    def _restore(self, state: _State) -> None:
        frame = self.frame
        frame.variables, frame.stack, frame.current = list(state.variables), list(state.stack), self.current
        frame.move_to(state.places, state.where)
        for holder, fields in state.changed.items():
            self.cx.touch(holder)
            holder.fields = fields

    def reached(self) -> list[int]:
        return [place for end in self.ends for place in end.places]

    def arm(self, place: int, go: Callable[[], None], rivals: Sequence[int] = ()) -> Arm:
        def traced() -> list[Symbolic] | None:
            self._restore(self.start)
            with self.cx.region(self.frame, place, is_loop=False, rivals=rivals) as region:
                goes_on = interpreter.attempt(self.cx, self.frame, go)
                changed = region.undo()
            if not goes_on:
                return None
            self.ends.append(self._state(changed))
            if len(self.ends) == 2:
                self.merged = self._pair_states(*self.ends)
            # The first arm's list is filled only now that the second has ended.
            return self.leaves[len(self.ends) - 1]

        return traced

    def trace(self, condition: Condition, then: Arm, otherwise: Arm) -> None:
        self.cx.work += 1
        if (results := self.cx.graph.branch(condition, then, otherwise)) is None:
            raise interpreter.Ended
        if self.merged is None:
            return self._restore(self.ends[0])
        results = mark_merged(self.cx, results)
        state = self.merged
        state.variables, state.stack = (
            [_fill(v, results) for v in values] for values in (state.variables, state.stack)
        )
        state.where = _fill(state.where, results)
        for fields in (*state.changed.values(), *(holder.fields for holder, _ in self.partners.values())):
            fields.update({key: _fill(value, results) for key, value in fields.items()})
        self._restore(state)

    def _pair_states(self, a: _State, b: _State) -> _State:
        program = self.frame.program
        live = [self.frame.live(end.places) for end in (a, b)]
        variables = []
        for slot, (first, second) in enumerate(zip(a.variables, b.variables, strict=True)):
            if first is not second:
                self.cx.drop(self.frame, {slot} - (live[0] & live[1]))
                first, second = (first if slot in live[0] else UNUSED), (second if slot in live[1] else UNUSED)
                first, second = self._detached(first, second, a), self._detached(second, first, b)
            is_result = slot == program.result_slot and RETURNED in a.places and RETURNED in b.places
            try:
                variables.append(self._pair_results(first, second) if is_result else self._pair(first, second))
            except Mismatch as error:
                if is_result:
                    raise Mismatch(subject=f"the result of `{program.code.co_name}`") from None
                raise error.named(program.name_of(slot)) from None
        depth = max(len(a.stack), len(b.stack))
        stacks = [[*end.stack, *[UNUSED] * (depth - len(end.stack))] for end in (a, b)]
        stack = [self._pair(first, second) for first, second in zip(*stacks, strict=True)]
        changed = {
            holder: self._pair_fields(
                holder, a.changed.get(holder, holder.fields), b.changed.get(holder, holder.fields)
            )
            for holder in {**a.changed, **b.changed}
        }
        places = {**a.places, **b.places}
        return _State(variables, stack, places, self._slot(a.where, b.where) if len(places) > 1 else None, changed)

    def _detached(self, value: Symbolic, other: Symbolic, state: _State) -> Symbolic:
        """A new copy of an older object that only one variable refers to, which can then be merged with `other`."""
        cx = self.cx
        if not (is_a(value, (Instance, List, Dict)) and is_a(other, Holder)) or type(value) in (Error, Foreign):
            return value
        policy.unify(cx, value, other)
        if self._is_new(value) or value.source is not None or value.is_frozen or value.cls is not other.cls:
            return value
        live = self.frame.live(state.places)
        own = [*(each for slot, each in enumerate(state.variables) if slot in live), *state.stack]
        parts = [value, *filter(None, [getattr(value, "attributes", None)])]
        if any(temporaries.references(cx, part, own, state.changed) != 1 for part in parts):
            return value
        copies: list[Any] = [cx.new(copy.copy(part), "copy") for part in parts]
        for part, made in zip(parts, copies, strict=True):
            made.fields, made.birthplace = dict(state.changed.get(part, part.fields)), part.birthplace
        if len(copies) > 1:
            copies[0].attributes = copies[1]
        return copies[0]

    def _pair_results(self, a: Symbolic, b: Symbolic) -> Symbolic:
        """Merge two return values. Those of the root frame are only rebuilt, so they may differ in structure."""
        a, b = self.cx.force(a), self.cx.force(b)
        if self.frame is not self.cx.frames[0] or a is b or self._is_alike(a, b):
            return self._pair(a, b)
        return Alternatives(
            Alternatives, self._slot(True, False), self._one_sided(a, False, None), self._one_sided(b, True, None)
        )

    def _is_alike(self, a: Symbolic, b: Symbolic) -> bool:
        if is_tuple(a) and type(a) is type(b) and len(a) == len(b):
            pairs = zip(map(self.cx.force, items_of(a)), map(self.cx.force, items_of(b)), strict=True)
            return all(first is second or self._is_alike(first, second) for first, second in pairs)
        return can_vary(a) and can_vary(b)

    def _slot(self, a: Symbolic, b: Symbolic) -> Any:
        if (id(a), id(b)) not in self.slots:
            self.slots[id(a), id(b)] = _Slot(len(self.slots))
            self.leaves[0].append(a)
            self.leaves[1].append(b)
        return self.slots[id(a), id(b)]

    def _pair(self, a: Symbolic, b: Symbolic) -> Symbolic:
        if a is b:
            return a
        if a is UNUSED or b is UNUSED:
            return self._one_sided(b if a is UNUSED else a, a is UNUSED)
        if (a := self.cx.force(a)) is (b := self.cx.force(b)):
            return a
        if can_vary(a) and can_vary(b):
            return self._slot(a, b)
        if is_tuple(a) and type(a) is type(b) and len(a) == len(b):
            return retuple(a, [self._pair(*both) for both in zip(items_of(a), items_of(b), strict=True)])
        if type(a) is Foreign:
            if not a.is_like(b):
                raise Mismatch
            return a.holding(self._pair(a.data, b.data))
        if is_atom(a) and type(a) is type(b) and repr(a) == repr(b):
            return a
        policy.unify(self.cx, a, b)
        if self._is_new(a) and self._is_new(b) and type(a) is type(b) and a.cls is b.cls:
            return self._pair_holders(a, b)
        raise Mismatch

    def _is_new(self, value: Symbolic) -> "TypeGuard[Holder]":
        return is_a(value, Holder) and type(value) is not Error and value.born > self.opened

    def _one_sided(self, value: Symbolic, is_second: bool, filler: Symbolic = UNUSED) -> Symbolic:
        """Merge a value that only one arm's paths will read. The other arm yields `filler` for its traced parts."""

        def paired(item: Symbolic) -> Symbolic:
            return self._one_sided(item, is_second, filler)

        if (filler is UNUSED and id(value) in self.in_reach) or id(value) in self.cx.origins:
            return value
        if is_a(value, Traced):
            return self._slot(filler, value) if is_second else self._slot(value, filler)
        if is_tuple(value):
            return retuple(value, map(paired, items_of(value)))
        if type(value) is slice:
            return slice(*map(paired, (value.start, value.stop, value.step)))
        if type(value) is Foreign:
            return value.holding(paired(value.data))
        if type(value) is Alternatives:
            return Alternatives(Alternatives, *map(paired, (value.condition, value.first, value.second)))
        if self._is_new(value):
            if filler is not UNUSED:
                # Rows cannot be rebuilt from a store that may be the filler.
                self.cx.require_known_items(value)
            if self._record_partner(value, None):
                value.fields = {key: paired(item) for key, item in value.fields.items()}
                paired(getattr(value, "attributes", None))
        elif is_a(value, Model) and value.born > self.opened:
            raise Unsupported("an object that is created under a run-time condition is used after it")
        return value

    def _record_partner(self, holder: Holder, partner: Holder | None) -> bool:
        """Returns whether the pairing is new. A holder can have only one partner."""
        if id(holder) not in self.partners:
            self.partners[id(holder)] = holder, partner
            return True
        if self.partners[id(holder)][1] is not partner:
            raise Mismatch
        return False

    def _pair_holders(self, a: Holder, b: Holder) -> Holder:
        self.cx.require_known_items(a)
        self.cx.require_known_items(b)
        if a.is_frozen or b.is_frozen:
            raise Mismatch
        if self._record_partner(a, b) & self._record_partner(b, a):
            a.fields = self._pair_fields(a, a.fields, b.fields)
            if isinstance(a, Instance) and isinstance(b, Instance):
                self._pair(a.attributes, b.attributes)
        return a

    def _pair_fields(self, holder: Holder, a: Fields, b: Fields) -> Fields:
        sizes = [
            len(cast(Sized, fields.get(List.ITEMS, ()))) if type(holder) is List else {*fields} for fields in (a, b)
        ]
        if sizes[0] != sizes[1]:
            policy.want(self.cx, holder)
        if type(holder) is Dict and [key for key in a if key in b] != [key for key in b if key in a]:
            raise Mismatch
        merged = {}
        for key in {**a, **b}:
            if type(key) is Removed and (key in a) != (key in b):
                raise Mismatch
            first, second = (self._field(holder, fields, key) for fields in (a, b))
            if (first is UNBOUND) != (second is UNBOUND) and type(holder) is not Cell:
                raise Unsupported("an attribute or entry is added under a condition that is known only at run time")
            try:
                merged[key] = self._pair(first, second)
            except Mismatch as error:
                raise error.named(key if type(holder) is Dict else None) from None
        return merged

    def _field(self, holder: Holder, fields: Fields, key: object) -> Symbolic:
        current, holder.fields = holder.fields, fields
        try:
            return holder.peek(self.cx, key)
        finally:
            holder.fields = current


def _fill(value: Symbolic, results: list[Symbolic]) -> Symbolic:
    if type(value) is _Slot:
        return results[value.number]
    if type(value) is slice:
        return slice(*(_fill(bound, results) for bound in (value.start, value.stop, value.step)))
    if type(value) is Alternatives:
        return Alternatives(
            Alternatives, *(_fill(part, results) for part in (value.condition, value.first, value.second))
        )
    if type(value) is Foreign:
        return value.holding(_fill(value.data, results))
    if not is_tuple(value):
        return value
    filled = [_fill(item, results) for item in items_of(value)]
    is_same = all(new is old for new, old in zip(filled, items_of(value), strict=True))
    return value if is_same else retuple(value, filled)
