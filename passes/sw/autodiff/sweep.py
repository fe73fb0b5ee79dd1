"""The backward sweep: visits the forward ops from the last to the first, and builds the reverse of each."""

from collections.abc import Callable, Sequence
from functools import partial

from mlir import ir

from ....dialects import PRIMITIVES
from ....dialects.builder import checked_type
from ....dialects.derivatives import SEED, TRACK
from ....dialects.types import INT64
from ...analysis.aliasing import is_buffer
from ...folding import constant_of
from ...walk import blocks_of, ops_in, producer, terminator_of
from ..terms import Term, apply, branch, full, lift, product, record, repeat
from ..views import View
from .activity import Activity, Port, is_float, ports_of
from .cotangents import Cotangents, Running
from .custom_rules import is_rule_body, replay
from .masks import Cotangent, unused
from .region import Region
from .rules import (
    RULES,
    Step,
    differentiable_operands,
    float_behind_bits,
    line_indices,
    masked_matmul_cotangent,
    may_be_steep,
    no_rule,
    operand_cotangent,
)
from .shadows import Shadows
from .tape import Tape, trip_count
from .updates import Updates, within

Carried = Sequence[tuple[Port, Running]]

# Through these, some elements of an operand may get no cotangent.
_CHOOSING = {"sw.select", "sw.max", "sw.min", "sw.slice", "sw.gather", "sw.read"}


