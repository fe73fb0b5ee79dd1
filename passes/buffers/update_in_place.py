"""Makes a loop such as `x = x + dt * v` overwrite `x`, instead of allocating a new array in each iteration."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from mlir import ir

from ..analysis.aliasing import Aliases, effects_of, is_buffer, users_through_views
from ..analysis.polynomial import product
from ..base import Pass
from ..nests import expr as ex
from ..nests import memories
from ..nests.loop_motion import move_out, only_if_entered, sources_in, trip_count_of
from ..nests.nest import Nest, position
from ..nests.reader import GENERIC, read_nest_on_buffers
from ..nests.writer import write_nest
from ..walk import LOOPS, body_of, find, functions, holder_in, ops_in, producer, remove_unused, terminator_of

# Fewer iterations would not make up for copying the initial value.
_MIN_ITERATIONS = 4


@dataclass(frozen=True)
class UpdateInPlace(Pass):
    """Keep a loop-carried array in one buffer, if each new element reads the old array only at the same index."""

    name = "sw-update-in-place"

    def run(self, module: ir.Module) -> None:
        for function in functions(module):
            loops = [loop for loop in find(function, LOOPS) if _is_candidate(loop)]
            for loop in loops:
                with ex.rewriting():
                    _Loop(loop, Aliases(function)).update_in_place()
            if loops:
                remove_unused(function)


def _is_candidate(loop: ir.Operation) -> bool:
    if not any(map(is_buffer, loop.results)) or trip_count_of(loop) in range(_MIN_ITERATIONS):
        return False
    # A `while` loop from the user's code has all its work in the first region.
    return loop.name == "scf.for" or list(terminator_of(after := body_of(loop, 1)).operands) == list(after.arguments)


class _Update(NamedTuple):
    """Carried buffer `number` is `old` when an iteration begins, and `filling` computes all of `new` from it."""

    number: int
    old: ir.Value
    new: ir.Value
    filling: Nest
    # The ops in the loop that allocate `new` and compute the indices.
    preparation: set[ir.Operation]


class _Loop:
    def __init__(self, loop: ir.Operation, aliases: Aliases) -> None:
        self.loop, self.body, self.aliases = loop, body_of(loop), aliases
        self.written = effects_of(loop).writes
        self.nests: dict[ir.Operation, Nest] = {}
        for op in ops_in(self.body):
            if op.name == GENERIC:
                self.nests[op] = read_nest_on_buffers(op)
            elif not op.name.startswith("linalg.") and effects_of(op).stops:
                # A check may be what keeps the nests after it in bounds.
                break

    def update_in_place(self) -> None:
        # Counted from the end, a carried value has the same number among operands, block arguments and results.
        updates = [found for number in range(-len(self.loop.results), 0) if (found := self._update(number))]
        copied = [update for update in updates if not self._can_overwrite(self.loop.operands[update.number])]
        if copied:
            only_if_entered(self.loop)
        for update in copied:
            self._start_from_a_copy(update)
        for update in updates:
            kept = self.loop.operands[update.number]
            for value in {update.old, update.new, self.loop.results[update.number]} - {kept}:
                value.replace_all_uses_with(kept)

    def _start_from_a_copy(self, update: _Update) -> None:
        move_out(update.preparation, self.body)
        source = memories.memory_of(self.loop.operands[update.number])
        copies = tuple(replace(store, value=ex.load(source, store.indices)) for store in update.filling.stores)
        with ir.InsertionPoint(self.loop):
            write_nest(replace(update.filling, stores=copies))
        self.loop.operands[len(self.loop.operands) + update.number] = update.new

    def _update(self, number: int) -> _Update | None:
        old, new = self.body.arguments[number], terminator_of(self.body).operands[number]
        allocation = producer(new)
        if allocation is None or allocation.name != "memref.alloc" or allocation.block != self.body:
            return None
        # In the first iteration `old` may alias an array that the loop writes, and a copy would miss those writes.
        if any(self.aliases.may_alias(old, buffer) for buffer in self.written):
            return None
        readers, users = ([holder_in(op, self.body) for op in users_through_views(buffer)] for buffer in (old, new))
        writer = next(op for op in ops_in(self.body) if op in users)
        if not _has_one_scf_use(new) or not all(op in self.nests for op in (writer, *readers)):
            return None
        if any(writer.is_before_in_block(reader) for reader in readers if reader != writer):
            return None
        nest = self.nests[writer].flattened()
        filling = replace(nest, stores=tuple(store for store in nest.stores if store.memory.value == new))
        is_whole = product(nest.extents) * len(filling.stores) == ex.size_of(allocation.operands[0])
        if nest.ordered or nest.reduced or not is_whole or not self._read_only_where_filled(readers, old, filling):
            return None
        nodes = ex.nodes(map(ex.index, [*map(position, filling.places), *nest.extents]))
        inputs = [*allocation.operands, *(node.payload for node in nodes if node.name == "outer")]
        if any(node.reads for node in nodes) or (preparation := sources_in(self.body, inputs)) is None:
            return None
        return _Update(number, old, new, filling, preparation | {allocation})

    def _read_only_where_filled(self, readers: list[ir.Operation], old: ir.Value, filling: Nest) -> bool:
        nests = [self.nests[op] for op in readers]
        if any(nest.extents != filling.extents for nest in nests):
            return False
        read = {position(load) for nest in nests for load in nest.loads if load.payload.root.value == old}
        return read == set(map(position, filling.places))

    def _can_overwrite(self, initial: ir.Value) -> bool:
        """Whether the initial buffer is a local allocation that only this loop still needs."""
        allocation, block = producer(initial), self.loop.block
        if allocation is None or allocation.name != "memref.alloc" or allocation.block != block:
            return False
        others = (holder_in(op, block) for op in users_through_views(initial) if op != self.loop)
        return _has_one_scf_use(initial) and all(op != self.loop and op.is_before_in_block(self.loop) for op in others)


def _has_one_scf_use(buffer: ir.Value) -> bool:
    return sum(op.name.startswith("scf.") for op in users_through_views(buffer)) == 1
