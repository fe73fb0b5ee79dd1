"""Estimates, in cycles, of what a loop takes one turn at a time, and across lanes."""

import math
from collections.abc import Collection, Sequence

from ...analysis.aliasing import Aliases
from ...analysis.polynomial import Size
from ...nests import expr as ex
from ...nests.cost import TRANSCENDENTAL
from ...nests.expr import Expr
from ...nests.scalar_ops import predicate
from ...target import Target
from . import tree
from .lanes import LanePlan, kept_in_registers
from .ranges import Proof, Scope, Unproved
from .simplify import FITS

DIVISIONS = ("arith.divsi", "arith.divui", "arith.remsi", "arith.remui")
LONGEST_SHUFFLED_STRIDE, _WIDEST_MASK = 4, 64

# For one number, for one register of them, and until the result is there.
_PLAIN = (0.35, 0.45, 3.5)
_BY_A_CONSTANT = (2.0, 14.0, 8.0)
_TIMES = {
    **dict.fromkeys(("arith.divf", "math.sqrt"), (5.0, 10.0, 15.0)),
    **dict.fromkeys((*TRANSCENDENTAL, "arith.remf"), (30.0, 25.0, 70.0)),
    **dict.fromkeys(DIVISIONS, (7.0, 16.0, 18.0)),
}
_ACCESS, _CHECK, _BRANCH, _MISPREDICTION, _TURN, _ENTRY = 0.5, 0.3, 0.5, 3.0, 0.5, 2.0
_GATHERED_LANE, _MASKED_LANE, _MASK_TEST, _STEP, _SPILL = 2.0, 1.0, 1.5, 3.0, 1.0
_THROUGH_MEMORY, _MASK_LATENCY, _EXIT_TURNS = 9.0, 10.0, 3
_SEARCH_IMBALANCE, _HANDING_ON, _LONG_TAIL = 3, 30.0, 5.0
_HIGHEST_EXPONENT, _POWER_STEP = 32, 3.0
# A lane that is loaded by itself, and how many of their addresses fit in registers.
_INSERTED_LANE, _MAX_ADDRESSES = 0.9, 8
# Of a linalg op's work, as `sw-tile` counts it.
WORK_PER_CYCLE = 12
# Guesses at the turns of a loop whose bounds are sizes, of one whose bounds are data, and of a `while`.
_SIZED_TURNS, _DATA_TURNS, _WHILE_TURNS = 256, 16, 32


def is_dear(expr: Expr) -> bool:
    return expr.name in _TIMES


def _times_of(expr: Expr) -> tuple[float, float, float]:
    return _BY_A_CONSTANT if expr.name in DIVISIONS and expr.args[1].name == "const" else _TIMES.get(expr.name, _PLAIN)


def whole_exponent(value: Expr) -> int:
    """For a power that is best multiplied out; otherwise 0."""
    exponent = value.args[1].payload if value.name == "math.powf" and value.args[1].name == "const" else 0
    return int(exponent) if exponent in range(2, _HIGHEST_EXPONENT + 1) else 0


def most(size: Size, scope: Scope) -> Size | None:
    """The greatest value of a size, as something that is known before the loop. Only for estimates."""
    try:
        return Proof().bound(size, True, scope)
    except Unproved:
        return None


