"""Dependence tests: whether one iteration of a loop can access an element that another writes."""

import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from mlir import ir

from ...analysis.aliasing import Aliases
from ...analysis.polynomial import Size, atoms, divide, split
from ...nests import expr as ex
from . import tree
from .lanes import LanePlan
from .ranges import Proof, Unproved, typical
from .tree import Access

_MAX_ACCESS_PAIRS = 600
_MAX_CUTS = 3
# Accesses with a stride up to this cannot wrap around the address space.
_SMALL_STRIDE = 1 << 24


def independence(loop: tree.For, aliases: Aliases) -> list[list[Proof]] | None:
    """Proofs that the iterations are independent; one from each list must hold. None if that is unlikely."""
    found = []
    for pair in _pairs(loop, loop.body, aliases):
        if not any(proof.is_likely for proof in pair.proofs()):
            return None
        found.append(pair.proofs())
    return found


def safe_lanes(lanes: LanePlan, aliases: Aliases) -> tuple[LanePlan, set[ir.Value]]:
    """Adds the proofs and cuts that make it legal to vectorise, and returns the buffers for which none were found.

    Dependent iterations can still share a vector if each element is accessed in the original order. The plan is legal
    only if the set of buffers is empty.
    """
    proofs, keeps_order = [], bool(lanes.tail)
    cuts: dict[Size, None] = {}
    unsafe: set[ir.Value] = set()
    repeated = {each for inner in tree.walk(lanes.body) if isinstance(inner, tree.Loop) for each in tree.walk([inner])}
    for pair in (pair for pair in _pairs(lanes.loop, lanes.body, aliases) if pair.first.buffer not in unsafe):
        ways = pair.proofs()
        if not ways or ways[0].required:
            if (cut := pair.conflicting_iteration()) is not None and len({*cuts, cut}) <= _MAX_CUTS:
                cuts[cut] = None
                continue
            if repeated.isdisjoint([pair.first, pair.second]):
                in_order = _best(pair.proofs_of_order(lanes.count))
                ways, keeps_order = _best([*in_order, *ways]), keeps_order or bool(in_order)
        if not any(proof.is_likely for proof in ways):
            unsafe.add(pair.first.buffer)
        proofs.append(ways)
    return replace(lanes, proofs=proofs, cuts=list(cuts), keeps_order=keeps_order or bool(cuts)), unsafe


def with_held_elements(lanes: LanePlan, aliases: Aliases) -> LanePlan:
    """Keeps in a register each element that every iteration's tail updates, such as `force[i]` beside `force[j]`."""
    loop, inside, held, proofs = lanes.loop, tree.accesses(lanes.tail), [], list(lanes.proofs)
    fixed = [each for each in inside if not ex.dims_of(each.index) & loop.variables]
    for store in {(each.buffer, each.index): each for each in fixed if isinstance(each, tree.Store)}.values():
        rivals = (each for each in inside if aliases.may_alias(store.buffer, each.buffer))
        others = [each for each in rivals if each.buffer != store.buffer or atoms(each.index - store.index)]
        ways = [_Pair(loop, store, other, {}).proofs() for other in others]
        if all(any(proof.is_likely for proof in each) for each in ways):
            held += [each for each in fixed if (each.buffer, each.index) == (store.buffer, store.index)]
            proofs += ways
    return replace(lanes, held=held, proofs=proofs)


def _pairs(loop: tree.For, body: Sequence[tree.Statement], aliases: Aliases) -> Iterator["_Pair"]:
    """The pairs of accesses that may alias and include a store, each in program order."""
    private = {each.buffer for each in tree.walk(body) if isinstance(each, tree.Allocation)}
    inside = [each for each in tree.accesses(body) if each.buffer not in private]
    known: dict[Hashable, list[Proof]] = {}
    for number, first in enumerate(inside):
        for second in inside[number:]:
            writes = isinstance(first, tree.Store) or isinstance(second, tree.Store)
            if writes and aliases.may_alias(first.buffer, second.buffer):
                yield _Pair(loop, first, second, known)


def _best(proofs: Iterable[Proof | None]) -> list[Proof]:
    """The first proof that needs no run-time guard, or else all that succeeded."""
    found = []
    for proof in filter(None, proofs):
        if not proof.required:
            return [proof]
        found.append(proof)
    return found


