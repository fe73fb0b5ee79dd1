"""Places each buffer: a small one on the stack, any other in a slot of the context's scratch memory.

Slots keep their memory between calls, so nothing is freed. Buffers whose live ranges do not overlap share a slot.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from mlir import ir

from .. import emit, walk
from ..abi import RESERVE
from ..analysis.aliasing import VIEWS, is_buffer, origins, users_through_views
from ..base import Pass
from ..emit import Val
from ..nests.memories import flat_element_bytes, flat_type, on_stack

_MAX_STACK_BYTES_PER_BUFFER = 1024
_MAX_STACK_BYTES_PER_FUNCTION = 32 * 1024
# A buffer may reuse a slot that is at most this many times its size, or any small slot.
_MAX_SLOT_OVERSIZE_FACTOR = 4
_SMALL_SLOT_BYTES = 1 << 20


@dataclass(frozen=True)
class PlanMemory(Pass):
    """Replace each `memref.alloc` by stack memory, or by scratch memory that buffers and calls share."""

    name = "sw-plan-memory"
    stack: bool = True

    def run(self, module: ir.Module) -> None:
        slots = 0
        for function in sorted(walk.functions(module), key=lambda function: not walk.is_public(function)):
            if allocations := walk.find(function, ["memref.alloc"]):
                planner = _Planner(module, function, taken=0 if walk.is_public(function) else slots)
                planner.place(allocations, self.stack)
                slots = max(slots, len(planner.slots))


def _forwarded_to(op: ir.Operation) -> list[ir.Value]:
    """The buffer results and block arguments that may alias one of the op's operands."""
    holder = op.parent.operation if op.name in ("scf.yield", "scf.condition") else op
    return list(
        filter(is_buffer, [*holder.results, *(each for block in walk.blocks_of(holder) for each in block.arguments)])
    )


def _users_through_control_flow(buffer: ir.Value) -> list[ir.Operation]:
    found, pending, seen = [], [buffer], {buffer}
    while pending:
        for user in walk.users(pending.pop()):
            found.append(user)
            followers = set(_forwarded_to(user)) - seen
            seen |= followers
            pending += followers
    return found


def _static_bytes(allocation: ir.Operation) -> float:
    """The size of an allocation in bytes, or infinity if it is not a constant."""
    element_bytes, length = flat_element_bytes(allocation), walk.constant_int(allocation.operands[0])
    return math.inf if length is None else length * element_bytes


class _LiveRange(NamedTuple):
    start: int
    end: float
    escapes: bool


class _Slot(NamedTuple):
    busy_until: float
    bytes: float


