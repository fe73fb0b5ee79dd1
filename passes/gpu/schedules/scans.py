"""Kernels for nests in which each point combines its element with what the point before it stored.

Where lines lie side by side in memory, a thread walks each. Otherwise a block takes a line, 256 elements at a time.
Few, long lines are cut into segments: one kernel finds each segment's total, and a second starts from those before.
"""

from collections.abc import Callable, Sequence

from ... import emit
from ...analysis.aliasing import Aliases
from ...analysis.polynomial import Size, lone_atom, product
from ...emit import Val
from ...nests import cost, memories
from ...nests import expr as ex
from ...nests.emitter import ScalarEmitter
from ...nests.expr import Memory
from ...nests.nest import Nest, dense_strides, identity, linear_strides, position
from ...walk import producer
from ..kernels import ENOUGH_BLOCKS, THREADS, WARP, Kernels, Thread, barrier, divided, load, shuffled, size, store
from ..points import point, unravelled
from .ordered import Combination, combination_in, launch_in_order, loads_of_what_is_stored

# One thread walks each line if lines are this short, or if this many lie side by side.
_MAX_SEQUENTIAL_LINE_LENGTH = 32
_MIN_ADJACENT_LINES = 1024
_MIN_SEGMENT_LENGTH = 8 * THREADS


def scanned_axis(nest: Nest, aliases: Aliases) -> int | None:
    """The loop along which a dense array is filled, each element from the one before and from no other."""
    read = loads_of_what_is_stored(nest, aliases)
    if len(nest.stores) != 1 or len(read) != 1 or read[0].payload is not nest.places[0].payload:
        return None
    place = position(nest.places[0])
    for axis, stride in enumerate(linear_strides(place, nest.rank) or ()):
        if stride == place - position(read[0]) and _is_dense_but_for_one(nest, axis):
            return axis
    return None


def _is_dense_but_for_one(nest: Nest, axis: int) -> bool:
    """Whether the stores are dense, so lines cannot overlap. The nest omits the first element along `axis`."""
    strides, shape = linear_strides(position(nest.places[0]), nest.rank) or [], list(nest.extents)
    shape[axis] = _without_floor(shape[axis]) + 1
    expected = zip(shape, strides, dense_strides(shape), strict=True)
    return all(extent == 1 or stride == dense for extent, stride, dense in expected)


def _without_floor(extent: Size) -> Size:
    """`n` for `max(n, 0)`."""
    atom = lone_atom(extent)
    op = producer(atom.payload) if atom is not None and atom.name == "outer" else None
    if op is not None and op.name == "arith.maxsi" and ex.size_of(op.operands[1]) == 0:
        return ex.size_of(op.operands[0])
    return extent


def launch_scan(kernels: Kernels, nest: Nest, axis: int, aliases: Aliases) -> None:
    step = combination_in(nest.stores[0].value, loads_of_what_is_stored(nest, aliases)[0])
    beside = cost.typical(product(nest.extents[axis + 1 :]))
    if step is None or cost.typical(nest.extents[axis]) <= _MAX_SEQUENTIAL_LINE_LENGTH or beside >= _MIN_ADJACENT_LINES:
        launch_in_order(kernels, nest, [axis])
    else:
        _Scan(kernels, nest, axis, step).launch()


class _Scan:
    def __init__(self, kernels: Kernels, nest: Nest, axis: int, step: Combination) -> None:
        self.kernels, self.nest, self.axis, self.step = kernels, nest, axis, step
        self.others = [k for k in range(nest.rank) if k != axis]
        self.lines, length = product(nest.extents[k] for k in self.others), nest.extents[axis]
        wanted = ex.least(
            ex.quotient(ENOUGH_BLOCKS, ex.greatest(self.lines, 1)), ex.quotient(length, _MIN_SEGMENT_LENGTH)
        )
        self.segments: Size = ex.greatest(ex.least(wanted, THREADS), 1)
        self.segment_length = ex.ceil_quotient(length, self.segments * THREADS) * THREADS
        self.totals: Memory | None = None

    def launch(self) -> None:
        blocks = self.lines * self.segments * ex.least(self.nest.extents[self.axis], 1)
        if self.segments != 1:
            self.totals = memories.allocate(ScalarEmitter(), self.step.old.type, blocks)
            is_cut = ex.least(self.segments - 1, 1)
            self.kernels.launch("scan_totals", blocks * is_cut, THREADS, lambda thread: self._thread(thread, False))
        self.kernels.launch("scan", blocks, THREADS, lambda thread: self._thread(thread, True))

    def _identity(self) -> Val:
        # Adding 0.0 would change -0.0.
        type_, name = self.step.old.type, self.step.name
        return ScalarEmitter().scalar(ex.const(type_, -0.0) if name == "arith.addf" else identity(name, type_))

    def _value_if(self, exists: Val, read: Callable[[], Val]) -> Val:
        type_ = ex.mlir_type(self.step.old.type)
        return emit.if_else(exists, lambda: [read()], lambda: [self._identity()], [type_])[0]

    def _thread(self, thread: Thread, writes: bool) -> None:
        line, segment = divided(thread.block, size(self.segments))
        indices = unravelled(line, self.others, self.nest.extents)
        by_warp = thread.shared(ex.mlir_type(self.step.old.type), THREADS // WARP)
        carry = point({**indices, self.axis: emit.as_index(0)}).scalar(self.step.old) if writes else self._identity()
        if writes and self.totals is not None:
            totals = self.totals
            earlier = self._value_if(
                thread.id < segment, lambda: load(Val(totals.value), thread.block - segment + thread.id)
            )
            _, carry = self._scan_block(thread, by_warp, carry, earlier)
        start = segment * size(self.segment_length)
        end = (start + size(self.segment_length)).min(size(self.nest.extents[self.axis]))

        def chunk(first: Val, carry: Val) -> Sequence[Val]:
            here, exists = {**indices, self.axis: first + thread.id}, first + thread.id < end
            element = self._value_if(exists, lambda: point(here).scalar(self.step.new))
            own, carry = self._scan_block(thread, by_warp, carry, element)
            if writes:
                emit.if_else(exists, lambda: point(here).store(own, self.nest.places[0]))
            return [carry]

        (total,) = emit.for_loop(start, end, THREADS, [carry], chunk)
        if not writes and self.totals is not None:
            totals = self.totals
            emit.if_else(thread.id.eq(0), lambda: store(total, Val(totals.value), thread.block))

    def _scan_block(self, thread: Thread, by_warp: Val, carry: Val, value: Val) -> tuple[Val, Val]:
        """`carry` combined with the values up to this thread's, and with all the block's."""
        warp, lane = divided(thread.id, WARP)
        for offset in (1, 2, 4, 8, 16):
            value = emit.select(lane >= offset, self.step.of(shuffled(value, "up", offset), value), value)
        emit.if_else(lane.eq(WARP - 1), lambda: store(value, by_warp, warp))
        barrier()
        before = carry
        for other in range(THREADS // WARP):
            carry = self.step.of(carry, load(by_warp, other))
            before = emit.select(warp > other, carry, before)
        barrier()
        return self.step.of(before, value), carry
