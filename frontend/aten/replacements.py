"""Replaces the functions in Dynamo's graph that AOTAutograd would decompose wrongly, or without their checks."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import fx

from .recurrent import RECURRENT_LAYERS


def _with_range_check(function: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    def quantile(input: torch.Tensor, q: torch.Tensor | float, *args: object, **kwargs: object) -> torch.Tensor:
        if isinstance(q, torch.Tensor):
            torch._assert_async(((q >= 0) & (q <= 1)).all(), "quantile() q values must be in the range [0, 1]")
        return function(input, q, *args, **kwargs)

    return quantile


def _multilabel_margin_loss(
    input: torch.Tensor,
    target: torch.Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> torch.Tensor:
    """torch's decomposition also counts the places after the -1 that ends a row of labels."""
    if size_average is not None or reduce is not None:
        reduction = "none" if reduce is False else "sum" if size_average is False else "mean"
    shape = input.shape[:-1]
    scores, labels = torch.atleast_2d(input, target)
    classes = scores.shape[1]
    torch._assert_async(((labels >= -1) & (labels < classes)).all(), "argument #2 'target' is out of range")
    counts = ((labels < 0).cumsum(1) == 0)[:, :, None]
    labels = labels.clamp_min(0)
    is_label = (counts & (labels[:, :, None] == torch.arange(classes, device=labels.device))).any(1, keepdim=True)
    margins = (1 - scores.gather(1, labels)[:, :, None] + scores[:, None]).relu()
    losses = torch.where(counts & ~is_label, margins, 0).sum((1, 2)) / classes
    return losses.reshape(shape) if reduction == "none" else losses.sum() if reduction == "sum" else losses.mean()


# By a node's target, which is a function or the name of a method.
_REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys((torch.quantile, "quantile"), _with_range_check(torch.quantile)),
    **dict.fromkeys((torch.nanquantile, "nanquantile"), _with_range_check(torch.nanquantile)),
    F.multilabel_margin_loss: _multilabel_margin_loss,
    **RECURRENT_LAYERS,
}


def replace_functions(module: fx.GraphModule) -> None:
    calls = [node for node in module.graph.nodes if node.op in ("call_function", "call_method")]
    for node in (found := [node for node in calls if node.target in _REPLACEMENTS]):
        with module.graph.inserting_before(node):
            replacement = module.graph.call_function(_REPLACEMENTS[node.target], node.args, node.kwargs)
        node.replace_all_uses_with(replacement, propagate_meta=True)
        module.graph.erase_node(node)
    if found:
        module.recompile()
