"""Emits a loop with one iteration in each lane. A mask says which lanes take a branch, or are still in an inner loop.

The mask is never empty at a uniform statement, such as a scalar load that serves all lanes.
"""

import contextlib
from collections.abc import Iterator, Sequence

from mlir import ir

from ... import emit, lowlevel
from ...analysis.aliasing import Aliases
from ...analysis.polynomial import Size
from ...emit import Val
from ...nests.expr import Expr
from ...vectors import any_lane, iota, splat
from . import tree
from .costs import is_expensive
from .frame import Frame, Slot
from .lanes import LanePlan, kept_in_registers
from .memory import FIRST_LANE, HeldElement, HeldVector, Place
from .plan import LoopPlan
from .reductions import merged_lanes, run_tail
from .undo_log import UndoLog
from .values import Values, likely
from .writer import Writer, first_lanes

# A lane that loops forever must not hide a failure that an earlier lane has yet to reach. About 10**8 iterations.
_MAX_POLLS_PER_STEP = 2048
# An arm up to this long is cheaper to run under an empty mask than to branch around.
_MAX_BRANCHLESS_STATEMENTS = 12
_MAX_LIGHT_STATEMENTS = 60
_INT64_MAX = 2**63 - 1


class LaneWriter(Writer):
    def __init__(self, plan: LoopPlan, frame: Frame, values: Values, log: UndoLog, aliases: Aliases) -> None:
        super().__init__(plan, frame, values, log)
        self.aliases = aliases
        self.held_vectors: dict[tuple[ir.Value, Size], HeldVector] = {}
        self.max_polls: int | None = None

    def count(self, loop: tree.For, start: Val, stop: Val, starts: list[Val]) -> list[Val]:
        if loop not in self.plan.chosen:
            return super().count(loop, start, stop, starts)
        lanes, values, step = self.plan.chosen[loop], self.values, self.values(loop.step)
        must_poll, inside = self.meter(loop, start, stop), list(tree.walk(loop.body))
        diverges = any(isinstance(each, tree.Loop) and lanes.diverges(each) for each in inside)
        is_limited = diverges and any(isinstance(each, tree.Check) for each in inside)
        is_light = len(inside) <= _MAX_LIGHT_STATEMENTS and not any(map(_is_heavy, inside))
        iterations, cuts = trip_count(start, stop, step), [values.size(cut) for cut in lanes.cuts]

        def one_step(done: Val, *carried: Val) -> list[Val]:
            active = emit.op("arith.minui", [iterations - done, lowlevel.word(lanes.count)])
            first = start + done * step
            for cut in cuts:
                active = emit.op("arith.minui", [active, emit.op("arith.maxui", [cut - first, lowlevel.word(1)])])
            if must_poll:
                self.poll()
            if is_limited:
                self.frame.polls.set(lowlevel.word(0))

            def under(mask: Val) -> list[Val]:
                with values.scope(mask):
                    values.lanes, self.max_polls = lanes, _MAX_POLLS_PER_STEP if is_limited else None
                    values.known[FIRST_LANE], values.step_mask, values.active = first, mask, active
                    values.known[loop.index] = splat(first, lanes.count) + iota(lanes.count) * values.wide(loop.step)
                    nexts = self._step(lanes, dict(zip(loop.carried, carried, strict=True)))
                    values.lanes = self.max_polls = None
                    return nexts

            def some() -> list[Val]:
                return under(first_lanes(active, lanes.count))

            def whole() -> list[Val]:
                return under(emit.const(ir.VectorType.get([lanes.count], emit.integer(1)), 1))

            if is_light or not values.target.masks_bytes:
                # Masking would be much of the work, so full vectors get an unmasked copy of the code.
                nexts = emit.if_else(likely(active.eq(lanes.count)), whole, some, [each.type for each in carried])
            else:
                nexts = some()
            return [done + (active if cuts else lanes.count), *nexts]

        parts = []
        for each, value in zip(loop.carried, starts, strict=True):
            if (reduction := lanes.kinds[each]) is not None:
                neutral = reduction.neutral(each.variable)
                value = splat(value if neutral is each.variable else values(neutral), lanes.count)
            parts.append(value)
        with self._holding_elements(lanes):
            _, *parts = emit.while_loop([lowlevel.word(0), *parts], lambda done, *_: done < iterations, one_step)
        for number, each in enumerate(loop.carried):
            if (reduction := lanes.kinds[each]) is not None:
                parts[number] = merged_lanes(self.frame, values.target, lanes, reduction, starts[number], parts[number])
        return parts

    @contextlib.contextmanager
    def _holding_elements(self, lanes: LanePlan) -> Iterator[None]:
        for buffer, index in dict.fromkeys((each.buffer, each.index) for each in lanes.held):
            slots = self._blank_slots(buffer.type.element_type, emit.integer(1))
            position = emit.as_index(self.values.size(index))
            self.held[buffer, index] = HeldElement(self.buffer(buffer), position, self.log, *slots)
        yield
        while self.held:
            self.held.popitem()[1].write_back()

    def _blank_slots(self, value: ir.Type, flag: ir.Type) -> tuple[Slot, Slot, Slot]:
        slots = self.frame.slot(value), self.frame.slot(flag), self.frame.slot(flag)
        for slot in slots:
            slot.set(emit.const(slot.type, 0))
        return slots

    def _step(self, lanes: LanePlan, carried: dict[tree.Carried, Val]) -> list[Val]:
        values = self.values
        recurrences = {each: value for each, value in carried.items() if lanes.kinds[each] is None}
        reductions = {each: value for each, value in carried.items() if each not in recurrences}
        values.bind([each.variable for each in reductions], list(reductions.values()))
        self.statements(lanes.body)
        nexts = {each: emit.select(values.mask, values.wide(each.next), value) for each, value in reductions.items()}
        nexts.update(run_tail(self, lanes, recurrences))
        return [nexts[each] for each in carried]

    def poll(self) -> None:
        self.frame.poll(self.max_polls)

    def _place(self, access: tree.Access) -> Place | HeldVector:
        held = self.held_vectors.get((access.buffer, access.index))
        return held or Place(self.values, self.buffer(access.buffer), access.index, self.log)

    def load(self, load: tree.Load) -> Val:
        return self._place(load).load(self.values.mask) if self.values.varies(load.result) else super().load(load)

    def store(self, store: tree.Store) -> None:
        if self.values.lanes is None:
            super().store(store)
        else:
            self._place(store).store(self.values.wide(store.value), self.values.mask)

    def check(self, condition: Expr) -> None:
        if self.values.varies(condition):
            self.frame.give_up_if(any_lane(self.values.mask & ~self.values(condition)))
        else:
            super().check(condition)

    def branch(self, branch: tree.Branch) -> list[Val]:
        if not self.values.varies(branch.condition):
            return super().branch(branch)
        condition, mask = self.values(branch.condition), self.values.mask
        taken, other = self._masked_arm(branch, 0, mask & condition), self._masked_arm(branch, 1, mask & ~condition)
        return [
            b if merge.values[0] is None else a if merge.values[1] is None else emit.select(condition, a, b)
            for merge, a, b in zip(branch.merges, taken, other, strict=True)
        ]

    def _masked_arm(self, branch: tree.Branch, number: int, mask: Val) -> list[Val]:
        statements = branch.arms[number]
        if len(statements) <= _MAX_BRANCHLESS_STATEMENTS and all(map(self._may_run_for_no_lane, statements)):
            return self.arm(branch, number, mask)
        types = [self.values.type_of(merge.result) for merge in branch.merges]
        arms = (lambda: self.arm(branch, number, mask)), (lambda: [emit.const(type_, 0) for type_ in types])
        return emit.if_else(any_lane(mask), *arms, types)

    def _may_run_for_no_lane(self, statement: tree.Statement) -> bool:
        assert self.values.lanes is not None
        if isinstance(statement, tree.Access):
            return self.values.lanes.stride(statement.index) == 1
        if isinstance(statement, tree.Check):
            return self.values.varies(statement.condition)
        return isinstance(statement, tree.Compute) and not is_expensive(statement.value)

    def loop(self, loop: tree.Loop) -> list[Val]:
        with self._holding_vectors(loop):
            return super().loop(loop)

    @contextlib.contextmanager
    def _holding_vectors(self, loop: tree.Loop) -> Iterator[None]:
        values, outer = self.values, dict(self.held_vectors)
        for access in kept_in_registers(loop, values.lanes, self.aliases) if values.lanes else ():
            if isinstance(place := self._place(access), Place):
                self.held_vectors[access.buffer, access.index] = HeldVector(
                    place, *self._blank_slots(place.type, values.mask.type)
                )
        yield
        for key in [key for key in self.held_vectors if key not in outer]:
            self.held_vectors.pop(key).write_back()

    def repeat(self, loop: tree.While, starts: list[Val]) -> list[Val]:
        values = self.values
        if not values.varies(loop.condition):
            return super().repeat(loop, starts)

        def iteration(mask: Val, *carried: Val) -> tuple[Val, list[Val]]:
            with values.scope(mask):
                self.poll()
                nexts = self.iteration(loop, carried[: len(starts)])
                exits = _blended(mask, [values.wide(value) for value in loop.exits.values()], carried[len(starts) :])
                left = mask & values(loop.condition)
                return any_lane(left), [left, *nexts, *exits]

        return emit.do_while([values.mask, *starts, *self.blank_exits(loop)], iteration)[1 + len(starts) :]

    def inner_count(self, loop: tree.For, starts: list[Val]) -> list[Val]:
        values = self.values
        if not values.varies(loop.start, loop.stop, loop.step):
            return super().inner_count(loop, starts)
        mask, start, stop = values.mask, values.wide(loop.start), values.wide(loop.stop)

        def iteration(index: Val, inside: Val, carried: Sequence[Val]) -> list[Val]:
            with values.scope(inside):
                values.known[loop.index] = index
                self.poll()
                return _blended(inside, self.iteration(loop, carried), carried)

        def apart(inside: Val, index: Val, *carried: Val) -> list[Val]:
            nexts = iteration(index, inside, carried)
            return [inside & ((index + step) < stop), index + step, *nexts]

        def together(index: Val, *carried: Val) -> list[Val]:
            each = splat(index, mask.type.shape[0])
            return iteration(index, mask & (each >= start if values.varies(loop.start) else each < stop), carried)

        if values.varies(loop.index):
            step = values.wide(loop.step)
            return emit.while_loop([mask & (start < stop), start, *starts], lambda left, *_: any_lane(left), apart)[2:]
        first = _extreme("minsi", start, mask, _INT64_MAX) if values.varies(loop.start) else values(loop.start)
        end = _extreme("maxsi", stop, mask, -_INT64_MAX - 1) if values.varies(loop.stop) else values(loop.stop)
        return emit.for_loop(first, end, values(loop.step), starts, together, keep_type=True)


def _is_heavy(statement: tree.Statement) -> bool:
    return isinstance(statement, tree.Loop) or (isinstance(statement, tree.Compute) and is_expensive(statement.value))


def trip_count(start: Val, stop: Val, step: Val) -> Val:
    return emit.select(start < stop, emit.op("arith.divui", [stop - start - 1, step.max(1)]) + 1, 0)


def _blended(mask: Val, new: Sequence[Val], old: Sequence[Val]) -> list[Val]:
    return [emit.select(mask, a, b) for a, b in zip(new, old, strict=True)]


def _extreme(kind: str, vector: Val, mask: Val, neutral: int) -> Val:
    which = ir.Attribute.parse(f"#vector.kind<{kind}>")
    return emit.op("vector.reduction", [emit.select(mask, vector, neutral)], emit.integer(64), kind=which)
