"""Activation functions, softmax, and their gradients."""

import math
from typing import Any

from ...tracing.value import Value, apply, select
from .operands import axes_of, reduced_broadcast
from .pointwise import clamp, pointwise
from .table import Call, rule

_GELU_SCALE, _GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715


@pointwise("sigmoid")
def sigmoid(x: Value) -> Value:
    return 1.0 / (1.0 + apply("exp", -x))


@pointwise("softplus", unrounded=1)
def _softplus(x: Value, beta: Any = 1.0, threshold: Any = 20.0) -> Value:
    return select(x * beta > threshold, x, apply("log1p", apply("exp", x * beta)) / beta)


def _gelu_tanh(x: Value) -> Value:
    return apply("tanh", (x + x * x * x * _GELU_CUBIC) * _GELU_SCALE)


def _gelu_erf(x: Value) -> Value:
    return apply("erf", x * math.sqrt(0.5))


@pointwise("gelu")
def _gelu(x: Value, approximate: str = "none") -> Value:
    return x * 0.5 * (1.0 + (_gelu_tanh(x) if approximate == "tanh" else _gelu_erf(x)))


@pointwise("gelu_backward")
def _gelu_backward(gradient: Value, x: Value, approximate: str = "none") -> Value:
    if approximate == "tanh":
        step = _gelu_tanh(x)
        slope = (1.0 - step * step) * (1.0 + x * x * (3 * _GELU_CUBIC)) * _GELU_SCALE
    else:
        step, slope = _gelu_erf(x), apply("exp", x * x * -0.5) * _GELU_SCALE
    return gradient * (0.5 * (1.0 + step + x * slope))


@pointwise("silu_backward")
def _silu_backward(gradient: Value, x: Value) -> Value:
    gate = sigmoid(x)
    return gradient * gate * (1.0 + x * (1.0 - gate))


pointwise("relu")(lambda x: clamp(x, 0))
pointwise("hardtanh", wraps=False)(lambda x, low=-1, high=1: clamp(x, low, high))
pointwise("leaky_relu", unrounded=1)(lambda x, slope=0.01: select(x > 0, x, x * slope))
pointwise("silu")(lambda x: x / (1.0 + apply("exp", -x)))
pointwise("threshold_backward", unrounded=2)(lambda gradient, x, threshold: select(x <= threshold, 0, gradient))
pointwise("sigmoid_backward")(lambda gradient, y: gradient * (1.0 - y) * y)
pointwise("tanh_backward")(lambda gradient, y: gradient * (1.0 - y * y))
pointwise("native_dropout_backward", unrounded=2)(lambda gradient, mask, scale: gradient * mask * scale)


@rule("_softmax")
def _softmax(call: Call, x: Value, dim: int, half_to_float: bool = False) -> Value:
    axes = axes_of(dim, x)
    weights = apply("exp", x - reduced_broadcast(x, "max", axes))
    return weights / reduced_broadcast(weights, "add", axes)


@rule("_safe_softmax")
def _safe_softmax(call: Call, x: Value, dim: int, dtype: Any = None) -> Value:
    x = x.cast(call.dtype)
    return select(reduced_broadcast(x, "max", axes_of(dim, x)).eq(-math.inf), 0, _softmax(call, x, dim))


@rule("_log_softmax")
def _log_softmax(call: Call, x: Value, dim: int, half_to_float: bool) -> Value:
    axes = axes_of(dim, x)
    shifted = x - reduced_broadcast(x, "max", axes)
    total = apply("log", apply("exp", shifted).reduce("add", axes))
    return shifted - total.broadcast_to(x.shape, [axis for axis in range(x.ndim) if axis not in axes])


@rule("_softmax_backward_data")
def _softmax_backward(call: Call, gradient: Value, y: Value, dim: int, input_dtype: Any) -> Value:
    return y * (gradient - reduced_broadcast(gradient * y, "add", axes_of(dim, y)))


@rule("_log_softmax_backward_data")
def _log_softmax_backward(call: Call, gradient: Value, y: Value, dim: int, input_dtype: Any) -> Value:
    return gradient - apply("exp", y) * reduced_broadcast(gradient, "add", axes_of(dim, y))
