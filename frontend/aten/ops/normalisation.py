"""Means and variances; layer, batch and group normalisation; and their gradients."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch._prims_common import is_contiguous_for_memory_format_or_false

from ....passes.analysis.polynomial import Size, product
from ...numpy_ops.ufunc.kernels import run_loop
from ...tracing import Unsupported, sizes
from ...tracing.value import Value, apply, select
from ..dtypes import FLOAT64
from .operands import as_value, axes_of, count, other_axes, spread
from .pointwise import rsqrt
from .table import Call, rule

# Scales the terms of a sum, exactly, so that it does not overflow where their mean fits.
_HEADROOM = 2.0**-32


class _Moments(NamedTuple):
    """The mean and the biased variance, with the reduced axes removed."""

    mean: Value
    variance: Value


def _finite_or_zero(x: Value) -> Value:
    return select(run_loop(np.isfinite, x), x, 0)


def _first(x: Value, axes: Sequence[int]) -> Value:
    """The first element along `axes`, or 0 if there may be none."""
    kept = [x.shape[axis] for axis in other_axes(axes, x.ndim)]
    if not sizes.decide_at_least(product(x.shape[axis] for axis in axes), 1, guard=False):
        return Value.constant(0, x.dtype).broadcast_to(kept)
    return x.slice([1 if axis in axes else n for axis, n in enumerate(x.shape)], [0] * x.ndim, [1] * x.ndim).reshape(
        kept
    )


def _moments(x: Value, axes: Sequence[int]) -> _Moments:
    """The corrected two-pass algorithm: the second pass also sums the deviations, which cancels the first's rounding.

    The first pass sums differences from the first element, so equal elements of any size have a variance of exactly 0.
    """
    kept, n = other_axes(axes, x.ndim), count(x, axes)
    origin = _finite_or_zero(_first(x, axes))
    estimate = origin + ((x - origin.broadcast_to(x.shape, kept)) * _HEADROOM).reduce("add", axes) / (n * _HEADROOM)
    deviations = x - estimate.broadcast_to(x.shape, kept)
    error, squares = deviations.reduce("add", axes) / n, (deviations * deviations).reduce("add", axes) / n
    return _Moments(estimate + _finite_or_zero(error), apply("max", squares - _finite_or_zero(error * error), 0))


@rule("var_mean.correction")
def _var_mean(call: Call, x: Value, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Any:
    # On the CPU, eager mode accumulates in float64, whose range holds the square of every float32 and bfloat16.
    x = x.cast(FLOAT64) if call.examples[0].is_cpu else x
    axes = axes_of(dim, x)
    (mean, variance), n = _moments(x, axes), count(x, axes)
    freedom = apply("max", n - as_value(1 if correction is None else correction, x.dtype), 0)
    return (variance * (n / freedom)).reshape(call.shape), mean.reshape(call.shape)


@rule("std_mean.correction")
def _std_mean(*args: Any, **kwargs: Any) -> Any:
    variance, mean = _var_mean(*args, **kwargs)
    return apply("sqrt", variance), mean


rule("var.correction")(lambda *args, **kwargs: _var_mean(*args, **kwargs)[0])
rule("std.correction")(lambda *args, **kwargs: _std_mean(*args, **kwargs)[0])


def _standardised(x: Value, mean: Value, scale: Value, kept: Sequence[int]) -> Value:
    return (x - spread(mean, x.shape, kept)) * spread(scale, x.shape, kept)


def _affine(x: Value, weight: Value | None, bias: Value | None, axes: Sequence[int]) -> Value:
    x = x if weight is None else x * spread(weight.cast(x.dtype), x.shape, axes)
    return x if bias is None else x + spread(bias.cast(x.dtype), x.shape, axes)


def _input_gradient(gradient: Value, standard: Value, scale: Value, axes: Sequence[int]) -> Value:
    """The gradient of the input, given the gradient of its standardised form."""
    kept = other_axes(axes, standard.ndim)

    def mean(x: Value) -> Value:
        return (x.reduce("add", axes) / count(x, axes)).broadcast_to(x.shape, kept)

    return (gradient - mean(gradient) - standard * mean(gradient * standard)) * spread(scale, standard.shape, kept)


def _parameter_gradients(gradient: Value, standard: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    summed = other_axes(axes, gradient.ndim)
    return (gradient * standard).reduce("add", summed), gradient.reduce("add", summed)


def _split_axes(x: Value, shape: Sequence[Size]) -> tuple[range, range]:
    return range(x.ndim - len(shape)), range(x.ndim - len(shape), x.ndim)


@rule("native_layer_norm")
def _layer_norm(call: Call, x: Value, shape: Any, weight: Value | None, bias: Value | None, eps: float) -> Any:
    kept, axes = _split_axes(x, shape)
    mean, variance = _moments(x, axes)
    scale, saved = rsqrt(variance + eps), call.results[1].shape
    return _affine(_standardised(x, mean, scale, kept), weight, bias, axes), mean.reshape(saved), scale.reshape(saved)


@rule("native_layer_norm_backward")
def _layer_norm_backward(
    call: Call, gradient: Value, x: Value, shape: Any, mean: Value, scale: Value, weight: Value | None, *_: Any
) -> Any:
    kept, axes = _split_axes(x, shape)
    mean, scale = (saved.reshape(x.shape[: len(kept)]) for saved in (mean, scale))
    standard = _standardised(x, mean, scale, kept)
    grad_input = _input_gradient(_affine(gradient, weight, None, axes), standard, scale, axes)
    return grad_input, *_parameter_gradients(gradient, standard, axes)


@rule("_native_batch_norm_legit_no_training")
def _batch_norm_fixed(
    call: Call, x: Value, weight: Any, bias: Any, mean: Value, variance: Value, momentum: float, eps: float
) -> Any:
    inverse = rsqrt(variance.cast(x.dtype) + eps)
    standard = _standardised(x, mean.cast(x.dtype), _affine(inverse, weight, None, [0]), [1])
    # The CPU and cuDNN save no moments here: these two results are empty.
    saved = (Value.constant(0),) * 2 if call.results[1].shape == (0,) else (mean, inverse)
    return _affine(standard, None, bias, [1]), *saved


def _batch_moments(call: Call, x: Value) -> _Moments:
    """Eager mode's CPU kernel for a strided input works in float64."""
    example, formats = call.examples[0], (torch.contiguous_format, torch.channels_last, torch.channels_last_3d)
    is_dense = any(is_contiguous_for_memory_format_or_false(example, memory_format=each) for each in formats)
    return _moments(x.cast(FLOAT64) if example.is_cpu and not is_dense else x, other_axes([1], x.ndim))


