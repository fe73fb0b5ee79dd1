"""Recognises attention, whose matrix of scores never needs to be stored.

The pattern is a matmul (`scores`), any nests over its elements or rows, then a matmul (`mix`) that sums along its rows.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from mlir import ir

from ...analysis.aliasing import Aliases, effects_of
from ...nests import expr as ex
from ...nests.dependence import effects_of_nest, may_touch
from ...nests.expr import Expr, Rewriter
from ...nests.nest import Nest, Store, linear_strides, position
from .matmul import find_epilogue, is_private, result_stores
from .matmul_matching import Matmul, find_matmul

# Beyond this depth, computing a score again costs more than loading it.
_MAX_SCORE_DEPTH = 256
_MAX_STAGES = 6
_MAX_EXPRESSION_NODES = 150
_LOOKAHEAD_OPS = 600


@dataclass(frozen=True)
class Attention:
    """A matched chain. All its expressions use the loops of `scores`, and one more loop for the columns of `mix`.

    Each of the `stages` stores one value per row, with or without a reduction. `outputs` store the result of `mix`.
    """

    scores: Matmul
    stages: Sequence[Nest]
    mix: Matmul
    outputs: Sequence[Store]
    ops: Sequence[ir.Operation]


def find_attention(
    scores: Matmul, later: Sequence[ir.Operation], nests: Mapping[ir.Operation, Nest], aliases: Aliases
) -> Attention | None:
    depth = scores.nest.extents[scores.depth]
    if not scores.left.is_float or (isinstance(depth, int) and depth > _MAX_SCORE_DEPTH):
        return None
    return _Chain(scores, later[:_LOOKAHEAD_OPS], nests, aliases).follow()


class _Chain:
    def __init__(
        self, scores: Matmul, later: Sequence[ir.Operation], nests: Mapping[ir.Operation, Nest], aliases: Aliases
    ) -> None:
        self.later, self.nests, self.aliases = later, nests, aliases
        self.extents = scores.nest.extents
        only_once = ex.binding({k: 0 for k, extent in enumerate(self.extents) if extent == 1})
        self.scores = replace(scores, nest=scores.nest.rewritten(only_once))
        self.row_loops = {k for k in (*scores.batch, scores.row) if self.extents[k] != 1}
        self.effects, self.ops = effects_of_nest(scores.nest), list(scores.nest.ops)
        self.read, self.written = list(self.scores.nest.loads), list(self.scores.nest.places)
        self.stages: list[Nest] = []
        # Maps each element that is computed from a score, and is no longer stored, to its expression.
        self.inlined: dict[Expr, Expr] = {}

    def _depends(self, op: ir.Operation) -> bool:
        return op.name != "linalg.fill" and self.aliases.conflict(self.effects, effects_of(op))

    def follow(self) -> Attention | None:
        for number, op in enumerate(self.later):
            if not self._depends(op):
                continue
            nest = self.nests.get(op)
            if nest is None or nest.ordered or len(self.stages) > _MAX_STAGES:
                return None
            self.effects, self.ops = self.effects | effects_of_nest(nest), [*self.ops, *nest.ops]
            if (mix := find_matmul(nest)) is not None:
                return self._end_with(mix, self._add_later_reductions(mix, self.later[number + 1 :]))
            if not self._add(nest):
                return None
        return None

    def _add_later_reductions(self, mix: Matmul, later: Sequence[ir.Operation]) -> Sequence[ir.Operation]:
        """As in `weights @ v / weights.sum(-1)`, a reduction may follow the matmul. Returns the remaining ops."""
        for number, op in enumerate(later):
            if not self._depends(op):
                continue
            nest = self.nests.get(op)
            if nest is None or not nest.reduced or self.aliases.conflict(effects_of_nest(mix.nest), effects_of(op)):
                break
            if self._add(nest):
                self.effects, self.ops = self.effects | effects_of_nest(nest), [*self.ops, *nest.ops]
                return self._add_later_reductions(mix, later[number + 1 :])
            break
        return later

    def _loops_of(self, nest: Nest) -> dict[int, int]:
        """Map the nest's loops to those of the scores, by the strides at which it reads what the chain wrote."""
        found: dict[int, int] = {}
        for load, place in ((a, b) for a in nest.loads for b in self.written if a.payload is b.payload):
            ours = linear_strides(position(place), len(self.extents)) or []
            theirs = linear_strides(position(load), nest.rank) or []
            loops = {(stride, self.extents[k]): k for k, stride in enumerate(ours) if stride != 0}
            found |= {k: loops[key] for k, key in enumerate(zip(theirs, nest.extents, strict=False)) if key in loops}
        return found

    def _merged(self, nest: Nest) -> Nest:
        """Merge two loops: PyTorch's matmuls have one loop for batch and heads, where the nests between have two."""
        for load, place in ((a, b) for a in nest.loads for b in self.written if a.payload is b.payload):
            ours = linear_strides(position(place), len(self.extents)) or []
            theirs, extents = linear_strides(position(load), nest.rank) or [], list(nest.extents)
            free = [k for k in nest.parallel if theirs and extents[k] != 1]
            for k, (outer, inner) in itertools.product(
                self.scores.batch if ours else (), itertools.permutations(free, 2)
            ):
                whole = extents[outer] * extents[inner]
                if (theirs[inner], theirs[outer], whole) == (ours[k], ours[k] * extents[inner], self.extents[k]):
                    high = ex.quotient(ex.dim(inner), extents[inner])
                    merge = ex.binding({outer: high, inner: ex.dim(inner) - high * extents[inner]})
                    extents[outer], extents[inner] = 1, whole
                    return replace(nest.rewritten(merge), extents=tuple(extents))
        return nest

    @staticmethod
    def _renaming(nest: Nest, loops: Mapping[int, int]) -> Rewriter | None:
        if len(set(loops.values())) < len(loops) or any(n != 1 for k, n in enumerate(nest.extents) if k not in loops):
            return None
        return ex.binding({k: ex.dim(loops[k]) if k in loops else 0 for k in range(nest.rank)})

    def _admits(self, nest: Nest) -> bool:
        """Each place is written once, before anything reads it, and is read only by the point that wrote it."""
        if any(may_touch(a, b, self.aliases) and a is not b for a in nest.loads for b in self.written):
            return False
        for number, place in enumerate(nest.places):
            others = (*self.read, *nest.loads, *self.written, *nest.places[:number])
            if any(may_touch(place, other, self.aliases) for other in others):
                return False
        self.read, self.written = self.read + nest.loads, self.written + nest.places
        return True

    def _add(self, nest: Nest) -> bool:
        nest = self._merged(nest)
        loops, column = self._loops_of(nest), self.scores.column
        reduced = {loops.get(k) for k in nest.reduced}
        if (rename := self._renaming(nest, loops)) is None or {*loops.values()} - {column} != self.row_loops:
            return False
        if not reduced <= {column} or not self._admits(nest := nest.rewritten(rename)):
            return False
        stores = nest.rewritten(Rewriter(self.inlined.get)).stores
        if column in loops.values():
            self.inlined |= {each.place: each.value for each in stores if not each.combine}
            stores = tuple(each for each in stores if each.combine)
        if stores:
            self.stages.append(Nest(self.extents, stores, nest.location, frozenset([column] * bool(reduced))))
        return True

    def _end_with(self, mix: Matmul, later: Sequence[ir.Operation]) -> Attention | None:
        scores, feature = self.scores, len(self.extents)
        loops = self._loops_of(mix.nest)
        fits = {*loops.values()} == {*self.row_loops, scores.column} and mix.column not in loops
        rename = self._renaming(mix.nest, {**loops, mix.column: feature})
        if not fits or rename is None or (loops.get(mix.row), loops.get(mix.depth)) != (scores.row, scores.column):
            return None
        epilogue = find_epilogue(mix, later, self.nests, self.aliases)
        if epilogue is not None and next(filter(self._depends, later)) != epilogue.ops[-1]:
            epilogue = None
        ops, outputs = [*self.ops, *(epilogue.ops if epilogue else ())], result_stores(mix, epilogue)
        nest = replace(mix.nest.rewritten(rename), extents=(*self.extents, mix.nest.extents[mix.column]))
        left, right = Rewriter(self.inlined.get)(rename(mix.left)), rename(mix.right)
        ending = replace(nest, stores=tuple(each.rewritten(rename) for each in outputs))
        hidden = [scores.nest.places[0], *self.inlined]
        nodes = ex.nodes([left, *(each.value for stage in self.stages for each in stage.stores)])
        if (
            left.type != scores.left.type
            or not any(stage.reduced for stage in self.stages)
            or not any(node.name in ("math.exp", "math.exp2") for node in nodes)
            or len(nodes) > _MAX_EXPRESSION_NODES
            or not all(is_private(place.payload, self.ops) for place in hidden)
            or any(may_touch(a, b, self.aliases) for a in ex.nodes([right]) if a.name == "load" for b in self.written)
            or not self._may_end(nest, ending)
        ):
            return None
        return Attention(
            scores, self.stages, Matmul(nest, scores.row, feature, scores.column, left, right), ending.stores, ops
        )

    def _may_end(self, mix: Nest, ending: Nest) -> bool:
        loads, used = [*mix.loads, *ending.loads], [*self.read, *self.written, *mix.loads]
        is_misread = any(may_touch(a, b, self.aliases) and a is not b for a in loads for b in self.written)
        return not is_misread and not any(may_touch(a, b, self.aliases) for a in ending.places for b in used)
