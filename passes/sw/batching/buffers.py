"""Buffers under `vmap`. A twin holds the buffer of each element in turn, `pitch` apart."""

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
    """The methods named after primitives are their rules. Make it where the batch begins."""

    def __init__(self, lanes: Batch, variance: Variance) -> None:
        self.lanes, self.variance = lanes, variance
        self.made: dict[ir.Value, Twin] = {}
        self._copies: dict[ir.Value, ir.Value | None] = {}
        shares = (decode(op) for op in variance.ops if op.name == batches.SHARE)
        self._shared = {buffer: self._early(params["size"]) for (buffer,), params in shares}
        # The mask under which each was allocated: no other element will look at it.
        self._masks: dict[ir.Value, ir.Value | None] = {}
        # For a family whose sizes are known from the start, the greatest. Control flow need not carry it.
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
        # The last place takes what inactive elements scatter.
        size = combine("add", combine("mul", self.lanes.size, pitch), int(bool(self.variance.divergent)))
        return Twin(build("alloc", dtype=dtype, size=size), pitch)

    def _rows(self, twin: Twin) -> ir.Value:
        return build("read", twin.memory, shape=(self.lanes.size, twin.pitch), offset=0, strides=(twin.pitch, 1))

    def arriving(self, buffer: ir.Value, merged: ir.Value) -> Twin:
        """The twin that control flow hands on for `buffer`, to become `merged`."""
        if buffer in self.made:
            return self.made[buffer]
        size = self._size_of(buffer)
        assert size is not None
        twin = self.new(checked_type(buffer).dtype, size if self.pitches[merged] is None else self.pitches[merged])
        copies = build("read", buffer, shape=(self.lanes.size, size), offset=0, strides=(0, 1))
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
            rest = build("read", twin.memory, shape=(self.lanes.size, chosen.pitch), **view)
        build("write", twin.memory, self.lanes.choose(mask, self._rows(chosen), rest), **view)
        return twin

    def alloc(self, result: ir.Value, dtype: np.dtype, size: Extent) -> None:
        if (pitch := self.pitches.get(result)) is None:
            pitch = self.lanes.greatest(self.lanes.lift(size)) if self.lanes.varies(size) else size
        self.made[result], self._masks[result] = self.new(dtype, pitch), self.lanes.mask

    def read(self, buffer: ir.Value, shape: Extents, offset: Extent, strides: Extents) -> ir.Value:
        lanes, twin = self.lanes, self.made.get(buffer)
        shape = (lanes.size, *shape)
        if twin is not None and not lanes.varies(offset, *strides):
            return build("read", twin.memory, shape=shape, offset=offset, strides=(twin.pitch, *strides))
        positions = lanes.where_active(lanes.progression(shape, offset, dict(enumerate(strides))), 0)
        if twin is not None:
            return build("gather", self._rows(twin), lanes.count(shape, 0), positions)
        if (size := self._size_of(buffer)) is None:
            # The buffer reaches at least as far as any position. Without positions, it may be empty.
            size = lanes.greatest(build("add", positions, lanes.full(positions, 1)))
        return build("gather", build("read", buffer, shape=(size,), offset=0, strides=(1,)), positions)

    def write(self, buffer: ir.Value, value: ir.Value, offset: Extent, strides: Extents) -> None:
        lanes, twin, batched = self.lanes, self.made[buffer], self.lanes.lift(value)
        shape = lanes.shape(batched)
        if lanes.varies(offset, *strides):
            self._scatter(twin, batched, lanes.progression(shape, offset, dict(enumerate(strides))), "set")
            return
        view = {"offset": offset, "strides": (twin.pitch, *strides)}
        if lanes.mask is not None and self._masks.get(buffer) is not lanes.mask:
            batched = lanes.choose(lanes.mask, batched, build("read", twin.memory, shape=shape, **view))
        build("write", twin.memory, batched, **view)

    def scatter(self, buffer: ir.Value, value: ir.Value, positions: ir.Value, kind: str) -> None:
        self._scatter(self.made[buffer], self.lanes.operand(value), self.lanes.lift(positions), kind)

    def _scatter(self, twin: Twin, batched: ir.Value, positions: ir.Value, kind: str) -> None:
        lanes = self.lanes
        starts = build("mul", lanes.count(lanes.shape(positions), 0), lanes.full(positions, scalar(twin.pitch)))
        spare = scalar(combine("mul", lanes.size, twin.pitch))
        build("scatter", twin.memory, batched, lanes.where_active(build("add", starts, positions), spare), kind=kind)
