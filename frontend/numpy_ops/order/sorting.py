"""Sorting, and functions built on it: partitions, medians, quantiles and `unique`."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from ....dialects.types import INT64
from ....passes.analysis.polynomial import product
from ...tracing import Array, Unsupported, checks, layout
from ...tracing.array import to_size
from ...tracing.number import is_number
from ...tracing.value import Shape, Value, apply, select
from ..argument_types import ArrayLike, Axes, Flag, IntLike, Ints
from ..axes import as_sequence, normalize_axes, normalize_axis
from ..conversion import as_array
from ..reduce.common import Reduction, accumulator_dtype, deliver, positions
from ..shape.reshaping import flatten
from ..table import implements
from ..ufunc.float_loops import is_nan

# For more ranks than this, a sort is no slower than a partition.
_MAX_RANKS = 64


def _along(a: ArrayLike, axis: IntLike | None, gives_indices: bool, arrange: Callable[[Value], Value]) -> Array:
    """Applies `arrange`, which works along the last axis, along `axis` of the array."""
    array = as_array(a)
    if axis is None or (gives_indices and not array.ndim):
        array = flatten(array)
    axis = normalize_axis(-1 if axis is None else axis, array.ndim)
    last = [*(k for k in range(array.ndim) if k != axis), axis]
    value = arrange(array.read_value().transpose(last)).transpose(layout.inverse(last))
    return Array.of(value, None if gives_indices else layout.order_by_strides(array.steps))


def _sort(name: str) -> Callable[..., Array]:
    def sort(
        a: ArrayLike,
        axis: IntLike | None = -1,
        kind: Literal["quicksort", "mergesort", "heapsort", "stable"] | None = None,
        *,
        stable: bool | None = None,
    ) -> Array:
        np.sort([0], kind=kind, stable=stable)
        is_stable = bool(stable) or kind not in (None, "quicksort", "heapsort")

        def arrange(lines: Value) -> Value:
            # Stability is observable only for floats, where 0.0 and -0.0 are equal but distinguishable.
            if name == "sort" and lines.dtype.kind == "f" and is_stable:
                others = (positions(lines.shape, k) for k in range(lines.ndim - 1))
                return lines.gather(*others, apply("argsort", lines))
            return apply(name, lines)

        return _along(a, axis, name == "argsort", arrange)

    return sort


def _partitioned(name: str, lines: Value, ranks: Sequence[Value]) -> Value:
    """Agrees with `name` ("sort" or "argsort") at the given ranks of the last axis, using a partition if they are few.

    Each rank is a scalar or has one entry for each line, and may have one extra leading axis.
    """
    others = lines.shape[:-1]
    levels = ranks[0].shape[0] if ranks and ranks[0].ndim > len(others) else 1
    if not isinstance(levels, int) or not 0 < levels * len(ranks) <= _MAX_RANKS:
        return apply(name, lines)
    shape = (len(ranks), levels, *others)
    table = ranks[0].broadcast_to(shape)
    for number, rank in enumerate(ranks[1:], 1):
        table = select(positions(shape, 0).eq(number), rank.broadcast_to(shape), table)
    table = table.transpose([*range(2, len(shape)), 0, 1]).reshape([*others, len(ranks) * levels])
    return apply(name.replace("sort", "partition"), lines, table)


def _partition(name: str) -> Callable[..., Array]:
    def partition(a: ArrayLike, kth: Ints, axis: IntLike | None = -1) -> Array:
        def rank(position: IntLike, shape: Shape) -> Value:
            if as_array(position).dtype.kind not in "iu":
                raise TypeError("Partition index must be integer")
            index, limit = Value.of_size(to_size(position)), Value.of_size(shape[-1])
            fits = ((index < limit) & (index >= -limit)) | Value.of_size(product(shape)).eq(0)
            checks.require(fits, lambda n: ValueError(f"kth out of bounds ({n})"), shape[-1])
            return select(index < 0, index + limit, index)

        def arrange(lines: Value) -> Value:
            return _partitioned(name, lines, [rank(position, lines.shape) for position in as_sequence(kth)])

        return _along(a, axis, name == "argsort", arrange)

    return partition


def _in_place(function: Callable[..., Array], axis_position: int) -> Callable[..., None]:
    def in_place(array: Array, *args: object, **kwargs: object) -> None:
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
    """Order statistics of each row of a reduction. `count` is the number of elements that take part in a row."""

    def __init__(self, a: ArrayLike, axis: Axes | None, keepdims: Flag, skips_nan: bool) -> None:
        array = as_array(a)
        self.reduction = reduction = Reduction(array, normalize_axes(axis, array.ndim), keepdims)
        for extent in array.extents:
            checks.require_at_least(extent, 1)
        self.rows = reduction.as_rows(array.read_value())
        self.skips_nan = skips_nan
        reduction.order_as_a_copy()
        if skips_nan:
            reduction.skip_nan()
        self.count = reduction.count()

    def at(self, *ranks: Value) -> list[Value]:
        """The elements at these ranks. A rank's trailing axes, if any, are the result's.

        A row that contains NaN gives NaN, unless NaN is skipped and the row has other elements.
        """
        shape, places = ranks[0].shape or self.reduction.shape, [apply("max", rank, 0) for rank in ranks]
        row = [positions(shape, axis) for axis in range(len(shape) - len(self.reduction.kept), len(shape))]
        ordered = _partitioned("sort", self.rows, places)
        found = [ordered.gather(*row, place) for place in places]
        if self.skips_nan or ordered.dtype.kind != "f":
            return found
        has_nan = is_nan(self.rows).reduce("or", [self.rows.ndim - 1]).broadcast_to(shape)
        return [select(has_nan, np.nan, each) for each in found]


def _median(skips_nan: bool) -> Callable[..., Array]:
    def median(a: ArrayLike, axis: Axes | None = None, out: Array | None = None, *, keepdims: Flag = False) -> Array:
        ranking = _Ranking(a, axis, keepdims, skips_nan)
        dtype = ranking.rows.dtype if ranking.rows.dtype.kind == "f" else np.dtype(np.float64)
        count = ranking.count
        low, high = (each.cast(accumulator_dtype(dtype)) for each in ranking.at((count - 1) >> 1, count >> 1))
        middle = select((count & 1).eq(1), low + 0, (low + high + 0) / 2)
        return ranking.reduction.finish(middle.cast(dtype), out)

    return median


def _quantile(function: Callable[..., Any], whole: int, skips_nan: bool) -> Callable[..., Array]:
    def quantile(
        a: ArrayLike,
        q: ArrayLike,
        axis: Axes | None = None,
        out: Array | None = None,
        *,
        method: str = "linear",
        keepdims: Flag = False,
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
        dtype = function(np.ones(2, ranking.rows.dtype), example_level, method=method).dtype
        fractions = levels.read_value().cast(np.float64) / whole
        valid = ((fractions >= 0) & (fractions <= 1)).reduce("and", range(levels.ndim))
        checks.require(valid, lambda: ValueError(f"{function.__name__} must be in the range [0, {whole}]"))
        shape = [*levels.extents, *ranking.reduction.shape]
        last = (ranking.count - 1).broadcast_to(shape)
        place = last.cast(np.float64) * fractions.broadcast_to(shape, range(levels.ndim))
        rank = apply(rounding, place)
        if method != "linear":
            (result,) = ranking.at(rank.cast(INT64))
        else:
            result, above = ranking.at(rank.cast(INT64), apply("min", rank.cast(INT64) + 1, last))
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
    ar: ArrayLike,
    return_index: Flag = False,
    return_inverse: Flag = False,
    return_counts: Flag = False,
    *,
    equal_nan: Flag = True,
) -> Array | tuple[Array, ...]:
    array = as_array(ar)
    flat = flatten(array).read_value()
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
