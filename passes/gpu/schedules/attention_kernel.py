"""The fused attention kernel. A block takes some rows, and goes through their scores tile by tile.

A standard softmax needs one such pass (online softmax). For any other chain, the scores are recomputed for each
reduction that needs them, and the program's arithmetic is kept as written.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ... import emit
from ...analysis.polynomial import Size, product
from ...emit import Val
from ...lowlevel import intrinsic
from ...nests import cost
from ...nests import expr as ex
from ...nests.nest import Nest, Store
from ..kernels import FAST_EXP2, Kernels, Thread, barrier, power_of_two_above, size
from ..points import Indices, Run, point, unravelled, vector_of, write_point
from .attention import Attention
from .feeds import Feed, sum_products
from .matmul import write_sums
from .matmul_matching import Matmul, half_type
from .reductions import accumulated, across_lanes, start_of
from .softmax import Softmax, find_softmax
from .tiles import Multiplier, PlainMultiplier, TensorMultiplier, Tile

_THREADS_PER_BLOCK = 128
_MAX_HELD_DEPTH = 128
# Taller blocks load less, but there must still be enough of them.
_MANY_ROWS = 64 * 256


class _Scores(NamedTuple):
    """Adjacent scores of a row, from the tile's `column` on. `run` has their values. `exist` is false past the end."""

    column: Val
    run: Run
    exist: list[Val]


def launch_attention(kernels: Kernels, attention: Attention) -> None:
    scores, mix = attention.scores, attention.mix
    is_wide = scores.left.type == "f64"
    on_tensor_cores = [half_type(found.left, found.right) is not None for found in (scores, mix)]
    # As large as fits in registers. On tensor cores, a warp needs 16 rows.
    rows, features = 64 if any(on_tensor_cores) else 16 if is_wide else 32, mix.nest.extents[mix.column]
    has_room = not is_wide and on_tensor_cores[0] == on_tensor_cores[1]
    columns = 128 if isinstance(features, int) and features > 64 and has_room else 64
    if (
        rows == 32
        and columns == 64
        and cost.points(scores.nest, ~(1 << scores.column | 1 << scores.depth)) >= _MANY_ROWS
    ):
        rows = 64
    # Scaling a row's sums needs both matmuls to give each thread the same rows.
    softmax = find_softmax(attention) if on_tensor_cores[0] == on_tensor_cores[1] else None
    loops = [*scores.batch, scores.row]
    counts: list[Size] = [ex.ceil_quotient(n, rows) if k == scores.row else n for k, n in enumerate(mix.nest.extents)]

    def some_rows(thread: Thread) -> None:
        origin = unravelled(thread.block, loops, counts)
        origin[scores.row] *= rows
        if softmax is None:
            _Block(attention, thread, origin, rows, columns).run()
        else:
            kind = _TensorBlock if all(on_tensor_cores) and _TensorBlock.suits(attention, columns) else _OnlineBlock
            kind(attention, thread, origin, rows, columns).run_online(softmax)

    kernels.launch("attention", product(counts[k] for k in loops), _THREADS_PER_BLOCK, some_rows, min_blocks_per_sm=1)


