"""Loops for nests that reduce, either along the lanes or across them.

Both add a short block of elements into fresh registers, and then add the block to a running total. Along the lanes,
where NumPy sums pairwise, a long total also keeps its rounding error, so it is as accurate as one block.
"""

import functools
import operator
from collections.abc import Sequence
from dataclasses import replace

from mlir import ir

from ... import emit
from ...analysis.polynomial import Size, product
from ...emit import Val
from ...nests import cost
from ...nests import expr as ex
from ...nests.nest import FLOAT_SUMS, FUSED_SUM, Nest, Store, identity
from ...nests.searches import MIN_SEARCH_ELEMENTS, is_logical, widened_boolean
from ...vectors import as_bits, extract, shuffle, splat
from .lanes import VectorSlice
from .loops import Loops, Stores, VectorRun, bind, write_elementwise
from .neighbours import load_neighbours

_STEPS_PER_BLOCK = 16
# In a loop over wide rows, the CPU would prefetch down the columns. Unrolled, each row has its own load to follow.
_STREAMED_ROWS = 8
_MIN_STREAMED_VECTORS = 16  # In one row.
_MAX_STREAMED_OPS = 8
_MAX_WINDOW_ELEMENTS = 7 * 7


def write_reduction(loops: Loops) -> None:
    (_AlongLanes if loops.axis in loops.nest.reduced else _AcrossLanes)(loops).write()


def _combine(store: Store, total: Val, value: Val) -> Val:
    if store.combine in FLOAT_SUMS:
        return total + value
    if store.combine in ("arith.maximumf", "arith.minimumf"):
        # One instruction on x86, which keeps a NaN that `total` has; then a NaN that `value` brings.
        best = emit.select(value > total if store.combine == "arith.maximumf" else value < total, value, total)
        return emit.select(value.compare("uno", value), value, best)
    return emit.op(store.combine or "", [total, value])


def _is_undecided(store: Store, total: Val) -> Val:
    """Whether further booleans could change an `any` or an `all`."""
    return as_bits(total.ne(0) if store.combine == "arith.ori" else total.eq(0)).eq(0)


def _start(store: Store, count: int) -> Val:
    type_ = ir.VectorType.get([count], ex.mlir_type(store.value.type))
    return emit.const(type_, identity(store.combine or "", store.value.type).payload)


def _resized(store: Store, value: Val, count: int) -> Val:
    """Fold or pad `value` to `count` lanes, a power of two."""
    lanes = value.type.shape[0]
    if lanes < count or lanes & (lanes - 1):
        padded = max(count, 1 << (lanes - 1).bit_length())
        value, lanes = shuffle(value, _start(store, lanes), [min(k, lanes) for k in range(padded)]), padded
    while lanes > count:
        lanes //= 2
        value = _combine(store, *(shuffle(value, value, range(start, start + lanes)) for start in (0, lanes)))
    return value


class _Reduction:
    def __init__(self, loops: Loops) -> None:
        self.loops, self.emitter, self.nest = loops, loops.emitter, loops.nest
        self.stores, self.outer = loops.jammed()
        self.reducing = [store for store in self.stores if store.combine]
        self.unroll = loops.unroll(len(self.reducing))

    def accumulate(self, stores: Stores, lanes: VectorSlice, totals: Sequence[Val]) -> list[Val]:
        """One vector of every store: into `totals` for those that reduce, and into memory for the others."""
        results = []
        self.loops.prefetch([store for store in stores if store.combine], lanes)
        load_neighbours(self.emitter, [store.value for store in stores], lanes)
        for store, total in zip((store for store in stores if store.combine), totals, strict=True):
            if total.type.shape != [lanes.count] and (truth := widened_boolean(store)) is not None:
                counted = self.emitter.vector(truth, lanes) & self.emitter.mask(lanes)
                results.append(total + splat(emit.op("math.ctpop", [as_bits(counted)]), 1))
                continue
            if total.is_float and (truth := widened_boolean(store)) is not None:
                result = total + emit.select(self.emitter.vector(truth, lanes), emit.const(total.type, 1), 0)
            elif store.combine == FUSED_SUM and store.value.name == "arith.mulf":
                result = self.emitter.add_product(store.value, lanes, total)
            else:
                result = _combine(store, total, self.emitter.vector(store.value, lanes))
            results.append(result if lanes.active is None else emit.select(self.emitter.mask(lanes), result, total))
        self.loops.write([store for store in stores if not store.combine], lanes)
        return results

    def blocks(self, steps: Size) -> tuple[Size, Size]:
        """The number of blocks, and the length of each but the last."""
        return (
            (1, steps)
            if isinstance(steps, int) and steps <= 2 * _STEPS_PER_BLOCK
            else (ex.ceil_quotient(steps, _STEPS_PER_BLOCK), _STEPS_PER_BLOCK)
        )

    @staticmethod
    def block_length(steps: Size, length: Size, block: Size) -> Size:
        is_even = isinstance(steps, int) and isinstance(length, int) and steps % length == 0
        return length if is_even else ex.least(length, steps - block * length)


