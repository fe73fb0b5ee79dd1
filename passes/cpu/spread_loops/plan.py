"""Chooses whether threads share a loop, which loops run across lanes, and which stores are logged to be taken back."""

import math
from dataclasses import dataclass, field, replace

from mlir import ir

from ...analysis.aliasing import Aliases
from ...analysis.polynomial import Size
from ...nests import expr as ex
from ...nests.expr import Expr
from ...nests.scalar_ops import compare
from ...target import Target
from . import tree
from .carried_values import Reduction, classify
from .costs import Costs, estimated_trip_count, has_bounded_work, max_trip_count, times
from .dependence import independence, safe_lanes, with_held_elements
from .lanes import LanePlan, find_lanes, split_off_tail
from .ranges import Unproved, at_least_zero
from .reader import Reader
from .saving import Logged, is_observable, stored_buffers, to_log, to_restore
from .simplify import negation, truth

# The least work that pays for waking other threads. Inside another loop they are still awake from its last iteration.
_SHARED_CYCLES = 40_000
_SHARED_CYCLES_IF_AWAKE = 14_000
_CALL_CYCLES = 30  # To call the fast version.
_LOGGING_CALL_CYCLES = 100  # To call it with a log.
# A step that is no longer than this can run to its end after Ctrl-C, and so needs no log for that.
_MAX_UNINTERRUPTED_CYCLES = 2.0**24
MAX_LOG_BYTES = 2.0**24  # What one thread is expected to log in a round.
_MAX_LANES = 64
_MAX_REGISTERS_PER_VALUE = 8
# The speedup needed to vectorise, and then to double the lanes, since wider code takes longer to compile.
_MIN_GAIN = 1.3
_MIN_FURTHER_GAIN = 1.12
# With fewer iterations than this, it is better for threads to share the tiles inside each iteration.
_MIN_ITERATIONS_OVER_TILES = 32
_MAX_PRIVATE_BYTES = 1 << 22  # For the temporaries of one thread.


@dataclass(eq=False)
class LoopPlan:
    """How to run a loop. `cycles` is its time on one thread, and `iteration_cycles` that of an iteration.

    The stores in `logged` are logged if `is_logging` holds. A chunk may stop halfway only if `may_stop` holds.
    """

    loop: tree.For
    kinds: dict[tree.Carried, Reduction | None]
    cycles: Expr
    iteration_cycles: Expr
    min_shared: int
    chosen: dict[tree.For, LanePlan] = field(default_factory=dict)
    is_shared: bool = False
    may_fail: bool = False
    logged: Logged | None = None
    is_logging: Expr = field(default_factory=lambda: truth(False))
    may_stop: Expr = field(default_factory=lambda: truth(True))

    @property
    def unit(self) -> int:
        """The number of iterations in a step, which run together."""
        return self.chosen[self.loop].count if self.loop in self.chosen else 1

    @property
    def reductions(self) -> list[Reduction]:
        """The reductions that are split into partial results, across lanes or threads."""
        groups = [*(lanes.kinds for lanes in self.chosen.values()), self.kinds if self.is_shared else {}]
        return [reduction for kinds in groups for reduction in kinds.values() if reduction is not None]


