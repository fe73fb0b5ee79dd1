"""Scaled dot-product attention on (batch, heads, positions, features), and its gradients."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ....dialects.types import BOOL
from ....passes.analysis.polynomial import Size
from ...numpy_ops.reduce.common import positions
from ...tracing import Unsupported, sizes
from ...tracing.recorder import current
from ...tracing.value import Value, apply, select
from .bands import BAND_ROWS, in_bands, is_worth_banding
from .creation import concatenated
from .linear import matmul
from .operands import as_value, fitted, spread
from .table import Call, rule

_ROWS = (0, 1, 2)
# Short causal attention runs in unrolled bands. Four skip 3/8 of the scores, and each takes time to compile.
_MAX_BANDS = 4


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


class Attention(NamedTuple):
    """The operands of one attention call. Query `i` attends to keys up to `i + diagonal`, or to all if that is None.

    With `narrow`, the operands of each matmul are rounded to that type, as they are for a GPU's tensor cores.
    """

    query: Value
    key: Value
    value: Value
    diagonal: Size | None
    mask: Value | None
    scale: float | None
    narrow: np.dtype | None = None

    def _rounded(self, x: Value) -> Value:
        return x if self.narrow is None else x.cast(self.narrow).cast(x.dtype)

    def _scores(self) -> Value:
        query, mask = self.query, self.mask
        scores = matmul(query, _swapped(_for_each_head(self.key, query))) * _scale(query, self.scale)
        if self.diagonal is not None:
            last = positions(scores.shape, 2)
            last = last if self.diagonal == 0 else last + Value.of_size(self.diagonal)
            scores = select(positions(scores.shape, 3) <= last, scores, -math.inf)
        if mask is None:
            return scores
        if mask.dtype == BOOL:
            return select(fitted(mask, scores.shape), scores, -math.inf)
        return scores + fitted(mask.cast(scores.dtype), scores.shape)

    def band(self, first: Size, rows: Size, start: Size, count: Size) -> "Attention":
        """The attention of `rows` queries from `first` to `count` keys from `start`."""
        key, value = (x.narrowed(2, start, count) for x in (self.key, self.value))
        if (mask := self.mask) is not None:
            mask = fitted(mask, [*self.query.shape[:3], self.key.shape[2]])
            mask = mask.narrowed(2, first, rows).narrowed(3, start, count)
        diagonal = None if self.diagonal is None else self.diagonal + first - start
        return Attention(self.query.narrowed(2, first, rows), key, value, diagonal, mask, self.scale)

    def forward(self, dropout_p: float) -> tuple[Value, Value]:
        """The result, and each row's log-sum-exp. Both are 0 for a row that is fully masked."""
        _require_no_dropout(dropout_p)
        scores = self._scores()
        peak = scores.reduce("max", [3])
        peak = select(peak.eq(-math.inf), 0, peak)
        weights = apply("exp", scores - peak.broadcast_to(scores.shape, _ROWS))
        total = weights.reduce("add", [3])
        total = select(total.eq(0), 1, total)
        mixed = matmul(self._rounded(weights), _for_each_head(self.value, self.query))
        return mixed / total.broadcast_to(mixed.shape, _ROWS), peak + apply("log", total)

    def backward(self, dropout_p: float, gradient: Value, result: Value, log_total: Value) -> tuple[Value, ...]:
        """The gradients of the query, the key, the value and the additive mask."""
        _require_no_dropout(dropout_p)
        query, key, value, scores = self.query, self.key, self.value, self._scores()
        weights = apply("exp", scores - spread(log_total, scores.shape, _ROWS))
        grad_weights = matmul(gradient, _swapped(_for_each_head(value, query)))
        mean = spread((gradient * result).reduce("add", [3]), scores.shape, _ROWS)
        grad_mask = weights * (grad_weights - mean)
        grad_scores = self._rounded(grad_mask * _scale(query, self.scale))

        def shared(per_head: Value, x: Value) -> Value:
            return per_head if x.shape[1] == query.shape[1] else per_head.reshape(_grouped(x, query)).reduce("add", [2])

        return (
            matmul(grad_scores, _for_each_head(key, query)),
            shared(matmul(_swapped(grad_scores), query), key),
            shared(matmul(_swapped(self._rounded(weights)), gradient), value),
            grad_mask,
        )


def _require_no_dropout(probability: float) -> None:
    if probability:
        raise Unsupported("it has dropout")


def _in_bands(whole: Attention, dropout_p: float, call: Call) -> Sequence[Value]:
    lead = (1, 1) if whole.mask is None else (1, 1, *whole.mask.shape)[-4:-2]
    shape = [*lead, whole.query.shape[2], whole.key.shape[2]]
    mask = None if whole.mask is None else fitted(whole.mask, shape)

    def attend(first: Size, start: Size, count: Size) -> Sequence[Value]:
        return whole.band(first, BAND_ROWS, start, count).forward(dropout_p)

    if mask is None or whole.diagonal is not None:
        return in_bands(positions(shape, 3) <= positions(shape, 2), attend, call.results)
    return in_bands(mask if mask.dtype == BOOL else mask.ne(-math.inf), attend, call.results)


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
) -> Sequence[Value]:
    attention, length = Attention(query, key, value, 0 if is_causal else None, attn_mask, scale), query.shape[2]
    if (is_causal or attn_mask is not None) and is_worth_banding(query, key):
        return _in_bands(attention, dropout_p, call)
    if not (is_causal and isinstance(length, int) and length >= 2 * BAND_ROWS and current().is_for_cpu_calls):
        return attention.forward(dropout_p)
    units = -(-length // BAND_ROWS)
    rows = -(-units // _MAX_BANDS) * BAND_ROWS
    bands = [
        attention.band(first, end - first, 0, sizes.minimum(end, key.shape[2])).forward(dropout_p)
        for first, end in itertools.pairwise([*range(0, length, rows), length])
    ]
    result, log_total = (
        concatenated(parts, whole.shape, 2) for parts, whole in zip(zip(*bands, strict=True), call.results, strict=True)
    )
    return result, log_total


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
) -> tuple[Value, ...]:
    attention = Attention(query, key, value, 0 if is_causal else None, attn_mask, scale)
    return attention.backward(dropout_p, gradient, result, log_total)[:3]
