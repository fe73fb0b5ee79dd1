"""Lets loops in a row take their buffers from one pool of slots.

A loop that does not run passes on the buffer that it was given, so any earlier loop's buffer may still be live at the
last one. Few are live at once, though. So each loop compares addresses at run time, and takes slots that hold none.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass

from mlir import ir

from .. import emit, walk
from ..analysis.aliasing import root_of
from ..emit import Val
from ..lowlevel import at, load, store, word
from ..nests import expr as ex
from ..nests.memories import flat_element_bytes
from .liveness import Timeline


@dataclass(frozen=True)
class Site:
    """Before `op`, a loop or a lone allocation, its allocations take slots that hold none of the `live` buffers.

    `carried` gives, for each allocation, the loop's carried buffers that may be its earlier results.
    """

    op: ir.Operation
    carried: dict[ir.Operation, list[ir.Value]]
    live: list[ir.Value]

    @property
    def taken(self) -> int:
        return sum(1 + len(each) for each in self.carried.values())

    @property
    def candidates(self) -> int:
        """Among this many slots, enough are free."""
        return self.taken + len(self.live)


def find_pools(aliases: Mapping[ir.Operation, list[ir.Value]]) -> list[list[ir.Operation]]:
    """Groups the allocations that have the same size or may become the same value. `aliases` lists those values."""
    pools = {op: [op] for op in aliases}
    first: dict[Hashable, ir.Operation] = {}
    with ex.rewriting():
        for op, values in aliases.items():
            for key in (ex.size_of(op.operands[0]) * flat_element_bytes(op), *values):
                own, other = pools[op], pools[first.setdefault(key, op)]
                if own is not other:
                    other += own
                    pools.update(dict.fromkeys(own, other))
    return list({id(pool): pool for pool in pools.values()}.values())


def find_sites(
    carried: Mapping[ir.Operation, list[ir.Value]], aliases: Mapping[ir.Operation, list[ir.Value]], timeline: Timeline
) -> list[Site]:
    """The sites of a pool, whose allocations are the keys of `carried`. No site lies inside another."""
    loops = {op: [each for each in walk.ancestors(op) if each.name in walk.LOOPS] for op in carried}
    outer = {loop for around in loops.values() for loop in around[1:]}
    members: dict[ir.Operation, dict[ir.Operation, list[ir.Value]]] = defaultdict(dict)
    for op, around in loops.items():
        site = around[0] if around and around[0] not in outer else op
        members[site][op] = [value for value in carried[op] if value.owner.owner.operation == site]
    values = dict.fromkeys(value for op in carried for value in aliases[op])
    times = {value: timeline.live_times(value) for value in values if root_of(value) == value}
    return [
        Site(site, own, [value for value, live in times.items() if timeline.times[site] in live])
        for site, own in members.items()
    ]


def choose_slots(site: Site, slots: Sequence[int], table: Val, address_of: Callable[[Val], Val]) -> list[Val]:
    """Emits the search among `slots`. `table` has room for twice as many words, and `address_of` takes a slot."""
    held = at(table, site.candidates)
    for number, slot in enumerate(slots[: site.candidates]):
        store(slot, table, number)
    for number, buffer in enumerate(site.live):
        store(buffer_address(Val(buffer)), held, number)

    def keep_if_free(number: Val, count: Val) -> list[Val]:
        slot = load(table, number)
        address = word(address_of(emit.as_index(slot)))
        (is_free,) = emit.for_loop(
            0, len(site.live), 1, [emit.const(emit.integer(1), 1)], lambda k, free: [free & load(held, k).ne(address)]
        )
        store(slot, table, count)
        return [emit.select(is_free, count + 1, count)]

    if site.live:
        emit.for_loop(0, site.candidates, 1, [word(0)], keep_if_free)
    return [emit.as_index(load(table, number)) for number in range(site.taken)]


def buffer_address(buffer: Val) -> Val:
    return emit.op("memref.extract_aligned_pointer_as_index", [buffer], emit.index())