def most_turns(loop: tree.Loop) -> Size:
    if not isinstance(loop, tree.For):
        return _WHILE_TURNS
    span, step = most(loop.span, loop.scope), ex.as_size(loop.step)
    if span is None or not isinstance(step, int):
        return _DATA_TURNS
    return max(0, -(-span // max(step, 1))) if isinstance(span, int) else ex.ceil_quotient(ex.greatest(span, 0), step)


def turns(loop: tree.Loop) -> float:
    count = most_turns(loop)
    is_triangular = isinstance(loop, tree.For) and ex.dims_of(loop.span)
    return (count if isinstance(count, int) else _SIZED_TURNS) * (0.5 if is_triangular else 1)


def _latency(carried: Sequence[tree.Carried]) -> float:
    """Of the longest chain from one turn's carried values to the next's."""
    mask, known = tree.mask_of(each.variable for each in carried), {}

    def ready(expr: Expr) -> float:
        if not expr.dims & mask or not expr.args:
            return 0
        if expr not in known:
            own = _times_of(expr)[2] if expr.is_float or is_dear(expr) else 1
            known[expr] = own + max(map(ready, expr.args))
        return known[expr]

    return max((ready(each.next) for each in carried), default=0)


def _chain(loop: tree.Loop) -> float:
    """What a scalar turn waits for the one before, through its variables or an element that each updates."""
    stores = (each for each in tree.accesses(loop.body) if isinstance(each, tree.Store))
    is_in_place = any(not ex.dims_of(each.index) & loop.variables for each in stores)
    # The processor overlaps the chains of short loops that follow each other.
    return max(_latency(loop.carried), _THROUGH_MEMORY * is_in_place) * min(1, turns(loop) / _WHILE_TURNS)


def _is_search(loop: tree.Loop, lanes: LanePlan) -> bool:
    """Whether it breaks off where two integers are equal. Most turns of such a loop end early, and a few do not."""
    if not isinstance(loop, tree.While) or predicate(loop.condition):
        return False
    tests = ex.nodes([loop.condition], lambda node: node.type == "i1" and not predicate(node))
    return any(predicate(test) in ("eq", "ne") and lanes.varies(test) for test in tests)


class Costs:
    def __init__(self, target: Target, aliases: Aliases) -> None:
        self.target, self.aliases = target, aliases

    def scalar(self, statement: tree.Statement, chosen: dict[tree.For, LanePlan], only: int = 0) -> float:
        """The loops in `chosen` run across lanes. If `only` has variables, what depends on none of them is free."""
        match statement:
            case tree.For() if statement in chosen:
                lanes = chosen[statement]
                return math.ceil(turns(statement) / lanes.count) * self.step(lanes) + self.ending(lanes)
            case tree.Loop():
                return turns(statement) * self.turn(statement, chosen) + _ENTRY
            case tree.Branch():
                return (
                    _MISPREDICTION + sum(self.scalar(each, chosen, only) for arm in statement.arms for each in arm) / 2
                )
            case tree.Compute():
                return _times_of(statement.value)[0] if not only or statement.value.dims & only else 0
            case tree.ArrayOp():
                return _ENTRY + (statement.work if isinstance(statement.work, int) else 2048) / WORK_PER_CYCLE
        return _CHECK if isinstance(statement, tree.Check) else _ACCESS

    def turn(self, loop: tree.Loop, chosen: dict[tree.For, LanePlan]) -> float:
        return max(_TURN + sum(self.scalar(each, chosen) for each in loop.body), _chain(loop))

    def step(self, lanes: LanePlan) -> float:
        """For one turn in each lane."""
        recurrences = [each for each, total in lanes.kinds.items() if total is None]
        spread = _STEP + self._all(lanes.body, lanes, ())
        if not recurrences and not lanes.tail:
            return spread
        tail = sum(self.scalar(each, {}, lanes.serial) for each in lanes.tail)
        tail += 2 * _TURN + _ACCESS * sum(map(lanes.varies, lanes.handed_on([each.next for each in recurrences])))
        # Here no other work hides a misprediction.
        tail += 2 * _MISPREDICTION * sum(isinstance(each, tree.Branch) for each in lanes.tail)
        in_order = lanes.count * max(tail, _latency(recurrences), _PLAIN[2] * bool(lanes.tail))
        # The tail waits for the vectors, and a long one keeps the processor from starting on the next.
        dear = [each.value for each in lanes.body if isinstance(each, tree.Compute) and is_dear(each.value)]
        waiting = (_HANDING_ON + sum(_TIMES[each.name][2] for each in dear)) * min(1, tail / _LONG_TAIL)
        return max(spread, in_order) + min(spread, in_order) / 2 + waiting

    @staticmethod
    def ending(lanes: LanePlan) -> float:
        """To merge the lanes' totals."""
        return _ENTRY + _PLAIN[2] * math.log2(lanes.count) * sum(total is not None for total in lanes.kinds.values())

    def _all(self, statements: Sequence[tree.Statement], lanes: LanePlan, kept: Collection[tree.Access]) -> float:
        return sum(self._vector(each, lanes, kept) for each in statements)

    def _vector(self, statement: tree.Statement, lanes: LanePlan, kept: Collection[tree.Access]) -> float:
        match statement:
            case tree.Compute() if lanes.varies(statement.value):
                return self._operation(statement.value, lanes)
            case tree.Access() if statement in kept:
                return _MASK_TEST
            case tree.Access() if ex.dims_of(statement.index) & lanes.varying:
                return self._access(statement, lanes)
            case tree.Check():
                return _MASK_TEST + _PLAIN[1] * lanes.registers * (statement.condition.name == FITS)
            case tree.Branch():
                arms = sum(self._all(arm, lanes, kept) for arm in statement.arms)
                blends = len(statement.merges) * _PLAIN[1] * lanes.registers
                return arms + blends + 2 * _MASK_TEST if lanes.varies(statement.condition) else _BRANCH + arms / 2
            case tree.Loop():
                return self._inner_loop(statement, lanes, kept)
        return self.scalar(statement, {})

    def _inner_loop(self, loop: tree.Loop, lanes: LanePlan, kept: Collection[tree.Access]) -> float:
        cells = [each for each in kept_in_registers(loop, lanes, self.aliases) if each not in kept]
        turn = _TURN + self._all(loop.body, lanes, {*kept, *cells})
        held = sum(lanes.varies(each.variable) for each in loop.carried) + len({each.index for each in cells})
        turn += _SPILL * max(0, (held + 3) * lanes.registers - self.target.vector_registers)
        count, latency = turns(loop), max(_latency(loop.carried), _PLAIN[2] * bool(cells))
        if lanes.diverges(loop):
            turn += _MASK_TEST + _PLAIN[1] * lanes.registers * len(loop.exits)
            latency += _MASK_LATENCY
            # The slowest lane sets the pace, and more lanes have a slower one.
            count *= 1 + 0.08 * math.log2(lanes.count)
            count *= _SEARCH_IMBALANCE if _is_search(loop, lanes) else 1
            # Its end is mispredicted, and then the last turn overlaps with nothing.
            count += _EXIT_TURNS
        return count * max(turn, latency) + _ENTRY + sum(self._access(each, lanes) for each in cells)

    def _operation(self, value: Expr, lanes: LanePlan) -> float:
        alone, together, _ = _times_of(value)
        if whole_exponent(value) and self.target.has_fma:
            return _POWER_STEP * whole_exponent(value).bit_length() * lanes.registers
        is_wide = any(each.type in ("i64", "i128") for each in (value, *value.args))
        # Only AVX-512 has these for 64-bit integers.
        needs_avx512 = is_wide and value.name in ("arith.sitofp", "arith.fptosi", "arith.muli", *DIVISIONS)
        if value.name == "arith.muli" and any(arg.name == "const" for arg in value.args):
            return 2 * together * lanes.registers
        has_no_inline = value.name in TRANSCENDENTAL and not self.target.has_fma
        if has_no_inline or value.type == "i128" or (needs_avx512 and not self.target.masks_bytes):
            return (alone + 1) * lanes.count
        return together * lanes.registers

    def _access(self, access: tree.Access, lanes: LanePlan) -> float:
        stride, bits = lanes.stride(access.index), access.buffer.type.element_type.width
        registers = max(1, lanes.count * bits / self.target.vector_bits)
        if access.scope.is_conditional and not self.target.can_mask(bits):
            return lanes.count * (_GATHERED_LANE + _MASKED_LANE)
        if stride in (1, -1):
            return registers
        if isinstance(access, tree.Load) and isinstance(stride, int) and 1 < stride <= LONGEST_SHUFFLED_STRIDE:
            return registers * stride * (1.5 if lanes.count * stride <= _WIDEST_MASK else 6)
        if lanes.is_mostly_contiguous(access.index):
            return registers + lanes.registers + _MASK_TEST + lanes.count * _GATHERED_LANE / 8
        if stride is not None and isinstance(access, tree.Load) and not access.scope.is_conditional:
            return lanes.count * _INSERTED_LANE * (1 if lanes.count <= _MAX_ADDRESSES else 1.4)
        has_gather = self.target.masks_bytes and bits >= 32
        return lanes.count * (_GATHERED_LANE + _MASKED_LANE * (not has_gather) + isinstance(access, tree.Store))

    def work(self, statements: Sequence[tree.Statement], chosen: dict[tree.For, LanePlan], scope: Scope) -> Expr:
        """Like `scalar`, but as a float that is computed before the loop, from its real sizes."""
        fixed, total = 0.0, ex.const("f64", 0)
        for each in statements:
            if not any(isinstance(inner, tree.Loop | tree.ArrayOp) for inner in tree.walk([each])):
                fixed += self.scalar(each, chosen)
            elif isinstance(each, tree.ArrayOp):
                work = most(each.work, each.accesses[0].scope if each.accesses else scope)
                total = _sum(total, _product(_float(work or 1), ex.const("f64", 1 / WORK_PER_CYCLE)))
            elif isinstance(each, tree.Loop):
                turn = self.work(each.body, chosen, each.scope if isinstance(each, tree.For) else scope)
                turn = _at_least(turn, _chain(each))
                if isinstance(each, tree.For) and each in chosen:
                    gain = self.step(chosen[each]) / chosen[each].count / self.turn(each, {})
                    turn = _product(turn, ex.const("f64", gain))
                total = _sum(total, _product(turn, _float(most_turns(each))))
            else:
                total = _sum(total, self.work([inner for arm in tree.bodies(each) for inner in arm], chosen, scope))
        return _sum(total, ex.const("f64", fixed + _TURN))


def _float(size: Size) -> Expr:
    return ex.const("f64", size) if isinstance(size, int) else ex.op("arith.sitofp", ex.index(size), type_="f64")


def _sum(a: Expr, b: Expr) -> Expr:
    return ex.const("f64", a.payload + b.payload) if a.name == b.name == "const" else ex.op("arith.addf", a, b)


def _at_least(a: Expr, least: float) -> Expr:
    return ex.const("f64", max(a.payload, least)) if a.name == "const" else a


def _product(a: Expr, b: Expr) -> Expr:
    return ex.const("f64", a.payload * b.payload) if a.name == b.name == "const" else ex.op("arith.mulf", a, b)
