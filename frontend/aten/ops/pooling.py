"""Max, average and adaptive pooling over two or three axes, and their gradients."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from ....dialects.types import INT64
from ....passes.analysis.polynomial import Size, product
from ...numpy_ops.index.take import gather_along
from ...numpy_ops.reduce.common import identity, positions
from ...tracing import sizes
from ...tracing.value import Value, apply, select, with_size
from .operands import as_value, checked, in_memory, spread
from .table import Call, rule
from .windows import Windows


def _for_ranks(names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """`#` in the names stands for the number of pooled axes, which the function takes first."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        for rank in (2, 3):
            rule(names.replace("#", str(rank)))(functools.partial(function, rank))
        return function

    return register


def _last(x: Value, rank: int) -> range:
    return range(x.ndim - rank, x.ndim)


def _greatest(elements: Value, coordinates: Sequence[Value], inside: Value, extents: Sequence[Size]) -> Any:
    """The maximum over the last axes, and its flat position: that of the last NaN, or else of the first maximum."""
    axes = _last(elements, len(extents))
    best = elements.reduce("max", axes)
    flat = Value.constant(0)
    for coordinate, extent in zip(coordinates, extents, strict=True):
        flat = flat * Value.of_size(extent) + coordinate
    is_best = inside & elements.eq(best.broadcast_to(elements.shape, range(best.ndim)))
    key = select(inside & elements.ne(elements), -1 - flat, select(is_best, flat, identity("min", INT64)))
    first = key.reduce("min", axes)
    return best, select(first < 0, -1 - first, first)


@_for_ranks("max_pool#d_with_indices")
def _max_pool(
    rank: int, call: Call, x: Value, kernel: Any, stride: Any = (), padding: Any = 0, dilation: Any = 1, *_: Any
) -> Any:
    windows = Windows.of(call.shape[-rank:], kernel, stride, padding, dilation)
    elements = windows.over(x, identity("max", x.dtype))
    coordinates, inside = [], Value.constant(True)
    for k, axis in enumerate(_last(x, rank)):
        start = positions(elements.shape, axis) * Value.of_size(windows.stride[k]) - Value.of_size(windows.padding[k])
        coordinates.append(start + positions(elements.shape, axis + rank) * Value.of_size(windows.dilation[k]))
        inside = inside & (coordinates[k] >= 0) & (coordinates[k] < Value.of_size(x.shape[axis]))
    return _greatest(elements, coordinates, inside, x.shape[-rank:])


def _scattered(rank: int, shape: Sequence[Size], x: Value, indices: Value, kind: str) -> Value:
    """Zeros of `shape`, with `x` at these flat positions of the last axes."""
    area = product(shape[-rank:])
    result = in_memory(Value.constant(0, x.dtype).broadcast_to([*shape[:-rank], area]))
    leading = [positions(x.shape, axis) for axis in range(x.ndim - rank)]
    result.scatter_value([*leading, checked(indices, area, error=RuntimeError)], x, kind)
    return result.read_value().reshape(shape)


@_for_ranks("max_pool#d_with_indices_backward adaptive_max_pool#d_backward")
def _max_pool_backward(rank: int, call: Call, gradient: Value, *args: Any) -> Value:
    return _scattered(rank, call.shape, gradient, args[-1], "add")


@_for_ranks("max_unpool#d")
def _max_unpool(rank: int, call: Call, x: Value, indices: Value, *_: Any) -> Value:
    return _scattered(rank, call.shape, x, indices, "set")


def _divisors(windows: Windows, extents: Sequence[Size], like: Value, with_padding: bool, fixed: int | None) -> Value:
    """How many elements each window averages. What `ceil_mode` adds beyond the padding never counts."""
    if fixed:
        return as_value(fixed, like.dtype)
    total = Value.constant(1)
    for k, extent in enumerate(extents):
        padding = windows.padding[k]
        low, high = (-padding, extent + padding) if with_padding else (0, extent)
        if low == -padding and sizes.at_least(
            high, (windows.counts[k] - 1) * windows.stride[k] + windows.kernel[k] + low
        ):
            total = total * Value.of_size(windows.kernel[k])
            continue
        start = positions(windows.counts, k) * Value.of_size(windows.stride[k]) - Value.of_size(padding)
        end = apply("min", start + Value.of_size(windows.kernel[k]), Value.of_size(high))
        total = total * (end - apply("max", start, Value.of_size(low)))
    return total.cast(like.dtype).broadcast_to(like.shape)


