"""Convolution of any rank, plain or transposed, and its gradients, as matmuls over sliding windows."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ....dialects.types import is_bfloat16
from ....passes.analysis.polynomial import Size, product
from ....passes.target import find_target
from ...tracing import Array, layout, sizes
from ...tracing.recorder import current
from ...tracing.value import Value, apply
from ..dtypes import as_stored, from_stored, widened
from .operands import fitted, other_axes, spread
from .table import Call, moves, rule
from .windows import Windows, interleaved, order_of, placed

# Each hop of a transposed convolution adds to the time of compiling.
_MAX_HOPS = 16
# The images of a batch share a matmul if each has fewer pixels.
_MIN_PIXELS_PER_MATMUL = 128
_MIN_PIXELS_TO_REARRANGE = 640
_CHANNELS_PER_VECTOR = 16
_MAX_BLOCK_ROWS = 96


def _columns(windows: Value, rank: int, groups: Size) -> Value:
    """(batch, channel, position..., element...) as (batch, group, channel and element, position)."""
    batch, channels = windows.shape[:2]
    positions, elements = range(2, 2 + rank), range(2 + rank, 2 + 2 * rank)
    depth = sizes.floor_divide(channels, groups) * product(windows.shape[2 + rank :])
    return windows.transpose([0, 1, *elements, *positions]).reshape(
        [batch, groups, depth, product(windows.shape[2 : 2 + rank])]
    )


def _gathered(x: Value, gather: Callable[[Value], Value]) -> Value:
    """Apply `gather` to the stored bits of `x`, because an array in memory cannot be bfloat16."""
    return from_stored(gather(as_stored(x)), x.dtype)


def _matmul(a: Value, b: Value) -> Value:
    return apply("matmul", a.cast(widened(a.dtype)), b.cast(widened(b.dtype)))


def _channels_last(x: Value, windows: Windows) -> Value:
    """The windows over `x`, as (batch, position..., element..., channel), and in that order in memory."""
    elements = _gathered(x, lambda bits: windows.over(bits, order=[0, *range(2, x.ndim), 1]))
    return elements.transpose([0, *range(2, x.ndim + windows.rank), 1])


def _channels_first(x: Value) -> Value:
    return x.transpose([0, x.ndim - 1, *range(1, x.ndim - 1)])


def _pixel_matmul(x: Value, weight: Value, windows: Windows) -> Value:
    """A convolution of a channels-last input, or by weights that are contiguous along the output channels.

    It vectorises along those channels, copies no window and computes no extra ones.
    """
    pixels, outputs, depth = [x.shape[0], *windows.counts], weight.shape[0], product(weight.shape[1:])
    matrix = weight.transpose([*range(2, weight.ndim), 1, 0]).reshape([depth, outputs])
    # If it is then stored channels first, each image's result is a plain transpose.
    is_by_image = order_of(x)[-1] != 1 and sizes.estimate(product(windows.counts)) >= _MIN_PIXELS_PER_MATMUL
    images = [x.shape[0]] if is_by_image else []
    rows = _channels_last(x, windows).reshape([*images, product(pixels[len(images) :]), depth])
    result = _matmul(rows, fitted(matrix, [*images, depth, outputs]))
    return _channels_first(result.reshape([*pixels, outputs]))


def _depthwise(x: Value, weight: Value, windows: Windows) -> Value:
    """A depthwise convolution (one kernel for each channel) of a channels-last input."""
    shape = [x.shape[0], *windows.counts, product(windows.kernel), x.shape[1]]
    taps = fitted(weight.reshape([weight.shape[0], shape[-2]]).transpose([1, 0]), shape)
    return _channels_first((_channels_last(x, windows).reshape(shape) * taps).reduce("add", [x.ndim - 1]))


def _is_worth_rearranging(x: Value, weight: Value, windows: Windows) -> bool:
    """Whether there are so many pixels that a matmul by pixels gains more than it costs to rearrange the weights."""
    fills_vectors = sizes.estimate(weight.shape[0]) % _CHANNELS_PER_VECTOR == 0
    is_long = sizes.estimate(x.shape[0] * product(windows.counts)) >= _MIN_PIXELS_TO_REARRANGE
    return fills_vectors and is_long and product(windows.kernel) != 1 and current().is_for_cpu_calls


def _convolved(x: Value, weight: Value, windows: Windows, groups: Size) -> Value:
    """`weight` is (output channel, input channel of the group, element...)."""
    batch, outputs, depth = x.shape[0], weight.shape[0], product(weight.shape[1:])
    is_channels_last = order_of(x)[-1] == 1 and x.shape[1] != 1
    if groups == 1 and (order_of(weight)[-1] == 0 or is_channels_last or _is_worth_rearranging(x, weight, windows)):
        return _pixel_matmul(x, weight, windows)
    if (outputs, 1) == (groups, weight.shape[1]) and order_of(x)[-1] == 1:
        return _depthwise(x, weight, windows)
    useful, padded = (sizes.estimate(product(counts)) for counts in (windows.counts, windows.padded_counts))
    # Computing some extra windows, to keep them contiguous, is cheaper than gathering just the needed ones.
    if any(k != 1 for k in windows.kernel) and padded <= 2 * useful:
        counts = windows.padded_counts
        columns = _gathered(x, windows.contiguous_over).reshape([batch, groups, depth, product(counts)])
    else:
        counts, columns = windows.counts, _columns(_gathered(x, windows.over), windows.rank, groups)
    shape = [groups, sizes.floor_divide(outputs, groups), depth]
    result = _matmul(fitted(weight.reshape(shape), [batch, *shape]), columns).reshape([batch, outputs, *counts])
    return result.slice([batch, outputs, *windows.counts], [0] * x.ndim, [1] * x.ndim)


def _transposed(x: Value, weight: Value, windows: Windows, groups: Size, extents: Sequence[Size]) -> Value:
    """The adjoint of `_convolved`, with a result of these spatial `extents`."""
    outputs, inputs, *kernel = weight.shape
    numbers: list[Any] = [*kernel, *windows.stride]
    if all(isinstance(n, int) for n in numbers) and {*windows.dilation} == {1} and {*windows.stride} != {1}:
        hops = [-(-size // step) for size, step in zip(numbers, numbers[windows.rank :], strict=False)]
        if math.prod(hops) <= _MAX_HOPS:
            return _overlapped(_shares(x, weight, groups), windows, hops, extents)
    per_group = sizes.floor_divide(outputs, groups)
    adjoint = weight.flipped(range(2, weight.ndim)).reshape([groups, per_group, inputs, *kernel])
    adjoint = adjoint.transpose([0, 2, 1, *range(3, adjoint.ndim)]).reshape([groups * inputs, per_group, *kernel])
    return _convolved(x, adjoint, windows.reversed(extents), groups)


def _shares(x: Value, weight: Value, groups: Size) -> Value:
    """What each pixel adds to its window of a transposed convolution.

    The axes are (batch, group, block of channels, channel, element..., position...).
    """
    batch, depth, pixels = x.shape[0], sizes.floor_divide(x.shape[1], groups), product(x.shape[2:])
    channels, taps = weight.shape[1], product(weight.shape[2:])
    # A tile computes one block of channels and adds up its windows, so they need not all be in memory.
    most, block = max(1, _MAX_BLOCK_ROWS // sizes.estimate(taps)), channels
    if isinstance(channels, int):
        block = max(n for n in range(1, most + 1) if channels % n == 0)
    blocks, rows = [groups, sizes.floor_divide(channels, block)], block * taps
    matrix = weight.reshape([groups, depth, blocks[1], rows]).transpose([0, 2, 3, 1])
    columns = x.reshape([batch, groups, depth, pixels])
    if sizes.estimate(pixels) >= _MIN_PIXELS_PER_MATMUL:
        result = _matmul(
            fitted(matrix, [batch, *matrix.shape]), spread(columns, [batch, *blocks, depth, pixels], [0, 1, 3, 4])
        )
    else:
        columns = columns.transpose([1, 2, 0, 3]).reshape([groups, depth, batch * pixels])
        result = _matmul(matrix, spread(columns, [*blocks, *columns.shape[1:]], [0, 2, 3]))
        result = result.reshape([*blocks, rows, batch, pixels]).transpose([3, 0, 1, 2, 4])
    return result.reshape([batch, *blocks, block, *weight.shape[2:], *x.shape[2:]])


def _overlapped(shares: Value, windows: Windows, hops: Sequence[int], extents: Sequence[Size]) -> Value:
    """Adds up windows that lie a stride apart (col2im), and so multiplies no zeros between the inputs.

    Each hop adds one stride's length of every window. The sums are kept by phase, where that is a contiguous shift.
    """
    rank = windows.rank
    lead, ones = shares.shape[: -2 * rank], [1] * shares.ndim
    counts = [count + more - 1 for count, more in zip(windows.counts, hops, strict=True)]
    sums = Array.of(Value.constant(0, shares.dtype).broadcast_to([*lead, *windows.stride, *counts]))
    for hop in itertools.product(*map(range, hops)):
        firsts = [k * step for k, step in zip(hop, windows.stride, strict=True)]
        taps = [sizes.minimum(step, n - k) for step, n, k in zip(windows.stride, windows.kernel, firsts, strict=True)]
        shape = [*lead, *taps, *windows.counts]
        part = shares.slice(shape, [0] * len(lead) + firsts + [0] * rank, ones)
        region = sums.sliced(shape, [0] * (len(lead) + rank) + list(hop), ones)
        region.write_value(region.read_value() + part if any(hop) else part)
    phases, positions = range(len(lead), len(lead) + rank), range(len(lead) + rank, shares.ndim)
    whole = Array.of(sums.read_value(), [*range(len(lead)), *interleaved(positions, phases)])
    shape = [lead[0], product(lead[1:]), *(count * step for count, step in zip(counts, windows.stride, strict=True))]
    whole = whole.strided_view(shape, layout.dense_strides(shape, range(len(shape))))
    return placed(whole.read_value(), extents, [-n for n in windows.padding], [1] * rank, 0).read_value()


def _weight_gradient(x: Value, gradient: Value, windows: Windows, groups: Size) -> Value:
    """The weight's gradient for `_convolved`, as (group, output channel, input channel and element)."""
    if groups == x.shape[1] == gradient.shape[1]:
        # As a matmul, a depthwise one would have a single row.
        elements = windows.over(x)
        return (elements * spread(gradient, elements.shape, range(x.ndim))).reduce("add", [0, *range(2, x.ndim)])
    columns = _columns(windows.over(x), windows.rank, groups)
    batch, _, depth, places = columns.shape
    per_group = sizes.floor_divide(gradient.shape[1], groups)
    rows = gradient.reshape([batch, groups, per_group, places]).transpose([1, 2, 0, 3])
    columns = columns.transpose([1, 0, 3, 2]).reshape([groups, batch * places, depth])
    return apply("matmul", rows.reshape([groups, per_group, batch * places]), columns)


