"""Makes a running call cancellable, by having user loops poll the context periodically.

A function counts down its fuel, in a register, by about one for each iteration of an innermost loop, and polls when it
runs out. Kernels' loops use fuel too, so a loop with expensive iterations polls in each one, but only user loops poll.
"""

from dataclasses import dataclass

from mlir import ir

from ...dialects.attributes import KERNEL, LONG_RUNNING, MIN_SHARED, POLLS, SUBROUTINE, UNINTERRUPTED
from .. import emit, lowlevel
from ..abi import POLL
from ..analysis.exits import continuing_ops
from ..base import Pass
from ..emit import Val
from ..walk import LOOPS, blocks_of, body_of, constant_int, functions, is_public, ops_in, terminator_of

FUEL = 1 << 16  # About how many iterations run between two polls.
# The fuel for a kernel with too few tasks to run in parallel, and for any other call whose work is unknown.
_CALL_COST = FUEL >> 6
# Up to this step, a strip's span cannot overflow.
_MAX_STRIP_STEP = 1 << 40
_LINEAR = ("arith.addi", "arith.subi", "arith.muli", "arith.index_cast")


@dataclass(frozen=True)
class Cancellation(Pass):
    """Make user loops poll the context about every 65,536 iterations, so that a call can be cancelled."""

    name = "sw-cancellation"

    def run(self, module: ir.Module) -> None:
        symbols = {op.attributes["sym_name"].value: op for op in ops_in(module.body) if op.name == "func.func"}
        for function in functions(module):
            if is_public(function) or SUBROUTINE in function.attributes:
                meter = _Meter(function, symbols)
                if loops := meter.long_loops(function):
                    emit.declare_once(module, POLL, [], [])
                    meter.install(loops)


def _is_user_loop(op: ir.Operation) -> bool:
    """Whether `op` is a loop from the user's code that may be interrupted.

    Those are `scf.while`, or `scf.for` with an `i64` induction variable. Kernels' loops use `index`, and never poll.
    """
    if op.name not in LOOPS or UNINTERRUPTED in op.attributes:
        return False
    return op.name == "scf.while" or op.operands[0].type == emit.integer(64)


def _children(op: ir.Operation) -> list[ir.Operation]:
    """The loops and calls under `op` that are not nested in a further loop. A side exit runs only once."""
    found = []
    for inner in continuing_ops(op):
        found += [inner] if inner.name in (*LOOPS, "func.call") else _children(inner)
    return found


def _walks_an_array(loop: ir.Operation) -> bool:
    """Whether each iteration accesses a new element. Such a loop is no longer than a kernel, and is often short."""
    if loop.name != "scf.for":
        return False
    moving = {body_of(loop).arguments[0]}
    for op in ops_in(body_of(loop)):
        moves = [operand in moving for operand in op.operands]
        if op.name in ("memref.load", "memref.store") and moves[-1]:
            return True
        if (op.name in _LINEAR and sum(moves) == 1) or (op.name == "arith.select" and all(moves[1:])):
            moving.add(op.result)
    return False


def _as_word(value: ir.Value) -> Val:
    is_narrow = isinstance(value.type, ir.IntegerType) and value.type.width < 64
    return Val(value).convert("arith.extsi", emit.integer(64)) if is_narrow else lowlevel.word(Val(value))


class _Meter:
    fuel: Val

    def __init__(self, function: ir.Operation, symbols: dict[str, ir.Operation]) -> None:
        self.function, self.symbols = function, symbols

    def long_loops(self, op: ir.Operation) -> list[ir.Operation]:
        loops = [inner for inner in _children(op) if _is_user_loop(inner) and self._fixed_cost(inner) is None]
        return [loop for loop in loops if self._iteration_cost(loop)[1] or not _walks_an_array(loop)]

    def install(self, loops: list[ir.Operation]) -> None:
        with ir.InsertionPoint.at_block_begin(body_of(self.function)), self.function.location:
            self.fuel = lowlevel.stack(1)
            lowlevel.store(FUEL, self.fuel, 0)
        for loop in loops:
            self._meter(loop, may_poll=True)

    def _callee(self, call: ir.Operation) -> ir.OpAttributeMap:
        return self.symbols[call.attributes["callee"].value].attributes

    def _fixed_cost(self, op: ir.Operation) -> int | None:
        """The fuel that a loop or a call uses, if that is a constant of at most `FUEL`."""
        if op.name == "func.call":
            callee = self._callee(op)
            if KERNEL in callee or POLLS in callee:
                return None
            return FUEL if SUBROUTINE in callee or LONG_RUNNING in callee else 0
        if op.name == "scf.while":
            return None
        start, stop, step = map(constant_int, list(op.operands)[:3])
        if start is None or stop is None or step is None or step < 1:
            return None
        iteration_cost, unknown = self._iteration_cost(op)
        cost = max(0, -((start - stop) // step)) * iteration_cost
        return None if unknown or cost > FUEL else cost

    def _iteration_cost(self, loop: ir.Operation) -> tuple[int, list[ir.Operation]]:
        """The constant cost of one iteration, and the inner loops and calls whose cost is known only at run time."""
        costs = {inner: self._fixed_cost(inner) for inner in _children(loop)}
        return 1 + sum(filter(None, costs.values())), [inner for inner, cost in costs.items() if cost is None]

    def _meter(self, op: ir.Operation, may_poll: bool) -> None:
        with ir.InsertionPoint(op), op.location:
            if op.name == "func.call" and POLLS in self._callee(op):
                self._use(_CALL_COST)
                return
            if op.name == "func.call":
                is_shared = _as_word(op.operands[0]) >= self._callee(op)[MIN_SHARED].value
                self._use(emit.select(is_shared, lowlevel.word(FUEL), _CALL_COST))
                return
            may_poll = may_poll and _is_user_loop(op)
            iteration_cost, unknown = self._iteration_cost(op)
            is_counted = op.name == "scf.for" and not unknown and "unsignedCmp" not in op.attributes
            if is_counted and may_poll and not _walks_an_array(op):
                self._strip_mine(op, iteration_cost)
            elif is_counted:
                self._use((_as_word(op.operands[1]) - _as_word(op.operands[0])).max(0) * iteration_cost)
            elif may_poll:
                with ir.InsertionPoint(terminator_of(blocks_of(op)[-1])):
                    self._poll_if_spent(self._use(iteration_cost))
        for inner in unknown:
            self._meter(inner, may_poll)

    def _use(self, amount: Val | int) -> Val:
        left = lowlevel.load(self.fuel, 0) - amount
        lowlevel.store(left, self.fuel, 0)
        return left

    def _poll_if_spent(self, left: Val) -> None:
        def poll() -> None:
            emit.call(POLL, [])
            lowlevel.store(FUEL, self.fuel, 0)

        emit.if_else(emit.op("llvm.intr.expect", [left <= 0, emit.const(emit.integer(1), 0)]), poll)

    def _strip_mine(self, loop: ir.Operation, iteration_cost: int) -> None:
        """Polls between strips of iterations, so that LLVM optimises the inner loop as if there were no poll."""
        step = Val(loop.operands[2])
        span = emit.select(step <= _MAX_STRIP_STEP, step * max(1, FUEL // iteration_cost), step)

        def poll(length: Val) -> list[ir.Value]:
            self._poll_if_spent(self._use(length * iteration_cost))
            return list(loop.results)

        emit.strip_mine(loop, lambda: span, poll)
