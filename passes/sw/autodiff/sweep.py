"""The backward sweep: visits the forward ops from the last to the first, and builds the reverse of each."""

from collections.abc import Callable, Sequence
from functools import partial

from mlir import ir

from ....dialects import PRIMITIVES, IRError
from ....dialects.builder import checked_type
from ....dialects.derivatives import SEED, TRACK
from ....dialects.types import INT64
from ...analysis.aliasing import is_buffer
from ...folding import constant_of
from ...walk import blocks_of, ops_in, producer, terminator_of
from .activity import Activity, Port, is_float, ports_of
from .cotangents import Cotangents
from .region import Region
from .rules import RULES, Step, differentiable_operands, masked_matmul_cotangent, operand_cotangent
from .shadows import Shadows
from .tape import Tape, trip_count
from .terms import Term, apply, branch, coordinates, lift, product, record, repeat, where
from .variables import Variable
from .views import View

Carried = Sequence[tuple[Port, Variable]]

# Through these, some elements of an operand may get no cotangent.
_CHOOSING = {"sw.select", "sw.max", "sw.min"}


class Sweep:
    """A method named after an op builds the reverse of that op."""

    def __init__(self, region: Region, activity: Activity) -> None:
        self.region, self.activity = region, activity
        self.tape = Tape(region, activity.aliases)
        self.shadows = Shadows(region, activity, self.tape)
        self.cotangents = Cotangents(region, self.tape)
        # The values of which some elements may be unused, and so may be anything.
        self._partly_used: set[ir.Value] = set()
        # Keeping NaN out of a matmul costs extra passes over its operands, so only programs with a mask do it.
        selects = (op.result for op in activity.ops if op.name == "sw.select")
        self._has_mask = any(value in activity and isinstance(value.type, ir.ShapedType) for value in selects)

    def reverse(self, ops: Sequence[ir.Operation]) -> None:
        for op in reversed(ops):
            with op.location:
                if op.name == SEED:
                    result, cotangent = op.operands[0], self.region.term(op.operands[1])
                    self._add(op, result, cotangent, is_partly_used=not constant_of(cotangent.value))
                elif op.name not in (TRACK, "sw.alloc") and self.activity.touches(op):
                    self._reverse_op(op)

    def _reverse_op(self, op: ir.Operation) -> None:
        if op.regions:
            self._control_flow(op)
        elif op.name not in PRIMITIVES:
            what = "a call back into NumPy" if op.name == "func.call" else f"'{op.name}'"
            raise IRError((op.location, f"{what} has no derivative, and this one takes a differentiated value"))
        elif not op.results:
            if is_float(op.operands[0]):
                getattr(self, f"_{op.name.removeprefix('sw.')}")(Step(op, self.tape.fetch, self.tape.shape))
        else:
            if self.cotangents.is_partial(op.result):
                self._partly_used.add(op.result)
            if (g := self.cotangents.take(op.result)) is not None:
                method = self._by_rule if op.name in RULES else getattr(self, f"_{op.name.removeprefix('sw.')}")
                method(Step(op, self.tape.fetch, self.tape.shape), g)

    def _add(self, user: ir.Operation, value: ir.Value, term: Term, is_partly_used: bool = True) -> None:
        if value in self.activity:
            self.cotangents.add(value, term, user.block)
            if is_partly_used:
                self._partly_used.add(value)

    def _by_rule(self, step: Step, g: Term) -> None:
        op = step.op
        has_zeros = op.result in self._partly_used
        chooses = op.name in _CHOOSING or (op.name == "sw.reduce" and step["kind"] != "add")
        for position in differentiable_operands(op):
            if (operand := step.operands[position]) not in self.activity:
                continue
            if op.name == "sw.matmul" and has_zeros and self._has_mask:
                cotangent = masked_matmul_cotangent(step, position, g)
            else:
                cotangent = operand_cotangent(step, position, g, has_zeros)
            self._add(op, operand, cotangent, has_zeros or chooses)

    def _bitcast(self, step: Step, g: Term) -> None:
        source = step.operands[0]
        if not is_float(source) and (inner := producer(source)) is not None and inner.name == "sw.bitcast":
            source = inner.operands[0]
        if not is_float(source):
            raise IRError((step.op.location, "a float made from the bits of a differentiated value has no derivative"))
        self._add(step.op, source, g, step.op.result in self._partly_used)

    def _slice(self, step: Step, g: Term) -> None:
        if g.rank:
            self.cotangents.slice_memory(step).add_overlapping(g)
        else:
            self._add(step.op, step.operands[0], g)

    def _gather(self, step: Step, g: Term) -> None:
        self.cotangents.memory(step.operands[0]).add_at([step.fetch(index) for index in step.operands[1:]], g)

    def _sort(self, step: Step, g: Term) -> None:
        indices = [*(coordinates(g.shape, axis) for axis in range(g.rank - 1)), apply("argsort", step.x)]
        self.cotangents.memory(step.operands[0]).add_at(indices, g)

    def _partition(self, step: Step, g: Term) -> None:
        """The result's order is unspecified, but it sorts to the same array as the operand, which pairs them up."""
        lines = [coordinates(g.shape, axis) for axis in range(g.rank - 1)]
        self._sort(step, apply("gather", g, *lines, apply("argsort", step.out)))

    def _shadow(self, step: Step, shaped: ir.Value) -> View:
        whole = self.shadows.whole(step.operands[0])
        return View(whole.buffer, self.tape.shape(shaped), step["strides"], whole.offset + step["offset"])

    def _read(self, step: Step, g: Term) -> None:
        self._shadow(step, step.op.result).add_overlapping(g)

    def _write(self, step: Step) -> None:
        value = step.operands[1]
        shadow = self._shadow(step, value)
        if value in self.activity:
            self._add(step.op, value, shadow.read())
        shadow.fill(0)

    def _scatter(self, step: Step) -> None:
        buffer, value, positions = step.operands
        whole, at, replaces = self.shadows.whole(buffer), step.fetch(positions), step["kind"] == "set"
        if value in self.activity:
            g = apply("gather", whole.read(), at)
            self._add(step.op, value, where(_is_last_at(at, whole), g, 0) if replaces else g)
        if replaces:
            zeros = lift(0, checked_type(value).dtype).broadcast(at.shape)
            record("scatter", whole.buffer, zeros, at + whole.offset, kind="set")

    def _control_flow(self, op: ir.Operation) -> None:
        carried = []
        for port in ports_of(op):
            first = port.targets[0]
            if not is_buffer(first) and is_float(first) and any(target in self.activity for target in port.targets):
                g = self.cotangents.take(port.results[0]) if port.results else None
                carried.append((port, self.region.variables.new(_or_zero(g, first))))
        reverses = [partial(self._block, block, carried) for block in blocks_of(op)]
        getattr(self, f"_{op.name.removeprefix('scf.')}")(op, *reverses)
        for port, variable in carried:
            if port.initial is not None:
                self._add(op, port.initial, Term(variable.get()))

    def _block(self, block: ir.Block, carried: Carried) -> None:
        ops, end = ops_in(block)[:-1], terminator_of(block)
        with self.region.reversing(block):
            for port, variable in carried:
                if block in port.yielded:
                    self._add(end, port.yielded[block], Term(variable.get()))
            self.reverse(ops)
            for port, variable in carried:
                for argument in (argument for argument in port.arguments if argument.owner == block):
                    variable.set(_or_zero(self.cotangents.take(argument), argument))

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


def _or_zero(g: Term | None, scalar: ir.Value) -> ir.Value:
    return (lift(0, checked_type(scalar).dtype) if g is None else g).value


def _is_last_at(positions: Term, buffer: View) -> Term:
    """Whether each element of a scatter is the last to go to its position."""
    numbers = apply("iota", shape=(product(positions.shape),)).reshape(positions.shape)
    latest = View.new(buffer.shape, INT64)
    record("scatter", latest.buffer, numbers, positions, kind="set")
    return apply("gather", latest.read(), positions).eq(numbers)
