"""One kernel for attention, whose matrix of scores never reaches memory.

Attention here is a product, then any nests over its elements or its rows, then a product that sums along those rows.
A block takes some rows, and computes their scores again, tile by tile, for each reduction that needs them. So the
arithmetic is the program's own, whatever its masks, scales and guards against empty rows.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from mlir import ir

from .. import emit
from ..aliasing import Aliases, effects_of
from ..dependence import effects_of_nest, may_touch
from ..emit import Val
from ..nests import expr as ex
from ..nests.expr import Expr, Rewriter
from ..nests.nest import Nest, Store, linear_strides, position
from ..polynomial import Size, product
from .kernels import Kernels, Thread, barrier, size
from .matmul import find_epilogue, is_private, result_stores, write_sums
from .points import Indices, Run, point, unravelled, vector_of, write_point
from .products import Product, find_product, half_type
from .reductions import accumulated, across_lanes, start_of
from .tiles import Feed, Multiplier, PlainMultiplier, TensorMultiplier, Tile, sum_products

_THREADS, _KEYS = 128, 64
# Beyond this depth, computing a score again costs more than loading it.
_DEEPEST = 256
_MOST_STAGES, _MOST_NODES, _FARTHEST = 6, 150, 600


@dataclass(frozen=True)
class Attention:
    """All is over the loops of `scores`, and one more for the columns of `mix`.

    Each of the `stages` stores a value for each row, by reducing along it or not. `outputs` store what `mix` sums.
    """

    scores: Product
    stages: Sequence[Nest]
    mix: Product
    outputs: Sequence[Store]
    ops: Sequence[ir.Operation]


def find_attention(
    scores: Product, later: Sequence[ir.Operation], nests: Mapping[ir.Operation, Nest], aliases: Aliases
) -> Attention | None:
    depth = scores.nest.extents[scores.depth]
    if not scores.left.is_float or (isinstance(depth, int) and depth > _DEEPEST):
        return None
    return _Chain(scores, later[:_FARTHEST], nests, aliases).follow()


class _Chain:
    def __init__(
        self, scores: Product, later: Sequence[ir.Operation], nests: Mapping[ir.Operation, Nest], aliases: Aliases
    ) -> None:
        self.later, self.nests, self.aliases = later, nests, aliases
        self.extents = scores.nest.extents
        only_once = ex.binding({k: 0 for k, extent in enumerate(self.extents) if extent == 1})
        self.scores = replace(scores, nest=scores.nest.rewritten(only_once))
        self.row_loops = {k for k in (*scores.batch, scores.row) if self.extents[k] != 1}
        self.effects, self.ops = effects_of_nest(scores.nest), list(scores.nest.ops)
        self.read, self.written = list(self.scores.nest.loads), list(self.scores.nest.places)
        self.stages: list[Nest] = []
        # The elements that are computed from a score, where they would have been stored.
        self.inlined: dict[Expr, Expr] = {}

    def _depends(self, op: ir.Operation) -> bool:
        return op.name != "linalg.fill" and self.aliases.conflict(self.effects, effects_of(op))

    def follow(self) -> Attention | None:
        for number, op in enumerate(self.later):
            if not self._depends(op):
                continue
            nest = self.nests.get(op)
            if nest is None or nest.ordered or len(self.stages) > _MOST_STAGES:
                return None
            self.effects, self.ops = self.effects | effects_of_nest(nest), [*self.ops, *nest.ops]
            if (mix := find_product(nest)) is not None:
                return self._end_with(mix, self._add_stragglers(mix, self.later[number + 1 :]))
            if not self._add(nest):
                return None
        return None

    def _add_stragglers(self, mix: Product, later: Sequence[ir.Operation]) -> Sequence[ir.Operation]:
        """As in `weights @ v / weights.sum(-1)`, a reduction may follow the product. Returns the ops after the last."""
        for number, op in enumerate(later):
            if not self._depends(op):
                continue
            nest = self.nests.get(op)
            if nest is None or not nest.reduced or self.aliases.conflict(effects_of_nest(mix.nest), effects_of(op)):
                break
            if self._add(nest):
                self.effects, self.ops = self.effects | effects_of_nest(nest), [*self.ops, *nest.ops]
                return self._add_stragglers(mix, later[number + 1 :])
            break
        return later

    def _loops_of(self, nest: Nest) -> dict[int, int]:
        """Which of the scores' loops each of the nest's is, going by how it reads what the chain has written."""
        found: dict[int, int] = {}
        for load, place in ((a, b) for a in nest.loads for b in self.written if a.payload is b.payload):
            ours = linear_strides(position(place), len(self.extents)) or []
            theirs = linear_strides(position(load), nest.rank) or []
            loops = {(stride, self.extents[k]): k for k, stride in enumerate(ours) if stride != 0}
            found |= {k: loops[key] for k, key in enumerate(zip(theirs, nest.extents, strict=False)) if key in loops}
        return found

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

    def _end_with(self, mix: Product, later: Sequence[ir.Operation]) -> Attention | None:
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
            or len(nodes) > _MOST_NODES
            or not all(is_private(place.payload, self.ops) for place in hidden)
            or any(may_touch(a, b, self.aliases) for a in ex.nodes([right]) if a.name == "load" for b in self.written)
            or not self._may_end(nest, ending)
        ):
            return None
        return Attention(
            scores, self.stages, Product(nest, scores.row, feature, scores.column, left, right), ending.stores, ops
        )

    def _may_end(self, mix: Nest, ending: Nest) -> bool:
        loads, used = [*mix.loads, *ending.loads], [*self.read, *self.written, *mix.loads]
        is_misread = any(may_touch(a, b, self.aliases) and a is not b for a in loads for b in self.written)
        return not is_misread and not any(may_touch(a, b, self.aliases) for a in ending.places for b in used)


def launch_attention(kernels: Kernels, attention: Attention) -> None:
    scores, mix = attention.scores, attention.mix
    is_wide = scores.left.type == "f64"
    on_tensor_cores = [half_type(found.left, found.right) is not None for found in (scores, mix)]
    # As large as fits in registers. On tensor cores, a warp needs 16 rows.
    rows, features = 64 if any(on_tensor_cores) else 16 if is_wide else 32, mix.nest.extents[mix.column]
    has_room = not is_wide and on_tensor_cores[0] == on_tensor_cores[1]
    columns = 128 if isinstance(features, int) and features > 64 and has_room else 64
    loops = [*scores.batch, scores.row]
    counts: list[Size] = [ex.ceil_quotient(n, rows) if k == scores.row else n for k, n in enumerate(mix.nest.extents)]

    def some_rows(thread: Thread) -> None:
        origin = unravelled(thread.block, loops, counts)
        origin[scores.row] *= rows
        _Block(attention, thread, origin, rows, columns).run()

    kernels.launch("attention", product(counts[k] for k in loops), _THREADS, some_rows, is_greedy=True)


def _multiplier(thread: Thread, found: Product, rows: int, columns: int) -> Multiplier:
    if half := half_type(found.left, found.right):
        return TensorMultiplier(thread, _THREADS, rows, columns, half, warps_across=1)
    return PlainMultiplier(thread, _THREADS, rows, columns, found.left.type)


class _Block:
    def __init__(self, attention: Attention, thread: Thread, origin: Indices, rows: int, columns: int) -> None:
        self.attention, self.thread, self.origin, self.rows = attention, thread, origin, rows
        scores, mix = self.scores, self.mix = attention.scores, attention.mix
        self.extents = mix.nest.extents
        self.scoring, self.mixing = _multiplier(thread, scores, rows, _KEYS), _multiplier(thread, mix, rows, columns)
        self.queries = Feed(self.scoring, scores.left, rows, (scores.row, scores.depth), self.extents)
        self.keys = Feed(self.scoring, scores.right, _KEYS, (scores.column, scores.depth), self.extents)
        self.values = Feed(self.mixing, mix.right, columns, (mix.column, mix.depth), self.extents)
        self.weights: Tile = self.mixing.tile(rows, _KEYS, prefers_depth_fastest=True)

    def run(self) -> None:
        stages = list(self.attention.stages)
        last = max(number for number, stage in enumerate(stages) if stage.reduced)
        needed = ex.nodes([self.mix.left])
        # The last reduction shares the pass of the second product, unless the weights need its result.
        shares = not any(place in needed for stage in stages[last:] for place in stage.places)
        before, shared, after = (stages[:last], stages[last].stores, stages[last + 1 :]) if shares else (stages, (), [])
        for stage in before:
            self._sweep(stage.stores, None) if stage.reduced else self._for_each_row(stage)

        def some_features(first: Val) -> None:
            origin = {**self.origin, self.mix.column: first}
            sums = self._sweep(shared, origin)
            for stage in after:
                self._for_each_row(stage)
            write_sums(self.mixing.held(sums), self.mix, origin, self.attention.outputs)
            barrier()

        features = ex.greatest(self.extents[self.mix.column], 1)
        emit.for_loop(0, size(features), self.mixing.columns, [], some_features)

    def _row(self, offset: Val) -> tuple[dict[int, Val], Val]:
        """The indices of one of the block's rows, or of the last row if there is none such; and whether there is."""
        row, end = self.origin[self.scores.row] + offset, size(self.extents[self.scores.row])
        return {**self.origin, self.scores.row: row.min(end - 1)}, row < end

    def _for_each_row(self, stage: Nest) -> None:
        indices, exists = self._row(self.thread.id)
        emit.if_else(exists & (self.thread.id < self.rows), lambda: write_point(stage.stores, indices))
        barrier()

    def _sweep(self, reducing: Sequence[Store], mixed_at: Indices | None) -> list[Val]:
        """One pass over the scores. It stores the reductions, and gives the second product's sums at `mixed_at`."""
        rows = [row.row for row in self.scoring.held(self.scoring.zeros())]
        count, keys = len(rows) * len(reducing), size(self.extents[self.scores.column])

        def some_keys(first: Val, *carried: Val) -> list[Val]:
            totals = self._use_scores(first, reducing, list(carried[:count]), weighs=mixed_at is not None)
            if mixed_at is None:
                return totals
            span = first, (first + _KEYS).min(keys)
            return totals + sum_products(self.mixing, self.weights, self.values, mixed_at, span, carried[count:])

        starts = [*[start_of(each) for each in reducing] * len(rows), *(self.mixing.zeros() if mixed_at else ())]
        carried = emit.for_loop(0, keys, _KEYS, starts, some_keys)
        totals, is_first = iter(carried), (self.thread.id & self.scoring.row_lanes - 1).eq(0)
        for indices, exists in map(self._row, rows):
            for each in reducing:
                total = across_lanes(each, next(totals), 1, self.scoring.row_lanes)
                emit.if_else(exists & is_first, functools.partial(point(indices).store, total, each.place))
        barrier()
        return carried[count:]

    def _use_scores(self, first: Val, reducing: Sequence[Store], totals: list[Val], weighs: bool) -> list[Val]:
        """Add a tile of scores to each row's `totals`, and with `weighs` put its weights in shared memory."""
        scores, keys = self.scores, self.extents[self.scores.column]
        span, origin = (emit.as_index(0), size(self.extents[scores.depth])), {**self.origin, scores.column: first}
        sums = sum_products(self.scoring, self.queries, self.keys, origin, span, self.scoring.zeros())
        weights = []
        for number, (row, runs) in enumerate(self.scoring.held(sums)):
            for column, values in runs:
                exists = first + column < size(keys)
                indices = {**self._row(row)[0], scores.column: (first + column).min(size(keys) - 1)}
                run = Run(indices, scores.column, len(values), keys)
                run.give(scores.nest.places[0], values)
                for k, each in enumerate(reducing, number * len(reducing)):
                    totals[k] = emit.select(exists, accumulated(each, run, totals[k]), totals[k])
                if weighs:
                    lanes = zip(run.inside, run.values(self.mixing.staged(self.mix.left)), strict=True)
                    weights.append((row, column, [emit.select(exists & inside, value, 0) for inside, value in lanes]))
        for row, column, values in weights:
            self.weights.put(row, column, vector_of(values), along_depth=True)
        return totals
