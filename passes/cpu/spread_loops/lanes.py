"""How a loop runs with one iteration in each lane: which values differ by lane, and what must run lane by lane."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from mlir import ir

from ...analysis.aliasing import Aliases
from ...analysis.polynomial import Size, atoms, split, terms
from ...nests import expr as ex
from ...nests.expr import Expr
from . import tree
from .carried_values import Reduction
from .ranges import Proof

_STRIDE_PRESERVING_OPS = ("arith.select", "arith.minsi", "arith.maxsi", "arith.remsi")


@dataclass(eq=False)
class LanePlan:
    """How one loop runs across `count` lanes. The variables in `varying` differ by lane, and take `registers` each.

    All lanes run `body` together. Then each in turn runs `tail`, which defines or carries the `serial` variables. One
    proof from each list in `proofs` must hold, and the iteration at each of `cuts` must run alone. If `keeps_order` is
    set, iterations may depend on each other, so the vectors must run in order.
    """

    loop: tree.For
    kinds: dict[tree.Carried, Reduction | None]
    varying: int
    body: Sequence[tree.Statement]
    tail: Sequence[tree.Statement] = ()
    serial: int = 0
    count: int = 1
    registers: int = 1
    proofs: Sequence[Sequence[Proof]] = ()
    cuts: Sequence[Size] = ()
    keeps_order: bool = False
    # The accesses of the tail whose element stays in a register through the loop.
    held: Sequence[tree.Access] = ()

    def varies(self, *exprs: Expr) -> bool:
        return bool(tree.mask_of(exprs) & self.varying)

    def diverges(self, loop: tree.Loop) -> bool:
        """Whether some lanes may leave this inner loop before others."""
        return self.varies(*tree.controls(loop))  # type: ignore[arg-type]

    def tail_inputs(self, nexts: Sequence[Expr]) -> list[Expr]:
        """The values that the tail and the recurrences' `nexts` take from the vector body or from outside the loop."""
        found = ex.nodes([*tree.operands(self.tail), *nexts], lambda node: bool(node.dims & self.serial))
        return [node for node in found if not node.dims & self.serial]

    def stride(self, index: Size) -> Size | None:
        """The distance from one lane's index to the next, if they are evenly spaced."""
        factor, rest = split(index, self.loop.index)
        return None if ex.dims_of(factor, rest) & self.varying else factor * ex.as_size(self.loop.step)

    def is_mostly_contiguous(self, index: Size) -> bool:
        """Whether the lanes are contiguous except at an edge, where the index wraps around or is clamped."""
        varying = [atom for atom in atoms(index) if self.varies(atom)]
        if len(varying) != 1 or split(index, varying[0])[0] != 1:
            return False
        (atom,) = varying
        if atom.name not in _STRIDE_PRESERVING_OPS:
            inner = (each for each in tree.walk(self.loop.body) if isinstance(each, tree.For))
            starts = (each.start for each in inner if each.index is atom and not self.varies(each.step))
            is_own = atom is self.loop.index and ex.as_size(self.loop.step) == 1
            return is_own or any(self.is_mostly_contiguous(ex.as_size(start)) for start in starts)
        cases = atom.args[1:] if atom.name == "arith.select" else atom.args
        return any(self.is_mostly_contiguous(ex.as_size(case)) for case in cases)


def shares_its_index(loop: tree.For, outer: tree.For, varying: int) -> bool:
    """Whether all lanes can step through an inner loop together, each joining at its own start."""
    if loop.step.dims & varying:
        return False
    factor, rest = split(ex.as_size(loop.start), outer.index)
    is_near = factor in (1, -1) and not ex.dims_of(rest) & varying and not loop.stop.dims & varying
    return not loop.start.dims & varying or (is_near and ex.as_size(loop.step) == 1)


