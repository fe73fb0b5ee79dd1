"""Sampling at a grid of points, and antialiased resizing. Bicubic sampling goes through torch's decomposition."""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

import numpy as np

from ....dialects.types import INT64
from ....passes.analysis.polynomial import Size, product
from ...numpy_ops.index.take import gather_along
from ...numpy_ops.reduce.common import positions
from ...tracing import Unsupported, sizes
from ...tracing.value import Value, apply, select
from .operands import as_value, in_memory, moved_last, spread
from .table import Call, rule

_LINEAR, _NEAREST = 0, 1
_ZEROS, _BORDER, _REFLECTION = 0, 1, 2
# With fewer channels, vectors run along the points instead.
_MIN_VECTOR_CHANNELS = 8


class _Tap(NamedTuple):
    """A neighbour of each point along one axis. Where it is not `inside`, `position` is some other element's."""

    position: Value
    weight: Value
    inside: Value


def _reflected(place: Value, last: Value, align_corners: bool) -> Value:
    low, span = (0.0, last) if align_corners else (-0.5, last + 1)
    rest = apply("rem", abs(place - low), span + span)
    return select(span > 0, apply("min", rest, span + span - rest) + low, 0)


def _taps(coordinate: Value, size: Size, mode: int, padding: int, align_corners: bool) -> list[_Tap]:
    last = as_value(size - 1, coordinate.dtype)
    place = (coordinate + 1) * (last * 0.5) if align_corners else (coordinate + 1) * ((last + 1) * 0.5) - 0.5
    if padding == _REFLECTION:
        place = _reflected(place, last, align_corners)
    if padding != _ZEROS:
        place = select(place > 0, apply("min", place, last), 0)
    low = apply("floor", place)

    def tap(index: Value, weight: Value) -> _Tap:
        inside = (index >= 0) & (index <= last)
        # A float32 cannot hold every index, so `last` may have been rounded up.
        return _Tap(apply("min", select(inside, index, 0).cast(INT64), Value.of_size(size - 1)), weight, inside)

    if mode == _NEAREST:
        return [tap(apply("rint", place), place.full(1))]
    return [tap(low, 1 - (place - low)), tap(low + 1, place - low)]


@rule("grid_sampler_2d grid_sampler_3d")
def _grid_sample(call: Call, x: Value, grid: Value, mode: int, padding: int, align_corners: bool) -> Value:
    if mode not in (_LINEAR, _NEAREST) or 0 in x.shape:
        raise Unsupported("it is empty, or its mode has no rule")
    rank, points = x.ndim - 2, grid.shape[:-1]
    coordinates = [grid.narrowed(rank + 1, rank - 1 - axis, 1).reshape(points) for axis in range(rank)]
    axes = [
        _taps(each, size, mode, padding, align_corners) for each, size in zip(coordinates, x.shape[2:], strict=True)
    ]
    shape, x = [*points, x.shape[1]], x.transpose(moved_last(1, x.ndim))
    # With the channels last a tap is one contiguous load, which repays the copies unless the points are few.
    is_dense = sizes.estimate(product(shape)) * 2**rank >= sizes.estimate(product(x.shape))
    is_copied = is_dense and sizes.estimate(shape[-1]) >= _MIN_VECTOR_CHANNELS
    x = in_memory(x).read_value() if is_copied else x

    def across_channels(value: Value) -> Value:
        return value.broadcast_to(shape, range(rank + 1))

    def corner(taps: tuple[_Tap, ...]) -> Value:
        indices, weights, insides = zip(*taps, strict=True)
        picked = x.gather(positions(shape, 0), *map(across_channels, indices), positions(shape, rank + 1))
        picked = select(across_channels(functools.reduce(operator.and_, insides)), picked, 0)
        return picked * across_channels(functools.reduce(operator.mul, weights))

    result = functools.reduce(operator.add, map(corner, itertools.product(*axes)))
    result = in_memory(result).read_value() if is_copied else result
    return result.transpose([0, rank + 1, *range(1, rank + 1)])


def _triangle(distance: np.ndarray) -> np.ndarray:
    return np.maximum(1 - distance, 0)


def _cubic(distance: np.ndarray) -> np.ndarray:
    """Keys' kernel with a = -1/2."""
    near, far = np.polyval([1.5, -2.5, 0, 1], distance), np.polyval([-0.5, 2.5, -4, 2], distance)
    return np.where(distance < 1, near, np.where(distance < 2, far, 0))


def _filtered(x: Value, axis: int, length: int, scale: float, kernel: Callable[..., np.ndarray], radius: int) -> Value:
    """Resizes one axis. A kernel is widened by `scale`, the distance between the outputs, if that is over 1."""
    size, stretch = cast(int, x.shape[axis]), max(scale, 1)
    centres = scale * (np.arange(length)[:, None] + 0.5)
    first, end = (np.clip((centres + side * radius * stretch + 0.5).astype(int), 0, size) for side in (-1, 1))
    taps = first + np.arange(max(1, (end - first).max()))
    weights = kernel(abs(taps + 0.5 - centres) / stretch) * (taps < end)
    totals = weights.sum(1, keepdims=True)
    picked = gather_along(x, Value.constant(np.minimum(taps, size - 1)), axis)
    inside, weights = (
        spread(table, picked.shape, [axis, axis + 1])
        for table in (Value.constant(taps < end), Value.constant(weights / np.where(totals, totals, 1), x.dtype))
    )
    return (select(inside, picked, 0) * weights).reduce("add", [axis + 1])


def _antialiased(
    kernel: Callable[..., np.ndarray],
    radius: int,
    call: Call,
    x: Value,
    shape: Sequence[Size],
    align_corners: bool,
    *factors: float | None,
) -> Value:
    if x.dtype.kind != "f" or 0 in x.shape or not all(isinstance(n, int) for n in (*x.shape[2:], *shape)):
        raise Unsupported("it is empty, of integers or of a symbolic size")
    for axis, factor in itertools.zip_longest((2, 3), factors):
        size, length = cast(int, x.shape[axis]), cast(int, call.shape[axis])
        if size != length:
            aligned = (size - 1) / (length - 1) if length > 1 else 0
            scale = aligned if align_corners else 1 / factor if factor else size / length
            x = _filtered(x, axis, length, scale, kernel, radius)
    return x


rule("_upsample_bilinear2d_aa.default")(functools.partial(_antialiased, _triangle, 1))
rule("_upsample_bicubic2d_aa.default")(functools.partial(_antialiased, _cubic, 2))
