"""Emits the scalar and vector loops around a nest's stores. Elementwise and ordered nests need nothing more."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from ... import emit
from ...analysis.polynomial import Size
from ...emit import Val
from ...nests import cost
from ...nests import expr as ex
from ...nests.expr import Expr
from ...nests.index_splitting import UniformRange
from ...nests.nest import FLOAT_SUMS, Nest, Store, stride_along
from .lanes import LaneEmitter, VectorSlice
from .neighbours import MAX_NEIGHBOURS, load_neighbours, store_neighbours

Stores: TypeAlias = Sequence[Store]
# Takes the stores with one more loop index replaced, and the carried values. Gives the next carried values.
Body: TypeAlias = Callable[[Stores, list[Val]], list[Val]]

# Registers per vector step: independent chains hide latency.
UNROLL = 4
_MAX_UNROLLED_OPS = 400  # A longer body gains nothing from unrolling.
_MAX_DUPLICATED_OPS = 24  # A body up to this long is cheap to emit again for a remainder.
_MAX_TRANSPOSING_OPS = 128  # Over all the rows that are transposed at once.
_MIN_TRANSPOSED_POINTS = 1024
_OPS_PER_SCALAR_STEP = 12  # A longer body gains from lanes, even if one of its ops runs lane by lane.


@dataclass(frozen=True)
class VectorRun:
    """`steps` vectors of `count` lanes from `start`. If `masked`, the last of them may pass `end` or the loop's end."""

    start: Size
    steps: Size
    count: int
    masked: bool = False
    end: Size | None = None


RunBody: TypeAlias = Callable[[VectorRun, Stores, list[Val]], list[Val]]


def bind(stores: Stores, indices: dict[int, Size]) -> list[Store]:
    rewrite = ex.binding(indices)
    return [store.rewritten(rewrite) for store in stores]


