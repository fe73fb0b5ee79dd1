"""Buffers under `vmap`. A twin is one allocation with a copy of a buffer for each batch element, `pitch` apart."""

import functools
from typing import NamedTuple

import numpy as np
from mlir import ir

from ....dialects import PRIMITIVES, batches, build, decode
from ....dialects.builder import checked_type
from ...analysis.aliasing import is_buffer
from ...analysis.shapes import Extents
from ...walk import producer
from .batch import Batch, Extent, combine, scalar
from .variance import Variance


class Twin(NamedTuple):
    memory: ir.Value
    pitch: Extent


class Twins:
    """The twins of a batch. Methods named after primitives are their rules. Construct it at the start of the batch."""

    def __init__(self, batch: Batch, variance: Variance) -> None:
        self.batch, self.variance = batch, variance
        self.made: dict[ir.Value, Twin] = {}
        self._copies: dict[ir.Value, ir.Value | None] = {}
        shares = (decode(op) for op in variance.ops if op.name == batches.SHARE)
        self._shared = {buffer: self._early(params["size"]) for (buffer,), params in shares}
        # The mask under which each buffer was allocated. Elements outside that mask never read it.
        self._masks: dict[ir.Value, ir.Value | None] = {}
        # The largest size in each family whose sizes are known up front. Control flow need not carry such a pitch.
        self.pitches: dict[ir.Value, Extent | None] = {}
        for buffer in variance.arrivals:
            if buffer in variance.varying and is_buffer(buffer) and buffer not in self.pitches:
                family = variance.family(buffer)
                sizes = [self._early(self._size_of(source)) for source in variance.sources(family)]
                known = [size for size in sizes if size is not None]
                pitch = functools.reduce(functools.partial(combine, "max"), known) if known == sizes else None
                self.pitches.update(dict.fromkeys(family, pitch))

    def _size_of(self, buffer: ir.Value) -> "Extent | None":
        if buffer in self.variance.arrivals:
            sizes = [self._size_of(source) for source in self.variance.sources([buffer])]
            return sizes[0] if all(isinstance(size, int) for size in sizes) and len(set(sizes)) == 1 else None
        op = producer(buffer)
        return decode(op)[1]["size"] if op is not None and op.name == "sw.alloc" else self._shared.get(buffer)

    def _early(self, size: "Extent | None") -> "Extent | None":
        """`size` computed here, if it is arithmetic on scalars from before the batch."""
        if size is None or isinstance(size, int) or not self.variance.is_inside(size):
            return size
        op = producer(size)
        if op is None or op.name not in PRIMITIVES or not (op.name == "sw.constant" or PRIMITIVES[op.name].elementwise):
            return None
        if size not in self._copies:
            operands, params = decode(op)
            early = [self._early(operand) for operand in operands]
            is_known = all(each is not None for each in early)
            self._copies[size] = build(op.name.removeprefix("sw."), *early, **params) if is_known else None
        return self._copies[size]

    def new(self, dtype: np.dtype, pitch: Extent) -> Twin:
        # One extra item at the end receives what inactive elements scatter.
        size = combine("add", combine("mul", self.batch.size, pitch), int(bool(self.variance.divergent)))
        return Twin(build("alloc", dtype=dtype, size=size), pitch)

    def _rows(self, twin: Twin) -> ir.Value:
        return build("read", twin.memory, shape=(self.batch.size, twin.pitch), offset=0, strides=(twin.pitch, 1))

    def arriving(self, buffer: ir.Value, merged: ir.Value) -> Twin:
        """The twin to pass when control flow forwards `buffer` to `merged`."""
        if buffer in self.made:
            return self.made[buffer]
        size = self._size_of(buffer)
        assert size is not None
        twin = self.new(checked_type(buffer).dtype, size if self.pitches[merged] is None else self.pitches[merged])
        copies = build("read", buffer, shape=(self.batch.size, size), offset=0, strides=(0, 1))
        build("write", twin.memory, copies, offset=0, strides=(twin.pitch, 1))
        return twin

    def unset(self, merged: ir.Value) -> Twin:
        return self.new(checked_type(merged).dtype, 0 if self.pitches[merged] is None else self.pitches[merged])

    def choose(self, mask: ir.Value, chosen: Twin, other: Twin, merged: ir.Value) -> Twin:
        """A copy of `chosen` for the elements in `mask`, and of `other` for the rest."""
        pitch = self.pitches[merged]
        twin = self.new(
            checked_type(merged).dtype, combine("max", chosen.pitch, other.pitch) if pitch is None else pitch
        )
        view, rest = {"offset": 0, "strides": (twin.pitch, 1)}, self._rows(other)
        if pitch is None:
            build("write", twin.memory, rest, **view)
            rest = build("read", twin.memory, shape=(self.batch.size, chosen.pitch), **view)
        build("write", twin.memory, self.batch.choose(mask, self._rows(chosen), rest), **view)
        return twin

    def alloc(self, result: ir.Value, dtype: np.dtype, size: Extent) -> None:
        if (pitch := self.pitches.get(result)) is None:
            pitch = self.batch.greatest(self.batch.lift(size)) if self.batch.varies(size) else size
        self.made[result], self._masks[result] = self.new(dtype, pitch), self.batch.mask

    def read(self, buffer: ir.Value, shape: Extents, offset: Extent, strides: Extents) -> ir.Value:
        batch, twin = self.batch, self.made.get(buffer)
        shape = (batch.size, *shape)
        if twin is not None and not batch.varies(offset, *strides):
            return build("read", twin.memory, shape=shape, offset=offset, strides=(twin.pitch, *strides))
        positions = batch.where_active(batch.progression(shape, offset, dict(enumerate(strides))), 0)
        if twin is not None:
            return build("gather", self._rows(twin), batch.count(shape, 0), positions)
        if (size := self._size_of(buffer)) is None:
            # The size is unknown, but covers every position. With no positions, the buffer may be empty.
            size = batch.greatest(build("add", positions, batch.full(positions, 1)))
        return build("gather", build("read", buffer, shape=(size,), offset=0, strides=(1,)), positions)

    def write(self, buffer: ir.Value, value: ir.Value, offset: Extent, strides: Extents) -> None:
        batch, twin, batched = self.batch, self.made[buffer], self.batch.lift(value)
        shape = batch.shape(batched)
        if batch.varies(offset, *strides):
            self._scatter(twin, batched, batch.progression(shape, offset, dict(enumerate(strides))), "set")
            return
        view = {"offset": offset, "strides": (twin.pitch, *strides)}
        if batch.mask is not None and self._masks.get(buffer) is not batch.mask:
            batched = batch.choose(batch.mask, batched, build("read", twin.memory, shape=shape, **view))
        build("write", twin.memory, batched, **view)

    def scatter(self, buffer: ir.Value, value: ir.Value, positions: ir.Value, kind: str) -> None:
        self._scatter(self.made[buffer], self.batch.operand(value), self.batch.lift(positions), kind)

    def _scatter(self, twin: Twin, batched: ir.Value, positions: ir.Value, kind: str) -> None:
        batch = self.batch
        starts = build("mul", batch.count(batch.shape(positions), 0), batch.full(positions, scalar(twin.pitch)))
        spare = scalar(combine("mul", batch.size, twin.pitch))
        build("scatter", twin.memory, batched, batch.where_active(build("add", starts, positions), spare), kind=kind)