class _AlongLanes(_Reduction):
    """The carried values are a total for each reducing store, followed by an error for each if `compensated`."""

    def __init__(self, loops: Loops) -> None:
        super().__init__(loops)
        extent = self.nest.extents[loops.axis]
        self.width = min(loops.width, 1 << (extent - 1).bit_length()) if isinstance(extent, int) else loops.width
        self.inner = [k for k in sorted(self.nest.reduced) if k != loops.axis]
        self.has_sums = any(store.combine in FLOAT_SUMS for store in self.reducing)
        is_long = cost.typical(product(self.nest.extents[k] for k in self.nest.reduced)) >= MIN_SEARCH_ELEMENTS
        self.stops_early = is_long and all(map(is_logical, self.stores))
        additions = sum(cost.typical(self.blocks(vector_run.steps)[0]) for vector_run in loops.vector_runs(self.unroll))
        self.is_one_block = False
        self.has_many_blocks = bool(self.inner) or additions > 4 or not isinstance(extent, int)

    @property
    def compensated(self) -> bool:
        return self.has_sums and self.has_many_blocks and not self.is_one_block

    def write(self) -> None:
        if not (self.has_sums and self.nest.rank == 1 and cost.is_ragged(self.nest.extents[0])):
            self.loops.over(self.outer, self.stores, [], self._one_result)
            return

        def version(is_one_block: bool) -> None:
            self.is_one_block = is_one_block
            with self.emitter.scope():
                self._one_result(self.stores, [])

        # Most ragged rows are short, and keeping track of blocks would take a quarter of their time.
        is_short = self.emitter.size(self.loops.vector_runs(self.unroll)[0].steps) <= 2 * _STEPS_PER_BLOCK
        emit.if_else(is_short, lambda: version(True), lambda: version(False))

    def _one_result(self, stores: Stores, _: list[Val]) -> list[Val]:
        if all(isinstance(self.nest.extents[k], int) for k in self.nest.reduced):
            self.emitter.hoist([store.value for store in stores])
        starts = [_start(store, self.width) for store in self.reducing] * (1 + self.compensated)
        carried = self.loops.over(self.inner, stores, starts, self._row)
        for number, store in enumerate(store for store in stores if store.combine):
            total = carried[number]
            if self.compensated and store.combine in FLOAT_SUMS:
                # Once a total is infinite, its error is NaN.
                error = carried[len(self.reducing) + number]
                total = emit.select(error.compare("uno", error), total, total + error)
            self.emitter.store(extract(_resized(store, total, 1), 0), store.place)
        return []

    def _row(self, stores: Stores, carried: list[Val]) -> list[Val]:
        return self.loops.each_run(self.unroll, stores, carried, self._reduce_run)

    def _reduce_run(self, vector_run: VectorRun, stores: Stores, carried: list[Val]) -> list[Val]:
        # Only the first run can be long.
        is_blocked = (self.has_sums or self.stops_early) and vector_run.start == 0 and not self.is_one_block
        count, length = self.blocks(vector_run.steps) if is_blocked else (1, vector_run.steps)

        def block(number: Size, carried: list[Val]) -> list[Val]:
            def iteration(step: Size, totals: list[Val]) -> list[Val]:
                return self.accumulate(*self.loops.step(vector_run, number * length + step, stores), totals)

            steps = self.block_length(vector_run.steps, length, number) if count != 1 else length
            parts = self.loops.count(steps, [self._first_part(store, vector_run) for store in self.reducing], iteration)
            return self._add_parts(carried, parts)

        def block_if_undecided(number: Size, carried: list[Val]) -> list[Val]:
            is_undecided = functools.reduce(operator.or_, map(_is_undecided, self.reducing, carried))
            with self.emitter.scope():
                return emit.if_else(
                    is_undecided, lambda: block(number, carried), lambda: carried, [v.type for v in carried]
                )

        return self.loops.count(count, carried, block_if_undecided if self.stops_early else block)

    def _first_part(self, store: Store, vector_run: VectorRun) -> Val:
        """A block's initial accumulator. A count of booleans takes one lane, since it is a popcount of their mask."""
        is_count = (store.combine, store.value.type) == ("arith.addi", "i64") and widened_boolean(store) is not None
        sums = [each.value.type for each in self.reducing if each.combine in FLOAT_SUMS]
        if is_count and sums and sums[0] in ("f32", "f64") and not self.emitter.target.masks_bytes:
            # Without mask registers, LLVM widens a mask to integers through bytes. A block's count is exact as a float.
            return emit.const(VectorSlice(0, vector_run.count).type(sums[0]), 0)
        # A mask that also selects floats is cheaper to add up in the lanes where it is.
        is_count = is_count and not any(each.value.is_float for each in self.reducing)
        return _start(store, 1 if is_count and vector_run.count <= 64 else vector_run.count)

    def _add_parts(self, carried: list[Val], parts: list[Val]) -> list[Val]:
        results = list(carried)
        for number, (store, part) in enumerate(zip(self.reducing, parts, strict=True)):
            if part.is_float and not store.value.is_float:
                part = part.convert("arith.fptosi", emit.integer(32)).convert("arith.extsi", emit.integer(64))
            old, part = carried[number], _resized(store, part, self.width)
            total = results[number] = _combine(store, old, part)
            if self.compensated and store.combine in FLOAT_SUMS:
                absorbed = total - old
                results[len(parts) + number] += (old - (total - absorbed)) + (part - absorbed)
        return results


