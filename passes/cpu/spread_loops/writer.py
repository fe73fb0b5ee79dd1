"""Emits scalar code for a CPU, with polls and an undo log. `spmd.py` extends this to one iteration in each lane."""

import math

from mlir import ir

from ... import emit, lowlevel
from ...analysis.aliasing import is_buffer
from ...analysis.polynomial import Size, atoms
from ...emit import Val
from ...nests import expr as ex
from ...nests.expr import Expr
from ...nests.memories import CAST
from ...walk import captured_values, producer, remap_operands
from . import tree
from .carried_values import is_small
from .costs import WORK_PER_CYCLE
from .frame import Frame
from .memory import HeldElement
from .plan import LoopPlan
from .reader import TABLES
from .saving import contiguous_index
from .statements import StatementWriter
from .undo_log import ARRAY_LANES, UndoLog
from .values import Values

_MAX_UNPOLLED_ITERATIONS = 4096
_MAX_UNCOUNTED_ITERATIONS = 64


class Writer(StatementWriter):
    def __init__(self, plan: LoopPlan, frame: Frame, values: Values, log: UndoLog) -> None:
        super().__init__(values)
        self.plan, self.frame, self.log = plan, frame, log
        self.partial_sums = {check for reduction in plan.reductions for check in reduction.checks}
        self.held: dict[tuple[ir.Value, Size], HeldElement] = {}

    def buffer(self, value: ir.Value, uses: dict[ir.Value, Expr] | None = None) -> Val:
        """Views and constant tables are cloned rather than captured, so that `sw-vectorize` can see through them."""
        if value not in self.values.known:
            if (op := producer(value)) is None or op.name not in (CAST, *TABLES):
                return self.frame.capture(value)
            self.values.known[value] = Val(self._copy(op, uses or {}).result)
        return self.values.known[value]

    def _copy(self, op: ir.Operation, uses: dict[ir.Value, Expr]) -> ir.Operation:
        def inside(value: ir.Value) -> Val:
            if is_buffer(value):
                return self.buffer(value, uses)
            if isinstance(value.type, ir.IndexType) and uses[value].name == "const":
                return emit.as_index(uses[value].payload)
            scalar = self.values(uses[value])
            return emit.as_index(scalar) if isinstance(value.type, ir.IndexType) else scalar

        replacements = {value: inside(value).value for value in captured_values(op)}
        copy = op.clone().operation
        remap_operands(copy, replacements)
        return copy

    def array_op(self, statement: tree.ArrayOp) -> None:
        for store in statement.overwrites:
            if self.buffer(store.buffer).value in self.log.buffers:
                along = contiguous_index(statement, store)
                loops = sorted(statement.extents.items(), key=lambda loop: loop[0] is along)
                self._log_elements(store, loops, along)
        self._copy(statement.op, statement.uses)
        if statement.accesses:
            self.frame.spend(self.values.size(ex.quotient(statement.work, WORK_PER_CYCLE)))

    def _log_elements(self, store: tree.Store, loops: list[tuple[Expr, Size]], along: Expr | None) -> None:
        """Logs what a linalg op is about to overwrite. The loop `along`, which is the last, goes in vectors."""
        values, buffer = self.values, self.buffer(store.buffer)
        if not loops:
            self.log.scalar(buffer, values.size(store.index))
            return
        (index, extent), *inner = loops
        stop = values.size(extent if index.dims & ex.dims_of(store.index) else ex.least(extent, 1))

        def iteration(number: Val) -> None:
            with values.scope():
                values.known[index] = number
                if index is along:
                    mask = first_lanes((stop - number).min(ARRAY_LANES), ARRAY_LANES)
                    self.log.vector(buffer, values.size(store.index), mask)
                else:
                    self._log_elements(store, inner, along)

        step = lowlevel.word(ARRAY_LANES if index is along else 1)
        emit.for_loop(lowlevel.word(0), stop, step, [], iteration, keep_type=True)

    def load(self, load: tree.Load) -> Val:
        if held := self.held.get((load.buffer, load.index)):
            return held.load()
        return super().load(load)

    def store(self, store: tree.Store) -> None:
        if held := self.held.get((store.buffer, store.index)):
            held.store(self.values(store.value))
            return
        self.log.scalar(self.buffer(store.buffer), emit.as_index(self.values.size(store.index)))
        super().store(store)

    def condition_of(self, check: tree.Check) -> Expr:
        return is_small(check.condition.args[0]) if check in self.partial_sums else check.condition

    def check(self, condition: Expr) -> None:
        self.frame.give_up_if(~self.values(condition))

    def meter(self, loop: tree.For, start: Val, stop: Val) -> bool:
        """Whether each iteration must poll. A short loop, or one that only walks an array, spends its fuel at once."""
        if _iterations_within(loop) <= _MAX_UNPOLLED_ITERATIONS:
            if _iterations_within(loop) > _MAX_UNCOUNTED_ITERATIONS:
                self.frame.spend(int(_iterations_within(loop)))
            return False
        places = (each.index for each in loop.body if isinstance(each, tree.Access))
        is_innermost = not any(isinstance(each, tree.Loop | tree.ArrayOp) for each in tree.walk(loop.body))
        if walks := is_innermost and any(loop.index in atoms(place) for place in places):
            self.frame.spend((stop - start).max(0))
        return not walks

    def poll(self) -> None:
        self.frame.poll()


def first_lanes(active: Val, count: int) -> Val:
    bits = emit.op("arith.shrui", [lowlevel.word(-1), 64 - active])
    bits = bits if count == 64 else bits.convert("arith.trunci", emit.integer(count))
    return emit.op("llvm.bitcast", [bits], ir.VectorType.get([count], ex.mlir_type("i1")))


def _iterations_within(statement: tree.Statement) -> float:
    """The total iterations of all loops in the statement; infinite if that is not known at compile time."""
    inner = sum(_iterations_within(each) for body in tree.bodies(statement) for each in body)
    if isinstance(statement, tree.For) and isinstance(statement.span, int):
        return max(1, statement.span) * (1 + inner)
    return math.inf if isinstance(statement, tree.Loop | tree.ArrayOp) else inner
