"""Finds partial writes to an argument, such as a KV cache, that can be done in place.

AOTAutograd turns each write into a modified copy of the whole tensor, and copies the last one back to the argument. If
the graph returns the argument itself, that copy is skipped.
"""

import torch
from torch import fx
from torch._functorch._aot_autograd.descriptors import InputMutationAOTOutput

from .symbols import expression_of
from .translation import family_of, is_view

aten = torch.ops.aten

_IN_PLACE = "stepwell_in_place"
_PARTIAL_WRITES = {aten.index_put, aten.index_copy, aten.slice_scatter, aten.select_scatter}
# These could address storage outside the argument's own elements.
_BY_STRIDES = {aten.as_strided, aten.as_strided_scatter}


def written_inputs(graph: fx.Graph) -> dict[fx.Node, fx.Node]:
    """Each input that changes, with the node of its last value."""
    inputs, output = {node.meta.get("desc"): node for node in graph.find_nodes(op="placeholder")}, graph.output_node()
    results = zip(output.meta.get("desc", ()), output.args[0], strict=False)
    written = ((desc.mutated_input, node) for desc, node in results if isinstance(desc, InputMutationAOTOutput))
    return {inputs[desc]: node for desc, node in written if desc in inputs}


def mark_updates(graph: fx.Graph) -> None:
    """Mark the writes that can be in place. Only for inference: a backward graph might need the old elements."""
    if any(family_of(node) in _BY_STRIDES for node in graph.nodes):
        return
    for argument, last in written_inputs(graph).items():
        chain = [last]
        while family_of(chain[-1]) in _PARTIAL_WRITES and _may_overwrite(chain[-1], chain[-1].args[0]):
            chain.append(chain[-1].args[0])
        returned = [node for node in graph.output_node().args[0] if node in _with_views(last)]
        if chain[-1] is argument and len(returned) == 1:
            for node in chain[:-1]:
                node.meta[_IN_PLACE] = True


def is_update(node: fx.Node) -> bool:
    return _IN_PLACE in node.meta


def _with_views(node: fx.Node) -> list[fx.Node]:
    is_list = isinstance(node.meta.get("val"), list | tuple)
    return [node, *(view for user in node.users if is_list or is_view(user.target) for view in _with_views(user))]


def _may_overwrite(node: fx.Node, old: fx.Node) -> bool:
    """Whether nothing after `node` reads `old`, and their strides agree.

    Any view of `old` but a slice or a select rules it out: only those are sure to be read through the same argument.
    """
    views = _with_views(old)
    if any(family_of(view) not in (aten.slice, aten.select) for view in views[1:]):
        return False
    strides = ([n if isinstance(n, int) else expression_of(n) for n in x.meta["val"].stride()] for x in (node, old))
    return next(strides) == next(strides) and all(user <= node for view in views for user in view.users)
