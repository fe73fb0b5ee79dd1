"""Pickles a compiled graph: the host's FX graph, and the `sw` graphs that it launches."""

import functools
import io
import pickle
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, ParamSpec

import torch
from torch import fx

P = ParamSpec("P")


def remade_on_load(factory: Callable[P, Callable[..., Any]]) -> Callable[P, Callable[..., Any]]:
    """Marks a function that returns a closure, which is then pickled as the call that made it."""

    @functools.wraps(factory)
    def make(*args: P.args, **kwargs: P.kwargs) -> Callable[..., Any]:
        closure = factory(*args, **kwargs)
        vars(closure)["made_by"] = functools.partial(make, *args, **kwargs)
        return closure

    return make


class _Position(int):
    """Stands for the node at this position of a graph."""


def _module(attributes: dict[str, Any], nodes: Sequence[tuple[Any, ...]]) -> fx.GraphModule:
    graph, made = fx.Graph(), list[fx.Node]()
    for name, op, target, *operands in nodes:
        args, kwargs = fx.node.map_aggregate(operands, lambda x: made[x] if isinstance(x, _Position) else x)
        made.append(graph.create_node(op, target, args, kwargs, name))
    return fx.GraphModule(attributes, graph)


def _operator(name: str) -> Any:
    return functools.reduce(getattr, name.split("."), torch.ops)


class _Pickler(pickle.Pickler):
    def reducer_override(self, x: Any) -> Any:
        if isinstance(x, FunctionType) and "made_by" in vars(x):
            return vars(x)["made_by"], ()
        if isinstance(x, torch._ops.OpOverload):
            return _operator, (str(x),)
        if isinstance(x, torch._ops.HigherOrderOperator):
            return _operator, (f"higher_order.{x.name()}",)
        if isinstance(x, fx.GraphModule):
            # FX's own way would trace the module's source again.
            positions = {node: _Position(k) for k, node in enumerate(x.graph.nodes)}
            nodes = [(n.name, n.op, n.target, *fx.map_arg((n.args, n.kwargs), positions.get)) for n in positions]
            names = [node.target for node in x.graph.find_nodes(op="get_attr")]
            return _module, ({name: functools.reduce(getattr, name.split("."), x) for name in names}, nodes)
        return NotImplemented


def pickled(x: object) -> bytes:
    _Pickler(file := io.BytesIO()).dump(x)
    return file.getvalue()
