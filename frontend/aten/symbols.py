"""Converts torch's symbolic numbers, which are SymPy expressions, to sizes and scalars of the graph."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import sympy
import torch
from torch.utils._sympy import functions

from ...passes.analysis.polynomial import Size, product
from ..tracing import sizes
from ..tracing.recorder import current
from ..tracing.value import Shape, Value

T = TypeVar("T")

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)

_COMBINED: list[tuple[Any, Callable[[Size, Size], Size]]] = [
    (sympy.Add, lambda a, b: a + b),
    (sympy.Mul, lambda a, b: a * b),
    (functions.FloorDiv, sizes.floor_divide),
    ((functions.Mod, functions.PythonMod), sizes.modulo),
    ((functions.Max, sympy.Max), sizes.maximum),
    ((functions.Min, sympy.Min), sizes.minimum),
]


def expression_of(number: Any) -> Any:
    return number.node.expr if isinstance(number, SYMBOLIC) else sympy.sympify(number)


def _once_in_a_scope(function: Callable[..., T]) -> Callable[..., T]:
    return lambda *args: current().remembered((function, *args), lambda: function(*args))


class Symbols:
    """Integer arithmetic becomes polynomials. Other expressions come from `size_input` and `scalar_input`."""

    def __init__(self, size_input: Callable[[Any], Size], scalar_input: Callable[[Any, type], Value]) -> None:
        self._size_input, self._scalar_input = _once_in_a_scope(size_input), _once_in_a_scope(scalar_input)
        self._bound: dict[Any, Size] = {}

    def bind(self, symbol: torch.SymInt, size: Size) -> None:
        """Give the value of a symbol that the translation itself has made."""
        self._bound[symbol.node.expr] = size

    def size(self, number: int | torch.SymInt) -> Size:
        return number if isinstance(number, int) else self._polynomial(number.node.expr)

    def steps(self, numbers: Any) -> Shape:
        return tuple(map(self.size, numbers))

    def shape(self, example: torch.Tensor) -> Shape:
        return tuple(map(self._extent, example.shape))

    def _extent(self, number: Any) -> Size:
        """Guard on a size such as `n // 8` whose example value is 1: it broadcasts, but torch leaves it symbolic."""
        size = self.size(number)
        if isinstance(size, int) or number.node.expr.is_Symbol or number.node.hint != 1:
            return size
        return 1 if (sizes.decide_equal(size, 1) if sizes.is_backed(size) else number == 1) else size

    def number(self, number: Any) -> Any:
        if isinstance(number, torch.SymInt):
            return self.size(number)
        type_ = float if isinstance(number, torch.SymFloat) else bool
        expression = number.node.expr
        if expression.is_Number or expression in (sympy.true, sympy.false):
            return type_(expression)
        return self._scalar_input(expression, type_).cast(np.dtype(type_))

    def _polynomial(self, expression: Any) -> Size:
        if expression.is_Integer:
            return int(expression)
        if expression in self._bound:
            return self._bound[expression]
        if isinstance(expression, sympy.Pow) and expression.exp.is_Integer and expression.exp > 0:
            return product([self._polynomial(expression.base)] * int(expression.exp))
        for kinds, combine in _COMBINED:
            if isinstance(expression, kinds) and all(part.is_integer for part in expression.args):
                return functools.reduce(combine, map(self._polynomial, expression.args))
        return self._size_input(expression)
