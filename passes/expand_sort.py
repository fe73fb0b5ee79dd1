"""Sorting as scalar loops over buffers.

Elements are ordered by an integer key. A counting sort spreads a segment over about as many buckets as it has
elements, between its own least and greatest key, and each bucket that is still long becomes a segment in turn.
One insertion sort then finishes all the short ones. Both steps are stable, and the time is linear in the length
times the few rounds that the keys' bits allow, whatever the input.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from mlir import ir

from ..dialects import build
from ..dialects.builder import checked_type
from ..dialects.types import INT64
from . import emit
from .abi import UNINTERRUPTED
from .base import Pass
from .shapes import shape_of
from .walk import find, replace

Operand: TypeAlias = "_Scalar | int"

_SHORT = 16
_MOST_BUCKET_BITS = 16
_UINT64 = np.dtype(np.uint64)


@dataclass(frozen=True)
class ExpandSort(Pass):
    """Rewrite sw.sort and sw.argsort into loops over buffers."""

    name = "sw-expand-sort"

    def run(self, module: ir.Module) -> None:
        for op in find(module.operation, {"sw.sort", "sw.argsort"}):
            with ir.InsertionPoint(op), op.location:
                result = _expand(op.operands[0], op.name == "sw.argsort")
            replace(op, result)


def _operator(name: str, **params: str) -> Callable[["_Scalar", Operand], "_Scalar"]:
    return lambda self, other: _Scalar(build(name, self.value, _lift(other, self.dtype).value, **params))


class _Scalar:
    """An `sw` scalar. Its operators are the primitives of the same name."""

    def __init__(self, value: ir.Value) -> None:
        self.value, self.dtype = value, checked_type(value).dtype

    def convert(self, dtype: Any, name: str = "cast") -> "_Scalar":
        return self if self.dtype == dtype else _Scalar(build(name, self.value, dtype=np.dtype(dtype)))

    def select(self, then: "_Scalar", otherwise: Operand) -> "_Scalar":
        return _Scalar(build("select", self.value, then.value, _lift(otherwise, then.dtype).value))

    __add__, __sub__, __mul__, __truediv__ = map(_operator, ("add", "sub", "mul", "div"))
    __and__, __xor__, __rshift__, min, max = map(_operator, ("and", "xor", "shr", "min", "max"))
    __gt__, __le__ = _operator("compare", predicate="gt"), _operator("compare", predicate="le")


def _lift(operand: "Operand | ir.Value", dtype: np.dtype = INT64) -> _Scalar:
    if isinstance(operand, int):
        return _Scalar(build("constant", value=np.array(operand, dtype)))
    return operand if isinstance(operand, _Scalar) else _Scalar(operand)


class _Buffer:
    def __init__(self, dtype: np.dtype, size: Operand) -> None:
        self.dtype, self.value = dtype, build("alloc", dtype=dtype, size=_extent(size))

    def __getitem__(self, position: _Scalar) -> _Scalar:
        return _Scalar(build("read", self.value, shape=(), offset=position.value, strides=()))

    def __setitem__(self, position: Operand, element: Operand) -> None:
        build("write", self.value, _lift(element, self.dtype).value, offset=_extent(position), strides=())


def _extent(size: Operand) -> int | ir.Value:
    return size if isinstance(size, int) else size.value


def _product(sizes: Sequence[Operand]) -> Operand:
    total: Operand = math.prod(size for size in sizes if isinstance(size, int))
    for size in sizes:
        total = total if isinstance(size, int) else size * total
    return total


def _for(
    start: Operand, stop: Operand, body: Callable[..., Sequence[_Scalar] | None], *first: Operand, **marks: ir.Attribute
) -> list[_Scalar]:
    operands = [_lift(operand).value for operand in (start, stop, 1, *first)]
    loop = emit.create("scf.for", operands, [value.type for value in operands[3:]], regions=1, **marks)
    with ir.InsertionPoint(block := emit.new_block(loop, 0, [value.type for value in operands[2:]])):
        emit.create("scf.yield", [each.value for each in body(*map(_Scalar, block.arguments)) or ()])
    return [_Scalar(result) for result in loop.results]


def _while(first: _Scalar, condition: Callable[[_Scalar], _Scalar], body: Callable[[_Scalar], _Scalar]) -> _Scalar:
    (last,) = emit.while_loop(
        [emit.Val(first.value)],
        lambda carried: emit.Val(condition(_Scalar(carried.value)).value),
        lambda carried: [emit.Val(body(_Scalar(carried.value)).value)],
    )
    return _Scalar(last.value)


def _key(element: _Scalar) -> _Scalar:
    """An `i64` in the element's order. Both zeros have one key, and so have all NaNs."""
    dtype = element.dtype
    if dtype == _UINT64:
        return element.convert(INT64) ^ np.iinfo(INT64).min
    if dtype.kind != "f":
        return element.convert(INT64)
    signed = np.dtype(f"i{dtype.itemsize}")
    infinity = int(np.array(np.inf, dtype).view(signed))
    bits = element.convert(signed, "bitcast").convert(INT64)
    magnitude = bits & np.iinfo(signed).max
    return (magnitude <= infinity).select((bits > 0).select(magnitude, _lift(0) - magnitude), infinity + 1)


