"""The cost model: estimates, in cycles, of a loop as scalar code and across vector lanes."""

import math
from collections.abc import Collection, Sequence

from mlir import ir

from ....dialects.attributes import ALWAYS
from ...analysis.aliasing import Aliases
from ...analysis.polynomial import Size, terms
from ...nests import expr as ex
from ...nests.cost import TRANSCENDENTAL
from ...nests.expr import Expr
from ...nests.scalar_ops import predicate
from ...target import Target
from ...vector_math.powers import is_simple_exponent
from . import tree
from .lanes import LanePlan, kept_in_registers
from .ranges import Proof, Scope, Unproved
from .simplify import FITS

DIVISIONS = ("arith.divsi", "arith.divui", "arith.remsi", "arith.remui")
MAX_SHUFFLED_STRIDE = 4  # Loads with a stride up to this become contiguous loads and a shuffle.
_MAX_MASK_LANES = 64

# The cycles of an op: throughput for a scalar, throughput for one vector register, and latency.
_SIMPLE_OP_CYCLES = (0.35, 0.45, 3.5)
_DIVISION_CYCLES = (5.0, 10.0, 15.0)
_CONSTANT_DIVISION_CYCLES = (2.0, 14.0, 8.0)
_EXPENSIVE_OP_CYCLES = {
    **dict.fromkeys(("arith.divf", "math.sqrt"), _DIVISION_CYCLES),
    **dict.fromkeys((*TRANSCENDENTAL, "arith.remf"), (30.0, 25.0, 70.0)),
    **dict.fromkeys(DIVISIONS, (7.0, 16.0, 18.0)),
}

# Scalar code.
_ACCESS_CYCLES = 0.5
_CHECK_CYCLES = 0.3
_BRANCH_CYCLES = 0.5
_MISPREDICTION_CYCLES = 3.0
_ITERATION_CYCLES = 0.5
_LOOP_ENTRY_CYCLES = 2.0
_STORE_TO_LOAD_CYCLES = 9.0
WORK_PER_CYCLE = 12  # Converts a linalg op's work, as `sw-tile` counts it, to cycles.

# Vector code.
_VECTOR_STEP_CYCLES = 3.0
_GATHERED_LANE_CYCLES = 2.0
_MASKED_LANE_CYCLES = 1.0
_INSERTED_LANE_CYCLES = 0.9  # For a lane that is loaded as a scalar.
_MAX_ADDRESSES = 8  # How many addresses of such lanes fit in registers.
_MASK_TEST_CYCLES = 1.5
_MASK_LATENCY_CYCLES = 10.0
_SPILL_CYCLES = 1.0
_EXIT_ITERATIONS = 3  # The cost of leaving a divergent loop.
_SEARCH_IMBALANCE = 3  # How many times longer a search loop runs in its slowest lane.
_HANDOVER_CYCLES = 30.0  # To pass values from the vector body to the scalar tail.
_LONG_TAIL_CYCLES = 5.0
_LOG_ENTRY_CYCLES = 2.0
_CYCLES_PER_EXPONENT_BIT = 3.0
_EXACT_POWER_CYCLES = 3.0  # The average for a lane, since a few lanes call libm.

# Guessed trip counts: of a loop whose bounds are sizes, of one whose bounds are data, and of a `while`.
_SIZED_TRIP_COUNT = 256
_DATA_TRIP_COUNT = 16
_WHILE_TRIP_COUNT = 32


def is_expensive(expr: Expr) -> bool:
    return expr.name in _EXPENSIVE_OP_CYCLES


def _cycles_of(expr: Expr) -> tuple[float, float, float]:
    if expr.name in DIVISIONS and expr.args[1].name == "const":
        return _CONSTANT_DIVISION_CYCLES
    return _EXPENSIVE_OP_CYCLES.get(expr.name, _SIMPLE_OP_CYCLES)


def upper_bound(size: Size, scope: Scope) -> Size | None:
    """An upper bound of `size` that is known before the loop. Only for estimates, since it is not guarded."""
    try:
        return Proof().bound(size, True, scope)
    except Unproved:
        return None


