"""Loop-invariant code motion for whole nests, such as the packing of a weight."""

from dataclasses import dataclass

from mlir import ir

from ..analysis.aliasing import Aliases, effects_of, root_of, users_through_views
from ..base import Pass
from ..nests import expr as ex
from ..nests.loop_motion import inputs_of, is_pure, move_out, only_if_entered, sources_in
from ..nests.nest import Nest
from ..nests.reader import GENERIC, read_nest_on_buffers
from ..walk import LOOPS, blocks_of, body_of, find, functions, ops_in, producer


@dataclass(frozen=True)
class Hoist(Pass):
    """Hoist a linalg op on buffers out of its loop, if no iteration changes what it reads or writes."""

    name = "sw-hoist"

    def run(self, module: ir.Module) -> None:
        for function in functions(module):
            for loop in find(function, LOOPS):
                if any(op.name == GENERIC for op in ops_in(body_of(loop))):
                    with ex.rewriting():
                        invariant = _Search(loop, Aliases(function)).invariant_ops()
                    if invariant:
                        only_if_entered(loop)
                        move_out(invariant, body_of(loop))


class _Search:
    def __init__(self, loop: ir.Operation, aliases: Aliases) -> None:
        self.block, self.aliases = body_of(loop), aliases
        self.effects = {op: effects_of(op) for block in blocks_of(loop) for op in ops_in(block)}
        self.found: set[ir.Operation] = set()

    def invariant_ops(self) -> set[ir.Operation]:
        is_after_check = False
        for op in ops_in(self.block):
            if op.name == GENERIC:
                nest = read_nest_on_buffers(op)
                if (not is_after_check or _needs_no_check(nest)) and self._is_invariant(nest):
                    needed = sources_in(self.block, inputs_of(nest.ops), self._is_movable)
                    self.found |= set() if needed is None else needed | set(nest.ops)
            is_after_check |= self.effects[op].stops
        return self.found

    def _is_invariant(self, nest: Nest) -> bool:
        written, read = ({access.payload.root.value for access in each} for each in (nest.places, nest.loads))
        if nest.ordered or written & read or not all(map(self._is_local_to_iteration, written)):
            return False
        others = (each for op, each in self.effects.items() if op not in self.found and op not in nest.ops)
        return not any(self.aliases.may_alias(a, b) for each in others for a in each.writes for b in read | written)

    def _is_local_to_iteration(self, buffer: ir.Value) -> bool:
        op = producer(buffer)
        is_local = op is not None and op.name == "memref.alloc" and op.block == self.block
        return is_local and not any(user.name.startswith("scf.") for user in users_through_views(buffer))

    def _is_movable(self, op: ir.Operation) -> bool:
        if op.name == "memref.load":
            is_first = all(ex.size_of(index) == 0 for index in list(op.operands)[1:])
            return is_first and producer(root_of(op.operands[0])) in self.found
        return is_pure(op) or op.name == "memref.alloc"


def _needs_no_check(nest: Nest) -> bool:
    """Whether the nest only reads whole arrays, so that it stays in bounds even if a check before it would fail."""
    spanned = 0
    for load in nest.loads:
        loops = list(map(ex.dim_number, load.sizes))
        if None in loops or load.payload.shape != tuple(nest.extents[k] for k in loops if k is not None):
            return False
        spanned |= load.dims
    return spanned == (1 << nest.rank) - 1