class _AcrossLanes(_Reduction):
    """Reads memory in order, a block of rows at a time, and accumulates in the result's buffer."""

    def __init__(self, loops: Loops) -> None:
        super().__init__(loops)
        *self.other_reduced, self.rows = sorted(self.nest.reduced)
        extent = self.nest.extents[self.rows]
        # Indexing the rows of a window takes a division, unless the loop is unrolled.
        is_divided = any(node.name == "quotient" and node.dims == 1 << self.rows for node in self.nest.nodes)
        self.is_window = is_divided and extent in range(_MAX_WINDOW_ELEMENTS + 1) and len(self.nest.accesses) <= 3
        self.block_count, self.length = (1, extent) if self.is_window else self.blocks(extent)
        is_wide = cost.typical(self.nest.extents[loops.axis]) >= _MIN_STREAMED_VECTORS * loops.width
        is_tall = cost.typical(extent) > _STEPS_PER_BLOCK and not self.is_window
        self.streams = is_wide and is_tall and loops.length <= _MAX_STREAMED_OPS
        self.in_one_go = self.block_count == 1 and not self.other_reduced and not self.streams

    def write(self) -> None:
        if not self.in_one_go:
            self._fill_with_identity()
        around = sorted([*self.outer, *self.other_reduced])
        self.loops.over(around, self.stores, [], self._all_rows)

    def _fill_with_identity(self) -> None:
        stores = [store for store in self.nest.stores if store.combine]
        starts = (replace(s, value=identity(s.combine or "", s.value.type), combine=None) for s in stores)
        fill = Nest(self.nest.extents, tuple(starts), self.nest.location).permuted(self.nest.parallel).collapsed()
        write_elementwise(Loops(self.emitter, fill, cost.vector_axis(fill, self.emitter.target)))

    def _all_rows(self, stores: Stores, _: list[Val]) -> list[Val]:
        def block(number: Size, _: list[Val]) -> list[Val]:
            return rows(number * self.length, self.block_length(self.nest.extents[self.rows], self.length, number))

        def streamed(number: Size, _: list[Val]) -> list[Val]:
            return rows(number * _STREAMED_ROWS, _STREAMED_ROWS)

        def rows(first: Size, steps: Size) -> list[Val]:
            self.loops.each_vector(self.unroll, stores, lambda each, lanes: self._columns(each, lanes, first, steps))
            return []

        if not self.streams:
            return self.loops.count(self.block_count, [], block)
        whole = ex.quotient(extent := self.nest.extents[self.rows], _STREAMED_ROWS)
        self.loops.count(whole, [], streamed)
        return rows(whole * _STREAMED_ROWS, rest) if (rest := extent - whole * _STREAMED_ROWS) != 0 else []

    def _columns(self, stores: Stores, lanes: VectorSlice, first: Size, steps: Size) -> None:
        def iteration(row: Size, totals: list[Val]) -> list[Val]:
            return self.accumulate(bind(stores, {self.rows: first + row}), lanes, totals)

        self.emitter.hoist([store.value for store in stores], lanes)
        parts = [_start(store, lanes.count) for store in self.reducing]
        is_streamed = self.streams and steps == _STREAMED_ROWS and lanes.count > self.loops.width
        if isinstance(steps, int) and (is_streamed or self.is_window):
            parts = functools.reduce(lambda totals, row: iteration(row, totals), range(steps), parts)
        else:
            parts = self.loops.count(steps, parts, iteration)
        for store, part in zip((store for store in stores if store.combine), parts, strict=True):
            total = part if self.in_one_go else _combine(store, self.emitter.vector(store.place, lanes), part)
            self.emitter.store_vector(total, store.place, lanes)