class Planner:
    def __init__(self, function: ir.Operation, reader: Reader, target: Target, aliases: Aliases) -> None:
        self.function, self.reader, self.target, self.aliases = function, reader, target, aliases
        self.costs, self.assumptions = Costs(target, aliases), reader.assumptions

    def plan(self, loop: tree.For, may_use_lanes: bool, may_share: bool, is_repeated: bool) -> LoopPlan | None:
        """Returns None if this loop gets no fast version, in which case its inner loops are tried separately."""
        kinds = classify(loop, self.reader.algebra)
        min_shared = _SHARED_CYCLES_IF_AWAKE if is_repeated else _SHARED_CYCLES
        inside, buffers = list(tree.walk(loop.body)), to_restore(loop, self.reader.exits, self.function, self.aliases)
        has_checks = any(isinstance(each, tree.Check) for each in inside)
        self.costs.logged = buffers if has_checks else ()
        chosen = self._best(loop) if may_use_lanes else {}
        is_ordered = None in kinds.values() or (loop in chosen and chosen[loop].keeps_order)
        proofs = None if is_ordered else independence(loop, self.aliases)
        cycles = self.costs.work([loop], chosen, loop.scope), self.costs.iteration_work(loop, chosen, loop.scope)
        plan = LoopPlan(loop, kinds, *cycles, min_shared, chosen)
        is_long = plan.cycles.name != "const" or plan.cycles.payload >= min_shared
        plan.is_shared = may_share and is_long and proofs is not None and estimated_trip_count(loop) >= 2
        if not (plan.is_shared or loop in chosen or (chosen and proofs is not None)):
            return None
        if not chosen and plan.cycles.name != "const":
            self.assumptions.conditions.append(compare("oge", plan.cycles, min_shared))
        if any(isinstance(each, tree.ArrayOp) for each in inside):
            self.assumptions.conditions.append(self._array_code_pays(plan, inside))
        plan.may_fail = has_checks or any(t.may_tie for t in plan.reductions)
        self._plan_log(plan, inside, buffers)
        for group in [proofs if proofs and plan.is_shared else (), *(lanes.proofs for lanes in chosen.values())]:
            for alternatives in group:
                self.assumptions.adopt(*alternatives)
        self.assumptions.conditions += [self._has_enough_iterations(plan, lanes) for lanes in chosen.values()]
        is_hopeless = any(each.name == "const" and not each.payload for each in self.assumptions.conditions)
        return None if is_hopeless else plan

    def _plan_log(self, plan: LoopPlan, inside: list[tree.Statement], buffers: list[ir.Value]) -> None:
        """A chunk stops halfway if a check fails, or at a poll. Short steps finish instead of polling."""
        loop, is_seen = plan.loop, any(is_observable(each, self.function) for each in stored_buffers(plan.loop))
        if not buffers or not (plan.may_fail or self.reader.flags or is_seen):
            return
        step = times(plan.iteration_cycles, ex.const("f64", plan.unit))
        if plan.may_fail or not all(map(has_bounded_work, inside)):
            plan.is_logging = truth(True)
        elif step.name == "const":
            plan.is_logging = truth(step.payload > _MAX_UNINTERRUPTED_CYCLES)
        else:
            plan.is_logging = compare("ogt", step, _MAX_UNINTERRUPTED_CYCLES)
        plan.may_stop = plan.is_logging
        if plan.is_logging is truth(False):
            return
        try:
            plan.logged = to_log(loop, buffers, plan.chosen)
        except Unproved:
            self._rule_out_logging(plan)
            return
        size = plan.logged.bytes_per_iteration
        if size.name == "const" and size.payload * plan.unit > MAX_LOG_BYTES:
            self._rule_out_logging(plan)

    def _rule_out_logging(self, plan: LoopPlan) -> None:
        self.assumptions.conditions.append(negation(plan.is_logging))
        plan.logged, plan.is_logging, plan.may_stop = None, truth(False), truth(False)

    def _best(self, statement: tree.Statement) -> dict[tree.For, LanePlan]:
        """The loops in a statement that are best run across lanes."""
        inner = {k: v for body in tree.bodies(statement) for each in body for k, v in self._best(each).items()}
        if not isinstance(statement, tree.For):
            return inner
        if any(isinstance(each, tree.ArrayOp | tree.Allocation) for each in tree.walk(statement.body)):
            return inner
        limit = self.costs.scalar(statement, inner) / (1 if inner else _MIN_GAIN)
        whole = find_lanes(statement, classify(statement, self.reader.algebra))
        in_order: set[ir.Value] = set()
        while True:
            lanes = self._widened(split_off_tail(whole, in_order, self.aliases))
            if self.costs.scalar(statement, {statement: lanes}) >= limit:
                return inner
            lanes, unsafe = safe_lanes(lanes, self.aliases)
            if not unsafe:
                return {statement: with_held_elements(lanes, self.aliases)}
            in_order |= unsafe

    def _widened(self, lanes: LanePlan) -> LanePlan:
        """The plan with the number of lanes that the cost model prefers."""
        loop, inside = lanes.loop, list(tree.walk(lanes.body))
        values = [each.value for each in inside if isinstance(each, tree.Compute | tree.Store)]
        values += [each.result for each in inside if isinstance(each, tree.Load)]
        widths = [min(64, ex.bit_width(value.type)) for value in values if lanes.varies(value)]
        best = replace(lanes, count=self.target.vector_bits // max([16, *widths] if widths else [64]))
        while best.registers < _MAX_REGISTERS_PER_VALUE and best.count < _MAX_LANES:
            wider = replace(best, count=2 * best.count, registers=2 * best.registers)
            if self.costs.scalar(loop, {loop: wider}) * _MIN_FURTHER_GAIN > self.costs.scalar(loop, {loop: best}):
                break
            best = wider
        return best

    def _has_enough_iterations(self, plan: LoopPlan, lanes: LanePlan) -> Expr:
        """The guard against trip counts so low that scalar code beats a mostly idle vector."""
        call = (_LOGGING_CALL_CYCLES if plan.is_logging is truth(True) else _CALL_CYCLES) * (lanes.loop is plan.loop)
        least = math.ceil(
            (self.costs.step(lanes) + self.costs.ending(lanes) + call) / self.costs.iteration(lanes.loop, {})
        )
        return at_least_zero(max_trip_count(lanes.loop) - least)

    def _array_code_pays(self, plan: LoopPlan, inside: list[tree.Statement]) -> Expr:
        """The guard that per-thread temporaries are small, and the trip count high enough to stop sharing tiles."""
        private: Size = 0
        for each in (each for each in inside if isinstance(each, tree.Allocation)):
            private += ex.least(ex.greatest(each.longest, 0), _MAX_PRIVATE_BYTES) * element_bytes(each.buffer)
        has_tiles = any(isinstance(each, tree.For) and each.is_tiles for each in inside)
        spare_iterations = max_trip_count(plan.loop) - _MIN_ITERATIONS_OVER_TILES * has_tiles
        return at_least_zero(ex.least(_MAX_PRIVATE_BYTES - 1 - private, spare_iterations))


def element_bytes(buffer: ir.Value) -> int:
    return int(buffer.type.element_type.width) // 8
