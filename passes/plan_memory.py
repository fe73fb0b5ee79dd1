"""Places each buffer: a small one on the stack, any other in a slot of the context's scratch memory.

Slots keep their memory from call to call, so nothing is freed, and buffers whose lives do not meet share a slot.
"""

from dataclasses import dataclass

from mlir import ir

from . import emit
from .abi import RESERVE
from .aliasing import is_buffer, merge_point, root_of
from .base import Pass
from .emit import Val
from .nests.memories import flat_element_bytes, flat_type, on_stack
from .walk import ancestors, body_of, find, functions, is_public, nested_ops, producer, replace, users

_MOST_STACK_BYTES_EACH, _MOST_STACK_BYTES = 1024, 32 * 1024
_LOOPS = ("scf.for", "scf.while")


@dataclass(frozen=True)
class PlanMemory(Pass):
    """Replace each `memref.alloc` by stack memory, or by scratch memory that buffers and calls share."""

    name = "sw-plan-memory"
    stack: bool = True

    def run(self, module: ir.Module) -> None:
        slots = 0
        for function in sorted(functions(module), key=lambda function: not is_public(function)):
            if allocations := find(function, ["memref.alloc"]):
                planner = _Planner(module, function, taken=0 if is_public(function) else slots)
                planner.place(allocations, self.stack)
                slots = max(slots, len(planner.busy_until))


def _users_through_views(buffer: ir.Value) -> list[ir.Operation]:
    found = users(buffer)
    views = [result for user in found for result in user.results if is_buffer(result) and root_of(result) != result]
    return found + [user for view in views for user in _users_through_views(view)]


def _may_be(value: ir.Value, allocation: ir.Value) -> bool:
    pending, seen = [value], set()
    while pending:
        if (value := root_of(pending.pop())) not in seen:
            seen.add(value)
            pending += (merge_point(value) or (None, []))[1]
    return allocation in seen


class _Planner:
    def __init__(self, module: ir.Module, function: ir.Operation, taken: int) -> None:
        self.module, self.function = module, function
        self.times = {op: time for time, op in enumerate(nested_ops(function))}
        self.end_times: dict[ir.Operation, int] = {}
        # When each slot is free again. Those that a caller may have taken never are.
        self.busy_until = [float("inf")] * taken
        self.stack_bytes = 0

    def place(self, allocations: list[ir.Operation], may_use_stack: bool) -> None:
        plans = [(op, self._end_of_life(op), self._rivals(op)) for op in allocations]
        placed = []
        for op, end, rivals in plans:
            with ir.InsertionPoint(op), op.location:
                memory = self._on_stack(op) if may_use_stack and end != float("inf") else None
                placed.append((op, self._in_slot(op, end, rivals) if memory is None else memory))
        for op, memory in placed:
            replace(op, memory.value)

    def _end_of_life(self, allocation: ir.Operation) -> float:
        """A buffer that control flow hands on, or that is returned, lives to the end."""
        end = self.times[allocation]
        for user in _users_through_views(allocation.result):
            if user.name.startswith("scf.") or user.name == "func.return":
                return float("inf")
            holder = next(op for op in (user, *ancestors(user)) if op.block == allocation.block)
            if holder not in self.end_times:
                self.end_times[holder] = self.times[nested_ops(holder)[-1]]
            end = max(end, self.end_times[holder])
        return end

    @staticmethod
    def _rivals(allocation: ir.Operation) -> list[ir.Value]:
        """What loops carry that may be this op's buffer from an earlier turn."""
        blocks = [op.block for op in (allocation, *ancestors(allocation)) if op.parent and op.parent.name in _LOOPS]
        carried = [argument for block in blocks for argument in block.arguments if is_buffer(argument)]
        return [value for value in carried if _may_be(value, allocation.result)]

    def _on_stack(self, allocation: ir.Operation) -> Val | None:
        element_bytes = flat_element_bytes(allocation)
        element, length = allocation.result.type.element_type, producer(allocation.operands[0])
        if length is None or length.name != "arith.constant":
            return None
        count = length.attributes["value"].value
        size = count * element_bytes
        if not 0 <= size <= min(_MOST_STACK_BYTES_EACH, _MOST_STACK_BYTES - self.stack_bytes):
            return None
        self.stack_bytes += size
        with ir.InsertionPoint.at_block_begin(body_of(self.function)):
            return on_stack(element, count)

    def _free_slot(self, start: int, end: float) -> int:
        slot = next((k for k, until in enumerate(self.busy_until) if until < start), len(self.busy_until))
        self.busy_until[slot : slot + 1] = [end]
        return slot

    def _in_slot(self, allocation: ir.Operation, end: float, rivals: list[ir.Value]) -> Val:
        element_bytes = flat_element_bytes(allocation)
        bytes_type, length = flat_type(emit.integer(8)), Val(allocation.operands[0])
        emit.declare_once(self.module, RESERVE, [emit.index()] * 2, [bytes_type])

        def reserve(slot: Val, size: Val) -> Val:
            return emit.call(RESERVE, [slot, size], [bytes_type])[0]

        # What outlives a turn of a loop must not share with anything earlier in that loop.
        loops = [op for op in ancestors(allocation) if op.name in _LOOPS and end == float("inf")]
        start = self.times[loops[-1] if loops else allocation]
        slot, *spares = (emit.as_index(self._free_slot(start, end)) for _ in range(len(rivals) + 1))
        # One slot more than there are rivals: some slot is sure to hold none of them.
        addresses = [_address(Val(rival)) for rival in rivals]
        for spare in spares:
            here = _address(reserve(spare, emit.as_index(0)))
            is_free = here.ne(addresses[0])
            for address in addresses[1:]:
                is_free &= here.ne(address)
            slot = emit.select(is_free, spare, slot)
        # A length whose bytes would overflow must fail, not wrap.
        size = emit.op("arith.minui", [length, emit.as_index(2**59)]) * element_bytes
        return emit.op("memref.view", [reserve(slot, size), emit.as_index(0), length], allocation.result.type)


def _address(buffer: Val) -> Val:
    return emit.op("memref.extract_aligned_pointer_as_index", [buffer], emit.index())
