"""Finds the resizes that torch decomposes wrongly: by a factor so near 1 or 2 that a short axis is kept or doubled.

ATen's kernels then take the factor to be exactly 1 or 2, or do not, depending on the layout and on the size of the
other axes, and their gradients choose for themselves. No formula agrees with that.
"""

import inspect
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import fx

REASON = "its scale_factor rounds to exactly 1 or 2 along a short axis; give the size instead"
_FUNCTIONS = (F.interpolate, F.upsample, F.upsample_nearest)


def _example(x: Any) -> Any:
    return x.meta.get("val", x.meta.get("example_value")) if isinstance(x, fx.Node) else x


def _arguments(node: fx.Node) -> dict[str, Any]:
    """Those of a resize, by the names that `F.interpolate` gives them."""
    if node.op == "call_function" and node.target in _FUNCTIONS:
        return {"mode": "nearest", **inspect.signature(node.target).bind(*node.args, **node.kwargs).arguments}
    name = node.target.name() if isinstance(node.target, torch._ops.OpOverload) else ""
    if not (name.startswith("aten::upsample_") and name.endswith(".vec")):
        return {}
    x, _, *aligned, factors = node.args
    mode = "nearest" if "nearest" in name else "linear"
    return {"input": x, "scale_factor": factors, "mode": mode, "align_corners": any(aligned)}


def _conditions(node: fx.Node) -> Iterator[bool | torch.SymBool]:
    named = _arguments(node)
    is_exact = any(map(named.get, ("align_corners", "antialias", "recompute_scale_factor")))
    if (factors := named.get("scale_factor")) is None or is_exact or named["mode"] in ("nearest-exact", "area"):
        return
    lengths = zip(_example(named["input"]).shape[2:], _example(node).shape[2:], strict=True)
    for axis, (before, after) in enumerate(lengths):
        factor = _example(factors[axis] if isinstance(factors, list | tuple) else factors)
        for multiple in (1, 2) if named["mode"] == "nearest" else (1,):
            if multiple < factor < multiple + 0.5:
                yield (before > 1) & (after == multiple * before)


def wrong_resizes(module: fx.GraphModule) -> Iterator[tuple[fx.Node, bool | torch.SymBool]]:
    """Resizes in Dynamo's graph or an exported one, each with a condition under which its decomposition is wrong."""
    for graph in (each.graph for each in module.modules() if isinstance(each, fx.GraphModule)):
        yield from ((node, condition) for node in graph.nodes for condition in _conditions(node))