class _Block:
    keys_per_tile = 64

    def __init__(self, attention: Attention, thread: Thread, origin: Indices, rows: int, columns: int) -> None:
        self.attention, self.thread, self.origin, self.rows = attention, thread, origin, rows
        scores, mix = self.scores, self.mix = attention.scores, attention.mix
        self.extents = mix.nest.extents
        self.scoring, self.mixing = self._multiplier(scores, self.keys_per_tile), self._multiplier(mix, columns)
        self.queries = Feed(self.scoring, scores.left, rows, (scores.row, scores.depth), self.extents)
        self.keys = Feed(self.scoring, scores.right, self.keys_per_tile, (scores.column, scores.depth), self.extents)
        self.values = Feed(self.mixing, mix.right, columns, (mix.column, mix.depth), self.extents)
        self.own_rows = [row.row for row in self.scoring.held(self.scoring.zeros())]
        self.key_count = size(self.extents[scores.column])

    def _multiplier(self, found: Matmul, columns: int) -> Multiplier:
        if half := half_type(found.left, found.right):
            return TensorMultiplier(self.thread, _THREADS_PER_BLOCK, self.rows, columns, half, warps_across=1)
        return PlainMultiplier(self.thread, _THREADS_PER_BLOCK, self.rows, columns, found.left.type)

    @functools.cached_property
    def weights(self) -> Tile:
        return self.mixing.tile(self.rows, self.keys_per_tile, prefers_depth_fastest=True)

    def run(self) -> None:
        stages = list(self.attention.stages)
        last = max(number for number, stage in enumerate(stages) if stage.reduced)
        needed = ex.nodes([self.mix.left])
        # The last reduction shares the pass of the second matmul, unless the weights need its result.
        shares = not any(place in needed for stage in stages[last:] for place in stage.places)
        before, shared, after = (stages[:last], stages[last].stores, stages[last + 1 :]) if shares else (stages, (), [])
        for stage in before:
            self._sweep(stage.stores, None) if stage.reduced else self._for_each_row(stage)

        def last_pass(origin: Indices) -> list[Val]:
            sums = self._sweep(shared, origin)
            for stage in after:
                self._for_each_row(stage)
            return sums

        self._for_each_feature_tile(last_pass)

    def _for_each_feature_tile(self, sums_at: Callable[[Indices], list[Val]]) -> None:
        def some_features(first: Val) -> None:
            origin = {**self.origin, self.mix.column: first}
            write_sums(self.mixing.held(sums_at(origin)), self.mix, origin, self.attention.outputs)
            barrier()

        features = ex.greatest(self.extents[self.mix.column], 1)
        emit.for_loop(0, size(features), self.mixing.columns, [], some_features)

    def _row(self, offset: Val) -> tuple[dict[int, Val], Val]:
        """The indices of one of the block's rows, clamped to the last row, and whether that row exists."""
        row, end = self.origin[self.scores.row] + offset, size(self.extents[self.scores.row])
        return {**self.origin, self.scores.row: row.min(end - 1)}, row < end

    def _for_each_row(self, stage: Nest) -> None:
        indices, exists = self._row(self.thread.id)
        emit.if_else(exists & (self.thread.id < self.rows), lambda: write_point(stage.stores, indices))
        barrier()

    def _store_for_rows(self, each: Store, values: Sequence[Val]) -> None:
        """Store one value for each of this thread's rows. All lanes that share a row must hold the same value."""
        is_first = (self.thread.id & self.scoring.row_lanes - 1).eq(0)
        for (indices, exists), value in zip(map(self._row, self.own_rows), values, strict=True):
            emit.if_else(exists & is_first, functools.partial(point(indices).store, value, each.place))

    def _across_row(self, each: Store, value: Val) -> Val:
        return across_lanes(each, value, 1, self.scoring.row_lanes)

    def _sweep(self, reducing: Sequence[Store], mixed_at: Indices | None) -> list[Val]:
        """One pass over the scores. It stores the reductions, and gives the second matmul's sums at `mixed_at`."""
        count = len(self.own_rows) * len(reducing)

        def some_keys(first: Val, *carried: Val) -> list[Val]:
            totals, rows = list(carried[:count]), self._scores(first)
            for number, row in enumerate(rows):
                for _, run, exist in row:
                    for k, each in enumerate(reducing, number * len(reducing)):
                        totals[k] = emit.select(exist[0], accumulated(each, run, totals[k]), totals[k])
            return totals + (self._mixed(first, rows, mixed_at, carried[count:]) if mixed_at else [])

        starts = [*map(start_of, reducing)] * len(self.own_rows) + (self.mixing.zeros() if mixed_at else [])
        carried = emit.for_loop(0, self.key_count, self.keys_per_tile, starts, some_keys)
        for k, each in enumerate(reducing):
            self._store_for_rows(each, [self._across_row(each, total) for total in carried[k : count : len(reducing)]])
        barrier()
        return carried[count:]

    def _scores(self, first: Val) -> list[list[_Scores]]:
        """The scores of the tile that begins at key `first`, for each of this thread's rows."""
        scores = self.scores
        span, origin = (emit.as_index(0), size(self.extents[scores.depth])), {**self.origin, scores.column: first}
        return self._as_runs(
            first, sum_products(self.scoring, self.queries, self.keys, origin, span, self.scoring.zeros())
        )

    def _as_runs(self, first: Val, sums: Sequence[Val]) -> list[list[_Scores]]:
        scores, keys = self.scores, self.extents[self.scores.column]
        is_whole = isinstance(keys, int) and keys % self.keys_per_tile == 0

        def neighbours(row: Val, column: Val, values: list[Val]) -> _Scores:
            start = first + column if is_whole else (first + column).min(self.key_count - 1)
            run = Run({**self._row(row)[0], scores.column: start}, scores.column, len(values), keys, is_whole)
            run.give(scores.nest.places[0], values)
            exist = run.inside if is_whole else [first + column + lane < self.key_count for lane in range(len(values))]
            return _Scores(column, run, exist)

        return [[neighbours(row, *each) for each in runs] for row, runs in self.scoring.held(sums)]

    def _weights_of(self, scores: _Scores) -> Val:
        values = scores.run.values(self.mixing.staged(self.mix.left))
        return vector_of([emit.select(*pair, 0) for pair in zip(scores.exist, values, strict=True)])

    def _mixed(self, first: Val, rows: list[list[_Scores]], origin: Indices, sums: Sequence[Val]) -> list[Val]:
        """Multiply a tile's weights with the values, and add to `sums`. The weights go through shared memory."""
        pairs = zip(self.own_rows, rows, strict=True)
        for row, column, vector in [(row, each.column, self._weights_of(each)) for row, runs in pairs for each in runs]:
            self.weights.put(row, column, vector, along_depth=True)
        span = first, (first + self.keys_per_tile).min(self.key_count)
        return sum_products(self.mixing, self.weights, self.values, origin, span, sums)


