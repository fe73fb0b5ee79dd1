"""Loop versioning: emits the fast version before the original loop, which runs no iterations if that succeeds."""

import functools

from mlir import ir

from ... import abi, emit, lowlevel
from ...analysis.aliasing import Aliases
from ...emit import Val
from ...nests import expr as ex
from ...nests import memories
from ...nests.cost import TRANSCENDENTAL
from ...nests.emitter import ScalarEmitter
from ...nests.expr import Expr
from ...nests.nest import Nest, Store
from ...nests.scalar_ops import predicate
from ...nests.writer import write_nest
from ...target import Target
from ...walk import LOOPS, ancestors, body_of, is_used
from . import tree
from .frame import GAVE_UP, Frame, Team
from .plan import LoopPlan, Planner, element_bytes
from .reader import Reader
from .reductions import merged
from .spmd import LaneWriter, trip_count
from .threads import TEAM_WORDS, share
from .values import Values

# Chunks depend only on the loop's work, so no result depends on the number of threads.
_MAX_CHUNKS = 512
_CHUNK_CYCLES = 5000
_LINE_BYTES = 64
_MAX_STACK_BYTES = 512  # For one temporary.
_ROUNDING = ("arith.fptosi", "arith.fptoui", "math.floor", "math.ceil", "math.trunc", "math.roundeven", "arith.remf")


class Spreader:
    def __init__(self, module: ir.Module, function: ir.Operation, target: Target, lanes: bool, threads: bool) -> None:
        self.module, self.function, self.target = module, function, target
        self.may_use_lanes, self.may_share = lanes, threads
        self.aliases = Aliases(function)

    def spread(self, op: ir.Operation) -> bool:
        """Gives the loop a fast version if it can, and returns whether it did."""
        with ex.rewriting():
            try:
                loop = (reader := Reader(self.aliases)).read(op)
            except tree.Unsuitable:
                return False
            planner = Planner(self.function, reader, self.target, self.aliases)
            is_repeated = any(outer.name in LOOPS for outer in ancestors(op))
            plan = planner.plan(loop, self.may_use_lanes, self.may_share, is_repeated)
            if plan is not None:
                with ir.InsertionPoint(op), op.location:
                    _Version(self, plan, reader).put_before(op)
        return plan is not None


