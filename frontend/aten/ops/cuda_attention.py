"""The three operators that `scaled_dot_product_attention` becomes on CUDA tensors: efficient, flash and cuDNN's.

They differ in the layout of the rows' log-sum-exp, and in their other saved results, which only dropout reads.
"""

import math
from typing import Any

from ....passes.analysis.polynomial import Size
from ...numpy_ops.index.take import gather_along
from ...numpy_ops.reduce.common import positions
from ...tracing import Unsupported
from ...tracing.value import Value, apply, select
from ..dtypes import element_of, is_narrow_float
from .attention import Attention
from .table import Call, rule


def _attention(call: Call, tensors: Any, diagonal: Size | None, bias: Value | None, scale: float | None) -> Attention:
    (query, key, value), dtype = tensors, element_of(call.examples[0].dtype)
    return Attention(query, key, value, diagonal, bias, scale, dtype if is_narrow_float(dtype) else None)


def _from_top(is_causal: bool) -> Size | None:
    return 0 if is_causal else None


def _from_bottom(is_causal: bool, query: Value, key: Value) -> Size | None:
    """Flash attention aligns its causal mask to the bottom right: the last query attends to the last key."""
    return key.shape[2] - query.shape[2] if is_causal else None


def _with_unused(call: Call, result: Value, log_total: Value, return_debug_mask: bool = False) -> tuple[Value, ...]:
    if return_debug_mask:
        raise Unsupported("it returns a debug mask")
    return result, log_total, *[Value.constant(0)] * (len(call.results) - 2)


@rule("_scaled_dot_product_efficient_attention.default")
def _efficient(
    call: Call,
    query: Value,
    key: Value,
    value: Value,
    attn_bias: Value | None,
    compute_log_sumexp: bool,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Value, ...]:
    result, log_total = _attention(call, (query, key, value), _from_top(is_causal), attn_bias, scale).forward(dropout_p)
    if not compute_log_sumexp:
        return _with_unused(call, result, Value.constant(0))
    # The rows are padded to a multiple of 32.
    shape, rows = call.results[1].shape, Value.of_size(query.shape[2])
    padded = gather_along(log_total, apply("min", Value.iota(shape[2]), rows - 1), 2)
    return _with_unused(call, result, select(positions(padded.shape, 2) < rows, padded, math.inf))


@rule("_scaled_dot_product_efficient_attention_backward.default")
def _efficient_backward(
    call: Call,
    gradient: Value,
    query: Value,
    key: Value,
    value: Value,
    attn_bias: Value | None,
    result: Value,
    log_total: Value,
    seed: Any,
    offset: Any,
    dropout_p: float,
    wanted: Any,
    is_causal: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Value, ...]:
    attention = _attention(call, (query, key, value), _from_top(is_causal), attn_bias, scale)
    *others, grad_bias = attention.backward(dropout_p, gradient, result, log_total.narrowed(2, 0, query.shape[2]))
    shared = [axis for axis, size in enumerate(call.results[3].shape) if size == 1] if call.results[3] else []
    return *others, grad_bias.reduce("add", shared).reshape(call.results[3].shape) if shared else grad_bias


@rule("_scaled_dot_product_flash_attention.default")
def _flash(
    call: Call,
    query: Value,
    key: Value,
    value: Value,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    return_debug_mask: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Value, ...]:
    attention = _attention(call, (query, key, value), _from_bottom(is_causal, query, key), None, scale)
    return _with_unused(call, *attention.forward(dropout_p), return_debug_mask)


@rule("_scaled_dot_product_flash_attention_backward.default")
def _flash_backward(
    call: Call, gradient: Value, query: Value, key: Value, value: Value, *rest: Any, scale: float | None = None
) -> tuple[Value, ...]:
    result, log_total, *_, dropout_p, is_causal, _, _ = rest
    attention = _attention(call, (query, key, value), _from_bottom(is_causal, query, key), None, scale)
    return attention.backward(dropout_p, gradient, result, log_total)[:3]


@rule("_scaled_dot_product_cudnn_attention.default")
def _cudnn(
    call: Call,
    query: Value,
    key: Value,
    value: Value,
    attn_bias: Value | None,
    compute_log_sumexp: bool,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    return_debug_mask: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Value, ...]:
    result, log_total = _attention(call, (query, key, value), _from_top(is_causal), attn_bias, scale).forward(dropout_p)
    return _with_unused(call, result, log_total.reshape(call.results[1].shape), return_debug_mask)


@rule("_scaled_dot_product_cudnn_attention_backward.default")
def _cudnn_backward(
    call: Call, gradient: Value, query: Value, key: Value, value: Value, *rest: Any, scale: float | None = None
) -> tuple[Value, ...]:
    result, log_total, _, _, attn_bias, *_, dropout_p, is_causal = rest
    attention = _attention(call, (query, key, value), _from_top(is_causal), attn_bias, scale)
    return attention.backward(dropout_p, gradient, result, log_total.reshape(query.shape[:3]))[:3]
