"""Convolution of any rank, plain or transposed, and its gradients, as matmuls over sliding windows."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from ....dialects.types import is_bfloat16
from ....passes.analysis.polynomial import Size, product
from ....passes.target import find_target
from ...tracing import Array, sizes
from ...tracing.recorder import current
from ...tracing.value import Value, apply
from ..dtypes import as_stored, from_stored, widened
from .operands import fitted, other_axes, spread
from .table import Call, moves, rule
from .windows import Windows, order_of

# Each phase of a transposed convolution adds to the time of compiling.
_MAX_PHASES = 16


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
    result = _matmul(_channels_last(x, windows).reshape([product(pixels), depth]), matrix)
    return _channels_first(result.reshape([*pixels, outputs]))


def _depthwise(x: Value, weight: Value, windows: Windows) -> Value:
    """A depthwise convolution (one kernel for each channel) of a channels-last input."""
    shape = [x.shape[0], *windows.counts, product(windows.kernel), x.shape[1]]
    taps = fitted(weight.reshape([weight.shape[0], shape[-2]]).transpose([1, 0]), shape)
    return _channels_first((_channels_last(x, windows).reshape(shape) * taps).reduce("add", [x.ndim - 1]))


def _convolved(x: Value, weight: Value, windows: Windows, groups: Size) -> Value:
    """`weight` is (output channel, input channel of the group, element...)."""
    batch, outputs, depth = x.shape[0], weight.shape[0], product(weight.shape[1:])
    is_channels_last = order_of(x)[-1] == 1 and x.shape[1] != 1
    if groups == 1 and (order_of(weight)[-1] == 0 or is_channels_last):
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
    per_group = sizes.floor_divide(outputs, groups)
    adjoint = weight.flipped(range(2, weight.ndim)).reshape([groups, per_group, inputs, *kernel])
    adjoint = adjoint.transpose([0, 2, 1, *range(3, adjoint.ndim)]).reshape([groups * inputs, per_group, *kernel])
    numbers: list[Any] = [*extents, *kernel, *windows.stride, *windows.padding]
    if (
        all(isinstance(n, int) for n in numbers)
        and {*windows.dilation} == {1}
        and product(windows.stride) in range(2, _MAX_PHASES + 1)
    ):
        return _by_phase(x, adjoint, windows, groups, extents)
    return _convolved(x, adjoint, windows.reversed(extents), groups)


def _by_phase(x: Value, adjoint: Value, windows: Windows, groups: Size, extents: Sequence[Any]) -> Value:
    """The outputs that lie a stride apart use the same taps, so each such phase is a convolution of stride 1.

    That multiplies none of the zeros which a transposed convolution has between its inputs.
    """
    shape, strides = [x.shape[0], adjoint.shape[0], *extents], cast(Sequence[int], windows.stride)
    result = Array.of(Value.constant(0, x.dtype).broadcast_to(shape), order_of(x))
    for phase in itertools.product(*map(range, strides)):
        axes: list[tuple[Any, ...]] = list(zip(phase, strides, extents, windows.kernel, windows.padding, strict=True))
        # As `reversed` has it, tap k of output i reads the input at (i + k - (kernel - 1 - padding)) / stride.
        firsts = [(kernel - 1 - padding - start) % step for start, step, _, kernel, padding in axes]
        taps = [len(range(first, kernel, step)) for first, (_, step, _, kernel, _) in zip(firsts, axes, strict=True)]
        counts = [len(range(start, extent, step)) for start, step, extent, _, _ in axes]
        if 0 not in taps and 0 not in counts:
            before = [(kernel - 1 - padding - start) // step for start, step, _, kernel, padding in axes]
            weight = adjoint.slice([*adjoint.shape[:2], *taps], [0, 0, *firsts], [1, 1, *strides])
            part = _convolved(x, weight, Windows.of(counts, taps, 1, before), groups)
            result.sliced(part.shape, [0, 0, *phase], [1, 1, *strides]).write_value(part)
    return result.read_value()


def _weight_gradient(x: Value, gradient: Value, windows: Windows, groups: Size) -> Value:
    """The weight's gradient for `_convolved`, as (group, output channel, input channel and element)."""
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
