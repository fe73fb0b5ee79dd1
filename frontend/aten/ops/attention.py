"""Scaled dot-product attention on (batch, heads, positions, features), and its gradients."""

import math
from typing import Any

from ....dialects.types import BOOL
from ...numpy_ops.reducing import positions
from ...tracing import Unsupported
from ...tracing.value import Value, apply, select
from .linear import matmul
from .operands import as_value, fitted, spread
from .table import Call, rule

_ROWS = (0, 1, 2)


def _swapped(x: Value) -> Value:
    return x.transpose([0, 1, 3, 2])


def _grouped(x: Value, query: Value) -> list[Any]:
    """The shape of a key or value with its heads split as (shared head, query head of that group)."""
    heads, shared = query.shape[1], x.shape[1]
    if heads != shared and not (isinstance(heads, int) and isinstance(shared, int)):
        raise Unsupported("the number of grouped heads is symbolic")
    return [query.shape[0], shared, 1 if heads == shared else heads // shared, *x.shape[2:]]  # type: ignore[operator]


def _for_each_head(x: Value, query: Value) -> Value:
    if x.shape[1] == query.shape[1]:
        return x
    return spread(x, _grouped(x, query), [0, 1, 3, 4]).reshape([*query.shape[:2], *x.shape[2:]])


def _scale(query: Value, scale: float | None) -> Value:
    if scale is not None:
        return as_value(scale, query.dtype)
    return 1.0 / apply("sqrt", as_value(query.shape[3], query.dtype))


def _scores(query: Value, key: Value, is_causal: bool, mask: Value | None, scale: float | None) -> Value:
    scores = matmul(query, _swapped(_for_each_head(key, query))) * _scale(query, scale)
    if is_causal:
        scores = select(positions(scores.shape, 3) <= positions(scores.shape, 2), scores, -math.inf)
    if mask is None:
        return scores
    if mask.dtype == BOOL:
        return select(fitted(mask, scores.shape), scores, -math.inf)
    return scores + fitted(mask.cast(scores.dtype), scores.shape)


@rule("_scaled_dot_product_flash_attention_for_cpu")
def _attention(
    call: Call,
    query: Value,
    key: Value,
    value: Value,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Value | None = None,
    scale: float | None = None,
) -> tuple[Value, Value]:
    """The result, and the logarithm of each row's sum of weights. Both are 0 for a row that is wholly masked."""
    if dropout_p:
        raise Unsupported("it has dropout")
    scores = _scores(query, key, is_causal, attn_mask, scale)
    peak = scores.reduce("max", [3])
    peak = select(peak.eq(-math.inf), 0, peak)
    weights = apply("exp", scores - peak.broadcast_to(scores.shape, _ROWS))
    total = weights.reduce("add", [3])
    total = select(total.eq(0), 1, total)
    mixed = matmul(weights, _for_each_head(value, query))
    return mixed / total.broadcast_to(mixed.shape, _ROWS), peak + apply("log", total)


@rule("_scaled_dot_product_flash_attention_for_cpu_backward")
def _attention_backward(
    call: Call,
    gradient: Value,
    query: Value,
    key: Value,
    value: Value,
    result: Value,
    log_total: Value,
    dropout_p: float,
    is_causal: bool,
    *,
    attn_mask: Value | None = None,
    scale: float | None = None,
) -> tuple[Value, Value, Value]:
    scores = _scores(query, key, is_causal, attn_mask, scale)
    weights = apply("exp", scores - spread(log_total, scores.shape, _ROWS))
    by_weight = matmul(gradient, _swapped(_for_each_head(value, query)))
    mean = spread((gradient * result).reduce("add", [3]), scores.shape, _ROWS)
    by_score = weights * (by_weight - mean) * _scale(query, scale)

    def shared(by_head: Value, x: Value) -> Value:
        return by_head if x.shape[1] == query.shape[1] else by_head.reshape(_grouped(x, query)).reduce("add", [2])

    return (
        matmul(by_score, _for_each_head(key, query)),
        shared(matmul(_swapped(by_score), query), key),
        shared(matmul(_swapped(weights), gradient), value),
    )
