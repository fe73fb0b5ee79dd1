"""A loop such as `x = x + dt * v` makes a new array in each turn. It could as well overwrite the old one."""

from dataclasses import dataclass, replace

from mlir import ir

from .aliasing import effects_of, is_buffer
from .base import Pass
from .loop_motion import move_out, only_if_entered, sources_in, turns_of, users_of_buffer
from .nests import expr as ex
from .nests import memories
from .nests.nest import Nest, Store, position
from .nests.reader import GENERIC, read_nest_on_buffers
from .nests.writer import write_nest
from .polynomial import product
from .walk import ancestors, body_of, find, functions, ops_in, producer, remove_unused, terminator_of

# Fewer turns would not make up for a copy of the first value.
_LEAST_TURNS = 4


@dataclass(frozen=True)
class UpdateInPlace(Pass):
    """Keep an array that a loop carries in one buffer, if each of its elements follows only from the same old one."""

    name = "sw-update-in-place"

    def run(self, module: ir.Module) -> None:
        for function in functions(module):
            loops = [loop for loop in find(function, ["scf.for", "scf.while"]) if _is_worth_a_look(loop)]
            for loop in loops:
                with ex.rewriting():
                    _Loop(loop).update_in_place()
            if loops:
                remove_unused(function)


def _is_worth_a_look(loop: ir.Operation) -> bool:
    if not any(map(is_buffer, loop.results)) or turns_of(loop) in range(_LEAST_TURNS):
        return False
    # A `while` of the program has all its work in the first region.
    return loop.name == "scf.for" or list(terminator_of(after := body_of(loop, 1)).operands) == list(after.arguments)


class _Loop:
    def __init__(self, loop: ir.Operation) -> None:
        self.loop, self.body, count = loop, body_of(loop), len(loop.results)
        self.first_operand = len(loop.operands) - count
        self.carried = list(
            zip(list(self.body.arguments)[-count:], list(terminator_of(self.body).operands)[-count:], strict=False)
        )
        self.nests: dict[ir.Operation, Nest] = {}
        for op in ops_in(self.body):
            if op.name == GENERIC:
                self.nests[op] = read_nest_on_buffers(op)
            elif not op.name.startswith("linalg.") and effects_of(op).stops:
                # A check may be what keeps the nests after it in bounds.
                break

    def update_in_place(self) -> None:
        plans = [(number, *found) for number, pair in enumerate(self.carried) if (found := self._plan(*pair))]
        is_spare = {number: self._is_spare(self.loop.operands[self.first_operand + number]) for number, *_ in plans}
        if not all(is_spare.values()):
            only_if_entered(self.loop)
        for number, copy, needed in plans:
            initial = self.loop.operands[self.first_operand + number]
            if not is_spare[number]:
                move_out(needed, self.body)
                with ir.InsertionPoint(self.loop):
                    source = memories.memory_of(initial)
                    write_nest(
                        replace(copy, stores=tuple(replace(s, value=ex.load(source, s.indices)) for s in copy.stores))
                    )
        for number, *_ in plans:
            old, new = self.carried[number]
            kept = self.loop.operands[self.first_operand + number] if is_spare[number] else new
            for value in {old, new, self.loop.results[number]} - {kept}:
                value.replace_all_uses_with(kept)
            self.loop.operands[self.first_operand + number] = kept

    def _plan(self, old: ir.Value, new: ir.Value) -> tuple[Nest, set[ir.Operation]] | None:
        """The stores that fill `new`, and the ops that allocate it and give their indices."""
        allocation = producer(new)
        if allocation is None or allocation.name != "memref.alloc" or allocation.block != self.body:
            return None
        readers, users = ([self._in_body(op) for op in users_of_buffer(buffer)] for buffer in (old, new))
        writer = next((op for op in ops_in(self.body) if op in users), None)
        if writer not in self.nests or not readers or not all(reader in self.nests for reader in readers):
            return None
        if any(writer.is_before_in_block(reader) for reader in readers if reader != writer):
            return None
        nest = self.nests[writer].flattened()
        stores = tuple(Store(s.memory, s.indices, s.value) for s in nest.stores if s.memory.value == new)
        is_whole = product(nest.extents) * len(stores) == ex.size_of(allocation.operands[0])
        if (
            nest.ordered
            or nest.reduced
            or not is_whole
            or sum(op.name.startswith("scf.") for op in users_of_buffer(new)) != 1
        ):
            return None
        positions, seen = {store.indices[0] for store in stores}, set()
        for reader in (self.nests[op] for op in readers):
            if reader.extents != nest.extents or any(place.payload.root.value == old for place in reader.places):
                return None
            seen |= {position(load) for load in reader.loads if load.payload.root.value == old}
        nodes = ex.nodes(map(ex.index, [*positions, *nest.extents]))
        if seen != positions or any(node.reads for node in nodes):
            return None
        needed = sources_in(
            self.body, [*allocation.operands, *(node.payload for node in nodes if node.name == "outer")]
        )
        return None if needed is None else (Nest(nest.extents, stores, nest.location), needed | {allocation})

    def _in_body(self, op: ir.Operation) -> ir.Operation:
        return next(each for each in (op, *ancestors(op)) if each.block == self.body)

    def _is_spare(self, initial: ir.Value) -> bool:
        """Whether it was made just for this loop."""
        allocation, block = producer(initial), self.loop.block
        if allocation is None or allocation.name != "memref.alloc" or allocation.block != block:
            return False
        users = users_of_buffer(initial)
        holders = (
            next(each for each in (op, *ancestors(op)) if each.block == block) for op in users if op != self.loop
        )
        is_handed_on_once = sum(op.name.startswith("scf.") for op in users) == 1
        return is_handed_on_once and all(op != self.loop and op.is_before_in_block(self.loop) for op in holders)
