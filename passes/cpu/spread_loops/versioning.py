"""Loop versioning: emits the fast version before the original loop, which runs the iterations that it leaves.

The fast version runs in rounds, which bound both the time between two polls and the size of the undo logs. Threads
share the chunks of a round. If one stops, it is undone along with all later ones, so what has run is always a prefix of
the iterations.
"""

import functools
from collections.abc import Callable

from mlir import ir

from ....dialects.attributes import UNINTERRUPTED
from ... import abi, emit, lowlevel
from ...analysis.aliasing import Aliases
from ...emit import Val
from ...nests import expr as ex
from ...nests import memories
from ...nests.emitter import ScalarEmitter
from ...nests.expr import Expr
from ...target import Target
from ...walk import LOOPS, ancestors, body_of, is_used
from . import tree
from .carried_values import Reduction
from .frame import GAVE_UP, LOG_FULL, Frame, Record, Team, poll_status, status
from .plan import MAX_LOG_BYTES, LoopPlan, Planner, element_bytes
from .reader import Reader
from .reductions import merged
from .simplify import truth
from .spmd import LaneWriter, trip_count
from .threads import TEAM_WORDS, share
from .undo_log import UndoLog, pointer_into
from .values import Values

_MAX_CHUNKS = 512
_CHUNK_CYCLES = 5000
_CHUNKS_PER_THREAD = 16  # In each round, if there are so many rounds that `_MAX_CHUNKS` in all would give fewer.
# What each thread does in a round: about 20 ms of work, or as much as keeps its log in the L2 cache.
_ROUND_CYCLES = 2.0**26
_ROUND_LOG_BYTES = 2.0**19
_LONE_LOG_BYTES = 2.0**15  # Without threads to wait for, rounds are cheap enough for the log to stay in L1.
# A thread's least number of steps in a round, so that threads end together: if the log limits them, and if only the
# time does, which may be a gross overestimate where chunks poll.
_MIN_LOGGED_STEPS = 8
_MIN_POLLED_STEPS = 4096
_MIN_LONE_POLLED_STEPS = 64
_MIN_LOG_CAPACITY = 1024
_LOG_GROWTH = 8
_LINE_BYTES = 64
_MAX_STACK_BYTES = 512  # For one temporary.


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
        self.header = 8 * (Record.CARRIED + len(self.loop.carried)) + _LINE_BYTES - 1 & -_LINE_BYTES

    def put_before(self, op: ir.Operation) -> None:
        values, test, loop = self.values, self.reader.assumptions.test(), self.loop
        self.bounds = start, stop, step = [values(each) for each in (loop.start, loop.stop, loop.step)]
        self.iterations = trip_count(start, stop, step)
        starts = [values(each.start) for each in loop.carried]

        def fast() -> list[Val]:
            with values.scope():
                return self._attempt(starts)

        is_guarded, skipped = test.name != "const" or bool(self.reader.flags), [lowlevel.word(0), *starts]
        if is_guarded:
            may_run = values(test)
            for buffer, index in self.reader.flags:
                may_run &= emit.op("memref.load", [buffer, emit.as_index(index)], emit.integer(64)).eq(0)
            done, *ends = emit.if_else(may_run, fast, lambda: skipped, [value.type for value in skipped])
        else:
            done, *ends = fast()
        final = {each.variable: end for each, end in zip(loop.carried, ends, strict=True)}
        values.bind(list(loop.exits), [final[variable] for variable in loop.exits.values()])
        results = {number: values(self.reader.values[each]) for number, each in enumerate(op.results) if is_used(each)}
        if is_guarded or self.plan.may_fail or self.plan.logged:
            self._hand_over(op, done, final, results)
        else:
            for number, value in results.items():
                op.results[number].replace_all_uses_with(value.value)
            ex.discard(op)

    def _hand_over(self, op: ir.Operation, done: Val, final: dict[Expr, Val], results: dict[int, Val]) -> None:
        """Makes the original loop begin after `done` iterations. If those are all, it only passes on the results."""
        (start, stop, step), values, is_done = self.bounds, self.values, done.eq(self.iterations)
        known = {self.loop.index: start + done * step, **final}
        values.bind(list(known), list(known.values()))
        for number, argument in enumerate(list(body_of(op).arguments)[1:]):
            value, now = Val(op.operands[3 + number]), self.reader.values[argument]
            # The fast version drops a carried value that never changes, or that nothing needs.
            if not now.dims & ~tree.mask_of(known):
                value = values(now)
            op.operands[3 + number] = (
                emit.select(is_done, results[number], value) if number in results else value
            ).value
        op.operands[0] = emit.select(is_done, stop, known[self.loop.index]).value

    def _attempt(self, starts: list[Val]) -> list[Val]:
        """Runs the fast version. Returns the number of iterations that it has finished, and the carried values."""
        self.team = self._stack(TEAM_WORDS if self.plan.is_shared else Team.FLAGS + 1)
        flags = self._stack(len(self.reader.flags) + 1)
        for number, (buffer, index) in enumerate(self.reader.flags):
            lowlevel.store(pointer_into(Val(buffer), 8 * index), flags, number)
        lowlevel.store(0, flags, len(self.reader.flags))
        lowlevel.store(flags, self.team, Team.FLAGS)
        self.context = self._built_in(abi.CONTEXT, emit.pointer())
        self.workers = lowlevel.word(self._built_in(abi.WORKERS, emit.index()) if self.plan.is_shared else 1)
        self._write_chunk_function()
        found, *state = self._run(starts)
        emit.declare_once(self.module, abi.FAIL, [emit.integer(64)] * 5, [])
        # A failure's status is one more than its site.
        emit.if_else(found.eq(abi.CANCELLED), lambda: emit.call(abi.FAIL, [lowlevel.word(abi.CANCELLED - 1)] * 5))
        return state

    def _built_in(self, name: str, result: ir.Type) -> Val:
        emit.declare_once(self.module, name, [], [result])
        return emit.call(name, [], [result])[0]

    def _stack(self, words: int) -> Val:
        with ir.InsertionPoint.at_block_begin(body_of(self.spreader.function)):
            return lowlevel.stack(words)

    def _write_chunk_function(self) -> None:
        self.frame = frame = Frame(self.module)
        values = Values(self.spreader.target, frame.capture)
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
            logged = self.plan.logged.buffers if self.plan.logged else {}
            inside = {frame.capture(buffer).value: repeats for buffer, repeats in logged.items()}
            self.log = UndoLog(frame, self.header, inside)
            values.known.update({buffer: frame.capture(buffer) for buffer in logged})

            def write(log: UndoLog) -> None:
                with values.scope():
                    writer = LaneWriter(self.plan, frame, values, log, self.spreader.aliases)
                    writer.hoist(self.loop)
                    ends = writer.count(self.loop, frame.first, frame.stop, self._carried_in(frame.record))
                    _store_all(ends, frame.record)

            if self.plan.is_logging.name == "const":
                write(self.log)
            else:
                # A test at each store would keep LLVM from optimising the loop that does not log.
                emit.if_else(self.log.is_on, lambda: write(self.log), lambda: write(UndoLog(frame, self.header, {})))
            self.log.finish()
            frame.finish()

    def _scratch(self, allocation: tree.Allocation) -> tuple[Val, Val]:
        """Allocates a copy of the temporary for each task. Returns the memory and the stride in bytes."""
        length = self.values.size(allocation.longest).max(0)
        size = (length * element_bytes(allocation.buffer) + (_LINE_BYTES - 1)) & -_LINE_BYTES
        return Val(memories.allocate(ScalarEmitter(), "i8", ex.size_of((size * self.workers).value)).value), size

    def _call(self, first: Val, stop: Val, task: Val | int, record: Val) -> Val:
        arguments = [first, stop, lowlevel.word(task), self.team, record, self.context, *self.frame.captures]
        return emit.call(self.frame.name, arguments, [emit.integer(32)])[0]

    def _carried_in(self, record: Val) -> list[Val]:
        return [_load(record, number, each) for number, each in enumerate(self.loop.carried)]

    def _reset_team(self, may_stop: Expr) -> None:
        lowlevel.store(0, self.team, Team.MUST_STOP)
        lowlevel.store(self.values(may_stop).convert("arith.extui", emit.integer(64)), self.team, Team.MAY_STOP)

    def _run(self, starts: list[Val]) -> list[Val]:
        """Returns the status, the number of finished iterations and the carried values."""
        plan, values = self.plan, self.values

        def at_once() -> list[Val]:
            with values.scope():
                self._reset_team(plan.may_stop)
            _store_all(starts, record := self._stack(Record.CARRIED + len(starts)))
            if plan.logged:
                lowlevel.store(0, record, Record.CAPACITY)
            found = self._call(self.bounds[0], self.bounds[1], 0, record)
            return [found, emit.select(found.eq(abi.OK), self.iterations, 0), *self._carried_in(record)]

        def in_rounds() -> list[Val]:
            with values.scope():
                return self._in_rounds(starts)

        if plan.is_logging is truth(True):
            return in_rounds()
        may_restart = plan.may_stop is truth(True) and not self.reader.flags
        if not plan.is_shared and not plan.logged and (may_restart or not self.frame.has_polls):
            return at_once()
        if plan.is_shared and (plan.cycles.name == "const" or not plan.chosen):
            return in_rounds()
        is_long = self._cycles(self.iterations) >= (plan.min_shared if plan.is_shared else _ROUND_CYCLES)
        types = [emit.integer(32), emit.integer(64), *(each.type for each in starts)]
        return emit.if_else(is_long | values(plan.is_logging), in_rounds, at_once, types)

    def _cycles(self, iterations: Val) -> Val:
        return _as_float(iterations) * self.values(self.plan.iteration_cycles)

    def _in_rounds(self, starts: list[Val]) -> list[Val]:
        """A round that finds its log too small runs again, with a larger guess of the bytes for a step."""
        plan = self.plan
        guess = self.values(plan.logged.bytes_per_iteration if plan.logged else ex.const("f64", 0)) * plan.unit

        def round_(_: Val, done: Val, step_bytes: Val, *carried: Val) -> list[Val]:
            with self.values.scope():
                self._reset_team(plan.may_stop)
                size = emit.op("arith.minui", [self.iterations - done, self._round_size(step_bytes)])
                found, finished, *ends = self._round(done, size, step_bytes, list(carried))
            done += finished
            if plan.logged:
                is_full = found.eq(LOG_FULL)
                found = emit.select(is_full & (step_bytes < MAX_LOG_BYTES), abi.OK, found)
                step_bytes = emit.select(is_full, (step_bytes * _LOG_GROWTH).min(MAX_LOG_BYTES), step_bytes)

            def poll() -> list[Val]:
                with self.values.scope():
                    self._reset_team(truth(True))
                return [poll_status(self.module, self.team, self.context)]

            return [*emit.if_else(goes_on(found, done), poll, lambda: [found], [found.type]), done, step_bytes, *ends]

        def goes_on(found: Val, done: Val, *_: Val) -> Val:
            return found.eq(abi.OK) & done.ne(self.iterations)

        state = [status(abi.OK), lowlevel.word(0), guess.max(1).min(MAX_LOG_BYTES), *starts]
        found, done, _, *ends = emit.while_loop(state, goes_on, round_)
        # A poll from `sw-cancellation` could end the call between a round and its undoing.
        found.value.owner.attributes[UNINTERRUPTED] = ir.UnitAttr.get()
        return [found, done, *ends]

    def _round_size(self, step_bytes: Val) -> Val:
        plan, values = self.plan, self.values
        steps = _ROUND_CYCLES / (values(plan.iteration_cycles) * plan.unit)
        least = _MIN_POLLED_STEPS if plan.is_shared else _MIN_LONE_POLLED_STEPS
        steps = emit.select(values(plan.may_stop), steps.max(least), steps)
        if plan.logged:
            fitting = (_ROUND_LOG_BYTES if plan.is_shared else _LONE_LOG_BYTES) / step_bytes
            if plan.is_shared:
                fitting = fitting.max((MAX_LOG_BYTES / step_bytes).min(_MIN_LOGGED_STEPS))
            steps = emit.select(values(plan.is_logging), steps.min(fitting), steps)
        return _as_integer(steps.max(1).min(_ROUND_CYCLES)) * plan.unit * self.workers

    def _round(self, done: Val, size: Val, step_bytes: Val, starts: list[Val]) -> list[Val]:
        """Runs `size` iterations. Returns the status, how many of them remain done, and the carried values."""
        plan, (start, stop, step), zero, one = self.plan, self.bounds, lowlevel.word(0), lowlevel.word(1)
        length, count = self._chunking(size) if plan.is_shared else (size, one)
        capacity = zero
        if plan.logged:
            expected = _as_integer(step_bytes) * ((length - 1) / plan.unit + 1)
            capacity = emit.select(self.values(plan.is_logging), 2 * expected + _MIN_LOG_CAPACITY & -_LINE_BYTES, 0)
        stride = self.log.record_bytes(capacity)
        records = emit.alloc(emit.integer(8), stride * count)
        kinds = [reduction for each in self.loop.carried if (reduction := plan.kinds[each]) is not None]
        initial = starts
        if plan.is_shared:
            initial = [
                self.values(kind.neutral(each.start)) for kind, each in zip(kinds, self.loop.carried, strict=True)
            ]

        def record_of(chunk: Val) -> Val:
            return pointer_into(records, chunk * stride)

        def run(chunk: Val, task: Val, may_run: Val) -> Val:
            first, end = done + chunk * length, done + ((chunk + 1) * length).min(size)
            limits = start + first * step, emit.select(end.eq(self.iterations), stop, start + end * step)
            _store_all(initial, record := record_of(chunk))
            lowlevel.store(capacity, record, Record.CAPACITY)
            lowlevel.store(0, record, Record.LOGGED_BYTES)
            arms = (lambda: [self._call(*limits, task, record)]), (lambda: [status(GAVE_UP)])
            (found,) = emit.if_else(may_run, *arms, [emit.integer(32)])
            lowlevel.store(found, record, Record.STATUS)
            return found

        if plan.is_shared:
            tasks = emit.select(self._cycles(self.iterations) >= plan.min_shared, self.workers.min(count), 1)
            found = share(self.module, self.team, self.context, tasks, count, run)
            found, kept, ends = self._merged(found, count, record_of, kinds, starts)
        else:
            found = run(zero, zero, emit.const(emit.integer(1), 1))
            kept, ends = emit.select(found.eq(abi.OK), one, zero), self._carried_in(record_of(zero))
        if plan.logged:
            emit.for_loop(kept, count, one, [], lambda chunk: self.log.undo(record_of(chunk)), keep_type=True)
        return [found, (kept * length).min(size), *ends]

    def _merged(
        self, found: Val, count: Val, record_of: Callable[[Val], Val], kinds: list[Reduction], starts: list[Val]
    ) -> tuple[Val, Val, list[Val]]:
        """The status, the number of leading chunks that are kept, and the carried values after those."""

        def has_finished(chunk: Val) -> Val:
            return (chunk < count) & lowlevel.load(record_of(chunk.min(count - 1)), Record.STATUS, "w").eq(abi.OK)

        def part(number: int, chunk: Val) -> Val:
            return _load(record_of(chunk), number, self.loop.carried[number])

        (kept,) = emit.while_loop([emit.select(found.eq(abi.OK), count, 0)], has_finished, lambda chunk: [chunk + 1])
        ends, is_sure = [], emit.const(emit.integer(1), 1)
        for number, kind in enumerate(kinds):
            end, is_exact = merged(self.values.target, kind, starts[number], kept, functools.partial(part, number))
            is_sure &= is_exact
            ends.append(end)
        ends = [emit.select(is_sure, end, start) for end, start in zip(ends, starts, strict=True)]
        return emit.select(is_sure | found.eq(abi.CANCELLED), found, GAVE_UP), emit.select(is_sure, kept, 0), ends

    def _chunking(self, iterations: Val) -> tuple[Val, Val]:
        """The number of iterations in a chunk, rounded up to whole vectors, and the number of chunks."""
        fair = _as_float(iterations) / _as_float(self.iterations) * _MAX_CHUNKS
        most = fair.max(_as_float(self.workers * _CHUNKS_PER_THREAD)).min(_MAX_CHUNKS)
        wanted = _as_integer((self._cycles(iterations) / _CHUNK_CYCLES).max(1).min(most))
        length = (iterations - 1) / wanted + self.plan.unit & -self.plan.unit
        return length, (iterations - 1) / length + 1


def _as_float(count: Val) -> Val:
    return count.convert("arith.uitofp", ir.F64Type.get())


def _as_integer(count: Val) -> Val:
    return count.convert("arith.fptosi", emit.integer(64))


def _fits_on_the_stack(allocation: tree.Allocation) -> bool:
    length = allocation.longest
    return isinstance(length, int) and 0 <= length * element_bytes(allocation.buffer) <= _MAX_STACK_BYTES


def _store_all(values: list[Val], record: Val) -> None:
    for number, value in enumerate(values):
        lowlevel.store(value, record, Record.CARRIED + number)


def _load(record: Val, number: int, carried: tree.Carried) -> Val:
    return emit.op("llvm.load", [lowlevel.at(record, Record.CARRIED + number)], ex.mlir_type(carried.variable.type))
