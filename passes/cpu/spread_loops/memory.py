"""Vector loads and stores, and elements that are kept in registers. An inactive lane accesses no memory."""

from dataclasses import dataclass

from mlir import ir

from ... import emit
from ...analysis.polynomial import Size, split
from ...emit import Val
from ...nests import expr as ex
from ...vectors import any_lane, extract, iota, shuffle, splat
from ...walk import is_constant
from .costs import MAX_SHUFFLED_STRIDE
from .frame import Slot
from .undo_log import UndoLog
from .values import Values, likely

# The key under which `Values.known` has the loop's index in the first lane.
FIRST_LANE = "first lane"


def _reversed(vector: Val) -> Val:
    return shuffle(vector, vector, range(vector.type.shape[0])[::-1])


@dataclass
class Place:
    """The elements of a buffer at an index that varies by lane."""

    values: Values
    buffer: Val
    index: Size
    log: UndoLog

    def __post_init__(self) -> None:
        assert self.values.lanes is not None
        self.lanes = self.values.lanes
        self.type = ir.VectorType.get([self.lanes.count], self.buffer.type.element_type)
        self.stride = self.lanes.stride(self.index)
        self.masks_loads = self.values.target.can_mask(self.type.element_type.width)

    def _first(self) -> Val:
        factor, rest = split(self.index, self.lanes.loop.index)
        return self.values.size(rest) + self.values.known[FIRST_LANE] * self.values.size(factor)

    def _run(self, first: Val, mask: Val) -> Val:
        type_ = emit.like(mask.type, self.type.element_type)
        return emit.op("vector.maskedload", [self.buffer, emit.as_index(first), mask, emit.const(type_, 1)], type_)

    def _gather(self, positions: Val, mask: Val) -> Val:
        operands = [self.buffer, emit.as_index(0), positions, mask, emit.const(self.type, 1)]
        return emit.op("vector.gather", operands, self.type)

    def _one_by_one(self, stride: Val, is_whole: bool) -> Val:
        """Scalar loads, which are faster than a gather. An inactive lane repeats the last active lane's load."""
        first, last, elements = self._first(), self.values.active - 1, []
        for lane in range(self.lanes.count):
            position = emit.as_index(first + stride * (lane if is_whole else last.min(lane)))
            elements.append(emit.op("memref.load", [self.buffer, position], self.type.element_type))
        return emit.op("vector.from_elements", elements, self.type)

    def _every_nth(self, stride: int, mask: Val, is_whole: bool) -> Val:
        count = self.lanes.count
        if not is_whole:
            picks = [count if k % stride else k // stride for k in range(count * stride)]
            run = self._run(self._first(), shuffle(mask, emit.const(mask.type, 0), picks))
            return shuffle(run, run, range(0, count * stride, stride))
        # Two contiguous loads, which overlap so that the second ends at the last lane's element.
        half, first = count * stride // 2, self._first()
        full = emit.const(ir.VectorType.get([half], emit.integer(1)), 1)
        picks = [k if k < half else k + stride - 1 for k in range(0, count * stride, stride)]
        return shuffle(self._run(first, full), self._run(first + (half - stride + 1), full), picks)

    def load(self, mask: Val) -> Val:
        stride, count = self.stride, self.lanes.count
        if stride == 1:
            return self._run(self._first(), mask)
        if stride == -1:
            return _reversed(self._run(self._first() - (count - 1), _reversed(mask)))
        is_whole = is_constant(mask.value)
        if isinstance(stride, int) and 1 < stride <= MAX_SHUFFLED_STRIDE and (is_whole or self.masks_loads):
            return self._every_nth(stride, mask, is_whole)
        if stride is not None and mask is self.values.step_mask:
            return self._one_by_one(self.values.size(stride), is_whole)
        positions = self.values.wide(ex.index(self.index))
        if not self.lanes.is_mostly_contiguous(self.index):
            return self._gather(positions, mask)
        first = extract(positions, 0)
        is_run = ~any_lane(positions.ne(splat(first, count) + iota(count)) & mask)
        choices = (lambda: [self._run(first, mask)]), (lambda: [self._gather(positions, mask)])
        return emit.if_else(likely(is_run), *choices, [self.type])[0]

    def store(self, value: Val, mask: Val) -> None:
        if self.stride in (1, -1):
            start = emit.as_index(self._first() - (self.lanes.count - 1) * (self.stride == -1))
            value, mask = (value, mask) if self.stride == 1 else (_reversed(value), _reversed(mask))
            name, place = "vector.maskedstore", [start]
            self.log.vector(self.buffer, start, mask)
        else:
            name, place = "vector.scatter", [emit.as_index(0), self.values.wide(ex.index(self.index))]
            self.log.scattered(self.buffer, place[1], mask)
        emit.create(name, [self.buffer, *place, mask, value])


@dataclass
class HeldElement:
    """Like `HeldVector`, for a single element that all iterations share."""

    buffer: Val
    index: Val
    log: UndoLog
    value: Slot
    is_held: Slot
    is_dirty: Slot

    def load(self) -> Val:
        def fetch() -> None:
            self._hold(emit.op("memref.load", [self.buffer, self.index], self.value.type))

        emit.if_else(likely(~self.is_held.get(), truth=False), fetch)
        return self.value.get()

    def store(self, value: Val) -> None:
        self._hold(value)
        self.is_dirty.set(self.is_held.get())

    def _hold(self, value: Val) -> None:
        self.value.set(value)
        self.is_held.set(emit.const(self.is_held.type, 1))

    def write_back(self) -> None:
        def store() -> None:
            self.log.scalar(self.buffer, self.index)
            emit.create("memref.store", [self.value.get(), self.buffer, self.index])

        emit.if_else(self.is_dirty.get(), store)


@dataclass
class HeldVector:
    """Keeps a `Place` in registers through an inner loop.

    A lane loads on first use, so never out of bounds, and writes back only if it has stored.
    """

    place: Place
    value: Slot
    is_held: Slot
    is_dirty: Slot
    is_written: bool = False

    def load(self, mask: Val) -> Val:
        def fetch() -> None:
            with self.place.values.scope():
                self._hold(self.place.load(missing), missing)

        missing = mask & ~self.is_held.get()
        emit.if_else(likely(any_lane(missing), truth=False), fetch)
        return self.value.get()

    def store(self, value: Val, mask: Val) -> None:
        self.is_written = True
        self.is_dirty.set(self.is_dirty.get() | mask)
        self._hold(value, mask)

    def _hold(self, value: Val, mask: Val) -> None:
        self.value.set(emit.select(mask, value, self.value.get()))
        self.is_held.set(self.is_held.get() | mask)

    def write_back(self) -> None:
        if self.is_written:
            self.place.store(self.value.get(), self.is_dirty.get())
