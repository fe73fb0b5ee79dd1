"""Finds writes that eager refuses because of how their operands overlap. Functionalization would let them pass."""

import operator
from collections.abc import Iterator

import torch
from torch import fx
from torch._prims_common import is_non_overlapping_and_dense_or_false
from torch.fx.experimental.symbolic_shapes import guard_or_false

# These give every element the same value, so eager allows them on an expanded tensor.
_FILLS = ("fill_", "zero_", "masked_fill_", "index_fill_")


def has_refused_write(module: fx.GraphModule) -> bool:
    """`module` is Dynamo's graph, whose nodes have fake tensors as examples."""
    return any(
        (bool(sources) and _repeats_elements(target)) or any(_overlap_in_part(target, source) for source in sources)
        for node in module.graph.nodes
        for target, sources in _writes(node)
    )


def _writes(node: fx.Node) -> Iterator[tuple[torch.Tensor, list[object]]]:
    """The tensor that a call writes, if any, and what it computes the new elements from."""
    name = node.target if node.op == "call_method" else getattr(node.target, "__name__", "")
    args, kwargs = fx.map_arg((node.args, node.kwargs), lambda each: each.meta.get("example_value"))
    is_augmented = name.startswith("i") and node.target is getattr(operator, f"__{name}__", None) and len(args) == 2
    target, sources = None, [*args[1:]]
    if "out" in kwargs:
        target, sources = kwargs["out"], [*args]
    elif node.target is operator.setitem and isinstance(args[0], torch.Tensor) and isinstance(args[2], torch.Tensor):
        is_basic = all(
            type(item) in (int, slice, type(...)) for item in (args[1] if type(args[1]) is tuple else args[1:2])
        )
        target, sources = args[0][args[1]] if is_basic else None, [args[2]]
    elif args and (is_augmented or (name.endswith("_") and name not in _FILLS and _is_elementwise(name))):
        target, sources = args[0], [*args]
    if isinstance(target, torch.Tensor) and target.layout == torch.strided:
        yield target, sources


def _is_elementwise(name: str) -> bool:
    packet = None if name.startswith("_") else getattr(torch.ops.aten, name, None)
    return name == "copy_" or any(torch.Tag.pointwise in getattr(packet, each).tags for each in packet or ())


def _repeats_elements(x: torch.Tensor) -> bool:
    return any(guard_or_false(step == 0) and guard_or_false(n > 1) for n, step in zip(x.shape, x.stride(), strict=True))


def _overlap_in_part(a: torch.Tensor, b: object) -> bool:
    if a is b or not isinstance(b, torch.Tensor) or b.layout != torch.strided or not torch._C._is_alias_of(a, b):
        return False
    if not (is_non_overlapping_and_dense_or_false(a) and is_non_overlapping_and_dense_or_false(b)):
        return False
    (a0, a1), (b0, b1) = (
        (x.storage_offset() * x.itemsize, (x.storage_offset() + x.numel()) * x.itemsize) for x in (a, b)
    )
    if guard_or_false(a0 == b0) and guard_or_false(a1 == b1):
        return a.stride() != b.stride()
    return guard_or_false(a0 < b1) and guard_or_false(b0 < a1)
