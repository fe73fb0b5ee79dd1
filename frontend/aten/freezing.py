"""The `freeze` option: constant-folds whatever depends only on the weights, and prepacks weights for their kernels.

The folded values become extra inputs of the graph. `folds/` keeps them up to date.
"""

import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._functorch._aot_autograd.descriptors import PlainAOTInput

from ...passes.target import Target
from ..log import log
from .folds.cache import FoldCache, extent, is_trackable
from .host import as_traced
from .packing import MATMULS, Panels, from_panels, into_panels, panels_of_weights
from .pickling import remade_on_load
from .schedule import root_of
from .translation import family_of
from .updates import written_inputs

aten = torch.ops.aten

# Weights whose writes cannot be tracked are compared with a copy on each call. That pays only while both fit in cache.
_MAX_COMPARED_BYTES = 2 * 1024 * 1024
_MIN_PACKED_ELEMENTS = 1 << 16
# These can address storage outside their operand's own elements.
_BY_STRIDES = {aten.as_strided, aten.as_strided_copy, aten.as_strided_scatter}


def untrackable_inputs(examples: Sequence[object]) -> dict[PlainAOTInput, int]:
    """The size in bytes of each of Dynamo's inputs whose writes the kernel cannot report."""
    return {
        PlainAOTInput(number): extent(x)
        for number, x in enumerate(examples)
        if isinstance(x, torch.Tensor) and type(x) in (torch.Tensor, torch.nn.Parameter)
        if _is_in_memory(x) and not is_trackable(x)
    }


def frozen(
    module: fx.GraphModule,
    static: Collection[int],
    untrackable: Mapping[PlainAOTInput, int],
    target: Target | None,
    compile_: Callable[[fx.GraphModule], Callable[..., Any]],
) -> Callable[..., Any]:
    """Fold the constants out of `module`, which is modified, and compile the rest.

    `static` are the positions of the inputs that belong to a model. `target` is None for a GPU.
    """
    graph = module.graph
    inputs = graph.find_nodes(op="placeholder")
    constant = _constant_nodes(graph, _worth_freezing(graph, [inputs[number] for number in static], untrackable))
    if target is not None:
        _prepack(graph, constant, target)
    # Views of weights are free, and a tensor that depends on no weight is cheaper to recompute than to read.
    computed = [node for node in graph.nodes if constant.get(node) and root_of(node).op != "placeholder"]
    folded = [node for node in computed if _is_tensor(node) and any(user not in constant for user in node.users)]
    if not folded:
        return compile_(module)
    caches, groups = [], _independent_groups(folded)
    for group in groups:
        sources, fold = _extracted(module, group)
        caches.append(([inputs.index(node) for node in sources], FoldCache(fold.forward)))
    with graph.inserting_before(inputs[-1].next):
        for node in (node for group in groups for node in group):
            stand_in = graph.placeholder(f"folded_{node.name}")
            stand_in.meta["val"] = node.meta["val"]
            node.replace_all_uses_with(stand_in)
    for node in reversed(computed):
        if not node.users:
            graph.erase_node(node)
    return _with_folded_inputs(compile_(module), caches)


@remade_on_load
def _with_folded_inputs(rest: Callable[..., Any], caches: Sequence[tuple[list[int], FoldCache]]) -> Callable[..., Any]:
    def call(*inputs: torch.Tensor) -> object:
        folded: list[torch.Tensor] = []
        for sources, cache in caches:
            folded += cache.values([inputs[number] for number in sources])
        return rest(*inputs, *folded)

    return call


def _is_tensor(node: fx.Node) -> bool:
    return isinstance(node.meta.get("val"), torch.Tensor)


def _is_in_memory(x: torch.Tensor) -> bool:
    """Whether the values of `x` are simply some bytes of the CPU's memory, in a fixed layout."""
    is_dense = x.is_cpu and x.layout == torch.strided and not x.is_nested and not x._has_symbolic_sizes_strides
    return is_dense and x.numel() > 0 and not (x.is_neg() or x.is_conj() or x._is_zerotensor())


def _worth_freezing(
    graph: fx.Graph, static: Sequence[fx.Node], untrackable: Mapping[PlainAOTInput, int]
) -> list[fx.Node]:
    """The weights that the graph does not write, and whose changes are cheap to detect."""
    written = written_inputs(graph)
    weights = [node for node in static if node not in written and _is_tensor(node) and _is_in_memory(node.meta["val"])]
    compared = {node: untrackable[node.meta["desc"]] for node in weights if node.meta.get("desc") in untrackable}
    if sum(compared.values()) <= _MAX_COMPARED_BYTES:
        return weights
    reason = "they are in shared or pinned memory, or this system cannot track writes (Linux 6.7 and userfaultfd can)"
    log("fallbacks", f"{len(compared)} weights are not frozen: {reason}")
    return [node for node in weights if node not in compared]