class _Planner:
    def __init__(self, module: ir.Module, function: ir.Operation, taken: int) -> None:
        self.module, self.function = module, function
        self.times = {op: time for time, op in enumerate(walk.nested_ops(function))}
        self.end_times: dict[ir.Operation, int] = {}
        # Slots that a caller may be using are never free.
        self.slots = [_Slot(math.inf, 0)] * taken
        self.stack_bytes = 0

    def place(self, allocations: list[ir.Operation], may_use_stack: bool) -> None:
        plans = [(op, self._live_range(op), self._carried_aliases(op)) for op in allocations]
        placed = []
        for op, live, carried in plans:
            with ir.InsertionPoint(op), op.location:
                memory = self._on_stack(op) if may_use_stack and not live.escapes else None
                placed.append((op, self._in_slot(op, live, carried) if memory is None else memory))
        for op, memory in placed:
            walk.replace(op, memory.value)

    def _live_range(self, allocation: ir.Operation) -> _LiveRange:
        uses = list(users_through_views(allocation.result, VIEWS, include_views=True))
        if not any(user.name.startswith("scf.") or user.name == "func.return" for user in uses):
            return _LiveRange(self.times[allocation], self._end([allocation, *uses], allocation.block), False)
        uses = _users_through_control_flow(allocation.result)
        is_returned = any(user.name == "func.return" for user in uses)
        # A buffer that outlives one iteration must not share a slot with anything else in that loop.
        start = [allocation, *(op for op in walk.ancestors(allocation) if op.name in walk.LOOPS)][-1]
        return _LiveRange(
            self.times[start], math.inf if is_returned else self._end(uses, walk.body_of(self.function)), True
        )

    def _end(self, ops: list[ir.Operation], block: ir.Block) -> int:
        """The time at which the last op of `block` that is or contains one of `ops` ends."""
        last = max((walk.holder_in(op, block) for op in ops), key=self.times.__getitem__)
        if last not in self.end_times:
            self.end_times[last] = self.times[walk.nested_ops(last)[-1]]
        return self.end_times[last]

    @staticmethod
    def _carried_aliases(allocation: ir.Operation) -> list[ir.Value]:
        """The loop-carried buffers that may be this allocation's result from an earlier iteration."""
        holders = (allocation, *walk.ancestors(allocation))
        blocks = [op.block for op in holders if op.parent and op.parent.name in walk.LOOPS]
        carried = [argument for block in blocks for argument in block.arguments if is_buffer(argument)]
        return [value for value in carried if allocation.result in origins(value, VIEWS)]

    def _on_stack(self, allocation: ir.Operation) -> Val | None:
        size = _static_bytes(allocation)
        if not 0 <= size <= min(_MAX_STACK_BYTES_PER_BUFFER, _MAX_STACK_BYTES_PER_FUNCTION - self.stack_bytes):
            return None
        self.stack_bytes += int(size)
        with ir.InsertionPoint.at_block_begin(walk.body_of(self.function)):
            return on_stack(allocation.result.type.element_type, int(size) // flat_element_bytes(allocation))

    def _free_slot(self, live: _LiveRange, size: float) -> int:
        """Takes the free slot that must grow least, then the smallest. Much larger slots are left to large buffers."""
        max_bytes = max(size * _MAX_SLOT_OVERSIZE_FACTOR, _SMALL_SLOT_BYTES)
        free = {
            k: slot.bytes
            for k, slot in enumerate(self.slots)
            if slot.busy_until < live.start and slot.bytes <= max_bytes
        }
        number = min(free, key=lambda k: (-min(free[k], size), free[k]), default=len(self.slots))
        self.slots[number : number + 1] = [_Slot(live.end, max(size, free.get(number, 0)))]
        return number

    def _in_slot(self, allocation: ir.Operation, live: _LiveRange, carried: list[ir.Value]) -> Val:
        element_bytes = flat_element_bytes(allocation)
        bytes_type, length = flat_type(emit.integer(8)), Val(allocation.operands[0])
        emit.declare_once(self.module, RESERVE, [emit.index()] * 2, [bytes_type])

        def reserve(slot: Val, size: Val) -> Val:
            return emit.call(RESERVE, [slot, size], [bytes_type])[0]

        slot, *spares = (
            emit.as_index(self._free_slot(live, _static_bytes(allocation))) for _ in range(len(carried) + 1)
        )
        # With one more slot than there are carried buffers, at least one slot holds none of them. It is found at run
        # time.
        addresses = [_address(Val(buffer)) for buffer in carried]
        for spare in spares:
            here = _address(reserve(spare, emit.as_index(0)))
            is_free = here.ne(addresses[0])
            for address in addresses[1:]:
                is_free &= here.ne(address)
            slot = emit.select(is_free, spare, slot)
        # A length whose size in bytes would overflow must fail to allocate, not wrap.
        size = emit.op("arith.minui", [length, emit.as_index(2**59)]) * element_bytes
        return emit.op("memref.view", [reserve(slot, size), emit.as_index(0), length], allocation.result.type)


def _address(buffer: Val) -> Val:
    return emit.op("memref.extract_aligned_pointer_as_index", [buffer], emit.index())