@rule("_native_batch_norm_legit.no_stats")
def _batch_norm(call: Call, x: Value, weight: Any, bias: Any, training: bool, momentum: float, eps: float) -> Any:
    now = _batch_moments(call, x)
    mean, scale = now.mean.cast(x.dtype), rsqrt(now.variance + eps).cast(x.dtype)
    return _affine(_standardised(x, mean, scale, [1]), weight, bias, [1]), mean, scale


@rule("_native_batch_norm_legit_functional")
def _batch_norm_tracked(
    call: Call, x: Value, weight: Any, bias: Any, mean: Value, variance: Value, training: bool, rate: float, eps: float
) -> Any:
    if not training:
        return *_batch_norm_fixed(call, x, weight, bias, mean, variance, rate, eps), mean, variance
    now = _batch_moments(call, x)
    n = count(x, other_axes([1], x.ndim)).cast(now.variance.dtype)
    return (
        *_batch_norm(call, x, weight, bias, training, rate, eps),
        now.mean.cast(mean.dtype) * rate + mean * (1 - rate),
        (now.variance * (n / (n - 1)) * rate).cast(mean.dtype) + variance * (1 - rate),
    )


@rule("native_batch_norm_backward")
def _batch_norm_backward(
    call: Call,
    gradient: Value,
    x: Value,
    weight: Value | None,
    running_mean: Value,
    running_variance: Value,
    mean: Value,
    scale: Value,
    training: bool,
    eps: float,
    wanted: Any,
) -> Any:
    if not training:
        mean, scale = running_mean, rsqrt(running_variance + eps)
    standard, weighted = _standardised(x, mean, scale, [1]), _affine(scale, weight, None, [0])
    if training:
        grad_input = _input_gradient(gradient, standard, weighted, other_axes([1], x.ndim))
    else:
        grad_input = _affine(gradient, weighted, None, [1])
    return grad_input, *_parameter_gradients(gradient, standard, [1])


@rule("cudnn_batch_norm.default")
def _cudnn_batch_norm(
    call: Call, x: Value, weight: Any, bias: Any, mean: Any, variance: Any, training: bool, rate: float, eps: float
) -> Any:
    """Under autograd, torch replaces this with the native operator. The last result is cuDNN's workspace, empty."""
    if not training:
        return *_batch_norm_fixed(call, x, weight, bias, mean, variance, rate, eps), Value.constant(0)
    if mean is not None or variance is not None:
        raise Unsupported("it writes to its running moments, though its schema does not say so")
    return *_batch_norm(call, x, weight, bias, training, rate, eps), Value.constant(0)


@rule("cudnn_batch_norm_backward.default")
def _cudnn_batch_norm_backward(call: Call, x: Value, gradient: Value, weight: Value, *rest: Any) -> Any:
    running_mean, running_variance, mean, scale, eps, _ = rest
    return _batch_norm_backward(call, gradient, x, weight, running_mean, running_variance, mean, scale, True, eps, None)


def _in_groups(x: Value, groups: int) -> Value:
    """The channels as (group, channel in the group)."""
    return x.reshape([x.shape[0], groups, sizes.floor_divide(x.shape[1], groups), *x.shape[2:]])


@rule("native_group_norm")
def _group_norm(call: Call, x: Value, weight: Any, bias: Any, n: Any, c: Any, area: Any, groups: int, eps: Any) -> Any:
    grouped = _in_groups(x, groups)
    mean, variance = _moments(grouped, range(2, grouped.ndim))
    scale = rsqrt(variance + as_value(eps, x.dtype))
    return _affine(_standardised(grouped, mean, scale, [0, 1]).reshape(x.shape), weight, bias, [1]), mean, scale


@rule("native_group_norm_backward")
def _group_norm_backward(
    call: Call, gradient: Value, x: Value, mean: Value, scale: Value, weight: Any, *rest: Any
) -> Any:
    groups = rest[3]
    standard = _standardised(_in_groups(x, groups), mean, scale, [0, 1])
    weighted = _in_groups(_affine(gradient, weight, None, [1]), groups)
    grad_input = _input_gradient(weighted, standard, scale, range(2, standard.ndim))
    return grad_input.reshape(x.shape), *_parameter_gradients(gradient, standard.reshape(x.shape), [1])
