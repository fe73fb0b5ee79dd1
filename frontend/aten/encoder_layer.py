"""The fused operator that `nn.TransformerEncoderLayer` calls in eval mode, as the operators that it is made of."""

from typing import Any

import torch
import torch.nn.functional as F


def decomposed(
    x: torch.Tensor,
    width: int,
    heads: int,
    qkv_weight: torch.Tensor,
    qkv_bias: torch.Tensor,
    out_weight: torch.Tensor,
    out_bias: torch.Tensor,
    uses_gelu: bool,
    norms_first: bool,
    epsilon: float,
    *others: Any,
    **masking: Any,
) -> Any:
    """On a GPU the fused operator gives other values than these would, and is left to ATen."""
    first_norm, second_norm, widening, narrowing = (others[k : k + 2] for k in range(0, 8, 2))
    masking = dict(zip(("mask", "mask_type"), others[8:], strict=False)) | masking
    if x.is_nested or not x.is_cpu or not x.numel():
        return NotImplemented
    if (mask := masking.get("mask")) is not None:
        batch, length = x.shape[:2]
        shapes = {0: (length, length), 1: (batch, length), 2: (batch, heads, length, length)}
        if mask.shape != shapes.get(masking.get("mask_type", -1)):
            return NotImplemented
        # Any number but 0 masks its key.
        mask = (mask[:, None, None] if masking["mask_type"] == 1 else mask).bool()

    def attention(x: torch.Tensor) -> torch.Tensor:
        projected = F.linear(x, qkv_weight, qkv_bias).unflatten(-1, (3, heads, width // heads))
        mixed = F.scaled_dot_product_attention(*projected.permute(2, 0, 3, 1, 4), None if mask is None else ~mask)
        mixed = mixed if mask is None else mixed.masked_fill(mask.all(-1, keepdim=True), torch.nan)
        return F.linear(mixed.transpose(1, 2).flatten(2), out_weight, out_bias)

    def feed_forward(x: torch.Tensor) -> torch.Tensor:
        return F.linear((F.gelu if uses_gelu else F.relu)(F.linear(x, *widening)), *narrowing)

    for block, norm in ((attention, first_norm), (feed_forward, second_norm)):
        if norms_first:
            x = block(F.layer_norm(x, [width], *norm, epsilon)) + x
        else:
            x = F.layer_norm(block(x) + x, [width], *norm, epsilon)
    return x
