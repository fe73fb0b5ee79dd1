"""The `freeze` option: constant-folds whatever depends only on the weights, and prepacks weights for their kernels.

Dynamo shares one graph among all instances of a class, so the folded values are recomputed when the weights differ.
"""

import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import fx

from ...passes.target import Target
from .host import as_traced
from .packing import MATMULS, Panels, from_panels, into_panels, panels_of_weights
from .schedule import root_of
from .updates import written_inputs


def frozen(
    module: fx.GraphModule,
    weights: Collection[int],
    target: Target | None,
    compile_: Callable[[fx.GraphModule], Callable[..., Any]],
) -> Callable[..., Any]:
    """Fold the constants out of `module`, which is modified, and compile the rest.

    `weights` are the positions of the inputs that do not change. `target` is None for a GPU.
    """
    graph = module.graph
    inputs, written = graph.find_nodes(op="placeholder"), written_inputs(graph)
    constant = _constant_nodes(graph, [inputs[number] for number in weights if inputs[number] not in written])
    if target is not None:
        _prepack(graph, constant, target)
    # Views of weights are free, and a tensor that depends on no weight is cheaper to recompute than to read.
    computed = [node for node in graph.nodes if constant.get(node) and root_of(node).op != "placeholder"]
    folded = [node for node in computed if _is_tensor(node) and any(user not in constant for user in node.users)]
    if not folded:
        return compile_(module)
    sources, fold = _extracted(module, folded)
    with graph.inserting_before(inputs[-1].next):
        for node in folded:
            stand_in = graph.placeholder(f"folded_{node.name}")
            stand_in.meta["val"] = node.meta["val"]
            node.replace_all_uses_with(stand_in)
    for node in reversed(computed):
        if not node.users:
            graph.erase_node(node)
    return _Frozen([inputs.index(node) for node in sources], fold, compile_(module))


def _is_tensor(node: fx.Node) -> bool:
    return isinstance(node.meta.get("val"), torch.Tensor)


def _constant_nodes(graph: fx.Graph, weights: Sequence[fx.Node]) -> dict[fx.Node, bool]:
    """The nodes that are the same on every call, and for each whether it depends on a weight."""
    # Outputs are never constant, because the caller may write to them.
    returned = set(map(root_of, graph.output_node().all_input_nodes))
    constant = {node: True for node in weights if _is_tensor(node) and not node.meta["val"]._has_symbolic_sizes_strides}
    for node in graph.nodes:
        is_operator = isinstance(node.target, torch._ops.OpOverload) and node.target.namespace == "aten"
        is_pure = node.target is operator.getitem or (is_operator and not node.is_impure())
        has_fixed_shape = not (_is_tensor(node) and node.meta["val"]._has_symbolic_sizes_strides)
        if is_pure and has_fixed_shape and node not in returned and constant.keys() >= {*node.all_input_nodes}:
            constant[node] = any(constant[source] for source in node.all_input_nodes)
    return constant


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


def _extracted(module: fx.GraphModule, results: list[fx.Node]) -> tuple[list[fx.Node], fx.GraphModule]:
    """The inputs that `results` need, and a module that computes them from those."""
    needed = set(results)
    for node in reversed(module.graph.nodes):
        if node in needed:
            needed.update(node.all_input_nodes)
    graph, copies = fx.Graph(), dict[fx.Node, fx.Node]()
    for node in filter(needed.__contains__, module.graph.nodes):
        copies[node] = graph.node_copy(node, copies.__getitem__)
    layouts = [(tuple(x.shape), x.stride(), x.dtype, x.device) for x in (node.meta["val"] for node in results)]
    graph.output(
        [graph.call_function(as_traced, (copies[n], *layout)) for n, layout in zip(results, layouts, strict=True)]
    )
    return [node for node in copies if node.op == "placeholder"], fx.GraphModule(module, graph)


class _Frozen:
    """Calls the compiled graph with the folded values, which it recomputes if a weight's address or version changes."""

    def __init__(self, sources: list[int], fold: fx.GraphModule, rest: Callable[..., Any]) -> None:
        self._sources, self._fold, self._rest = sources, fold, rest
        # Holds references to the weights, so that other tensors cannot reuse their addresses.
        self._last: tuple[Any, Sequence[torch.Tensor], Sequence[torch.Tensor]] = (None, (), ())

    def __call__(self, *inputs: Any) -> Any:
        weights = [inputs[number] for number in self._sources]
        state = [(weight.data_ptr(), weight.is_inference() or weight._version) for weight in weights]
        known, _, folded = self._last
        if state != known:
            with torch.no_grad(), torch._C._DisableAutocast():
                folded = self._fold(*weights)
            self._last = state, [weight.detach() for weight in weights], folded
        return self._rest(*inputs, *folded)