@_for_ranks("avg_pool#d")
def _average_pool(
    rank: int,
    call: Call,
    x: Value,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    with_padding: bool = True,
    divisor: int | None = None,
) -> Value:
    windows = Windows.of(call.shape[-rank:], kernel, stride, padding)
    elements = windows.over(x)
    total = elements.reduce("add", _last(elements, rank))
    return total / _divisors(windows, x.shape[-rank:], total, with_padding, divisor)


@_for_ranks("avg_pool#d_backward")
def _average_pool_backward(
    rank: int,
    call: Call,
    gradient: Value,
    x: Value,
    kernel: Any,
    stride: Any,
    padding: Any,
    ceil_mode: bool,
    *rest: Any,
) -> Value:
    windows, extents = Windows.of(gradient.shape[-rank:], kernel, stride, padding), x.shape[-rank:]
    shares = windows.reversed(extents).over(gradient / _divisors(windows, extents, gradient, *rest))
    return shares.reduce("add", _last(shares, rank))


def _bins(extent: Size, bins: Size) -> tuple[Value, Value, Size]:
    """Where each bin of adaptive pooling starts and ends, and a length that none exceeds."""
    number, n, m = Value.iota(bins), Value.of_size(extent), Value.of_size(bins)
    longest = sizes.floor_divide(extent + bins - 1, bins) + 1
    if isinstance(extent, int) and isinstance(bins, int):
        longest = max(math.ceil((k + 1) * extent / bins) - k * extent // bins for k in range(bins))
    return number * n / m, ((number + 1) * n + m - 1) / m, longest


def _binned(x: Value, axis: int, bins: Size) -> tuple[Value, Value, Value]:
    """`x` with one axis as (bin, element), and for those two axes each element's position and whether it belongs."""
    start, end, longest = _bins(x.shape[axis], bins)
    shape = (bins, longest)
    place, end = start.broadcast_to(shape, [0]) + positions(shape, 1), end.broadcast_to(shape, [0])
    return gather_along(x, apply("min", place, end - 1), axis), place, place < end


@_for_ranks("_adaptive_avg_pool#d")
def _adaptive_average(rank: int, call: Call, x: Value, shape: Any) -> Value:
    if 0 in call.shape:
        return Value.constant(0)
    for axis in reversed(_last(x, rank)):
        extent, bins = x.shape[axis], call.shape[axis]
        if sizes.modulo(extent, bins) == 0:
            length = sizes.floor_divide(extent, bins)
            x = x.reshape(with_size(x.shape, axis, bins, length)).reduce("add", [axis + 1]) / as_value(length, x.dtype)
        else:
            elements, _, inside = _binned(x, axis, bins)
            x = select(spread(inside, elements.shape, [axis, axis + 1]), elements, 0).reduce("add", [axis + 1])
            x = x / spread(inside.cast(x.dtype).reduce("add", [1]), x.shape, [axis])
    return x


@_for_ranks("_adaptive_avg_pool#d_backward")
def _adaptive_average_backward(rank: int, call: Call, gradient: Value, x: Value) -> Value:
    if 0 in gradient.shape:
        return Value.constant(0)
    for axis in _last(x, rank):
        start, end, _ = _bins(x.shape[axis], gradient.shape[axis])
        shares = gradient / spread((end - start).cast(gradient.dtype), gradient.shape, [axis])
        shape = with_size(gradient.shape, axis, gradient.shape[axis], x.shape[axis])
        place = positions(shape, axis + 1)
        inside = (spread(start, shape, [axis]) <= place) & (place < spread(end, shape, [axis]))
        shares = shares.broadcast_to(shape, [k + (k > axis) for k in range(gradient.ndim)])
        gradient = select(inside, shares, 0).reduce("add", [axis])
    return gradient


@_for_ranks("adaptive_max_pool#d")
def _adaptive_max(rank: int, call: Call, x: Value, shape: Any) -> Any:
    if 0 in call.shape:
        return Value.constant(0), Value.constant(0)
    lead, elements, places = x.ndim - rank, x, []
    for k in range(rank):
        # An element beyond its bin repeats the last one, so it changes neither the maximum nor its position.
        elements, place, inside = _binned(elements, lead + 2 * k, call.shape[lead + k])
        places.append((place, inside))
    elements = elements.transpose([*range(lead), *range(lead, elements.ndim, 2), *range(lead + 1, elements.ndim, 2)])
    coordinates, inside = [], Value.constant(True)
    for k, (place, belongs) in enumerate(places):
        coordinates.append(spread(place, elements.shape, [lead + k, lead + rank + k]))
        inside = inside & spread(belongs, elements.shape, [lead + k, lead + rank + k])
    return _greatest(elements, coordinates, inside, x.shape[lead:])