@dataclass
class _Pair:
    loop: tree.For
    first: Access
    second: Access
    known: dict[Hashable, list[Proof]]

    def proofs(self) -> list[Proof]:
        """Alternative proofs that no two iterations access the same element through this pair."""
        if self.first.buffer != self.second.buffer or len(self.known) > _MAX_ACCESS_PAIRS:
            return []
        a, b = self.first.index, self.second.index
        if (key := (a, b, id(self.first.scope.ranges), id(self.second.scope.ranges))) not in self.known:
            arguments: list[Callable[[Proof], None]] = [
                functools.partial(self._in_own_rows, a, b),
                functools.partial(self._in_own_columns, a, b),
                functools.partial(self._in_disjoint_ranges, True),
                functools.partial(self._in_disjoint_ranges, False),
            ]
            self.known[key] = _best(map(Proof.attempt, arguments[: 2 if a == b else None]))
        return self.known[key]

    def _affine_forms(self) -> list[tuple[int, Size]]:
        """The stride and offset of both accesses, if both index one buffer affinely with a constant stride."""
        lines = [split(access.index, self.loop.index) for access in (self.first, self.second)]
        is_simple = all(isinstance(k, int) and not ex.dims_of(rest) & self.loop.variables for k, rest in lines)
        return lines if is_simple and self.first.buffer == self.second.buffer else []  # type: ignore[return-value]

    def conflicting_iteration(self) -> Size | None:
        """The index of the single iteration that writes an element that all iterations read, if there is one."""
        if not (lines := self._affine_forms()) or ex.as_size(self.loop.step) != 1:
            return None
        for read, (fixed, place), (stride, offset) in zip((self.first, self.second), lines, lines[::-1], strict=True):
            if isinstance(read, tree.Load) and fixed == 0 and stride in (1, -1):
                return (place - offset) * stride
        return None

    def proofs_of_order(self, count: int) -> list[Proof | None]:
        """Proofs that the first access reaches each element no later than the second, or else a whole vector later."""
        lines, step = self._affine_forms(), ex.as_size(self.loop.step)
        if not lines or not isinstance(step, int) or not 0 < abs(lines[0][0]) < _SMALL_STRIDE:
            return []
        (stride, first), (other, second) = lines
        lead = first - second if stride > 0 else second - first

        def prove(claim: Size, proof: Proof) -> None:
            proof.require(claim, self.loop.scope)
            proof.ends(lead, self.loop.scope)

        claims = [lead, -lead - count * abs(stride) * step] if stride == other else []
        return [Proof.attempt(functools.partial(prove, claim)) for claim in claims]

    def _differences(self, a: Size, b: Size, proof: Proof) -> tuple[Size, Size]:
        """The minimum and maximum of `a - b`, where `a` and `b` may come from different iterations."""
        ends = [
            [proof.bound(size, upper, access.scope, self.loop.variables) for upper in (False, True)]
            for size, access in ((a, self.first), (b, self.second))
        ]
        return ends[0][0] - ends[1][1], ends[0][1] - ends[1][0]

    def _stay_within(self, a: Size, b: Size, distance: Size, proof: Proof) -> None:
        least, greatest = self._differences(a, b, proof)
        proof.require(distance - 1 - greatest, self.loop.scope)
        proof.require(distance - 1 + least, self.loop.scope)

    def _in_own_rows(self, a: Size, b: Size, proof: Proof) -> None:
        """Proves that both advance by the same stride per iteration, and differ by less than that stride."""
        loop = self.loop
        (stride, a), (other, b) = split(a, loop.index), split(b, loop.index)
        if stride != other or ex.dims_of(stride) & loop.variables:
            raise Unproved
        step = stride * ex.as_size(loop.step)
        if not isinstance(step, int) or abs(step) > _SMALL_STRIDE:
            proof.ends(stride * loop.span, loop.scope)
            proof.ends(step, loop.scope)
        least, greatest = self._differences(a, b, proof)
        # Interleaved accesses, such as the red and black cells of a row, never meet and need no further proof.
        if not (isinstance(step, int) and isinstance(least, int) and least == greatest and step and least % step):
            self._stay_within(a, b, step if proof.rises(step, loop.scope) else -step, proof)

    def _in_own_columns(self, a: Size, b: Size, proof: Proof) -> None:
        """Proves that both indices, modulo some row length, stay within one row and differ between iterations."""
        inner = self.loop.variables & ~self.loop.index.dims
        lengths = [split(size, atom)[0] for size in (a, b) for atom in atoms(size) if atom.dims & inner]
        lengths = [each for each in lengths if each not in (1, -1) and not ex.dims_of(each) & self.loop.variables]
        if not lengths:
            raise Unproved
        proof.ends(a, self.first.scope)
        proof.ends(b, self.second.scope)
        length = max(lengths, key=lambda each: abs(typical(each)))
        columns = divide(a, length)[1], divide(b, length)[1]
        if columns == (a, b):
            raise Unproved
        self._stay_within(*columns, length if proof.rises(length, self.loop.scope) else -length, proof)
        rows = Proof.attempt(functools.partial(self._in_own_rows, *columns))
        (self._in_own_rows if rows is not None and rows.is_likely else self._in_own_columns)(*columns, proof)

    def _in_disjoint_ranges(self, is_first_higher: bool, proof: Proof) -> None:
        """Proves that every element of one access lies before every element of the other."""
        least, greatest = self._differences(self.first.index, self.second.index, proof)
        proof.require((least if is_first_higher else -greatest) - 1, self.loop.scope)
        proof.ends(greatest if is_first_higher else least, self.loop.scope)