def _bit_length(number: _Scalar) -> _Scalar:
    """One too many if the number rounds up to a power of two, and negative for 0."""
    return (number.convert(np.float64).convert(INT64, "bitcast") >> 52) - 1022


class _Sorter:
    """Sorts lanes of `length` elements in place. The first column holds the elements; the others move with it."""

    def __init__(self, columns: Sequence[_Buffer], length: Operand) -> None:
        self.columns, self.length = columns, length
        self.is_short = isinstance(length, int) and length <= _SHORT
        if not self.is_short:
            self.copies = [_Buffer(column.dtype, length) for column in columns]
            self.places = _Buffer(INT64, 2**_MOST_BUCKET_BITS)
            # A stack of the segments that wait. They are long and do not overlap.
            depth = length // _SHORT + 1 if isinstance(length, int) else length / _SHORT + 1
            self.starts, self.counts = _Buffer(INT64, depth), _Buffer(INT64, depth)

    def sort_lane(self, number: _Scalar) -> None:
        start = number * self.length
        if not self.is_short:
            _while(self._push(_lift(0), start, _lift(self.length), _SHORT), lambda top: top > 0, self._spread)
        _for(start + 1, start + self.length, functools.partial(self._insert, start))

    def _push(self, top: _Scalar, start: _Scalar, count: _Scalar, longest_left: Operand) -> _Scalar:
        self.starts[top], self.counts[top] = start, count
        return top + (count > longest_left).convert(INT64)

    def _spread(self, top: _Scalar) -> _Scalar:
        """Put the segment on top of the stack into buckets, and the long buckets on the stack."""
        top = top - 1
        start, count = self.starts[top], self.counts[top]

        def copy(k: _Scalar, least: _Scalar, greatest: _Scalar) -> list[_Scalar]:
            row = [column[start + k] for column in self.columns]
            for buffer, element in zip(self.copies, row, strict=True):
                buffer[k] = element
            key = _key(row[0])
            return [least.min(key), greatest.max(key)]

        least, greatest = _for(0, count, copy, np.iinfo(INT64).max, np.iinfo(INT64).min)
        span = (greatest - least).convert(_UINT64)
        shift = (_bit_length(span) - _bit_length(count).min(_MOST_BUCKET_BITS)).max(0)
        # The mask tells LLVM that the shift is in range.
        bits = (shift & 63).convert(_UINT64)
        buckets = (span >> bits).convert(INT64) + 1
        # Without a shift, the keys in a bucket are equal.
        longest_left = (shift > 0).select(_lift(_SHORT), count)

        def claim(element: _Scalar) -> _Scalar:
            bucket = ((_key(element) - least).convert(_UINT64) >> bits).convert(INT64)
            place = self.places[bucket]
            self.places[bucket] = place + 1
            return place

        def tally(k: _Scalar) -> None:
            claim(self.copies[0][k])

        def lay_out(bucket: _Scalar, place: _Scalar, top: _Scalar) -> list[_Scalar]:
            members = self.places[bucket]
            self.places[bucket] = place
            return [place + members, self._push(top, place, members, longest_left)]

        def move(k: _Scalar) -> None:
            row = [buffer[k] for buffer in self.copies]
            self._store(claim(row[0]), row)

        _for(0, buckets, lambda bucket: self.places.__setitem__(bucket, 0))
        _for(0, count, tally)
        _, top = _for(0, buckets, lay_out, start, top)
        _for(0, count, move)
        return top

    def _insert(self, start: _Scalar, position: _Scalar) -> None:
        row = [column[position] for column in self.columns]
        key = _key(row[0])

        def follows_greater(hole: _Scalar) -> _Scalar:
            return (hole > start) & (_key(self.columns[0][(hole - 1).max(start)]) > key)

        def shift_up(hole: _Scalar) -> _Scalar:
            self._store(hole, [column[hole - 1] for column in self.columns])
            return hole - 1

        self._store(_while(position, follows_greater, shift_up), row)

    def _store(self, position: _Scalar, row: Sequence[_Scalar]) -> None:
        for column, element in zip(self.columns, row, strict=True):
            column[position] = element


def _expand(tensor: ir.Value, gives_indices: bool) -> ir.Value:
    shape = shape_of(tensor)
    extents = [size if isinstance(size, int) else _Scalar(size) for size in shape]
    total, *strides = [_product(extents[axis:]) for axis in range(len(shape) + 1)]
    layout = {"offset": 0, "strides": tuple(map(_extent, strides))}
    tensors = [tensor]
    if gives_indices:
        tensors.append(build("broadcast", build("iota", shape=shape[-1:]), shape=shape, axes=(len(shape) - 1,)))
    columns = [_Buffer(checked_type(each).dtype, total) for each in tensors]
    for column, each in zip(columns, tensors, strict=True):
        build("write", column.value, each, **layout)
    sorter, mark = _Sorter(columns, extents[-1]), {UNINTERRUPTED: ir.UnitAttr.get()}
    _for(0, _product(extents[:-1]), sorter.sort_lane, **mark)
    return build("read", columns[-1].value, shape=shape, **layout)