class _Version:
    def __init__(self, spreader: Spreader, plan: LoopPlan, reader: Reader) -> None:
        self.spreader, self.module, self.plan, self.loop = spreader, spreader.module, plan, plan.loop
        self.reader, self.values = reader, Values(spreader.target)

    def put_before(self, op: ir.Operation) -> None:
        values, test, carried = self.values, self.reader.assumptions.test(), self.loop.carried
        starts = [values(each.start) for each in carried]

        def fast() -> list[Val]:
            with values.scope():
                return self._attempt(starts)

        skipped = [emit.const(emit.integer(1), 0), *starts]
        if test.name == "const":
            is_done, *ends = fast()
        else:
            is_done, *ends = emit.if_else(values(test), fast, lambda: skipped, [value.type for value in skipped])
        final = {each.variable: end for each, end in zip(carried, ends, strict=True)}
        values.bind(list(self.loop.exits), [final[variable] for variable in self.loop.exits.values()])
        needs_plain = self.plan.may_fail or test.name != "const"
        for number, result in enumerate(op.results):
            if is_used(result):
                value = values(self.reader.values[result])
                if needs_plain:
                    op.operands[3 + number] = emit.select(is_done, value, Val(op.operands[3 + number])).value
                else:
                    result.replace_all_uses_with(value.value)
        if needs_plain:
            op.operands[1] = emit.select(is_done, Val(op.operands[0]), Val(op.operands[1])).value
        else:
            ex.discard(op)

    def _attempt(self, starts: list[Val]) -> list[Val]:
        """Runs the fast version. Returns whether it finished all iterations, followed by the carried values."""
        copies = [self._save(buffer) for buffer in self.plan.saved]
        self.team = self._stack(TEAM_WORDS if self.plan.is_shared else 1)
        lowlevel.store(0, self.team, Team.MUST_STOP)
        self.context = self._built_in(abi.CONTEXT, emit.pointer())
        self.workers = lowlevel.word(self._built_in(abi.WORKERS, emit.index()) if self.plan.is_shared else 1)
        status, *ends = self._run(starts)
        emit.declare_once(self.module, abi.FAIL, [emit.integer(64)] * 5, [])
        # A failure's status is one more than its site.
        emit.if_else(status.eq(abi.CANCELLED), lambda: emit.call(abi.FAIL, [lowlevel.word(abi.CANCELLED - 1)] * 5))
        is_done = status.eq(abi.OK)

        def restore() -> None:
            for nest in copies:
                write_nest(nest)

        if copies:
            emit.if_else(~is_done, restore)
        return [is_done, *ends]

    def _built_in(self, name: str, result: ir.Type) -> Val:
        emit.declare_once(self.module, name, [], [result])
        return emit.call(name, [], [result])[0]

    def _stack(self, words: int) -> Val:
        with ir.InsertionPoint.at_block_begin(body_of(self.spreader.function)):
            return lowlevel.stack(words)

    def _save(self, buffer: ir.Value) -> Nest:
        """Copies the range of `buffer` that the loop may write. Returns the nest that restores it."""
        (low, end), memory, position = self.plan.saved[buffer], memories.memory_of(buffer), ex.dim(0)
        low, length = (ex.size_of(self.values.size(size).value) for size in (low, ex.greatest(end - low, 0)))
        copy, here = memories.allocate(ScalarEmitter(), memory.element, length), ir.Location.current
        write_nest(Nest((length,), (Store(copy, (position,), ex.load(memory, [low + position])),), here))
        return Nest((length,), (Store(memory, (low + position,), ex.load(copy, [position])),), here)

    def _write_chunk_function(self) -> None:
        self.frame = frame = Frame(self.module)
        values = Values(self.spreader.target, frame.capture)
        values.exact_calls = _calls_that_are_rounded(self.loop)
        for fetched in self.reader.fetched.values():
            values.known[fetched] = frame.capture(self.values(fetched).value)
        temporaries = [each for each in tree.walk(self.loop.body) if isinstance(each, tree.Allocation)]
        shared = {each: self._scratch(each) for each in temporaries if not _fits_on_the_stack(each)}
        with ir.InsertionPoint(frame.block):
            for each in temporaries:
                if each in shared:
                    memory, size = (frame.capture(value.value) for value in shared[each])
                    place = [memory, emit.as_index(frame.task * size), emit.as_index(values.size(each.longest))]
                    values.known[each.buffer] = emit.op("memref.view", place, each.buffer.type)
                elif isinstance(each.longest, int):
                    values.known[each.buffer] = memories.on_stack(each.buffer.type.element_type, each.longest)
            writer = LaneWriter(self.plan, frame, values, self.spreader.aliases)
            writer.hoist(self.loop)
            starts = [_load(frame.slots, number, each) for number, each in enumerate(self.loop.carried)]
            _store_all(writer.count(self.loop, frame.first, frame.stop, starts), frame.slots)
            frame.finish()

    def _scratch(self, allocation: tree.Allocation) -> tuple[Val, Val]:
        """Allocates a copy of the temporary for each task. Returns the memory and the stride in bytes."""
        length = self.values.size(allocation.longest).max(0)
        size = (length * element_bytes(allocation.buffer) + (_LINE_BYTES - 1)) & -_LINE_BYTES
        return Val(memories.allocate(ScalarEmitter(), "i8", ex.size_of((size * self.workers).value)).value), size

    def _call(self, first: Val, stop: Val, task: Val | int, slots: Val) -> Val:
        arguments = [first, stop, lowlevel.word(task), self.team, slots, self.context, *self.frame.captures]
        return emit.call(self.frame.name, arguments, [emit.integer(32)])[0]

    def _run(self, starts: list[Val]) -> list[Val]:
        """Returns the status and the carried values."""
        self._write_chunk_function()
        bounds = [self.values(each) for each in (self.loop.start, self.loop.stop, self.loop.step)]

        def at_once() -> list[Val]:
            _store_all(starts, slots := self._stack(len(starts)))
            status = self._call(bounds[0], bounds[1], 0, slots)
            return [status, *(_load(slots, number, each) for number, each in enumerate(self.loop.carried))]

        def in_chunks() -> list[Val]:
            with self.values.scope():
                return self._in_chunks(bounds, starts)

        if not self.plan.is_shared:
            return at_once()
        if self.plan.cycles.name == "const" or not self.plan.chosen:
            return in_chunks()
        is_long = self.values(self.plan.cycles) >= self.plan.min_shared
        return emit.if_else(is_long, in_chunks, at_once, [emit.integer(32), *(each.type for each in starts)])

    def _in_chunks(self, bounds: list[Val], starts: list[Val]) -> list[Val]:
        loop, values, (start, stop, step) = self.loop, self.values, bounds
        length, count = self._chunking(trip_count(start, stop, step))
        reductions = [reduction for each in loop.carried if (reduction := self.plan.kinds[each]) is not None]
        neutrals = [
            values(reduction.neutral(each.start)) for reduction, each in zip(reductions, loop.carried, strict=True)
        ]
        parts = self._stack(_MAX_CHUNKS * len(starts))

        def run(chunk: Val, task: Val) -> Val:
            first = start + chunk * length * step
            _store_all(neutrals, slots := lowlevel.at(parts, chunk * len(starts)))
            return self._call(first, emit.select(chunk.eq(count - 1), stop, first + length * step), task, slots)

        def part(number: int, chunk: Val) -> Val:
            return _load(lowlevel.at(parts, chunk * len(starts)), number, loop.carried[number])

        status = share(self.module, self.team, self.context, self.workers.min(count), count, run)
        ends, finished = [], emit.select(status.eq(abi.OK), count, 0)
        for number, reduction in enumerate(reductions):
            end, is_sure = merged(values.target, reduction, starts[number], finished, functools.partial(part, number))
            status = emit.select(is_sure, status, GAVE_UP)
            ends.append(end)
        return [status, *ends]

    def _chunking(self, iterations: Val) -> tuple[Val, Val]:
        """The number of iterations in a chunk, rounded up to whole vectors, and the number of chunks."""
        worth = (self.values(self.plan.cycles) / _CHUNK_CYCLES).max(1).min(_MAX_CHUNKS)
        wanted = worth.convert("arith.fptosi", emit.integer(64))
        unit = self.plan.chosen[self.loop].count if self.loop in self.plan.chosen else 1
        length = ((iterations - 1) / wanted + unit & -unit).max(unit)
        return length, ((iterations - 1) / length + 1).max(1)


