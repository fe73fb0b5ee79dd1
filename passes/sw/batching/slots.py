"""Passes batched values through control flow, which can carry only scalars and buffers."""

from collections.abc import Iterable, Iterator, Sequence

from mlir import ir

from ....dialects import build
from ....dialects.builder import checked_type
from ... import emit
from ...analysis.aliasing import is_buffer
from .batch import Batch, scalar
from .buffers import Twin, Twins


class Cell:
    """A buffer with one scalar for each element."""

    def __init__(self, batch: Batch, like: ir.Value) -> None:
        self.batch = batch
        self.buffer = build("alloc", dtype=checked_type(like).dtype, size=batch.size)

    def load(self) -> ir.Value:
        return build("read", self.buffer, shape=(self.batch.size,), offset=0, strides=(1,))

    def store(self, batched: ir.Value, mask: ir.Value | None = None) -> None:
        value = batched if mask is None else build("select", mask, batched, self.load())
        build("write", self.buffer, value, offset=0, strides=(1,))


class Slots:
    """How some block arguments or results are passed: varying scalars go through cells, and the rest are carried.

    Construct it before the control-flow op.
    """

    def __init__(self, twins: Twins, targets: Iterable[ir.Value]) -> None:
        self.twins, self.batch, self.targets = twins, twins.batch, list(targets)
        varying = [target for target in self.targets if target in twins.variance.varying]
        self.cells = {target: Cell(self.batch, target) for target in varying if not is_buffer(target)}
        self.twinned = [target for target in varying if is_buffer(target)]

    @property
    def types(self) -> list[ir.Type]:
        carried = [target for target in self.targets if target not in self.cells]
        return [type_ for t in carried for type_ in (twin_types(self.twins, t) if t in self.twinned else [t.type])]

    def pack(self, arrivals: Iterable[ir.Value], mask: ir.Value | None = None) -> list[ir.Value]:
        """The values to carry. Elements outside `mask` keep what their cells hold."""
        carried = []
        for target, arrival in zip(self.targets, arrivals, strict=True):
            if target in self.cells:
                self.cells[target].store(self.batch.lift(arrival), mask)
            elif target in self.twinned:
                carried += pack_twin(self.twins, target, self.twins.arriving(arrival, target))
            else:
                carried.append(arrival)
        return carried

    def unpack(self, carried: Iterator[ir.Value], names: Sequence[ir.Value] | None = None) -> None:
        """Define the targets, or other `names` for them."""
        for target, name in zip(self.targets, self.targets if names is None else names, strict=True):
            if target in self.cells:
                self.batch.batched[name] = self.cells[target].load()
            elif target in self.twinned:
                self.twins.made[name] = unpack_twin(self.twins, target, carried)
            elif name in self.twins.variance.varying:
                next(carried)
            else:
                self.batch.renamed[name] = next(carried)


def twin_types(twins: Twins, merged: ir.Value) -> list[ir.Type]:
    return [merged.type, *[emit.integer(64)] * (twins.pitches[merged] is None)]


def pack_twin(twins: Twins, merged: ir.Value, twin: Twin) -> list[ir.Value]:
    return [twin.memory, scalar(twin.pitch)] if twins.pitches[merged] is None else [twin.memory]


def unpack_twin(twins: Twins, merged: ir.Value, carried: Iterator[ir.Value]) -> Twin:
    return Twin(next(carried), next(carried) if twins.pitches[merged] is None else twins.pitches[merged])


def pack_twins(twins: Twins, given: dict[ir.Value, Twin]) -> list[ir.Value]:
    return [value for merged, twin in given.items() for value in pack_twin(twins, merged, twin)]


def unpack_twins(twins: Twins, merged: Iterable[ir.Value], carried: Iterator[ir.Value]) -> dict[ir.Value, Twin]:
    return {value: unpack_twin(twins, value, carried) for value in merged}
