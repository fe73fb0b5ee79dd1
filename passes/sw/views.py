"""Strided views of buffers, in which cotangents accumulate and tapes are stored."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from mlir import ir

from ...dialects import decode
from ...dialects.builder import checked_type
from .terms import Shape, Size, Term, as_size, branch, coordinates, full, is_number, lift, product, record, where


def dense_strides(shape: Sequence[Size]) -> Shape:
    return tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))


def _are_whole_rows(shape: Shape, strides: Shape) -> bool:
    """Spots a dense matrix with a symbolic width, which then needs no test at run time."""
    if len(shape) != 2 or not isinstance(shape[1], Term) or not isinstance(strides[0], Term):
        return False
    return shape[1].value == strides[0].value and is_number(strides[1], 1)


@dataclass(frozen=True)
class View:
    buffer: ir.Value
    shape: Shape
    strides: Shape
    offset: Size = 0
    # Whether it is known to be in row-major order, without gaps.
    is_dense: bool = False
    # Whether it is known that no two indices address the same element.
    is_distinct: bool = False

    @staticmethod
    def dense(buffer: ir.Value, shape: Sequence[Size], offset: Size = 0) -> "View":
        return View(buffer, tuple(shape), dense_strides(shape), offset, is_dense=True, is_distinct=True)

    @staticmethod
    def new(shape: Sequence[Size], dtype: np.dtype, filling: float | None = None) -> "View":
        view = View.dense(record("alloc", dtype=dtype, size=product(shape)), shape)
        if filling is not None:
            view.fill(filling)
        return view

    @staticmethod
    def in_order(shape: Sequence[Size], dtype: np.dtype, order: Sequence[int]) -> "View":
        """A new buffer, whose axes lie in `order` from the slowest to the fastest."""
        return View.new([shape[axis] for axis in order], dtype).transposed([order.index(k) for k in range(len(shape))])

    @staticmethod
    def whole(buffer: ir.Value) -> "View":
        """All of a buffer that `new` has made."""
        return View.dense(buffer, [as_size(decode(buffer.owner.operation)[1]["size"])])

    @staticmethod
    def written_by(write: ir.Operation, shape: Shape) -> "View":
        (buffer, _), params = decode(write)
        strides = tuple(map(as_size, params["strides"]))
        is_static = all(isinstance(size, int) for size in shape[1:])
        is_dense = strides == dense_strides(shape) if is_static else _are_whole_rows(shape, strides)
        return View(buffer, shape, strides, as_size(params["offset"]), is_dense)

    def read(self) -> Term:
        return Term(record("read", self.buffer, shape=self.shape, offset=self.offset, strides=self.strides), self.shape)

    def write(self, term: Term) -> None:
        record("write", self.buffer, term, offset=self.offset, strides=self.strides)

    def fill(self, number: float) -> None:
        self.write(full(self.shape, number, checked_type(self.buffer).dtype))

    def add(self, term: Term) -> None:
        """Add `term` in place. No two indices of the view may address the same element."""
        self.write(self.read() + term)

    def add_at(self, indices: Sequence[Term], term: Term) -> None:
        """Add `term[p]` to the element at `(indices[0][p], indices[1][p], ...)`."""
        positions = self._position(indices)
        if term.rank:
            record("scatter", self.buffer, term, positions, kind="add")
        else:
            View(self.buffer, (), (), positions).add(term)

    def repeated_axes(self) -> list[int]:
        return [] if self.is_distinct else [axis for axis, stride in enumerate(self.strides) if is_number(stride, 0)]

    def add_overlapping(self, term: Term) -> None:
        """Add `term` to a view that may address an element many times, as sliding windows do."""
        branch(
            self.is_distinct or _are_whole_rows(self.shape, self.strides) or self.axes_nest(),
            lambda: self.add(term),
            lambda: self.add_at([coordinates(self.shape, axis) for axis in range(term.rank)], term),
        )

    def _position(self, indices: Sequence[Any]) -> Any:
        return sum((index * stride for index, stride in zip(indices, self.strides, strict=True)), self.offset)

    def axes_nest(self) -> Any:
        """Whether each stride exceeds the span of the faster axes, which rules out overlap. A `bool` if static."""
        lengths = zip(self.shape, self.strides, strict=True)
        axes: list[tuple[Any, Any]] = [(size, abs(stride)) for size, stride in lengths if not is_number(size, 1)]
        holds: Any = True
        for axis, (size, stride) in enumerate(axes):
            span = sum(where(step <= stride, (n - 1) * step, 0) for n, step in axes[:axis] + axes[axis + 1 :])
            if (steps_over := stride > span) is not True:
                holds &= steps_over | (size <= 1)
        return holds

    def end(self) -> Term:
        """One past the last buffer position that the view addresses, or 0 if it is empty."""
        last = self._position(
            [where(step > 0, size - 1, 0) for size, step in zip(self.shape, self.strides, strict=True)]
        )
        return lift(where(product(self.shape) > 0, last + 1, 0))

    def without(self, axes: Sequence[int]) -> "View":
        """Its elements at index 0 of `axes`."""
        return self.transposed([axis for axis in range(len(self.shape)) if axis not in axes])

    def transposed(self, permutation: Sequence[int]) -> "View":
        if list(permutation) == list(range(len(self.shape))):
            return self
        shape, strides = (tuple(sizes[axis] for axis in permutation) for sizes in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides, is_dense=False)

    def sliced(self, shape: Shape, starts: Shape, steps: Shape) -> "View":
        strides = tuple(stride * step for stride, step in zip(self.strides, steps, strict=True))
        is_distinct = self.is_distinct and all(isinstance(step, int) and step for step in steps)
        return View(self.buffer, shape, strides, self._position(starts), is_distinct=is_distinct)

    def reshaped(self, shape: Shape) -> "View | None":
        """The reshaped view, or None if the reshape may need a copy."""
        if self.is_dense:
            return View.dense(self.buffer, shape, self.offset)
        long = [stride for size, stride in zip(self.shape, self.strides, strict=True) if not is_number(size, 1)]
        if len(long) > 1 or sum(not is_number(size, 1) for size in shape) > 1:
            return None
        return replace(self, shape=shape, strides=(long[0] if long else 1,) * len(shape))