class _OnlineBlock(_Block):
    """Online softmax: weights are relative to the running maximum, and the sums are rescaled whenever it grows."""

    def run_online(self, softmax: Softmax) -> None:
        self.softmax = softmax
        self._for_each_feature_tile(self._only_pass)

    def _only_pass(self, origin: Indices) -> list[Val]:
        count = len(self.own_rows)

        def some_keys(first: Val, *carried: Val) -> list[Val]:
            rows = self._scores(first)
            peaks, totals, factors = zip(*map(self._weigh, rows, carried, carried[count:]), strict=True)
            return [
                *peaks,
                *totals,
                *self._mixed(first, rows, origin, self.mixing.scaled(carried[2 * count :], factors)),
            ]

        return self._finished(emit.for_loop(0, self.key_count, self.keys_per_tile, self._starts(), some_keys))

    def _starts(self) -> list[Val]:
        """What the loop over the keys carries: each row's peak, each row's total, and the sums."""
        peak, total, count = self.softmax.peak, self.softmax.total, len(self.own_rows)
        return [*[start_of(peak)] * count, *[start_of(total)] * count, *self.mixing.zeros()]

    def _finished(self, carried: Sequence[Val]) -> list[Val]:
        count = len(self.own_rows)
        factors = self._finish_rows(carried[:count], carried[count : 2 * count])
        return self.mixing.scaled(carried[2 * count :], factors)

    def _exp(self, value: Val) -> Val:
        return _exp(value)

    def _weigh(self, row: list[_Scores], peak: Val, total: Val) -> tuple[Val, Val, Val]:
        """Gives the row's runs their weights. Returns its new peak and total, and the factor for its earlier sums."""
        softmax = self.softmax
        scores = [
            [emit.select(*pair, -math.inf) for pair in zip(exist, run.values(softmax.peak.value), strict=True)]
            for _, run, exist in row
        ]
        highest = self._across_row(softmax.peak, _combined(softmax.peak, [[peak], *scores]))
        shift = _finite(highest)
        weights = [[self._exp(score - shift) for score in run] for run in scores]
        factor = self._exp(peak - shift)
        kept, added = total * factor, _combined(softmax.total, weights)
        if softmax.divisor is None:
            total = kept + added
        else:
            # Normalising the weights at each step keeps the sums from overflowing sooner than the program's would.
            total = kept + self._across_row(softmax.total, added)
            inverse = total.lift(1) / emit.select(total.eq(0), 1, total)
            weights, factor = [[weight * inverse for weight in run] for run in weights], kept * inverse
        for (_, run, _), values in zip(row, weights, strict=True):
            run.give(softmax.weight, values)
        return highest, total, factor

    def _finish_rows(self, peaks: Sequence[Val], totals: Sequence[Val]) -> list[Val]:
        """Run the stages, and return the factors that convert from the running shift and divisor to the program's.

        They are 1 unless a row's maximum is infinite. There the program decides between NaN and a substituted constant.
        """
        softmax, factors, has_keys = self.softmax, [], self.key_count > 0

        def for_rows(value: ex.Expr) -> list[Val]:
            return [point(self._row(row)[0]).scalar(value) for row in self.own_rows]

        for stage in self.attention.stages:
            if not stage.reduced:
                self._for_each_row(stage)
                continue
            if stage.stores[0] is softmax.total:
                pairs = zip(peaks, for_rows(softmax.shift), strict=True)
                factors = [emit.select(has_keys, _exp(_finite(peak) - shift), 0) for peak, shift in pairs]
                if softmax.divisor is None:
                    totals = [self._across_row(softmax.total, total) for total in totals]
                totals = [total * factor for total, factor in zip(totals, factors, strict=True)]
            self._store_for_rows(stage.stores[0], peaks if stage.stores[0] is softmax.peak else totals)
            barrier()
        if softmax.divisor is None:
            return factors
        return [emit.select(has_keys, a / b, 0) for a, b in zip(totals, for_rows(softmax.divisor), strict=True)]


