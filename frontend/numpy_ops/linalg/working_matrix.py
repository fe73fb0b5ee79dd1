"""The matrices that a solver changes in place, and the loops over them. Like NumPy's, they are in double precision."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from ....passes.analysis.polynomial import Size, dot, product
from ...tracing import Array, control, sizes
from ...tracing.array import to_size
from ...tracing.number import integer
from ...tracing.value import Value, apply, select
from ..argument_types import PyInt
from .contraction import matmul

# The start and the stop of a range of rows or columns.
Span: TypeAlias = tuple[Size, Size]
Index: TypeAlias = Size | Span

# Up to this many rows, loops over elements are fastest, and those over a stack run across vector lanes.
MAX_SMALL_ROWS = 8
# A larger matrix is worked on in blocks, so that most of the work is matmuls.
MAX_UNBLOCKED_ROWS = 64
_BLOCK_ROWS = 32
_ALIGNED_COLUMNS = 8
DOUBLE = np.dtype(np.float64)


def fold(
    start: Size, stop: Size, body: Callable[..., Sequence[Value] | None], *first: Value, step: int = 1
) -> list[Value]:
    """Emits a loop over `range(start, stop, step)`. `body(index, *values)` returns the next carried values, if any."""

    def traced(index: PyInt, carried: list[Array]) -> tuple[bool, list[Array]]:
        return True, [*map(Array.result, body(to_size(index), *(each.read_value() for each in carried)) or ())]

    last = control.counted_loop(integer(start), integer(stop), step, [*map(Array.result, first)], traced)
    return [each.read_value() for each in last]


def is_small(a: Array) -> bool:
    return sizes.at_least(MAX_SMALL_ROWS, a.extents[-1])


def _length(span: Span) -> Size:
    return sizes.maximum(span[1] - span[0], 0)


def _joined(parts: Sequence[Value]) -> Value:
    return Value.from_parts(*parts) if len(parts) == 2 else parts[0]


def _stored(value: Value) -> Value:
    """A copy in memory of its own, which an update of the matrix may read while it writes."""
    copies = [Array.empty(value.shape, DOUBLE) for _ in value.words]
    for copy, word in zip(copies, value.words, strict=True):
        copy.write_value(word)
    return _joined([copy.read_value() for copy in copies])


class Stack:
    """The columns of the `parts` side by side, for each matrix of a `batch`. The first part is square.

    Real and imaginary parts are apart, and rows begin at whole vectors.
    """

    def __init__(self, batch: Sequence[Size], *parts: Array) -> None:
        self.batch, self.count, self.rows, self.is_small = (
            batch,
            product(batch),
            parts[0].extents[-2],
            is_small(parts[0]),
        )
        self.is_blocked = not sizes.at_least(MAX_UNBLOCKED_ROWS, self.rows)
        self.dtype = np.result_type(DOUBLE, *(part.dtype for part in parts))
        self.width = pitch = sum(part.extents[-1] for part in parts)
        if not self.is_small:
            pitch = sizes.floor_divide(pitch + (_ALIGNED_COLUMNS - 1), _ALIGNED_COLUMNS) * _ALIGNED_COLUMNS
        self.planes = [Array.empty([self.count, self.rows, pitch], DOUBLE) for _ in range(1 + (self.dtype.kind == "c"))]
        start: Size = 0
        for part in parts:
            shape = [self.count, self.rows, part.extents[-1]]
            value = part.broadcast_to([*batch, *shape[1:]]).read_value().cast(self.dtype).reshape(shape)
            for plane, word in zip(self.planes, value.words, strict=True):
                plane.sliced(shape, [0, 0, start], [1, 1, 1]).write_value(word)
            start += shape[-1]

    def for_each(self, work: Callable[["Matrix"], None]) -> None:
        if self.count == 1:
            work(Matrix(self, 0))
        else:
            fold(0, self.count, lambda number: work(Matrix(self, number)))

    def columns(self, span: Span) -> Value:
        shape = [self.count, self.rows, span[1] - span[0]]
        value = _joined([plane.sliced(shape, [0, 0, span[0]], [1, 1, 1]).read_value() for plane in self.planes])
        return value.reshape([*self.batch, *shape[1:]])


class Matrix:
    """One matrix of a stack. Each index is a position or a `Span`, and is in range."""

    def __init__(self, stack: Stack, number: Size) -> None:
        self.stack, self.number = stack, number

    def _views(self, at: tuple[Index, Index]) -> list[Array]:
        steps, starts = self.stack.planes[0].steps, [index[0] if isinstance(index, tuple) else index for index in at]
        spans = [(_length(index), step) for index, step in zip(at, steps[1:], strict=True) if isinstance(index, tuple)]
        layout = [n for n, _ in spans], [step for _, step in spans], dot((self.number, *starts), steps)
        return [plane.strided_view(*layout) for plane in self.stack.planes]

    def __getitem__(self, at: tuple[Index, Index]) -> Value:
        return _joined([view.read_value() for view in self._views(at)])

    def __setitem__(self, at: tuple[Index, Index], value: Value) -> None:
        for view, word in zip(self._views(at), value.cast(self.stack.dtype).words, strict=True):
            view.write_value(word)

    def along(self, span: Span, body: Callable[[Index], None]) -> None:
        """Calls `body` with each position, or with the whole span at once."""
        if self.stack.is_small:
            fold(*span, body)
        else:
            body(span)

    def for_blocks(self, body: Callable[[Size, Size], None], is_backward: bool = False) -> None:
        """Calls `body(start, stop)` for each block of rows."""
        n = self.stack.rows

        def block(done: Size) -> None:
            further = sizes.minimum(done + _BLOCK_ROWS, n)
            body(*((n - further, n - done) if is_backward else (done, further)))

        if self.stack.is_blocked:
            fold(0, n, block, step=_BLOCK_ROWS)
        else:
            body(0, n)

    def swap(self, i: Size, k: Size, columns: Span) -> None:
        def body(j: Index) -> None:
            self[i, j], self[k, j] = self[k, j], self[i, j]

        self.along(columns, body)

    def subtract_row(self, k: Size, factor: Callable[[Index], Value], rows: Span, columns: Span, first: Size) -> None:
        """Subtracts `factor(i)` times row `k` from each row i, in the `columns` from `first` on."""

        def from_row(i: Size) -> None:
            scale = factor(i)
            fold(first, columns[1], lambda j: self.__setitem__((i, j), self[i, j] - scale * self[k, j]))

        if self.stack.is_small:
            fold(*rows, from_row)
            return
        # Zeros in place of a shorter row keep the width of the update the same in every step.
        row, shape = self[k, columns], [_length(rows), _length(columns)]
        row = row if first == columns[0] else select(Value.iota(shape[1]) < Value.of_size(first - columns[0]), 0, row)
        a, b = (_stored(vector).broadcast_to(shape, [axis]) for axis, vector in enumerate([-factor(rows), row]))
        block = self[rows, columns]
        self[rows, columns] = block + a * b if a.is_complex else apply("fma", a, b, block)

    def subtract_product(self, left: Value, right: Value, rows: Span, columns: Span) -> None:
        left, right = _stored(left), _stored(right)
        self[rows, columns] = self[rows, columns] - matmul(left, right)