class Sweep:
    """A method named after an op builds the reverse of that op."""

    def __init__(self, region: Region, activity: Activity) -> None:
        self.region, self.activity = region, activity
        # Keeping NaN out of a matmul costs extra passes over its operands, so only programs with a select do it.
        selects = (op.result for op in activity.ops if op.name == "sw.select")
        self._masks_matmuls = any(value in activity and isinstance(value.type, ir.ShapedType) for value in selects)
        # A cotangent needs its mask only if it may still meet a slope that is not finite.
        steep = (op for op in activity.ops if may_be_steep(op) or (op.name == "sw.matmul" and self._masks_matmuls))
        self.masked = activity.varying_with(op.result for op in steep if op.result in activity)
        # Only here does a zero weight start a mask, so that dense programs pay nothing for their weights.
        # A product's slope is finite for finite data, so it does not count.
        singular = (op.result for op in activity.ops if may_be_steep(op) and op.name != "sw.mul")
        after_singular = activity.varying_with(result for result in singular if result in activity)
        chosen = (op.result for op in activity.ops if op.name in _CHOOSING and op.result in after_singular)
        self._after_choice = activity.varying_with(chosen)
        self.tape = Tape(region, activity.aliases)
        self.shadows = Shadows(region, activity, self.tape, self.masked)
        self.updates = Updates()
        self.cotangents = Cotangents(region, self.tape, self.masked, self.updates)

    def reverse(self, ops: Sequence[ir.Operation]) -> None:
        for op in reversed(ops):
            with op.location:
                if op.name == SEED:
                    seed = self.region.term(op.operands[1])
                    self._add(op, op.operands[0], Cotangent(seed, seed.ne(0) if self._is_weight(seed.value) else None))
                elif is_rule_body(op):
                    if op.operands[0] in self.activity:
                        replay(op, self.tape, self._whole_cotangent, partial(self._pull, op))
                elif op.name not in (TRACK, "sw.alloc") and self.activity.touches(op):
                    self._reverse_op(op)
        self.updates.flush()

    def _whole_cotangent(self, value: ir.Value) -> Term:
        g = self.cotangents.take(value)
        return full(self.tape.shape(value), 0, checked_type(value).dtype) if g is None else g.term

    def _pull(self, user: ir.Operation, value: ir.Value, term: Term) -> None:
        self._add(
            user, value, Cotangent(term if term.value.type == value.type else term.reshape(self.tape.shape(value)))
        )

    def _is_weight(self, factor: ir.Value) -> bool:
        """Whether `factor` may be 0, and then stays 0 nearby, so that what it multiplies is unused."""
        if (constant := constant_of(factor)) is not None:
            return not constant
        if (op := producer(factor)) is not None and op.name in ("sw.cast", "sw.broadcast"):
            return not is_float(op.operands[0]) or self._is_weight(op.operands[0])
        return factor not in self.activity and not self.region.is_differentiated

    def _reverse_op(self, op: ir.Operation) -> None:
        if op.regions:
            self._control_flow(op)
        elif op.name not in PRIMITIVES:
            raise no_rule(op)
        elif not op.results:
            if is_float(op.operands[0]):
                getattr(self, f"_{op.name.removeprefix('sw.')}")(Step(op, self.tape.fetch, self.tape.shape))
        elif (g := self.cotangents.take(op.result)) is not None:
            method = self._by_rule if op.name in RULES else getattr(self, f"_{op.name.removeprefix('sw.')}")
            method(Step(op, self.tape.fetch, self.tape.shape), g)

    def _add(self, user: ir.Operation, value: ir.Value, g: Cotangent) -> None:
        if value in self.activity:
            self.cotangents.add(value, g, user.block)

    def _by_rule(self, step: Step, g: Cotangent) -> None:
        op = step.op
        for position in differentiable_operands(op):
            if (operand := step.operands[position]) not in self.activity:
                continue
            if op.name == "sw.matmul" and g.used is not None and self._masks_matmuls:
                cotangent = masked_matmul_cotangent(step, position, g)
            else:
                cotangent = operand_cotangent(step, position, g)
            if op.name in ("sw.mul", "sw.matmul") and self._is_weight(step.operands[1 - position]):
                cotangent = self._without_zero_weights(step, position, cotangent)
            self._add(op, operand, cotangent)

    def _without_zero_weights(self, step: Step, position: int, g: Cotangent) -> Cotangent:
        """Masks the cotangent `g` of one factor of a product where the other factor is 0."""
        weight, is_after_choice = step.operands[1 - position], step.operands[position] in self._after_choice
        if step.op.name == "sw.mul":
            return g.only(step.fetch(weight).ne(0)) if is_after_choice or g.used is not None else g
        # For a vector of weights the test is cheap.
        across = g.raw.rank - 1 - position
        if not is_after_choice or ir.ShapedType(weight.type).shape[across] != 1:
            return g
        kept = [*range(g.raw.rank - 2), across]
        return g.only(step.fetch(weight).ne(0).reduce("or", [across]).broadcast(g.raw.shape, kept))

    def _bitcast(self, step: Step, g: Cotangent) -> None:
        self._add(step.op, float_behind_bits(step.op), g)

    def _slice(self, step: Step, g: Cotangent) -> None:
        if g.raw.rank:
            part = self.cotangents.slice_memory(step)
            self._add_to_view(step, part.buffer, View.whole(part.buffer), part, g)
        else:
            self._add(step.op, step.operands[0], g)

    def _add_to_view(self, step: Step, array: ir.Value, whole: View, part: View, g: Cotangent) -> None:
        repeated = part.repeated_axes()
        self.updates.add(
            array, whole, part.without(repeated), g.summed(repeated).stored(step.operands[0] in self.masked)
        )

    def _add_at(self, step: Step, indices: Sequence[Term], g: Cotangent) -> None:
        self.cotangents.memory(step.operands[0]).add_at(indices, g.stored(step.operands[0] in self.masked))

    def _gather(self, step: Step, g: Cotangent) -> None:
        self._add_at(step, [step.fetch(index) for index in step.operands[1:]], g)

    def _sort(self, step: Step, g: Cotangent) -> None:
        self._add_at(step, [*line_indices(g.term), apply("argsort", step.x)], g)

    def _partition(self, step: Step, g: Cotangent) -> None:
        """The result's order is unspecified, but it sorts to the same array as the operand, which pairs them up."""
        order = [*line_indices(g.term), apply("argsort", step.out)]
        self._sort(step, g.moved(lambda term: apply("gather", term, *order)))

    def _shadow(self, step: Step, shaped: ir.Value) -> tuple[View, View]:
        """The shadow of the buffer, and the part of that which the op accesses."""
        whole = self.shadows.whole(step.operands[0])
        return whole, View(whole.buffer, self.tape.shape(shaped), step["strides"], step["offset"])

    def _read(self, step: Step, g: Cotangent) -> None:
        self._add_to_view(step, step.operands[0], *self._shadow(step, step.op.result), g)

    def _write(self, step: Step) -> None:
        buffer, value = step.operands
        whole, part = self._shadow(step, value)
        self.updates.flush(whole.buffer)
        if value in self.activity:
            g = Cotangent.loaded(within(whole, part).read(), buffer in self.masked)
            # The mask ends here, and its -0.0 should not show in a gradient.
            self._add(step.op, value, g if value in self.masked or g.used is None else Cotangent(g.raw + 0.0))
        self.updates.fill(buffer, whole, part, unused(buffer in self.masked))

    def _scatter(self, step: Step) -> None:
        buffer, value, positions = step.operands
        whole, at, replaces = self.shadows.whole(buffer), step.fetch(positions), step["kind"] == "set"
        self.updates.flush(whole.buffer)
        if value in self.activity:
            g = Cotangent.loaded(apply("gather", whole.read(), at), buffer in self.masked)
            self._add(step.op, value, g.only(_is_last_at(at, whole)) if replaces else g)
        if replaces:
            blank = lift(unused(buffer in self.masked), checked_type(value).dtype).broadcast(at.shape)
            record("scatter", whole.buffer, blank, at + whole.offset, kind="set")

    def _control_flow(self, op: ir.Operation) -> None:
        carried = []
        for port in ports_of(op):
            first = port.targets[0]
            if not is_buffer(first) and is_float(first) and any(target in self.activity for target in port.targets):
                g = self.cotangents.take(port.results[0]) if port.results else None
                carried.append(
                    (port, Running(self.region.variables, checked_type(first).dtype, first in self.masked, g))
                )
        self.updates.flush()
        reverses = [partial(self._block, block, carried) for block in blocks_of(op)]
        getattr(self, f"_{op.name.removeprefix('scf.')}")(op, *reverses)
        for port, variable in carried:
            if port.initial is not None:
                self._add(op, port.initial, variable.get())

    def _block(self, block: ir.Block, carried: Carried) -> None:
        ops, end = ops_in(block)[:-1], terminator_of(block)
        with self.region.reversing(block):
            for port, variable in carried:
                if block in port.yielded:
                    self._add(end, port.yielded[block], variable.get())
            self.reverse(ops)
            for port, variable in carried:
                for argument in (argument for argument in port.arguments if argument.owner == block):
                    variable.set(self.cotangents.take(argument))

    def _if(self, op: ir.Operation, *arms: Callable[[], None]) -> None:
        branch(self.tape.fetch(op.operands[0]), *arms)

    def _for(self, op: ir.Operation, body: Callable[[], None]) -> None:
        start, stop, step = self.tape.bounds(op)
        count = trip_count(start, stop, step)
        last = start + (count - 1) * step

        def iteration(number: Term) -> None:
            self.tape.provide(blocks_of(op)[0].arguments[0], last - number * step)
            body()

        repeat(count, iteration)

    def _while(self, op: ir.Operation, before: Callable[[], None], after: Callable[[], None]) -> None:
        first, second = blocks_of(op)
        with ir.InsertionPoint(op):
            counter = self.region.variables.new(lift(0).value)
        with ir.InsertionPoint(terminator_of(first)):
            counter.set((Term(counter.get()) + 1).value)
        with ir.InsertionPoint.after(op):
            count = counter.get()
        only_forwards = len(second.operations) == 1 and list(terminator_of(second).operands) == list(second.arguments)

        def iteration(number: Term) -> None:
            before()
            # The second block runs once less than the first.
            branch(only_forwards or number + 1 < iterations, after)

        iterations = self.tape.fetch(count)
        repeat(iterations, iteration)


def _is_last_at(positions: Term, buffer: View) -> Term:
    """Whether each element of a scatter is the last to go to its position."""
    numbers = apply("iota", shape=(product(positions.shape),)).reshape(positions.shape)
    latest = View.new(buffer.shape, INT64)
    record("scatter", latest.buffer, numbers, positions, kind="set")
    return apply("gather", latest.read(), positions).eq(numbers)