def _has_native_matmul(dtype: np.dtype) -> bool:
    return is_bfloat16(dtype) and current().is_for_cpu_calls and find_target().has_dot_products


@moves("convolution")
def _convolution(
    call: Call,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: Size,
) -> Value:
    if 0 in call.shape:
        return Value.constant(0)
    windows = Windows.of((x.shape if transposed else call.shape)[2:], list(weight.shape[2:]), stride, padding, dilation)
    # Widen first, unless the matmul takes bfloat16 directly. Otherwise each window would be widened into a copy.
    if transposed or groups != 1 or not _has_native_matmul(x.dtype):
        x, weight = x.cast(widened(x.dtype)), weight.cast(widened(weight.dtype))
    if transposed:
        result = _transposed(x, weight, windows, groups, call.shape[2:])
    else:
        result = _convolved(x, weight, windows, groups)
    return result if bias is None else result + spread(bias.cast(result.dtype), result.shape, [1])


@rule("convolution_backward")
def _convolution_backward(
    call: Call,
    gradient: Value,
    x: Value,
    weight: Value,
    bias_shape: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: Size,
    wanted: Sequence[bool],
) -> Any:
    wide, narrow = (gradient, x) if transposed else (x, gradient)
    windows = Windows.of(narrow.shape[2:], list(weight.shape[2:]), stride, padding, dilation)
    grad_input = grad_weight = Value.constant(0)
    if wanted[0] and 0 not in x.shape:
        if transposed:
            grad_input = _convolved(gradient, weight, windows, groups)
        else:
            grad_input = _transposed(gradient, weight, windows, groups, x.shape[2:])
    if wanted[1] and 0 not in x.shape:
        grad_weight = _weight_gradient(wide, narrow, windows, groups).reshape(weight.shape)
    return grad_input, grad_weight, gradient.reduce("add", other_axes([1], gradient.ndim))
