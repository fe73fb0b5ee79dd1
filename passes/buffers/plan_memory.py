"""Places each buffer: a small one on the stack, any other in a slot of the context's scratch memory.

Slots keep their memory between calls, so nothing is freed. Buffers whose live ranges do not overlap share a slot.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from mlir import ir

from .. import emit, lowlevel, walk
from ..abi import RESERVE
from ..analysis.aliasing import VIEWS, users_through_views
from ..base import Pass
from ..emit import Val
from ..nests.memories import flat_element_bytes, flat_type, on_stack
from .liveness import Timeline, may_become
from .slot_pools import Site, buffer_address, choose_slots, find_pools, find_sites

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


def _static_bytes(allocation: ir.Operation) -> float:
    """The size of an allocation in bytes, or infinity if it is not a constant."""
    element_bytes, length = flat_element_bytes(allocation), walk.constant_int(allocation.operands[0])
    return math.inf if length is None else length * element_bytes


class _LiveRange(NamedTuple):
    start: int
    end: float


class _Pool(NamedTuple):
    sites: list[Site]
    slot_count: int
    live: _LiveRange
    bytes: float


class _Slot(NamedTuple):
    busy_until: float
    bytes: float


class _Planner:
    def __init__(self, module: ir.Module, function: ir.Operation, taken: int) -> None:
        self.module, self.function, self.timeline = module, function, Timeline(function)
        # Slots that a caller may be using are never free.
        self.slots = [_Slot(math.inf, 0)] * taken
        self.stack_bytes = 0
        # For each allocation that escapes into control flow: the values that it may become, and those among them that
        # are carried by a loop around it, and so may be its result from an earlier iteration.
        self.aliases: dict[ir.Operation, list[ir.Value]] = {}
        self.carried: dict[ir.Operation, list[ir.Value]] = defaultdict(list)

    def place(self, allocations: list[ir.Operation], may_use_stack: bool) -> None:
        ranges = {op: self._live_range(op) for op in allocations}
        pools = {op: pool for pool in self._pools(ranges) for site in pool.sites for op in site.carried}
        chosen: dict[ir.Operation, list[Val]] = {}
        placed = []
        for op, live in ranges.items():
            if op in pools and op not in chosen:
                chosen |= self._take_from_pool(pools[op])
            with ir.InsertionPoint(op), op.location:
                memory = self._on_stack(op) if may_use_stack and op not in self.aliases else None
                if memory is None:
                    slots = chosen.get(op) or [
                        emit.as_index(self._free_slot(live, _static_bytes(op))) for _ in range(self._slot_count(op))
                    ]
                    memory = self._in_slot(op, slots)
                placed.append((op, memory))
        for op, memory in placed:
            walk.replace(op, memory.value)

    def _live_range(self, allocation: ir.Operation) -> _LiveRange:
        times, uses = self.timeline.times, list(users_through_views(allocation.result, VIEWS, include_views=True))
        if not any(user.name.startswith("scf.") or user.name == "func.return" for user in uses):
            return _LiveRange(times[allocation], self.timeline.end([allocation, *uses], allocation.block))
        values = self.aliases[allocation] = may_become(allocation.result)
        in_loops = [
            op for op in (allocation, *walk.ancestors(allocation)) if op.parent and op.parent.name in walk.LOOPS
        ]
        blocks = {op.block for op in in_loops}
        self.carried[allocation] = [each for each in values if walk.producer(each) is None and each.owner in blocks]
        uses = [user for value in values for user in walk.users(value)]
        # A buffer that outlives one iteration must not share a slot with anything else in that loop.
        start = times[in_loops[-1].parent.operation if in_loops else allocation]
        is_returned = any(user.name == "func.return" for user in uses)
        return _LiveRange(start, math.inf if is_returned else self.timeline.end(uses, walk.body_of(self.function)))

    def _slot_count(self, allocation: ir.Operation) -> int:
        """With one more slot than there are carried buffers, at least one slot holds none of them."""
        return len(self.carried[allocation]) + 1

    def _pools(self, ranges: dict[ir.Operation, _LiveRange]) -> Iterator[_Pool]:
        """The pools of large buffers that need fewer slots than their members would on their own."""
        large = {op: values for op, values in self.aliases.items() if _static_bytes(op) > _SMALL_SLOT_BYTES}
        for members in find_pools(large) if len(large) > 1 else ():
            sites = find_sites({op: self.carried[op] for op in members}, large, self.timeline)
            changes: list[tuple[float, int]] = [(ranges[op].start, self._slot_count(op)) for op in members]
            changes += [(ranges[op].end + 0.5, -self._slot_count(op)) for op in members]
            count = max(site.candidates for site in sites)
            if count < max(itertools.accumulate(change for _, change in sorted(changes))):
                live = _LiveRange(min(ranges[op].start for op in members), max(ranges[op].end for op in members))
                yield _Pool(sites, count, live, max(map(_static_bytes, members)))

    def _take_from_pool(self, pool: _Pool) -> dict[ir.Operation, list[Val]]:
        """Emits each site's choice. Returns the slots of each allocation."""
        slots = [self._free_slot(pool.live, pool.bytes) for _ in range(pool.slot_count)]
        chosen: dict[ir.Operation, list[Val]] = {}
        with ir.InsertionPoint.at_block_begin(walk.body_of(self.function)), self.function.location:
            table = lowlevel.stack(2 * pool.slot_count)
        for site in pool.sites:
            with ir.InsertionPoint(site.op), site.op.location:
                free = iter(choose_slots(site, slots, table, self._address_of))
            self.carried |= site.carried
            chosen |= {op: list(itertools.islice(free, self._slot_count(op))) for op in site.carried}
        return chosen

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

    def _reserve(self, slot: Val, size: Val) -> Val:
        bytes_type = flat_type(emit.integer(8))
        emit.declare_once(self.module, RESERVE, [emit.index()] * 2, [bytes_type])
        return emit.call(RESERVE, [slot, size], [bytes_type])[0]

    def _address_of(self, slot: Val) -> Val:
        return buffer_address(self._reserve(slot, emit.as_index(0)))

    def _in_slot(self, allocation: ir.Operation, slots: list[Val]) -> Val:
        """Uses one of `slots` that holds no carried buffer, which is found at run time."""
        (slot, *spares), length = slots, Val(allocation.operands[0])
        addresses = [buffer_address(Val(buffer)) for buffer in self.carried[allocation]]
        for spare in spares:
            here = self._address_of(spare)
            is_free = here.ne(addresses[0])
            for address in addresses[1:]:
                is_free &= here.ne(address)
            slot = emit.select(is_free, spare, slot)
        # A length whose size in bytes would overflow must fail to allocate, not wrap.
        size = emit.op("arith.minui", [length, emit.as_index(2**59)]) * flat_element_bytes(allocation)
        return emit.op("memref.view", [self._reserve(slot, size), emit.as_index(0), length], allocation.result.type)