def max_trip_count(loop: tree.Loop) -> Size:
    if not isinstance(loop, tree.For):
        return _WHILE_TRIP_COUNT
    span, step = upper_bound(loop.span, loop.scope), ex.as_size(loop.step)
    if span is None or not isinstance(step, int):
        return _DATA_TRIP_COUNT
    return max(0, -(-span // max(step, 1))) if isinstance(span, int) else ex.ceil_quotient(ex.greatest(span, 0), step)


def has_bounded_work(statement: tree.Statement) -> bool:
    """Whether `Costs.work` knows a bound of the statement's own trip count or size, and does not guess one."""
    if isinstance(statement, tree.For):
        return upper_bound(statement.span, statement.scope) is not None and isinstance(ex.as_size(statement.step), int)
    if isinstance(statement, tree.ArrayOp) and statement.accesses:
        return upper_bound(statement.work, statement.accesses[0].scope) is not None
    return not isinstance(statement, tree.While)


def estimated_trip_count(loop: tree.Loop) -> float:
    count = max_trip_count(loop)
    is_triangular = isinstance(loop, tree.For) and ex.dims_of(loop.span)
    return (count if isinstance(count, int) else _SIZED_TRIP_COUNT) * (0.5 if is_triangular else 1)


def _latency(carried: Sequence[tree.Carried]) -> float:
    """The latency of the longest dependence chain from one iteration's carried values to the next's."""
    mask, known = tree.mask_of(each.variable for each in carried), {}

    def ready(expr: Expr) -> float:
        if not expr.dims & mask or not expr.args:
            return 0
        if expr not in known:
            own = _cycles_of(expr)[2] if expr.is_float or is_expensive(expr) else 1
            known[expr] = own + max(map(ready, expr.args))
        return known[expr]

    return max((ready(each.next) for each in carried), default=0)


def _chain(loop: tree.Loop) -> float:
    """How long a scalar iteration waits for the previous one, through carried values or an element both update."""
    stores = (each for each in tree.accesses(loop.body) if isinstance(each, tree.Store))
    is_in_place = any(not ex.dims_of(each.index) & loop.variables for each in stores)
    # The processor overlaps the chains of short loops that follow each other.
    return max(_latency(loop.carried), _STORE_TO_LOAD_CYCLES * is_in_place) * min(
        1, estimated_trip_count(loop) / _WHILE_TRIP_COUNT
    )


def _is_search(loop: tree.Loop, lanes: LanePlan) -> bool:
    """Whether the loop exits early on an equality of integers. Most runs of such a loop are short, and a few long."""
    if not isinstance(loop, tree.While) or predicate(loop.condition):
        return False
    tests = ex.nodes([loop.condition], lambda node: node.type == "i1" and not predicate(node))
    return any(predicate(test) in ("eq", "ne") and lanes.varies(test) for test in tests)


class Costs:
    def __init__(self, target: Target, aliases: Aliases) -> None:
        self.target, self.aliases = target, aliases
        # The buffers whose stores the fast version must log, which the original loop need not.
        self.logged: Collection[ir.Value] = ()

    def scalar(self, statement: tree.Statement, chosen: dict[tree.For, LanePlan], only: int = 0) -> float:
        """Cycles, with the loops in `chosen` vectorised. If `only` is a mask, ops that use none of it are free."""
        match statement:
            case tree.For() if statement in chosen:
                lanes = chosen[statement]
                return math.ceil(estimated_trip_count(statement) / lanes.count) * self.step(lanes) + self.ending(lanes)
            case tree.Loop():
                return estimated_trip_count(statement) * self.iteration(statement, chosen) + _LOOP_ENTRY_CYCLES
            case tree.Branch():
                return (
                    _MISPREDICTION_CYCLES
                    + sum(self.scalar(each, chosen, only) for arm in statement.arms for each in arm) / 2
                )
            case tree.Compute():
                return _cycles_of(statement.value)[0] if not only or statement.value.dims & only else 0
            case tree.ArrayOp():
                return (
                    _LOOP_ENTRY_CYCLES + (statement.work if isinstance(statement.work, int) else 2048) / WORK_PER_CYCLE
                )
        return _CHECK_CYCLES if isinstance(statement, tree.Check) else _ACCESS_CYCLES

    def iteration(self, loop: tree.Loop, chosen: dict[tree.For, LanePlan]) -> float:
        return max(_ITERATION_CYCLES + sum(self.scalar(each, chosen) for each in loop.body), _chain(loop))

    def step(self, lanes: LanePlan) -> float:
        """The cycles of one vector step, which runs one iteration in each lane."""
        recurrences = [each for each, reduction in lanes.kinds.items() if reduction is None]
        spread = _VECTOR_STEP_CYCLES + self._all(lanes.body, lanes, ())
        if not recurrences and not lanes.tail:
            return spread
        tail = sum(self.scalar(each, {}, lanes.serial) for each in lanes.tail)
        tail += 2 * _ITERATION_CYCLES + _ACCESS_CYCLES * sum(
            map(lanes.varies, lanes.tail_inputs([each.next for each in recurrences]))
        )
        tail += _LOG_ENTRY_CYCLES * sum(map(self._is_logged, tree.accesses(lanes.tail)))
        # Here no other work hides a misprediction.
        tail += 2 * _MISPREDICTION_CYCLES * sum(isinstance(each, tree.Branch) for each in lanes.tail)
        in_order = lanes.count * max(tail, _latency(recurrences), _SIMPLE_OP_CYCLES[2] * bool(lanes.tail))
        # The tail waits for the vectors, and a long one keeps the processor from starting on the next.
        expensive = [each.value for each in lanes.body if isinstance(each, tree.Compute) and is_expensive(each.value)]
        waiting = (_HANDOVER_CYCLES + sum(_EXPENSIVE_OP_CYCLES[each.name][2] for each in expensive)) * min(
            1, tail / _LONG_TAIL_CYCLES
        )
        return max(spread, in_order) + min(spread, in_order) / 2 + waiting

    @staticmethod
    def ending(lanes: LanePlan) -> float:
        """The cycles to combine the lanes' partial reductions after the loop."""
        return _LOOP_ENTRY_CYCLES + _SIMPLE_OP_CYCLES[2] * math.log2(lanes.count) * sum(
            reduction is not None for reduction in lanes.kinds.values()
        )

    def _all(self, statements: Sequence[tree.Statement], lanes: LanePlan, kept: Collection[tree.Access]) -> float:
        return sum(self._vector(each, lanes, kept) for each in statements)

    def _vector(self, statement: tree.Statement, lanes: LanePlan, kept: Collection[tree.Access]) -> float:
        match statement:
            case tree.Compute() if lanes.varies(statement.value):
                return self._operation(statement.value, lanes)
            case tree.Access() if statement in kept:
                return _MASK_TEST_CYCLES
            case tree.Access() if ex.dims_of(statement.index) & lanes.varying:
                return self._access(statement, lanes)
            case tree.Check():
                return _MASK_TEST_CYCLES + _SIMPLE_OP_CYCLES[1] * lanes.registers * (statement.condition.name == FITS)
            case tree.Branch():
                arms = sum(self._all(arm, lanes, kept) for arm in statement.arms)
                blends = len(statement.merges) * _SIMPLE_OP_CYCLES[1] * lanes.registers
                return (
                    arms + blends + 2 * _MASK_TEST_CYCLES
                    if lanes.varies(statement.condition)
                    else _BRANCH_CYCLES + arms / 2
                )
            case tree.Loop():
                return self._inner_loop(statement, lanes, kept)
        return self.scalar(statement, {})

    def _inner_loop(self, loop: tree.Loop, lanes: LanePlan, kept: Collection[tree.Access]) -> float:
        held_vectors = [each for each in kept_in_registers(loop, lanes, self.aliases) if each not in kept]
        iteration = _ITERATION_CYCLES + self._all(loop.body, lanes, {*kept, *held_vectors})
        held = sum(lanes.varies(each.variable) for each in loop.carried) + len({each.index for each in held_vectors})
        iteration += _SPILL_CYCLES * max(0, (held + 3) * lanes.registers - self.target.vector_registers)
        count, latency = (
            estimated_trip_count(loop),
            max(_latency(loop.carried), _SIMPLE_OP_CYCLES[2] * bool(held_vectors)),
        )
        if lanes.diverges(loop):
            iteration += _MASK_TEST_CYCLES + _SIMPLE_OP_CYCLES[1] * lanes.registers * len(loop.exits)
            latency += _MASK_LATENCY_CYCLES
            # The loop runs until its slowest lane ends, which is later with more lanes.
            count *= 1 + 0.08 * math.log2(lanes.count)
            count *= _SEARCH_IMBALANCE if _is_search(loop, lanes) else 1
            # Its end is mispredicted, and then the last iteration overlaps with nothing.
            count += _EXIT_ITERATIONS
        return (
            count * max(iteration, latency)
            + _LOOP_ENTRY_CYCLES
            + sum(self._access(each, lanes) for each in held_vectors)
        )

    def _operation(self, value: Expr, lanes: LanePlan) -> float:
        alone, together, _ = _cycles_of(value)
        is_exact = value.name in TRANSCENDENTAL and value.payload == ALWAYS
        exponent = value.args[1].payload if value.name == "math.powf" and value.args[1].name == "const" else 0
        if self.target.has_fma and is_simple_exponent(exponent, has_fma=True):
            inline = _CYCLES_PER_EXPONENT_BIT * int(exponent).bit_length() if exponent > 1 else _DIVISION_CYCLES[1]
            return inline * lanes.registers + _EXACT_POWER_CYCLES * lanes.count * is_exact
        is_wide = any(each.type in ("i64", "i128") for each in (value, *value.args))
        # Only AVX-512 has these for 64-bit integers.
        needs_avx512 = is_wide and value.name in ("arith.sitofp", "arith.fptosi", "arith.muli", *DIVISIONS)
        if value.name == "arith.muli" and any(arg.name == "const" for arg in value.args):
            return 2 * together * lanes.registers
        has_no_inline = is_exact or (value.name in TRANSCENDENTAL and not self.target.has_fma)
        if has_no_inline or value.type == "i128" or (needs_avx512 and not self.target.masks_bytes):
            return (alone + 1) * lanes.count
        return together * lanes.registers

    def _is_logged(self, access: tree.Access) -> bool:
        return isinstance(access, tree.Store) and access.buffer in self.logged

    def _access(self, access: tree.Access, lanes: LanePlan) -> float:
        entries = 1 if lanes.stride(access.index) in (1, -1) else lanes.count
        return self._transfer(access, lanes) + _LOG_ENTRY_CYCLES * entries * self._is_logged(access)

    def _transfer(self, access: tree.Access, lanes: LanePlan) -> float:
        stride, bits = lanes.stride(access.index), access.buffer.type.element_type.width
        registers = max(1, lanes.count * bits / self.target.vector_bits)
        if access.scope.is_conditional and not self.target.can_mask(bits):
            return lanes.count * (_GATHERED_LANE_CYCLES + _MASKED_LANE_CYCLES)
        if stride in (1, -1):
            return registers
        if isinstance(access, tree.Load) and isinstance(stride, int) and 1 < stride <= MAX_SHUFFLED_STRIDE:
            return registers * stride * (1.5 if lanes.count * stride <= _MAX_MASK_LANES else 6)
        if lanes.is_mostly_contiguous(access.index):
            return registers + lanes.registers + _MASK_TEST_CYCLES + lanes.count * _GATHERED_LANE_CYCLES / 8
        if stride is not None and isinstance(access, tree.Load) and not access.scope.is_conditional:
            return lanes.count * _INSERTED_LANE_CYCLES * (1 if lanes.count <= _MAX_ADDRESSES else 1.4)
        has_gather = self.target.masks_bytes and bits >= 32
        return lanes.count * (
            _GATHERED_LANE_CYCLES + _MASKED_LANE_CYCLES * (not has_gather) + isinstance(access, tree.Store)
        )

    def work(self, statements: Sequence[tree.Statement], chosen: dict[tree.For, LanePlan], scope: Scope) -> Expr:
        """Like `scalar`, but as a float that is computed before the loop, from its real sizes."""
        fixed, total = 0.0, ex.const("f64", 0)
        for each in statements:
            if not any(isinstance(inner, tree.Loop | tree.ArrayOp) for inner in tree.walk([each])):
                fixed += self.scalar(each, chosen)
            elif isinstance(each, tree.ArrayOp):
                work = upper_bound(each.work, each.accesses[0].scope if each.accesses else scope)
                work = _DATA_TRIP_COUNT * max(map(abs, terms(each.work).values())) if work is None else work
                total = plus(total, times(as_float(work or 1), ex.const("f64", 1 / WORK_PER_CYCLE)))
            elif isinstance(each, tree.Loop):
                total = plus(total, times(self.iteration_work(each, chosen, scope), as_float(max_trip_count(each))))
            else:
                total = plus(total, self.work([inner for arm in tree.bodies(each) for inner in arm], chosen, scope))
        return plus(total, ex.const("f64", fixed + _ITERATION_CYCLES))

    def iteration_work(self, loop: tree.Loop, chosen: dict[tree.For, LanePlan], scope: Scope) -> Expr:
        body = self.work(loop.body, chosen, loop.scope if isinstance(loop, tree.For) else scope)
        iteration = _at_least(body, _chain(loop))
        if isinstance(loop, tree.For) and loop in chosen:
            gain = self.step(chosen[loop]) / chosen[loop].count / self.iteration(loop, {})
            return times(iteration, ex.const("f64", gain))
        return iteration


def as_float(size: Size) -> Expr:
    return ex.const("f64", size) if isinstance(size, int) else ex.op("arith.sitofp", ex.index(size), type_="f64")


def plus(a: Expr, b: Expr) -> Expr:
    return ex.const("f64", a.payload + b.payload) if a.name == b.name == "const" else ex.op("arith.addf", a, b)


def _at_least(a: Expr, least: float) -> Expr:
    return ex.const("f64", max(a.payload, least)) if a.name == "const" else a


def times(a: Expr, b: Expr) -> Expr:
    return ex.const("f64", a.payload * b.payload) if a.name == b.name == "const" else ex.op("arith.mulf", a, b)
