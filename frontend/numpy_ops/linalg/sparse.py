"""Products of a sparse matrix, given by its arrays, with a dense vector or matrix. Terms are added in SciPy's order."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ....dialects.attributes import UNINTERRUPTED
from ....passes import emit
from ....passes.analysis.polynomial import Size
from ...tracing import Array, checks, sizes
from ...tracing.recorder import current
from ...tracing.value import Value, as_size
from .working_matrix import fold

# Fewer take less time than handing their results from one core's cache to another's.
_MIN_SHARED_ENTRIES = 150_000
_TRANSPOSED = {"csr": "csc", "csc": "csr", "coo": "coo"}


@dataclass(frozen=True)
class Sparse:
    """`rows` and `columns` have the position of each entry. The one that the format compresses is `indptr` instead."""

    format: str
    shape: tuple[Size, Size]
    data: Array
    rows: Array
    columns: Array

    def transposed(self) -> "Sparse":
        return replace(
            self, format=_TRANSPOSED[self.format], shape=self.shape[::-1], rows=self.columns, columns=self.rows
        )


def _malformed() -> ValueError:
    return ValueError("the index arrays of a sparse matrix are malformed")


def _require(holds: Value) -> None:
    """Python must not take over at an earlier point and do the product again, since SciPy makes no such check."""
    recorder = current()
    point, recorder.resume_point = recorder.resume_point, None
    checks.require(holds, _malformed)
    recorder.resume_point = point


def _are_below(positions: Value, limit: Size) -> Value:
    """As an unsigned number, a negative position is larger than any other."""
    largest = positions.cast(f"u{positions.dtype.itemsize}").reduce("max", [0]).cast(positions.dtype).cast(np.int64)
    return (largest >= 0) & (largest < Value.of_size(limit)) | Value.of_size(positions.shape[0]).eq(0)


def _is_well_formed(a: Sparse) -> Value:
    rows, columns, count = a.rows.read_value(), a.columns.read_value(), a.data.extents[0]
    if a.format == "coo":
        return _are_below(rows, a.shape[0]) & _are_below(columns, a.shape[1])
    steps = rows.slice([a.shape[0]], [1], [1]) - rows.slice([a.shape[0]], [0], [1])
    # The arrays may be longer than their entries.
    used = sizes.minimum(sizes.maximum(as_size(a.rows.element_value([a.shape[0]])), 0), count)
    is_rising = (steps.reduce("min", [0]) >= 0) & _are_below(rows, count + 1)
    return is_rising & _are_below(columns.slice([used], [0], [1]), a.shape[1])


def _require_well_formed(a: Sparse) -> None:
    recorder, a = current(), a.transposed() if a.format == "csc" else a
    lengths = a.data.extents[0] if a.format == "coo" else a.shape[0] + 1, a.data.extents[0]
    for indices, length in zip((a.rows, a.columns), lengths, strict=True):
        checks.require_equal(indices.extents[0], length, _malformed)
    # Arrays that the graph never writes are tested once, before any loop.
    is_fixed = all(x.storage.origin != -1 and x.storage.tensor_value() is not None for x in (a.rows, a.columns))
    with recorder.inside(recorder.top if is_fixed and recorder.can_hand_over else recorder.scope):
        holds = _is_well_formed(a)
    _require(holds)


def _index(indices: Array, position: Size, limit: Size) -> Size:
    return sizes.unknown(indices.element_value([position]).cast(np.int64).parts[0], 0, sizes.interval(limit)[1])


def _keep_on_one_thread() -> None:
    """For the loop that has just ended. `sw-spread-loops` could only guess how long the rows are."""
    if (loop := current().latest_loop) is not None:
        loop.attributes[UNINTERRUPTED] = emit.attribute(True)


def _row(array: Array, number: Size) -> Array:
    def of_tensor(x: Value) -> Value:
        rest = x.shape[1:]
        return x.slice([1, *rest], [number, *[0] * len(rest)], [1] * x.ndim).reshape(rest)

    # Any other tensor is stored first, or it might be computed anew for each entry.
    is_argument = array.storage.origin != -1 and array.storage.tensor is not None
    return array.strided_view(
        array.extents[1:], array.steps[1:], number * array.steps[0], of_tensor if is_argument else None
    )


def product(a: Sparse, x: Array) -> Array:
    checks.require_equal(a.shape[1], x.extents[0], lambda: ValueError("matmul: dimension mismatch"))
    _require_well_formed(a)
    dtype, count = np.result_type(a.data.dtype, x.dtype), a.data.extents[0]
    result, zero = Array.empty([a.shape[0], *x.extents[1:]], dtype), Value.constant(0, dtype)
    x = x if x.dtype == dtype else Array.of(x.read_value().cast(dtype))

    def term(entry: Size, j: Size | None = None) -> Value:
        factors = _row(x, _index(a.columns, entry, a.shape[1]) if j is None else j).read_value()
        return factors * a.data.element_value([entry]).cast(dtype)

    def add(entry: Size, i: Size | None = None, j: Size | None = None) -> None:
        target = _row(result, _index(a.rows, entry, a.shape[0]) if i is None else i)
        target.write_value(target.read_value() + term(entry, j))

    def each_entry(pointers: Array, line: Size, body: Callable[..., Any], *first: Value) -> list[Value]:
        last = fold(_index(pointers, line, count), _index(pointers, line + 1, count), body, *first)
        _keep_on_one_thread()
        return last

    def set_row(i: Size) -> None:
        if x.ndim == 1:
            _row(result, i).write_value(*each_entry(a.rows, i, lambda entry, total: [total + term(entry)], zero))
        else:
            _row(result, i).write_value(zero)
            each_entry(a.rows, i, functools.partial(add, i=i))

    def add_column(j: Size) -> None:
        each_entry(a.columns, j, functools.partial(add, j=j))

    if a.format != "csr":
        result.write_value(zero)
    lines = {"csr": a.shape[0], "csc": a.shape[1], "coo": count}[a.format]
    fold(0, lines, set_row if a.format == "csr" else add_column if a.format == "csc" else add)
    if sizes.at_least(_MIN_SHARED_ENTRIES, count * math.prod(x.extents[1:]) + lines):
        _keep_on_one_thread()
    return result


def reflected_product(a: Sparse, x: Array) -> Array:
    """`x @ a`."""
    flipped = range(x.ndim)[::-1]
    return product(a.transposed(), x.transposed(flipped)).transposed(flipped)