def _constant_nodes(graph: fx.Graph, weights: Sequence[fx.Node]) -> dict[fx.Node, bool]:
    """The nodes that are the same on every call, and for each whether it depends on a weight."""
    restrided = {root_of(node.all_input_nodes[0]) for node in graph.nodes if family_of(node) in _BY_STRIDES}
    # Outputs are never constant, because the caller may write to them.
    excluded = restrided | set(map(root_of, graph.output_node().all_input_nodes))
    constant = {node: True for node in weights if node not in restrided}
    for node in graph.nodes:
        is_operator = isinstance(node.target, torch._ops.OpOverload) and node.target.namespace == "aten"
        is_pure = node.target is operator.getitem or (is_operator and not node.is_impure())
        has_fixed_shape = not (_is_tensor(node) and node.meta["val"]._has_symbolic_sizes_strides)
        if (
            is_pure
            and has_fixed_shape
            and not _widens_integers(node)
            and node not in excluded
            and constant.keys() >= {*node.all_input_nodes}
        ):
            constant[node] = any(constant[source] for source in node.all_input_nodes)
    return constant


def _widens_integers(node: fx.Node) -> bool:
    """Quantised weights stay packed: reading them is what takes the time."""
    sources = [each.meta["val"] for each in node.all_input_nodes if _is_tensor(each)]
    if not _is_tensor(node) or node.meta["val"].itemsize == 1:
        return False
    return any(x.dtype in (torch.int8, torch.uint8) and x.numel() >= _MIN_PACKED_ELEMENTS for x in sources)


def _prepack(graph: fx.Graph, constant: dict[fx.Node, bool], target: Target) -> None:
    """Repack the constant weights of matmuls and convolutions into panels.

    A matmul weight that gets no panels, as with a single row, is made contiguous along the reduction axis, where it
    streams fastest.
    """
    layouts = panels_of_weights(graph, target)
    uses = {(node, MATMULS[node.target]) for node in graph.nodes if node.target in MATMULS}
    made: dict[tuple[fx.Node, Panels | None], fx.Node] = {}
    for user, number in sorted(uses | layouts.keys()):
        weight, panels = user.args[number], layouts.get((user, number))
        if user in constant or not constant.get(weight) or (panels is None and weight.meta["val"].stride(0) == 1):
            continue
        pack, arguments = (_by_columns, ()) if panels is None else (into_panels, tuple(panels))
        with graph.inserting_before(user), weight.meta["val"].fake_mode:
            if (weight, panels) not in made:
                packed = made[weight, panels] = graph.call_function(pack, (weight, *arguments))
                packed.meta["val"], constant[packed] = pack(weight.meta["val"], *arguments), True
            operand = made[weight, panels]
            if panels is not None:
                operand = graph.call_function(from_panels, (operand, *arguments))
                operand.meta["val"] = weight.meta["val"]
        user.update_arg(number, operand)


def _by_columns(matrix: torch.Tensor) -> torch.Tensor:
    return matrix.t().contiguous().t()


def _with_ancestors(nodes: Sequence[fx.Node]) -> set[fx.Node]:
    found, pending = set(nodes), list(nodes)
    while pending:
        new = set(pending.pop().all_input_nodes) - found
        found |= new
        pending += new
    return found


def _independent_groups(results: Sequence[fx.Node]) -> list[list[fx.Node]]:
    """Split `results` into groups that share no weight, so that a change to one weight recomputes only its group."""
    groups: list[tuple[set[fx.Node], list[fx.Node]]] = []
    for result in results:
        weights, members = {node for node in _with_ancestors([result]) if node.op == "placeholder"}, [result]
        for joined in [group for group in groups if not weights.isdisjoint(group[0])]:
            groups.remove(joined)
            weights, members = weights | joined[0], joined[1] + members
        groups.append((weights, members))
    return [members for _, members in groups]


def _extracted(module: fx.GraphModule, results: list[fx.Node]) -> tuple[list[fx.Node], fx.GraphModule]:
    """The inputs that `results` need, and a module that computes them from those."""
    graph, copies = fx.Graph(), dict[fx.Node, fx.Node]()
    for node in sorted(_with_ancestors(results)):
        copies[node] = graph.node_copy(node, copies.__getitem__)
    layouts = [(tuple(x.shape), x.stride(), x.dtype, x.device) for x in (node.meta["val"] for node in results)]
    graph.output(
        [graph.call_function(as_traced, (copies[n], *layout)) for n, layout in zip(results, layouts, strict=True)]
    )
    return [node for node in copies if node.op == "placeholder"], fx.GraphModule(module, graph)
