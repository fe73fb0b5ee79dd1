"""The Python floats that Dynamo passes as symbols, which torch's AOTAutograd cache neither keys by nor guards."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import fx
from torch._dynamo.symbolic_convert import TensorifyState
from torch.fx.experimental.symbolic_shapes import ShapeEnv, free_symbols
from torch.utils._pytree import tree_leaves
from torch.utils._sympy.symbol import SymT, symbol_is_type


class SymbolicFloats:
    def __init__(self, module: fx.GraphModule) -> None:
        mode = getattr(torch._guards.TracingContext.try_get(), "fake_mode", None)
        self._module, self._shapes = module, getattr(mode, "shape_env", None) or ShapeEnv()
        inputs = (node.meta.get("example_value") for node in module.graph.find_nodes(op="placeholder"))
        numbers = enumerate(getattr(example, "item_memo", None) for example in inputs)
        self._inputs = {position: x.node for position, x in numbers if isinstance(x, torch.SymFloat)}
        self._guard_count = len(self._shapes.guards)
        # By position among the inputs, the values that tracing may turn into constants without a new guard.
        self.guarded = self._read_by(self._shapes.guards)

    def _read_by(self, guards: list[Any]) -> dict[int, float]:
        symbols = set().union(*(guard.expr.free_symbols for guard in guards))
        return {position: number.hint for position, number in self._inputs.items() if number._expr in symbols}

    def have_new_guards(self) -> bool:
        """Whether tracing has added a guard, which a graph from the cache would lack."""
        return bool(self._read_by(self._shapes.guards[self._guard_count :]))

    @contextlib.contextmanager
    def without_needless_restart(self) -> Iterator[None]:
        """AOTAutograd would have everything traced again, only to drop the floats that are unused or constant.

        It still must where a size or a subgraph may refer to one.
        """
        examples = tree_leaves([node.meta.get("example_value") for node in self._module.graph.nodes])
        needed = free_symbols([x.shape for x in examples if isinstance(x, torch.Tensor) and not x.is_nested])
        if any(isinstance(each, fx.GraphModule) for each in self._module.children()):
            needed |= {number._expr for number in self._inputs.values()}
        idle = {str(x) for x in self._shapes.backed_var_to_val if symbol_is_type(x, SymT.FLOAT) and x not in needed}
        idle -= TensorifyState.force_specializations
        TensorifyState.force_specializations |= idle
        try:
            yield
        finally:
            TensorifyState.force_specializations -= idle
