"""Sorting as a bitonic network: a loop of launches, in each of which every element meets one partner.

Each comparison puts the lesser element first, so a partner beyond the end can be left out, and any length works.
Ties are broken by the original position, which makes the sort stable.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from mlir import ir

from ...dialects import build
from ...dialects.builder import checked_type
from ...dialects.types import INT64
from .. import emit
from ..analysis.shapes import shape_of
from ..base import Pass
from ..cpu.sorting import SORTS
from ..emit import Val
from ..walk import find, replace


@dataclass(frozen=True)
class SortingNetwork(Pass):
    """Rewrite sorts and partitions into a loop of elementwise steps, and sw.nonzero into a scan."""

    name = "sw-gpu-expand-sort"

    def run(self, module: ir.Module) -> None:
        for op in find(module.operation, {"sw.nonzero"}):
            with ir.InsertionPoint(op), op.location:
                replace(op, _positions(op.operands[0], *shape_of(op.result)))
        for op in find(module.operation, SORTS):
            with ir.InsertionPoint(op), op.location:
                tensor = op.operands[0]
                result = _Network(tensor).sorted(tensor)[op.name.startswith("sw.arg")]
                replace(op, build("reshape", result, shape=shape_of(tensor)))


def _positions(mask: ir.Value, count: int | ir.Value) -> ir.Value:
    """`nonzero`: every position is stored in the next free slot, and is overwritten there unless its mask is set."""
    ones, slots = (
        build("cast", mask, dtype=INT64),
        build("alloc", dtype=INT64, size=build("add", _number(count), _number(1))),
    )
    earlier = build("sub", build("scan", ones, kind="add", axis=0), ones)
    build("scatter", slots, build("iota", shape=shape_of(mask)), earlier, kind="set")
    return build("read", slots, shape=(count,), offset=0, strides=(1,))


def _number(size: int | ir.Value) -> ir.Value:
    return build("constant", value=np.array(size, INT64)) if isinstance(size, int) else size


def _product(sizes: Sequence[int | ir.Value]) -> int | ir.Value:
    def times(a: int | ir.Value, b: int | ir.Value) -> int | ir.Value:
        return a * b if isinstance(a, int) and isinstance(b, int) else build("mul", _number(a), _number(b))

    return functools.reduce(times, sizes, 1)


def _compare(predicate: str, x: ir.Value, y: ir.Value) -> ir.Value:
    return build("compare", x, y, predicate=predicate)


def _is_less(x: ir.Value, y: ir.Value) -> ir.Value:
    """NaN is the greatest."""
    return build("or", _compare("lt", x, y), build("and", _compare("eq", x, x), _compare("ne", y, y)))


class _Network:
    """Sorts the elements together with their original positions, as two matrices with one row per sorted line."""

    def __init__(self, tensor: ir.Value) -> None:
        *others, self.length = shape_of(tensor)
        self.shape = _product(others), self.length
        self.layout = {"offset": 0, "strides": (self.length, 1)}

    def _along(self, axis: int) -> ir.Value:
        return build("broadcast", build("iota", shape=self.shape[axis : axis + 1]), shape=self.shape, axes=(axis,))

    def _everywhere(self, scalar: ir.Value) -> ir.Value:
        return build("broadcast", scalar, shape=self.shape, axes=())

    def _read(self, buffers: Sequence[Val]) -> list[ir.Value]:
        return [build("read", buffer.value, shape=self.shape, **self.layout) for buffer in buffers]

    def _write(self, buffers: Sequence[Val], tensors: Sequence[ir.Value]) -> None:
        for buffer, tensor in zip(buffers, tensors, strict=True):
            build("write", buffer.value, tensor, **self.layout)

    def sorted(self, tensor: ir.Value) -> list[ir.Value]:
        size, dtypes = _product(self.shape), [checked_type(tensor).dtype, INT64] * 2
        buffers = [Val(build("alloc", dtype=dtype, size=size)) for dtype in dtypes]
        self._write(buffers[:2], [build("reshape", tensor, shape=self.shape), self._along(1)])
        one = Val(_number(1))
        ended = emit.while_loop(
            [one, one, *buffers], lambda half, *_: Val(_compare("lt", half.value, _number(self.length))), self._step
        )
        return self._read(ended[2:4])

    def _step(self, half: Val, distance: Val, *buffers: Val) -> list[Val]:
        """Two sorted runs of `half` elements merge: first by mirrored partners, and then by ever nearer ones."""
        whole = build("add", half.value, half.value)
        is_first, is_last = (_compare("eq", distance.value, other) for other in (half.value, _number(1)))
        flipped = build("select", is_first, build("sub", whole, _number(1)), distance.value)
        here = self._along(1)
        there = build("xor", here, self._everywhere(flipped))
        there = build("select", _compare("lt", there, self._everywhere(_number(self.length))), there, here)
        own = self._read(buffers[:2])
        other = [build("gather", tensor, self._along(0), there) for tensor in own]
        is_earlier = build(
            "select", _is_less(own[0], other[0]), _is_less(other[0], own[0]), _compare("lt", other[1], own[1])
        )
        other_goes_first = build("or", _is_less(other[0], own[0]), is_earlier)
        takes = _compare("eq", other_goes_first, _compare("gt", there, here))
        self._write(buffers[2:], [build("select", takes, *pair) for pair in zip(other, own, strict=True)])
        following = zip((whole, whole), (half.value, build("div", distance.value, _number(2))), strict=True)
        return [*(Val(build("select", is_last, *pair)) for pair in following), *buffers[2:], *buffers[:2]]
