"""Loads and stores across lanes. An idle lane touches nothing."""

from collections.abc import Callable
from dataclasses import dataclass

from mlir import ir

from .. import emit
from ..emit import Val
from ..nests import expr as ex
from ..polynomial import Size, split
from ..vectorize.lanes import extract, shuffle, splat
from .costs import LONGEST_SHUFFLED_STRIDE
from .values import Values, any_of, every, likely, steps

# The key under which `Values.known` has the loop's index in the first lane.
FIRST_LANE = "first lane"


def _reversed(vector: Val) -> Val:
    return shuffle(vector, vector, range(vector.type.shape[0])[::-1])


@dataclass
class Place:
    """The elements at an index, one for each lane."""

    values: Values
    buffer: Val
    index: Size

    def __post_init__(self) -> None:
        assert self.values.lanes is not None
        self.lanes, target = self.values.lanes, self.values.target
        self.type = ir.VectorType.get([self.lanes.count], self.buffer.type.element_type)
        self.stride = self.lanes.stride(self.index)
        self.masks_loads = target.masks_bytes or (target.masks_words and self.type.element_type.width >= 32)

    def _first(self) -> Val:
        factor, rest = split(self.index, self.lanes.loop.index)
        return self.values.size(rest) + self.values.known[FIRST_LANE] * self.values.size(factor)

    def _unless_full(self, mask: Val, is_fast: bool, access: Callable[[Val], Val | None], gives: bool) -> list[Val]:
        """Where masks are slow, the usual case of all lanes goes without one."""

        def under(mask: Val) -> list[Val]:
            return [] if (value := access(mask)) is None else [value]

        if is_fast:
            return under(mask)
        full = emit.const(mask.type, 1)
        return emit.if_else(likely(every(mask)), lambda: under(full), lambda: under(mask), [self.type] * gives)

    def _run(self, first: Val, mask: Val) -> Val:
        def load(mask: Val) -> Val:
            type_ = emit.like(mask.type, self.type.element_type)
            return emit.op("vector.maskedload", [self.buffer, start, mask, emit.const(type_, 1)], type_)

        start = emit.as_index(first)
        return self._unless_full(mask, self.masks_loads, load, gives=True)[0]

    def _gather(self, positions: Val, mask: Val) -> Val:
        def gather(mask: Val) -> Val:
            operands = [self.buffer, emit.as_index(0), positions, mask, emit.const(self.type, 1)]
            return emit.op("vector.gather", operands, self.type)

        has_gather = self.values.target.masks_bytes and self.type.element_type.width >= 32
        return self._unless_full(mask, has_gather, gather, gives=True)[0]

    def load(self, mask: Val) -> Val:
        stride, count = self.stride, self.lanes.count
        if stride == 1:
            return self._run(self._first(), mask)
        if stride == -1:
            return _reversed(self._run(self._first() - (count - 1), _reversed(mask)))
        if isinstance(stride, int) and 1 < stride <= LONGEST_SHUFFLED_STRIDE and self.masks_loads:
            picks = [count if k % stride else k // stride for k in range(count * stride)]
            run = self._run(self._first(), shuffle(mask, emit.const(mask.type, 0), picks))
            return shuffle(run, run, range(0, count * stride, stride))
        positions = self.values.wide(ex.index(self.index))
        if not self.lanes.is_mostly_contiguous(self.index):
            return self._gather(positions, mask)
        first = extract(positions, 0)
        is_run = ~any_of(positions.ne(splat(first, count) + steps(count)) & mask)
        choices = (lambda: [self._run(first, mask)]), (lambda: [self._gather(positions, mask)])
        return emit.if_else(likely(is_run), *choices, [self.type])[0]

    def store(self, value: Val, mask: Val) -> None:
        if self.stride in (1, -1):
            start = emit.as_index(self._first() - (self.lanes.count - 1) * (self.stride == -1))
            value, mask = (value, mask) if self.stride == 1 else (_reversed(value), _reversed(mask))
            name, place = "vector.maskedstore", [start]
        else:
            name, place = "vector.scatter", [emit.as_index(0), self.values.wide(ex.index(self.index))]

        def store(mask: Val) -> None:
            emit.create(name, [self.buffer, *place, mask, value])

        self._unless_full(mask, self.values.target.masks_bytes, store, gives=False)


@dataclass
class Slot:
    """A variable on the stack, which LLVM moves to registers."""

    address: Val
    type: ir.Type

    def get(self) -> Val:
        return emit.op("llvm.load", [self.address], self.type)

    def set(self, value: Val) -> None:
        emit.create("llvm.store", [value, self.address])


@dataclass
class Cell:
    """Holds a place through an inner loop. A lane fetches its element on first use, so never one out of bounds."""

    place: Place
    value: Slot
    is_held: Slot
    is_written: bool = False

    def load(self, mask: Val) -> Val:
        def fetch() -> None:
            with self.place.values.scope():
                self._hold(self.place.load(missing), missing)

        missing = mask & ~self.is_held.get()
        emit.if_else(likely(any_of(missing), truth=False), fetch)
        return self.value.get()

    def store(self, value: Val, mask: Val) -> None:
        self.is_written = True
        self._hold(value, mask)

    def _hold(self, value: Val, mask: Val) -> None:
        self.value.set(emit.select(mask, value, self.value.get()))
        self.is_held.set(self.is_held.get() | mask)

    def write_back(self) -> None:
        if self.is_written:
            self.place.store(self.value.get(), self.is_held.get())