class _TensorBlock(_OnlineBlock):
    """Online softmax on tensor cores. The queries and the weights stay in registers, and a tile holds whole keys."""

    scoring: TensorMultiplier
    mixing: TensorMultiplier

    @staticmethod
    def suits(attention: Attention, columns: int) -> bool:
        extents = attention.mix.nest.extents
        depth, features = extents[attention.scores.depth], extents[attention.mix.column]
        return isinstance(depth, int) and isinstance(features, int) and depth <= _MAX_HELD_DEPTH and features <= columns

    def __init__(self, attention: Attention, thread: Thread, origin: Indices, rows: int, columns: int) -> None:
        self.depth = max(32, power_of_two_above(cost.typical(attention.scores.nest.extents[attention.scores.depth])))
        # As many as fit in shared memory.
        self.keys_per_tile = 64 if max(self.depth, columns) <= 64 else 32
        super().__init__(attention, thread, origin, rows, columns)

    def _multiplier(self, found: Matmul, columns: int) -> Multiplier:
        half, depth = half_type(found.left, found.right), self.depth if found is self.scores else self.keys_per_tile
        return TensorMultiplier(self.thread, _THREADS_PER_BLOCK, self.rows, columns, str(half), 1, depth)

    def _exp(self, value: Val) -> Val:
        """Within a few float32 ulp, which the rounding of the weights hides."""
        return Val(intrinsic(FAST_EXP2, value * math.log2(math.e), results=[value.type]).result)

    def _only_pass(self, origin: Indices) -> list[Val]:
        count, start = len(self.own_rows), emit.as_index(0)
        self.queries.put(self.queries.fetch(origin, start), self.queries.tile)
        barrier()
        queries, starts = [*self.scoring.fragments(self.queries.tile)], self._starts()

        def fetched(first: Val) -> list[Val]:
            return [*self.keys.fetch({**origin, self.scores.column: first}, start), *self.values.fetch(origin, first)]

        def some_keys(first: Val, *carried: Val) -> list[Val]:
            vectors = iter(carried[len(starts) :])
            for feed in (self.keys, self.values):
                feed.put([next(vectors) for _ in feed.starts], feed.tile)
            barrier()
            following = fetched(first + self.keys_per_tile)
            rows = self._as_runs(first, self.scoring.multiply_fragments(queries, self.keys.tile, self.scoring.zeros()))
            peaks, totals, factors = zip(*map(self._weigh, rows, carried, carried[count:]), strict=True)
            weights = self.mixing.as_fragments([[*map(self._weights_of, row)] for row in rows])
            sums = self.mixing.scaled(carried[2 * count : len(starts)], factors)
            sums = self.mixing.multiply_fragments(weights, self.values.tile, sums)
            barrier()
            return [*peaks, *totals, *sums, *following]

        carried = emit.for_loop(0, self.key_count, self.keys_per_tile, [*starts, *fetched(start)], some_keys)
        return self._finished(carried[: len(starts)])


def _exp(value: Val) -> Val:
    return emit.op("math.exp", [value])


def _finite(peak: Val) -> Val:
    return emit.select(emit.op("math.absf", [peak]).eq(math.inf), 0, peak)


def _combined(each: Store, runs: Sequence[Sequence[Val]]) -> Val:
    values = [value for run in runs for value in run]
    return functools.reduce(lambda a, b: emit.op(str(each.combine), [a, b]), values)
