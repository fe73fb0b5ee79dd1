"""Embedding lookups, embedding bags and their gradients."""

from typing import Any

import numpy as np

from ....dialects.types import INT64
from ....passes.analysis.polynomial import Size
from ...numpy_ops.index.take import gather_along
from ...numpy_ops.reduce.common import identity, positions
from ...tracing import Unsupported, checks
from ...tracing.value import Value, apply, select
from .indexing import index_select, scattered
from .operands import checked, flat, spread
from .reductions import norm
from .table import Call, moves, rule

_SUM, _MEAN, _MAX = range(3)

moves("embedding")(lambda call, table, indices, *_: index_select(call, table, 0, indices))


def _by_row(start: Any, count: Size, rows: Value, x: Value, reduction: str) -> Value:
    """Scatter-reduce row i of `x` into row `rows[i]` of `count` rows that are filled with `start`."""
    coordinates = [spread(rows, x.shape, [0]), *(positions(x.shape, axis) for axis in range(1, x.ndim))]
    return scattered(Value.constant(start, x.dtype).broadcast_to([count, *x.shape[1:]]), coordinates, x, reduction)


@rule("embedding_dense_backward")
def _backward(call: Call, gradient: Value, indices: Value, count: Size, padding: Size, by_frequency: bool) -> Value:
    rows = checked(flat(indices), count)
    gradient = gradient.reshape([rows.shape[0], call.shape[1]])
    if by_frequency:
        uses = _by_row(0, count, rows, rows.full(1), "sum").gather(rows)
        gradient = gradient / spread(uses.cast(gradient.dtype), gradient.shape, [0])
    is_padding = spread(rows.eq(Value.of_size(padding)), gradient.shape, [0])
    return _by_row(0, count, rows, select(is_padding, 0, gradient), "sum")


@rule("embedding_renorm")
def _renormalised(call: Call, table: Value, indices: Value, limit: float, order: float) -> Value:
    rows = checked(flat(indices), table.shape[0], negative=True)
    picked = gather_along(table, rows, 0)
    lengths = norm(picked, order, [1])
    scale = select(lengths > limit, limit / (lengths + 1e-7), 1)
    coordinates = [spread(rows, picked.shape, [0]), positions(picked.shape, 1)]
    return scattered(table, coordinates, picked * spread(scale, picked.shape, [0]))


def _bags(offsets: Value, length: Size) -> Value:
    """The bag of each of `length` indices."""
    starts = checked(offsets, length + 1, error=RuntimeError)
    checks.require(starts.gather(Value.constant(0)).eq(0), lambda: RuntimeError("offsets[0] has to be 0"))
    return (_by_row(0, length + 1, starts, starts.full(1), "sum").scan("add", 0) - 1).slice([length], [0], [1])


@rule("_embedding_bag _embedding_bag_forward_only")
def _bag(
    call: Call,
    table: Value,
    indices: Value,
    offsets: Value,
    by_frequency: bool = False,
    mode: int = _SUM,
    sparse: bool = False,
    weights: Value | None = None,
    has_last_offset: bool = False,
    padding: int = -1,
) -> Any:
    """The combined bags, each index's bag, each bag's size, and the row that holds each maximum."""
    count, length = call.shape[0], indices.shape[0]
    if not (indices.ndim == 1 and count != 0 and length != 0 and table.shape[0] != 0):
        raise Unsupported("it is empty")
    rows, bags = checked(indices, table.shape[0], error=RuntimeError), _bags(offsets, length)
    # An extra bag collects the padding indices and those after the last offset.
    into = select(rows.eq(padding), Value.of_size(count), apply("min", bags, Value.of_size(count)))
    picked = gather_along(table, rows, 0)
    picked = picked if weights is None else picked * spread(weights, picked.shape, [0])
    sizes = _by_row(0, count + 1, into, into.full(1), "sum")
    winners = sizes
    if mode == _MAX:
        combined = _by_row(-np.inf, count + 1, into, picked, "amax")
        is_best = picked.eq(gather_along(combined, into, 0)) | picked.ne(picked)
        last = identity("min", INT64)
        first = _by_row(last, count + 1, into, select(is_best, positions(picked.shape, 0), last), "amin")
        winners = select(first.eq(last), 0, rows.gather(apply("min", first, Value.of_size(length - 1))))
        combined = select(first.eq(last), 0, combined)
    else:
        combined = _by_row(0, count + 1, into, picked, "sum")
    if mode == _MEAN:
        combined = combined / spread(apply("max", sizes, 1).cast(combined.dtype), combined.shape, [0])
    # Which of these results ATen's CPU kernel produces, and their lengths, depend on its fast paths.
    pairs = zip([combined, bags, sizes, winners], call.results, strict=True)
    return [x.slice(wanted.shape, [0] * x.ndim, [1] * x.ndim) for x, wanted in pairs]
