"""Sorting, top-k, medians, searching and histograms. NaN sorts last, and equal elements keep their order."""

from typing import Any

import numpy as np

from ....dialects.types import INT64
from ....passes.analysis.polynomial import Size
from ...numpy_ops.reduce.common import positions
from ...tracing import Unsupported, layout
from ...tracing.value import Value, apply, select
from ..dtypes import promoted, widened
from .indexing import along_axis, scattered
from .operands import at_least_1d, axis_of, checked, flat, moved_last, require_constant, wrapped
from .table import Call, moves, rule


def _order(x: Value, axis: int, start: Size, length: Size, descending: bool) -> Value:
    """A slice of the sorting permutation. It slices the argsort directly, so that only that part gets sorted."""
    last = moved_last(axis, x.ndim)
    lanes, end, top = x.transpose(last), x.ndim - 1, x.shape[axis] - 1
    if 0 in x.shape:
        return positions(x.shape, axis).narrowed(axis, start, length)
    if descending:
        rising = apply("argsort", lanes.flipped([end])).narrowed(end, top + 1 - start - length, length)
        order = Value.of_size(top) - rising.flipped([end])
    else:
        order = apply("argsort", lanes).narrowed(end, start, length)
    return order.transpose(layout.inverse(last))


def _ranked(call: Call, x: Value, dim: int, start: Size, length: Size | None, descending: bool = False) -> Any:
    x = at_least_1d(x)
    axis = axis_of(dim, x)
    order = _order(x, axis, start, x.shape[axis] if length is None else length, descending)
    return along_axis(x, order, axis).reshape(call.shape), order.reshape(call.shape)


@rule("sort.default sort.stable")
def _sort(call: Call, x: Value, dim: int = -1, descending: bool = False, *, stable: Any = None) -> Any:
    return _ranked(call, x, dim, 0, None, descending)


@rule("topk")
def _topk(call: Call, x: Value, k: Size, dim: int = -1, largest: bool = True, is_sorted: bool = True) -> Any:
    return _ranked(call, x, dim, 0, k if x.ndim else 1, largest)


@rule("kthvalue")
def _kthvalue(call: Call, x: Value, k: Size, dim: int = -1, keepdim: bool = False) -> Any:
    return _ranked(call, x, dim, k - 1, 1)


@rule("searchsorted")
def _searchsorted(
    call: Call, ordered: Value, keys: Any, *, right: bool = False, side: Any = None, sorter: Any = None, **_: Any
) -> Value:
    """The same bisection as eager mode's, so that NaNs and unsorted sequences give the same positions."""
    dtype, axis = promoted(*call.examples), ordered.ndim - 1
    if not isinstance(length := ordered.shape[axis], int):
        raise Unsupported("its sequence has a symbolic length")
    if sorter is not None:
        ordered = along_axis(ordered, checked(sorter, length, error=RuntimeError), axis)
    ordered, keys = (wrapped(x, dtype).cast(widened(dtype)) for x in (ordered, keys))
    start, end = Value.constant(0).broadcast_to(call.shape), Value.constant(length)
    for _step in range(length.bit_length()):
        middle = start + ((end - start) >> 1)
        place = apply("min", middle, length - 1)
        probe = along_axis(ordered, place, axis) if axis else ordered.gather(place)
        is_before = (probe > keys if right or side == "right" else probe >= keys) | start.eq(end)
        start, end = select(is_before, start, middle + 1), select(is_before, middle, end)
    return start


rule("bucketize")(lambda call, keys, ordered, **options: _searchsorted(call, ordered, keys, **options))


@moves("histc")
def _histc(call: Call, x: Value, bins: int = 100, low: float = 0, high: float = 0) -> Value:
    require_constant(low, high)
    if not low < high or x.dtype not in (np.float32, np.float64):
        raise Unsupported("its range comes from the elements, or they are not float32 or float64")
    x, low, high = flat(x), x.dtype.type(low), x.dtype.type(high)
    inside = (x >= low) & (x <= high)
    found = apply("min", select(inside, (x - low) * bins / (high - low), 0).cast(INT64), bins - 1)
    return scattered(Value.constant(0).broadcast_to([bins]), [found], inside.cast(INT64), "sum")


def _median(call: Call, x: Value, dim: int, skips_nan: bool) -> tuple[Value, Value]:
    """The lower of the two middle elements, and its position. A row that has no median gives its first NaN."""
    x = at_least_1d(x)
    axis = axis_of(dim, x)
    numbers = x.eq(x).cast(INT64).reduce("add", [axis])
    middle = apply("max", numbers - 1, 0) >> 1
    rank = middle if skips_nan else select(numbers < Value.of_size(x.shape[axis]), numbers, middle)
    lanes, rank = x.transpose(moved_last(axis, x.ndim)), rank.reshape([*rank.shape, 1])
    index = along_axis(apply("argpartition", lanes, rank), rank, x.ndim - 1).reshape(x.narrowed(axis, 0, 1).shape)
    return along_axis(x, index, axis).reshape(call.shape), index.reshape(call.shape)


def _median_of_all(call: Call, x: Value, skips_nan: bool) -> Value:
    return Value.constant(float("nan")) if 0 in x.shape else _median(call, flat(x), 0, skips_nan)[0]


rule("median.dim")(lambda call, x, dim, keepdim=False: _median(call, x, dim, skips_nan=False))
rule("nanmedian.dim")(lambda call, x, dim, keepdim=False: _median(call, x, dim, skips_nan=True))
rule("median.default")(lambda call, x: _median_of_all(call, x, skips_nan=False))
rule("nanmedian.default")(lambda call, x: _median_of_all(call, x, skips_nan=True))
