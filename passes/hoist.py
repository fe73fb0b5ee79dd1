"""Moves out of a loop the nests that would compute the same in every turn, such as the packing of a weight."""

from dataclasses import dataclass

from mlir import ir

from . import emit
from .aliasing import Aliases, effects_of, root_of
from .base import Pass
from .emit import Val
from .nests import expr as ex
from .nests.memories import CAST
from .nests.nest import Nest
from .nests.reader import GENERIC, read_nest_on_buffers
from .walk import blocks_of, body_of, find, functions, nested_ops, ops_in, producer, users

_MOVABLE = ("arith.", "math.", "memref.alloc", CAST)
_DEEPEST_MOVED = 32


@dataclass(frozen=True)
class Hoist(Pass):
    """Run a linalg op on buffers once, before its loop, if no turn changes what it reads or writes."""

    name = "sw-hoist"

    def run(self, module: ir.Module) -> None:
        for function in functions(module):
            for loop in find(function, ["scf.for", "scf.while"]):
                if any(op.name == GENERIC for op in ops_in(body_of(loop))):
                    with ex.rewriting():
                        invariant = _Search(loop, Aliases(function)).invariant_ops()
                    _move_out(invariant, loop)


class _Search:
    def __init__(self, loop: ir.Operation, aliases: Aliases) -> None:
        self.block, self.aliases = body_of(loop), aliases
        self.effects = {op: effects_of(op) for block in blocks_of(loop) for op in ops_in(block)}
        self.found: set[ir.Operation] = set()

    def invariant_ops(self) -> list[ir.Operation]:
        is_after_check = False
        for op in ops_in(self.block):
            if op.name == GENERIC:
                nest = read_nest_on_buffers(op)
                if (not is_after_check or _needs_no_check(nest)) and self._is_invariant(nest):
                    needed = set(nest.ops)
                    if all(self._gather_inputs(each, needed, _DEEPEST_MOVED) for each in nest.ops):
                        self.found |= needed
            is_after_check |= self.effects[op].stops
        return [op for op in ops_in(self.block) if op in self.found]

    def _is_invariant(self, nest: Nest) -> bool:
        written, read = ({access.payload.root.value for access in each} for each in (nest.places, nest.loads))
        if nest.ordered or written & read or not all(map(self._is_made_for_one_turn, written)):
            return False
        others = (each for op, each in self.effects.items() if op not in self.found and op not in nest.ops)
        return not any(self.aliases.may_alias(a, b) for each in others for a in each.writes for b in read | written)

    def _is_made_for_one_turn(self, buffer: ir.Value) -> bool:
        op = producer(buffer)
        return op is not None and op.name == "memref.alloc" and op.block == self.block and not is_handed_on(buffer)

    def _gather_inputs(self, op: ir.Operation, needed: set[ir.Operation], depth: int) -> bool:
        """Add the ops of the loop that `op` depends on to `needed`, if they can all be moved."""
        for value in (value for inner in nested_ops(op) for value in inner.operands):
            source = producer(value)
            if (value.owner if source is None else source.block) != self.block or source in needed | self.found:
                continue
            if source is None or not depth or not self._is_movable(source):
                return False
            needed.add(source)
            if not self._gather_inputs(source, needed, depth - 1):
                return False
        return True

    def _is_movable(self, op: ir.Operation) -> bool:
        if op.name == "memref.load":
            is_first = all(ex.size_of(index) == 0 for index in list(op.operands)[1:])
            return is_first and producer(root_of(op.operands[0])) in self.found
        return op.name.startswith(_MOVABLE)


def is_handed_on(buffer: ir.Value) -> bool:
    return any(
        is_handed_on(user.result) if user.name == CAST else user.name.startswith("scf.") for user in users(buffer)
    )


def _needs_no_check(nest: Nest) -> bool:
    """Whether it only runs over whole arrays, so that it would be safe even where a check before it fails."""
    spanned = 0
    for load in nest.loads:
        loops = list(map(ex.dim_number, load.sizes))
        if None in loops or load.payload.shape != tuple(nest.extents[k] for k in loops if k is not None):
            return False
        spanned |= load.dims
    return spanned == (1 << nest.rank) - 1


def _move_out(ops: list[ir.Operation], loop: ir.Operation) -> None:
    if ops and loop.name == "scf.for":
        _only_if_entered(loop)
    for op in ops:
        op.move_before(loop)


def _only_if_entered(loop: ir.Operation) -> None:
    start, stop, _, *initial = map(Val, loop.operands)
    bounds = [producer(bound.value) for bound in (start, stop)]
    known = [op.attributes["value"].value for op in bounds if op is not None and op.name == "arith.constant"]
    if len(known) == 2 and known[0] < known[1]:
        return
    with ir.InsertionPoint(loop), loop.location:
        branch = emit.create("scf.if", [start < stop], [value.type for value in initial], regions=2)
        for old, new in zip(loop.results, branch.results, strict=True):
            old.replace_all_uses_with(new)
        for region, values in enumerate((list(loop.results), initial)):
            with ir.InsertionPoint(emit.new_block(branch, region)):
                end = emit.create("scf.yield", values)
            if region == 0:
                loop.move_before(end)
