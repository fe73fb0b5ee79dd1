"""The Python side of a compiled graph: an FX graph that calls the native subgraphs, and ATen between them."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch._C._dynamo.guards import _empty_strided_cpu
from torch.utils._sympy.printers import PythonPrinter

from ..tracing import Unsupported
from .pickling import remade_on_load
from .symbols import SYMBOLIC, expression_of

Sizes = tuple[int, ...]


def _allocate(shape: Sizes, strides: Sizes, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    return torch.empty_strided(shape, strides, dtype=dtype, device=device)


def _allocate_at(shape: Sizes, strides: Sizes, dtype: torch.dtype, device: torch.device, offset: int) -> torch.Tensor:
    reach = sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True)) + 1 if all(shape) else 0
    return _allocate((offset + reach,), (1,), dtype, device).as_strided(shape, strides, offset)


def as_traced(tensor: torch.Tensor, shape: Sizes, strides: Sizes, dtype: torch.dtype, device: torch.device) -> Any:
    """Check `tensor` against its fake tensor, and copy it if the strides differ.

    Native code assumes the fake tensor's layout, which ATen and autograd do not guarantee.
    """
    if tensor.shape != shape or tensor.dtype != dtype or tensor.device != device:
        found = f"{tensor.dtype}{list(tensor.shape)} on {tensor.device}"
        raise RuntimeError(f"an operator returned {found}, but its fake kernel had promised {dtype}{list(shape)}")
    if tensor.stride() == strides and not (tensor.is_neg() or tensor.is_conj() or tensor._is_zerotensor()):
        return tensor
    copy = _allocate(shape, strides, dtype, device)
    distinct = tuple(slice(None) if stride else slice(1) for stride in strides)
    copy[distinct] = tensor[distinct]
    return copy


@remade_on_load
def _in_python(expression: Any, symbols: Sequence[Any]) -> Callable[..., Any]:
    namespace: dict[str, Any] = {"__name__": __name__, "math": math, "torch": torch}
    exec(f"def formula({', '.join(map(str, symbols))}): return {PythonPrinter().doprint(expression)}", namespace)
    formula: Callable[..., Any] = namespace["formula"]
    return formula


class Host:
    """Builds the host's FX graph, including the nodes that compute symbolic sizes and allocate results."""

    def __init__(self) -> None:
        self.graph = fx.Graph()
        # For each SymPy expression that can be read from a value of the graph: a function that emits that read.
        self._sources: dict[Any, Callable[[], fx.Node]] = {}
        self._numbers: dict[Any, Any] = {}

    def call(self, function: Callable[..., Any], *args: Any) -> fx.Node:
        return self.graph.call_function(function, args)

    def add_sources(self, node: fx.Node, example: Any) -> None:
        """Record the symbolic numbers that can be read from `node`: its value, sizes, strides and offset."""

        def record(number: Any, read: Callable[..., fx.Node], *args: Any) -> None:
            if isinstance(number, SYMBOLIC):
                self._sources.setdefault(number.node.expr, lambda: read(*args))

        record(example, lambda: node)
        if isinstance(example, torch.Tensor) and example._has_symbolic_sizes_strides:
            for axis, size in enumerate(example.shape):
                record(size, self.graph.call_method, "size", (node, axis))
            if example.layout == torch.strided:
                for axis, stride in enumerate(example.stride()):
                    record(stride, self.graph.call_method, "stride", (node, axis))
                record(example.storage_offset(), self.graph.call_method, "storage_offset", (node,))
        elif isinstance(example, tuple | list):
            for position, member in enumerate(example):
                if isinstance(member, SYMBOLIC) or getattr(member, "_has_symbolic_sizes_strides", False):
                    self.add_sources(self.call(operator.getitem, node, position), member)

    def can_evaluate(self, expression: Any) -> bool:
        return expression in self._sources or all(symbol in self._sources for symbol in expression.free_symbols)

    def evaluate(self, expression: Any) -> Any:
        """A node for a SymPy expression, or else its constant value."""
        if expression not in self._numbers:
            if not self.can_evaluate(expression):
                raise Unsupported(f"the size {expression} cannot be computed from the inputs")
            if expression in self._sources:
                self._numbers[expression] = self._sources[expression]()
            else:
                symbols = sorted(expression.free_symbols, key=str)
                formula = _in_python(expression, symbols)
                self._numbers[expression] = self.call(formula, *map(self.evaluate, symbols)) if symbols else formula()
        return self._numbers[expression]

    def numbers(self, numbers: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(n if isinstance(n, int) else self.evaluate(expression_of(n)) for n in numbers)

    def _layout(self, example: torch.Tensor) -> tuple[Any, ...]:
        return self.numbers(example.shape), self.numbers(example.stride()), example.dtype, example.device

    def allocate(self, example: torch.Tensor) -> fx.Node:
        (offset,) = self.numbers([example.storage_offset()])
        if offset == 0 and example.is_cpu:
            return self.call(_empty_strided_cpu, *self._layout(example)[:-1])
        if offset == 0:
            return self.call(_allocate, *self._layout(example))
        return self.call(_allocate_at, *self._layout(example), offset)

    def as_traced(self, node: fx.Node, example: torch.Tensor) -> fx.Node:
        return self.call(as_traced, node, *self._layout(example))
