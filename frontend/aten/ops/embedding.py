"""Embedding lookups, embedding bags and their gradients."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ....dialects.types import INT64
from ....passes.analysis.polynomial import Size
from ...numpy_ops.index.take import gather_along
from ...numpy_ops.reduce.common import identity, positions
from ...tracing import Array, Unsupported, checks, control, sizes
from ...tracing.array import to_size
from ...tracing.number import integer
from ...tracing.recorder import current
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


def _checked_offsets(offsets: Value, length: Size) -> Value:
    starts, steps = checked(offsets, length + 1, error=RuntimeError), offsets.shape[0] - 1
    checks.require(starts.gather(Value.constant(0)).eq(0), lambda: RuntimeError("offsets[0] has to be 0"))
    if steps != 0:
        least_step = (starts.narrowed(0, 1, steps) - starts.narrowed(0, 0, steps)).reduce("min", [0])
        checks.require(least_step >= 0, lambda: RuntimeError("offsets must not decrease"))
    return starts


def _sums(picked: Callable[[Size, Size], Value], starts: Value, ends: Value, width: Size, dtype: np.dtype) -> Value:
    """A loop over the bags, which threads can share. `picked(start, length)` gives a bag's rows."""
    count = ends.shape[0]
    sums = Array.empty([count, width], dtype)

    def one_bag(number: Any, _: list[Any]) -> control.Iteration:
        bag = to_size(number)
        start, end = (sizes.unknown(each.gather(Value.of_size(bag)).parts[0], 0) for each in (starts, ends))
        total = picked(start, sizes.maximum(end - start, 0)).reduce("add", [0])
        sums.sliced([1, width], [bag, 0], [1, 1]).write_value(total.reshape([1, width]))
        return True, []

    control.counted_loop(0, integer(count), 1, [], one_bag)
    return sums.read_value()


def _bags(starts: Value, length: Size) -> Value:
    """The bag of each of `length` indices."""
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
    rows, offsets = checked(indices, table.shape[0], error=RuntimeError), _checked_offsets(offsets, length)
    bags, following = _bags(offsets, length), Value.iota(count) + 1
    # An extra bag collects the padding indices and those after the last offset.
    into = select(rows.eq(padding), Value.of_size(count), apply("min", bags, Value.of_size(count)))

    def weighted_rows(start: Size, length: Size) -> Value:
        own = rows.narrowed(0, start, length)
        found = gather_along(table, own, 0)
        found = found if weights is None else found * spread(weights.narrowed(0, start, length), found.shape, [0])
        return found if padding < 0 else select(spread(own.eq(padding), found.shape, [0]), 0, found)

    picked = weighted_rows(0, length)
    winners = counts = _by_row(0, count + 1, into, into.full(1), "sum")
    if mode == _MAX:
        combined = _by_row(-np.inf, count + 1, into, picked, "amax")
        is_best = picked.eq(gather_along(combined, into, 0)) | picked.ne(picked)
        none = identity("min", INT64)
        first = _by_row(none, count + 1, into, select(is_best, positions(picked.shape, 0), none), "amin")
        winners = select(first.eq(none), 0, rows.gather(apply("min", first, Value.of_size(length - 1))))
        combined = select(first.eq(none), 0, combined)
    elif current().is_for_cpu_calls:
        last = Value.of_size(offsets.shape[0] - 1)
        ends = select(following > last, Value.of_size(length), offsets.gather(apply("min", following, last)))
        combined = _sums(weighted_rows, offsets, ends, table.shape[1], table.dtype)
    else:
        combined = _by_row(0, count + 1, into, picked, "sum").narrowed(0, 0, count)
    if mode == _MEAN:
        divisors = apply("max", counts.narrowed(0, 0, count), 1).cast(combined.dtype)
        combined = combined / spread(divisors, combined.shape, [0])
    # Which of these results ATen's CPU kernel produces, and their lengths, depend on its fast paths.
    pairs = zip([combined, bags, counts, winners], call.results, strict=True)
    return [x.slice(wanted.shape, [0] * x.ndim, [1] * x.ndim) for x, wanted in pairs]
