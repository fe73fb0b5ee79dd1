"""Sorting, and what is read off a sorted array: partitions, medians, quantiles and distinct elements."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...dialects.types import INT64
from ..tracing import Array, Unsupported, checks, layout
from ..tracing.array import to_size
from ..tracing.number import is_number
from ..tracing.value import Value, apply, select
from .axes import as_sequence, normalize_axes, normalize_axis
from .conversion import as_array
from .products import flattened
from .reducing import Reduction, accumulator_dtype, deliver, is_nan, positions
from .table import implements


def _sorted(name: str, a: Any, axis: Any) -> Array:
    """`sw.sort` or `sw.argsort` along any axis."""
    array = as_array(a)
    if axis is None or (name == "argsort" and not array.ndim):
        array = flattened(array)
    axis = normalize_axis(-1 if axis is None else axis, array.ndim)
    last = [*(k for k in range(array.ndim) if k != axis), axis]
    value = apply(name, array.read_value().transpose(last)).transpose(layout.inverse(last))
    return Array.of(value, layout.order_by_strides(array.steps) if name == "sort" else None)


def _sort(name: str) -> Callable[..., Array]:
    def sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Array:
        np.sort([0], kind=kind, stable=stable)  # Every kind is served by a stable sort.
        return _sorted(name, a, axis)

    return sort


def _partition(name: str) -> Callable[..., Array]:
    def partition(a: Any, kth: Any, axis: Any = -1) -> Array:
        """A sorted array is partitioned at every position."""
        result = _sorted(name, a, axis)
        length = result.extents[-1 if axis is None else normalize_axis(axis, result.ndim)]
        for position in as_sequence(kth):
            if as_array(position).dtype.kind not in "iu":
                raise TypeError("Partition index must be integer")
            index, limit = Value.of_size(to_size(position)), Value.of_size(length)
            fits = ((index < limit) & (index >= -limit)) | Value.of_size(to_size(result.size)).eq(0)
            checks.require(fits, lambda n: ValueError(f"kth out of bounds ({n})"), length)
        return result

    return partition


def _in_place(function: Callable[..., Array], axis_position: int) -> Callable[..., None]:
    def in_place(array: Array, *args: Any, **kwargs: Any) -> None:
        if kwargs.get("axis", -1) is None or any(axis is None for axis in args[axis_position:][:1]):
            raise TypeError("'NoneType' object cannot be interpreted as an integer")
        array.write_value(function(array, *args, **kwargs).read_value())

    return in_place


implements(np.sort)(_sort("sort"))
implements(np.argsort, method="argsort")(_sort("argsort"))
implements(np.partition)(_partition("sort"))
implements(np.argpartition, method="argpartition")(_partition("argsort"))
implements(method="sort")(_in_place(_sort("sort"), axis_position=0))
implements(method="partition")(_in_place(_partition("sort"), axis_position=1))


class _Ranking:
    """The elements of each lane of a reduction, in order. `count` of them take part."""

    def __init__(self, a: Any, axis: Any, keepdims: Any, skips_nan: bool) -> None:
        array = as_array(a)
        self.reduction = reduction = Reduction(array, normalize_axes(axis, array.ndim), keepdims)
        for extent in array.extents:
            checks.require_at_least(extent, 1)
        self.ordered = apply("sort", reduction.lanes(array.read_value()))
        self.skips_nan = skips_nan
        if skips_nan:
            reduction.skip_nan()
        self.count = reduction.count()

    def at(self, rank: Value) -> Value:
        """The last axes of `rank`, if it has any, are those of the result. A lane without an answer gives NaN."""
        shape = rank.shape or self.reduction.shape
        lane = [positions(shape, axis) for axis in range(len(shape) - len(self.reduction.kept), len(shape))]
        found = self.ordered.gather(*lane, apply("max", rank, 0))
        if self.skips_nan or found.dtype.kind != "f":
            return found
        last = self.ordered.gather(*lane, (self.count - 1).broadcast_to(shape))
        return select(is_nan(last), last, found)


def _median(skips_nan: bool) -> Callable[..., Array]:
    def median(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Array:
        ranking = _Ranking(a, axis, keepdims, skips_nan)
        dtype = ranking.ordered.dtype if ranking.ordered.dtype.kind == "f" else np.dtype(np.float64)
        count = ranking.count
        low, high = (ranking.at(rank >> 1).cast(accumulator_dtype(dtype)) for rank in (count - 1, count))
        middle = select((count & 1).eq(1), low + 0, (low + high + 0) / 2)
        return ranking.reduction.finish(middle.cast(dtype), out)

    return median


def _quantile(function: Callable[..., Any], whole: int, skips_nan: bool) -> Callable[..., Array]:
    def quantile(
        a: Any, q: Any, axis: Any = None, out: Any = None, *, method: Any = "linear", keepdims: Any = False
    ) -> Array:
        ranking, levels = _Ranking(a, axis, keepdims, skips_nan), as_array(q)
        rounding = {"linear": "floor", "lower": "floor", "higher": "ceil", "nearest": "rint"}.get(method)
        if (
            rounding is None
            or levels.ndim > 1
            or (levels.dtype != np.float64 and (whole == 1 or levels.dtype != INT64))
        ):
            raise Unsupported(f"{function.__name__} by method {method!r}, or at levels of dtype {levels.dtype}")
        example_level = 0.5 if is_number(q) else np.full((1,) * levels.ndim, 0.5)
        dtype = function(np.ones(2, ranking.ordered.dtype), example_level, method=method).dtype
        fractions = levels.read_value().cast(np.float64) / whole
        valid = ((fractions >= 0) & (fractions <= 1)).reduce("and", range(levels.ndim))
        checks.require(valid, lambda: ValueError(f"{function.__name__} must be in the range [0, {whole}]"))
        shape = [*levels.extents, *ranking.reduction.shape]
        last = (ranking.count - 1).broadcast_to(shape)
        place = last.cast(np.float64) * fractions.broadcast_to(shape, range(levels.ndim))
        rank = apply(rounding, place)
        result = ranking.at(rank.cast(INT64))
        if method == "linear":
            above = ranking.at(apply("min", rank.cast(INT64) + 1, last))
            weight, gap = place - rank, (above - result).cast(dtype)
            from_above = above.cast(dtype) - gap * (1 - weight).cast(dtype)
            result = select(weight >= 0.5, from_above, result.cast(dtype) + gap * weight.cast(dtype))
        if ranking.reduction.keepdims:
            extents, kept = ranking.reduction.array.extents, ranking.reduction.kept
            result = result.reshape([*levels.extents, *(n if k in kept else 1 for k, n in enumerate(extents))])
        return deliver(result, out)

    return quantile


implements(np.median)(_median(skips_nan=False))
implements(np.nanmedian)(_median(skips_nan=True))
implements(np.quantile)(_quantile(np.quantile, 1, skips_nan=False))
implements(np.percentile)(_quantile(np.percentile, 100, skips_nan=False))
implements(np.nanquantile)(_quantile(np.nanquantile, 1, skips_nan=True))
implements(np.nanpercentile)(_quantile(np.nanpercentile, 100, skips_nan=True))


@implements(np.unique)
def unique(
    ar: Any,
    return_index: Any = False,
    return_inverse: Any = False,
    return_counts: Any = False,
    *,
    equal_nan: Any = True,
) -> Any:
    array = as_array(ar)
    flat = flattened(array).read_value()
    order = apply("argsort", flat) if return_index or return_inverse else None
    ordered = apply("sort", flat) if order is None else flat.gather(order)
    position = Value.iota(flat.shape[0])
    previous = ordered.gather(apply("max", position - 1, 0))
    differs = ordered.ne(previous) & ~is_nan(previous) if equal_nan else ordered.ne(previous)
    is_first = position.eq(0) | differs
    starts = Array.of(is_first).nonzero()[0].read_value()
    results = [Array.of(ordered.gather(starts))]
    if return_index and order is not None:
        results.append(Array.of(order.gather(starts)))
    if return_inverse and order is not None:
        inverse = Array.empty(flat.shape, INT64)
        inverse.scatter_value([order], is_first.cast(INT64).scan("add", 0) - 1)
        results.append(inverse.reshaped(array.extents))
    if return_counts:
        following, last = Value.iota(starts.shape[0]) + 1, Value.of_size(starts.shape[0] - 1)
        ends = select(following > last, Value.of_size(flat.shape[0]), starts.gather(apply("min", following, last)))
        results.append(Array.of(ends - starts))
    return tuple(results) if len(results) > 1 else results[0]