def _fits_on_the_stack(allocation: tree.Allocation) -> bool:
    length = allocation.longest
    return isinstance(length, int) and 0 <= length * element_bytes(allocation.buffer) <= _MAX_STACK_BYTES


def _store_all(values: list[Val], slots: Val) -> None:
    for number, value in enumerate(values):
        lowlevel.store(value, slots, number)


def _load(slots: Val, number: int, carried: tree.Carried) -> Val:
    return emit.op("llvm.load", [lowlevel.at(slots, number)], ex.mlir_type(carried.variable.type))


def _calls_that_are_rounded(loop: tree.For) -> set[Expr]:
    """The math calls that feed a rounding or an equality, as in `int(math.log10(n))` or `2.0**k == x`.

    There an error of one ulp would change the result completely.
    """
    statements = list(tree.walk([loop]))
    computed = [each.value for each in statements if isinstance(each, tree.Compute)]
    pending = [node for node in computed if node.name in _ROUNDING or _tests_equality(node)]
    found: set[Expr] = set()
    while pending:
        found.update(ex.nodes(pending, lambda node: node not in found))
        handed = (flow for each in statements for flow in tree.flows(each))
        pending = [value for variable, value in handed if variable in found and value not in found]
    return {node for node in found if node.name in TRANSCENDENTAL}


def _tests_equality(node: Expr) -> bool:
    """Whether it compares floats for equality, other than with 0 or infinity as `math`'s and division's checks do."""
    if predicate(node) not in ("oeq", "une") or node.args[0] is node.args[1]:
        return False
    return not any(arg.name == "const" and abs(arg.payload) in (0, float("inf")) for arg in node.args)
