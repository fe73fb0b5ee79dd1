"""The forward pass of `flex_attention`: torch's own formula, on the keys that each band of queries can see."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo._trace_wrapped_higher_order_op import TransformGetItemToIndex
from torch._higher_order_ops.flex_attention import math_attention
from torch.nn.attention.flex_attention import _vmap_for_bhqkv

from ...passes.analysis.polynomial import Size
from ..tracing.value import Value
from .ops.bands import BAND_ROWS, MIN_KEYS, in_bands, is_worth_banding
from .translation import Bound, Translator


def flex_attention(
    translator: Translator, examples: list[Any], query: Bound, key: Bound, value: Bound, *others: Any
) -> Any:
    score_mod, (*_, mask_mod), scale, options, score_buffers, mask_buffers = others
    like, positions = examples[0], mask_mod.graph.find_nodes(op="placeholder")[2:4]
    if not (any(node.users for node in positions) and is_worth_banding(query.value, key.value)):
        return translator.decomposed(math_attention, [query, key, value, *others], {}, like)

    def visible(query: torch.Tensor, key: torch.Tensor, *buffers: torch.Tensor) -> torch.Tensor:
        grid = [torch.arange(n, device=query.device) for n in (*query.shape[:3], key.shape[2])]
        with TransformGetItemToIndex():
            mask: torch.Tensor = _vmap_for_bhqkv(mask_mod, prefix=(), suffix=(None,) * len(buffers))(*grid, *buffers)
        return mask[tuple(slice(None if stride else 1) for stride in mask.stride()[:2])]

    def on_band(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, origin: list[torch.Tensor], *buffers: Any) -> Any:
        shifted = _shifted(score_mod, 3, origin), (_shifted(mask_mod, 2, origin),)
        return math_attention(q, k, v, *shifted, scale, options, *map(tuple, buffers))

    def attend(first: Size, start: Size, count: Size) -> Sequence[Value]:
        shapes = like.fake_mode.shape_env
        with like.fake_mode, shapes.ignore_fresh_unbacked_symbols():
            torch._check((keys := shapes.create_unbacked_symint()) >= MIN_KEYS)
            translator.symbols.bind(keys, count)
            parts = [
                Bound(x.example.new_empty([*x.example.shape[:2], n, x.example.shape[3]]), x.value.narrowed(2, *part))
                for x, n, *part in (
                    (query, BAND_ROWS, first, BAND_ROWS),
                    (key, keys, start, count),
                    (value, keys, start, count),
                )
            ]
            origin = [Bound(like.new_empty((), dtype=torch.int64), Value.of_size(n)) for n in (first, start)]
        results: Sequence[Value] = translator.decomposed(
            on_band, [*parts, origin, score_buffers, mask_buffers], {}, like
        )
        return results

    mask = translator.decomposed(visible, [query, key, *mask_buffers], {}, like)
    return in_bands(mask, attend, [translator.type_of(x) for x in examples])


def _shifted(function: Callable[..., Any], at: int, origin: Sequence[torch.Tensor]) -> Callable[..., Any]:
    """`function` takes the positions of a query and a key from argument `at` on. The result counts from `origin`."""
    return lambda *args: function(*args[:at], args[at] + origin[0], args[at + 1] + origin[1], *args[at + 2 :])
