"""Brings the lines of an array into the lanes of vectors, a block of lines at a time, and shares the blocks out.

The array has the shape `(outer, n, inner)`, and its real and imaginary parts lie `pitch` elements apart.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from mlir import ir

from ....dialects.attributes import FFT_LAYOUT, FFT_LENGTH
from ....dialects.fourier import roots_of_unity
from ... import emit
from ...emit import Operand, Val
from ...lowlevel import word
from ...sw.fourier import balanced_factors
from ...target import Target
from ...vectors import shuffle
from ..routines import Pointer, Routines, allocated, each, first_lanes, in_parallel, vector_of
from .stockham import Pair, Read, Stockham, Write, radices

_POINTS_PER_TASK = 8192
# Each step reads what all threads wrote in the one before. Below this, one core's cache serves it faster.
_MIN_SHARED_BYTES = 2 << 20
# Keeps a pass's loads and stores from having the same low address bits, which would look like a dependence.
_SCRATCH_GAP_VECTORS = 10

Scratch = Sequence[Pointer]


def define(module: ir.Module, declaration: ir.Operation, target: Target) -> None:
    attributes = declaration.attributes
    layout, n, types = (
        attributes[FFT_LAYOUT].value,
        attributes[FFT_LENGTH].value,
        attributes["function_type"].value.inputs,
    )
    del attributes[FFT_LAYOUT], attributes[FFT_LENGTH]
    with declaration.location, ir.InsertionPoint(block := emit.new_block(declaration, 0, types)):
        pitch, outer, inner, *buffers = map(Val, block.arguments)
        lines = _Lines(Stockham(Routines(module, target), buffers[0].type.element_type), pitch)
        if layout == "rows":
            lines.rows(Pointer.to(buffers[0]), outer, n)
        elif layout == "four_step":
            lines.four_step(Pointer.to(buffers[0]), Pointer.to(buffers[1]), outer, n)
        else:
            lines.columns(Pointer.to(buffers[0]), outer, n, inner, is_ragged=layout == "ragged_columns")
        emit.create("func.return")


@dataclass(frozen=True)
class _Lines:
    fft: Stockham
    pitch: Val

    def columns(self, array: Pointer, outer: Val, n: int, inner: Val, is_ragged: bool) -> None:
        def block(matrix: Val, first: Val, scratch: Scratch) -> None:
            start, count = array + (matrix * n * inner + first), inner - first if is_ragged else None
            self.fft.transform(n, self._reader(start, inner, count), self._writer(start, inner, count), scratch)

        self._for_blocks(outer, inner, n, block)

    def rows(self, array: Pointer, outer: Val, n: int) -> None:
        def block(_: Val, first: Val, scratch: Scratch) -> None:
            starts, result = self._row_starts(array, first, outer, n), scratch[(len(radices(n)) - 1) % 2]
            self._transform_rows(starts, n, lambda k, value: self.fft.store(result, k, value), scratch)
            self._for_tiles(n, lambda column, count: self._store_tile(result, starts, column, count))

        self._for_blocks(word(1), outer, n, block)

    def four_step(self, array: Pointer, result: Pointer, outer: Val, n: int) -> None:
        """Takes each line as a matrix: transforms its columns, twiddles, and transforms its rows into columns."""
        lanes, (height, width) = self.fft.lanes, balanced_factors(n)

        def columns(line: Val, first: Val, scratch: Scratch) -> None:
            start, count = array + (line * n + first), width - first if width % lanes else None
            write, twiddles = self._writer(start, width, count), self._twiddles(n, height, first)
            read = self._reader(start, width, count)
            self.fft.transform(height, read, lambda k, value: write(k, self.fft.product(value, twiddles(k))), scratch)

        def rows(line: Val, first: Val, scratch: Scratch) -> None:
            write = self._writer(result + (line * n + first), height, height - first if height % lanes else None)
            self._transform_rows(self._row_starts(array + line * n, first, word(height), width), width, write, scratch)

        self._for_blocks(outer, word(width), height, columns)
        self._for_blocks(outer, word(height), width, rows)

    def _twiddles(self, n: int, height: int, first: Val) -> Read:
        """Gives row k the roots with exponents `k * (first + lane)`, from tables of about the square root of n."""
        fft, shift = self.fft, n.bit_length() // 2
        exponents = np.outer(np.arange(height), np.arange(fft.lanes))
        by_lane = fft.table(f"lane_roots_{n}", lambda: roots_of_unity(n, exponents), fft.element.width)
        fine, coarse = fft.roots(n, 1 << shift, 1, 64), fft.roots(n, (n >> shift) + 1, 1 << shift, 64)

        def twiddles(k: Val) -> Pair:
            exponent = k * first
            common = fft.product(coarse(exponent >> shift), fine(exponent & (1 << shift) - 1))
            if fft.element.width < 64:
                common = Pair(*(part.convert("arith.truncf", fft.element) for part in common))
            return fft.product(fft.load(by_lane, k), fft.splat(common))

        return twiddles

    def _for_blocks(self, outer: Val, lines: Val, n: int, body: Callable[[Val, Val, Scratch], None]) -> None:
        """Calls `body(matrix, first_line, scratch)` for each vector of lines of length `n` in each matrix."""
        lanes = self.fft.lanes
        per_matrix, per_task = (lines + (lanes - 1)) / lanes, max(1, _POINTS_PER_TASK // (n * lanes))
        blocks, half = outer * per_matrix, (2 * (n + lanes) + _SCRATCH_GAP_VECTORS) * lanes

        def task(number: Val) -> None:
            (scratch,) = allocated((2 * half, self.fft.element.width))
            last = ((number + 1) * per_task).min(blocks)
            each(
                number * per_task,
                last,
                lambda k: body(k / per_matrix, k % per_matrix * lanes, [scratch, scratch + half]),
            )

        task_bytes = per_task * n * lanes * self.fft.element.width // 4
        in_parallel((blocks + (per_task - 1)) / per_task, task, max(2, _MIN_SHARED_BYTES // task_bytes))

    def _mask(self, count: Val | int | None) -> Val | None:
        lanes = self.fft.lanes
        return None if count is None else first_lanes(word(count).min(lanes), lanes, self.fft.element.width)

    def _load(self, address: Pointer, mask: Val | None) -> Val:
        if mask is None:
            return self.fft.as_floats(address.load(self.fft.lanes))
        return self.fft.as_floats(address.load_where(mask, emit.const(vector_of(self.fft.lanes, address.bits), 0)))

    def _store(self, address: Pointer, mask: Val | None, vector: Val) -> None:
        if mask is None:
            address.store(vector)
        else:
            address.store_where(mask, vector)

    def _parts(self, start: Pointer) -> tuple[Pointer, Pointer]:
        return start, start + self.pitch

    def _reader(self, start: Pointer, stride: Operand, count: Val | None) -> Read:
        """Reads adjacent columns, of which only `count` exist if that is given."""
        mask, parts = self._mask(count), self._parts(start)
        return lambda k: Pair(*(self._load(part + k * stride, mask) for part in parts))

    def _writer(self, start: Pointer, stride: Operand, count: Val | None) -> Write:
        mask, parts = self._mask(count), self._parts(start)

        def write(k: Val, value: Pair) -> None:
            for part, vector in zip(parts, value, strict=True):
                self._store(part + k * stride, mask, vector)

        return write

    def _row_starts(self, array: Pointer, first: Val, count: Val, n: int) -> list[Pointer]:
        """Lanes past the last row repeat it, so they store the same values to it."""
        return [array + (first + lane).min(count - 1) * n for lane in range(self.fft.lanes)]

    def _transform_rows(self, starts: list[Pointer], n: int, write: Write, scratch: Scratch) -> None:
        self._for_tiles(n, lambda column, count: self._load_tile(scratch[1], starts, column, count))
        self.fft.transform(n, lambda k: self.fft.load(scratch[1], k), write, scratch)

    def _for_tiles(self, n: int, body: Callable[[Val, int | None], None]) -> None:
        whole = n - n % self.fft.lanes
        if whole:
            each(0, whole, lambda column: body(column, None), step=self.fft.lanes)
        if whole < n:
            body(word(whole), n - whole)

    def _load_tile(self, pairs: Pointer, starts: list[Pointer], column: Val, count: int | None) -> None:
        mask, lanes = self._mask(count), self.fft.lanes

        def part(number: Val) -> None:
            tile = [self._load(start + (number * self.pitch + column), mask) for start in starts]
            for k, vector in enumerate(_transposed(tile)[:count]):
                (pairs + (2 * (column + k) + number) * lanes).store(vector)

        each(0, 2, part)

    def _store_tile(self, pairs: Pointer, starts: list[Pointer], column: Val, count: int | None) -> None:
        mask, lanes = self._mask(count), self.fft.lanes

        def part(number: Val) -> None:
            tile = [self._load(pairs + (2 * (column + k) + number) * lanes, None) for k in range(lanes)]
            for start, vector in zip(starts, _transposed(tile), strict=True):
                self._store(start + (number * self.pitch + column), mask, vector)

        each(0, 2, part)


def _transposed(rows: list[Val]) -> list[Val]:
    """Each round exchanges the off-diagonal quarters of square blocks, which are twice as large as the last round's."""
    lanes, size = len(rows), 1
    while size < lanes:
        upper = [lane + (lanes - size) * bool(lane & size) for lane in range(lanes)]
        lower = [pick + size for pick in upper]
        rows = [shuffle(rows[k & ~size], rows[k | size], lower if k & size else upper) for k in range(lanes)]
        size *= 2
    return rows