def find_lanes(loop: tree.For, kinds: dict[tree.Carried, Reduction | None]) -> LanePlan:
    edges, counted = [], []
    for each in tree.walk(loop.body):
        handed = tree.flows(each)
        edges += [(value.dims, variable.dims) for variable, value in handed]
        control = tree.mask_of(tree.controls(each))
        if isinstance(each, tree.Load):
            edges.append((control, each.result.dims))
        elif isinstance(each, tree.While):
            edges.append((control, tree.mask_of(each.exits)))
        elif isinstance(each, tree.Branch):
            edges.append((control, tree.mask_of(merge.result for merge in each.merges)))
        elif isinstance(each, tree.For):
            edges.append((control, tree.mask_of(variable for variable, _ in handed)))
            counted.append(each)
    varying = loop.index.dims | tree.mask_of(
        each.variable for each, reduction in kinds.items() if reduction is not None
    )
    while True:
        varying = tree.reached(varying, edges)
        own = tree.mask_of(each.index for each in counted if not shares_its_index(each, loop, varying))
        if not own & ~varying:
            return LanePlan(loop, kinds, varying, loop.body)
        varying |= own


def kept_in_registers(loop: tree.Loop, lanes: LanePlan, aliases: Aliases) -> list[tree.Access]:
    """Accesses to an element that stays the same through an inner loop, and that nothing else there can write."""
    inside = tree.accesses(loop.body)
    stores = [each for each in inside if isinstance(each, tree.Store)]

    def is_kept(access: tree.Access) -> bool:
        variables = ex.dims_of(access.index)
        if variables & loop.variables or not variables & lanes.varying:
            return False
        if not any(aliases.may_alias(access.buffer, store.buffer) for store in stores):
            return lanes.stride(access.index) != 1
        rivals = (each for each in inside if aliases.may_alias(access.buffer, each.buffer))
        return all(each.buffer == access.buffer and set(terms(each.index - access.index)) <= {()} for each in rivals)

    return list(filter(is_kept, inside))


def split_off_tail(lanes: LanePlan, in_order: Iterable[ir.Value], aliases: Aliases) -> LanePlan:
    """The tail gets the accesses to the buffers `in_order`, the recurrences, and all that depends on either.

    A histogram of distances, for example, takes its square roots in vectors and updates its counts in order.
    """
    loop, kinds, buffers = lanes.loop, dict(lanes.kinds), set(in_order)
    stores = [each for each in tree.accesses(loop.body) if isinstance(each, tree.Store)]
    uses = {each: tree.mask_of(tree.operands([each])) for each in loop.body if not isinstance(each, tree.Compute)}
    tail: set[tree.Statement] = set()
    serial, used, before = 0, 0, (-1, -1)
    while before != (serial, len(tail)):
        before = serial, len(tail)
        for carried, reduction in kinds.items():
            if reduction is None or carried.next.dims & serial or carried.variable.dims & used:
                kinds[carried], serial = None, serial | carried.variable.dims
        for statement in (each for each in uses if each not in tail):
            touched = {each.buffer for each in tree.accesses([statement])}
            if uses[statement] & serial or any(aliases.may_alias(a, b) for a in touched for b in buffers):
                tail.add(statement)
                serial, used = serial | _defines(statement), used | uses[statement]
                # Within an iteration, the accesses to a written buffer keep their order.
                buffers.update(a for a in touched if any(aliases.may_alias(a, each.buffer) for each in stores))
    ahead: list[tree.Statement] = []
    for each in loop.body:
        if each in tail or isinstance(each, tree.Compute):
            ahead += [inner for inner in tree.walk([each]) if _is_free(inner, serial)]
        else:
            ahead.append(each)
    behind = [
        each for each in loop.body if each in tail or (isinstance(each, tree.Compute) and each.value.dims & serial)
    ]
    return replace(lanes, kinds=kinds, body=ahead, tail=behind, serial=serial)


def _is_free(statement: tree.Statement, serial: int) -> bool:
    return isinstance(statement, tree.Compute) and not statement.value.dims & serial


def _defines(statement: tree.Statement) -> int:
    mask = 0
    for each in tree.walk([statement]):
        mask |= tree.mask_of(variable for variable, _ in tree.flows(each))
        mask |= (
            each.result.dims if isinstance(each, tree.Load) else each.variables if isinstance(each, tree.Loop) else 0
        )
    return mask