class Loops:
    def __init__(self, emitter: LaneEmitter, nest: Nest, axis: int = -1) -> None:
        self.emitter, self.nest, self.axis = emitter, nest, axis
        self.width = cost.register_lanes(nest, emitter.target)
        self.usual = cost.after_index_splitting(nest, axis) if axis >= 0 else nest
        self.length = cost.arithmetic(node for node in nest.nodes if node.dims) + len(nest.accesses)
        narrowest = min(ex.bit_width(access.type) for access in nest.accesses)
        self.can_mask = emitter.target.can_mask(narrowest)

    def count(self, steps: Size, carried: list[Val], body: Callable[[Size, list[Val]], list[Val]]) -> list[Val]:
        """A loop over `range(steps)`."""
        if steps in (0, 1):
            return body(0, carried) if steps else carried

        def iteration(index: Val, *values: Val) -> list[Val]:
            with self.emitter.scope():
                return body(ex.size_of(index.value), list(values))

        return emit.for_loop(0, self.emitter.size(steps), 1, carried, iteration)

    def over(self, loops: Sequence[int], stores: Stores, carried: list[Val], body: Body) -> list[Val]:
        """Scalar loops, the first outermost."""
        if not loops:
            return body(stores, carried)
        return self.count(
            self.nest.extents[loops[0]],
            carried,
            lambda index, values: self.over(loops[1:], bind(stores, {loops[0]: index}), values, body),
        )

    def if_not_empty(self, loops: Sequence[int], body: Callable[[], object]) -> None:
        """Loads are hoisted out of loops, and must not run where the loop would not."""
        sizes = [self.nest.extents[k] for k in loops if not isinstance(self.nest.extents[k], int)]
        if not sizes:
            body()
            return

        def guarded() -> None:
            with self.emitter.scope():
                body()

        least = sizes[0]
        for size in sizes[1:]:
            least = ex.least(least, size)
        emit.if_else(self.emitter.size(least) > 0, guarded)

    def jammed(self) -> tuple[list[Store], list[int]]:
        """Unrolls the short parallel loops. Returns the stores of all their iterations, and the other loops."""
        loops = [k for k in self.nest.parallel if k != self.axis]
        short: dict[int, int] = {}
        for k in reversed(loops):
            extent = self.nest.extents[k]
            copies = math.prod(short.values())
            if (
                isinstance(extent, int)
                and extent * copies <= cost.MAX_JAMMED_COPIES
                and self.length <= _MAX_UNROLLED_OPS // 4
            ):
                short[k] = extent
        self.length *= math.prod(short.values())
        iterations = itertools.product(*map(range, short.values()))
        stores = [
            store
            for iteration in iterations
            for store in bind(self.nest.stores, dict(zip(short, iteration, strict=True)))
        ]
        return stores, [k for k in loops if k not in short]

    def transposing(self, loops: Sequence[int]) -> tuple[int, int]:
        """A loop along which a strided load is contiguous, and how many of its iterations to run at once."""
        count = min(MAX_NEIGHBOURS, self.width, 1 << (_MAX_TRANSPOSING_OPS // self.length).bit_length() >> 1)
        for load in self.usual.loads:
            if cost.lane_stride(load.sizes[0], self.axis, self.width) not in (None, 0, 1, -1):
                for k in loops:
                    is_long = (
                        cost.typical(self.nest.extents[k]) >= count and cost.points(self.nest) >= _MIN_TRANSPOSED_POINTS
                    )
                    if is_long and stride_along(load.sizes[0], k) == 1:
                        return k, count
        return -1, 1

    def unroll(self, accumulators: int = 0) -> int:
        if self.length > _MAX_UNROLLED_OPS or not self._is_contiguous():
            return 1
        room = self.emitter.target.vector_registers // 2 // max(1, accumulators)
        return min(UNROLL, 1 << max(0, room.bit_length() - 1))

    def _is_contiguous(self) -> bool:
        strides = (cost.lane_stride(access.sizes[0], self.axis, UNROLL * self.width) for access in self.usual.accesses)
        return all(stride in (0, 1, -1) for stride in strides)

    def _is_faster_in_scalars(self) -> bool:
        """Without AVX-512, lanes are gathered one by one, and 64-bit integers have no vector maximum."""
        combines = {(store.combine or "", store.value.type) for store in self.nest.stores}
        if all(combine.startswith(("arith.max", "arith.min")) and type_ == "i64" for combine, type_ in combines):
            return self.length <= _OPS_PER_SCALAR_STEP
        gathers = sum(any(child.reads and child.dims for child in load.children) for load in self.nest.loads)
        return all(combine in FLOAT_SUMS for combine, _ in combines) and self.length <= _OPS_PER_SCALAR_STEP * gathers

    def each_run(self, unroll: int, stores: Stores, carried: list[Val], body: RunBody) -> list[Val]:
        """Covers the vector axis. If indices wrap or clamp along it, each range between those points runs in turn."""

        def run(vector_runs: list[VectorRun], stores: Stores, carried: Sequence[Val]) -> list[Val]:
            with self.emitter.scope():
                return functools.reduce(lambda values, each: body(each, stores, values), vector_runs, list(carried))

        if self.usual is self.nest:
            return run(self.vector_runs(unroll), stores, carried)

        def iteration(start: Val, *carried: Val) -> list[Val]:
            first, uniform = ex.size_of(start.value), UniformRange(self.axis)
            general = bind(stores, {self.axis: first + ex.dim(self.axis)})
            settled = [store.rewritten(uniform.settle) for store in general]
            with self.emitter.scope():
                iterations = emit.as_index(self.emitter.scalar(uniform.length(self.nest.extents[self.axis] - first)))
                length = ex.size_of(iterations.value)

                def in_vectors() -> list[Val]:
                    with self.emitter.scope():
                        self.emitter.hoist([store.value for store in settled])
                        return run(self.vector_runs(unroll, length), settled, carried)

                if not uniform.assumptions:
                    return [start + iterations, *in_vectors()]
                holds = functools.reduce(operator.and_, map(self.emitter.scalar, uniform.assumptions))
                one_by_one = functools.partial(run, [VectorRun(0, length, 1)], general, carried)
                return [
                    start + iterations,
                    *emit.if_else(holds, in_vectors, one_by_one, [each.type for each in carried]),
                ]

        end = self.emitter.size(self.nest.extents[self.axis])
        return emit.while_loop([emit.as_index(0), *carried], lambda start, *_: start < end, iteration)[1:]

    def vector_runs(self, unroll: int, end: Size | None = None) -> list[VectorRun]:
        """Splits the vector axis, up to `end`, into runs. Each run duplicates the body, so a long body gets fewer."""
        extent, width = self.nest.extents[self.axis] if end is None else end, self.width
        if self.can_mask and self.nest.rank == 1 and cost.is_ragged(extent):
            if not self.emitter.target.masks_bytes and self._is_faster_in_scalars():
                return [VectorRun(0, extent, 1)]
            # The end of each loop is mispredicted, which costs more than a short row does.
            return [VectorRun(0, ex.ceil_quotient(extent, width), width, masked=True, end=end)]
        steps = ex.quotient(extent, unroll * width)
        done = steps * unroll * width
        rest, pieces = extent - done, [VectorRun(0, steps, unroll * width)]
        is_ragged = not isinstance(rest, int) or (rest > width and rest % width and self.length > _MAX_DUPLICATED_OPS)
        if is_ragged and self.can_mask:
            pieces.append(VectorRun(done, ex.ceil_quotient(rest, width), width, masked=True, end=end))
        else:
            whole = ex.quotient(rest, width) if unroll > 1 else 0
            done, rest = done + whole * width, rest - whole * width
            last = VectorRun(done, int(rest > 0), rest) if isinstance(rest, int) else VectorRun(done, rest, 1)
            pieces += [VectorRun(done - whole * width, whole, width), last]
        return [piece for piece in pieces if piece.steps != 0]

    def step(self, vector_run: VectorRun, number: Size, stores: Stores) -> tuple[list[Store], VectorSlice]:
        """The stores and the lanes of vector `number` of a run."""
        start = vector_run.start + number * vector_run.count
        end = self.nest.extents[self.axis] if vector_run.end is None else vector_run.end
        lanes = VectorSlice(self.axis, vector_run.count, end - start if vector_run.masked else None)
        return bind(stores, {self.axis: start + ex.dim(self.axis)}), lanes

    def each_vector(self, unroll: int, stores: Stores, body: Callable[[Stores, VectorSlice], None]) -> None:
        def whole(vector_run: VectorRun, stores: Stores, carried: list[Val]) -> list[Val]:
            self.along(vector_run, stores, body)
            return carried

        self.each_run(unroll, stores, [], whole)

    def along(self, vector_run: VectorRun, stores: Stores, body: Callable[[Stores, VectorSlice], None]) -> None:
        def iteration(number: Size, carried: list[Val]) -> list[Val]:
            body(*self.step(vector_run, number, stores))
            return carried

        self.count(vector_run.steps, [], iteration)

    def prefetch(self, stores: Stores, lanes: VectorSlice) -> None:
        for load in (load for store in stores for load in store.prefetched):
            self.emitter.prefetch_vector(load, lanes)

    def write(self, stores: Stores, lanes: VectorSlice) -> None:
        self.prefetch(stores, lanes)
        load_neighbours(self.emitter, [store.value for store in stores], lanes)
        values = [self.emitter.vector(store.value, lanes) for store in stores]
        pending: Iterable[tuple[Expr, Val]] = zip((store.place for store in stores), values, strict=True)
        if not self.nest.ordered:
            pending = store_neighbours(self.emitter, dict(pending), lanes).items()
        for place, value in pending:
            self.emitter.store_vector(value, place, lanes)


def write_elementwise(loops: Loops) -> None:
    stores, outer = loops.jammed()

    def row(stores: Stores, _: list[Val]) -> list[Val]:
        loops.emitter.hoist([store.value for store in stores])
        loops.each_vector(loops.unroll(), stores, loops.write)
        return []

    def rows_in_blocks(stores: Stores, _: list[Val]) -> list[Val]:
        def block(number: Size, _: list[Val]) -> list[Val]:
            return row([store for k in range(count) for store in bind(stores, {across: number * count + k})], [])

        blocks = ex.quotient(extent := loops.nest.extents[across], count)
        loops.count(blocks, [], block)
        return loops.count(
            extent - blocks * count, [], lambda k, _: row(bind(stores, {across: blocks * count + k}), [])
        )

    across, count = loops.transposing(outer)
    others, body = ([k for k in outer if k != across], rows_in_blocks) if count > 1 else (outer, row)
    loops.if_not_empty([loops.axis], lambda: loops.over(others, stores, [], body))


def write_ordered(loops: Loops) -> None:
    """The vector axis, if there is one, is the last loop."""

    def row(stores: Stores, _: list[Val]) -> list[Val]:
        loops.each_vector(1, stores, loops.write)
        return []

    def point(stores: Stores, _: list[Val]) -> list[Val]:
        values = [loops.emitter.scalar(store.value) for store in stores]
        for store, value in zip(stores, values, strict=True):
            loops.emitter.store(value, store.place)
        return []

    outer, body = (loops.nest.rank, point) if loops.axis < 0 else (loops.axis, row)
    loops.over(range(outer), loops.nest.stores, [], body)
