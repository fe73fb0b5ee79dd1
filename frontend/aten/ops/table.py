"""The table of rules. A rule takes a `Call` and then the operator's arguments, with a `Value` for each tensor.

What it returns is cast and broadcast to the type that torch gave the result.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ....dialects import ArrayType
from ....passes.analysis.polynomial import Size
from ...tracing.value import Shape, Value

Function = TypeVar("Function", bound=Callable[..., Any])


class Layout(NamedTuple):
    strides: Shape
    offset: Size


@dataclass(frozen=True)
class Call:
    """What a rule knows about its call, besides the arguments.

    `results` are the result types, with None for one that is not needed. `examples` are the positional arguments as
    torch traced them. `memory()` returns the first argument's base tensor, the base's layout and the argument's layout.
    """

    results: Sequence[Any]
    examples: Sequence[Any]
    memory: Callable[[], tuple[Value, Layout, Layout]]

    @property
    def _first(self) -> ArrayType:
        first: ArrayType = next(result for result in self.results if result is not None)
        return first

    @property
    def shape(self) -> Shape:
        return self._first.shape

    @property
    def dtype(self) -> np.dtype:
        return self._first.dtype


class Rule(NamedTuple):
    function: Callable[..., Any]
    widens: bool


RULES: dict[str, Rule] = {}
# For calls with a complex operand or result. None stands for the rule in `RULES`.
_COMPLEX_RULES: dict[str, Rule | None] = {}
_PRECONDITIONS: dict[str, Rule] = {}


def _qualified(names: str) -> list[str]:
    return [name if "::" in name else f"aten::{name}" for name in names.split()]


def rule(names: str, widens: bool = True) -> Callable[[Function], Function]:
    """Register a rule for `names`: overloads such as `max.dim`, or operators with all their overloads.

    Names are in `aten::` unless they have a namespace such as `prims::`. A rule that `widens` receives float32 in place
    of float16 and bfloat16, so its results are rounded once, as in eager mode.
    """

    def register(function: Function) -> Function:
        RULES.update(dict.fromkeys(_qualified(names), Rule(function, widens)))
        return function

    return register


def moves(names: str) -> Callable[[Function], Function]:
    """Register a rule that receives its operands in their own dtypes, as one that only moves elements should."""
    return rule(names, widens=False)


def complex_rule(names: str) -> Callable[[Function], Function]:
    """Register a rule for the calls that have a complex operand or result."""

    def register(function: Function) -> Function:
        _COMPLEX_RULES.update(dict.fromkeys(_qualified(names), Rule(function, widens=True)))
        return function

    return register


def take_complex(names: str) -> None:
    """Declare that these operators' ordinary rules are right for complex numbers too."""
    _COMPLEX_RULES.update(dict.fromkeys(_qualified(names)))


def precondition(names: str) -> Callable[[Function], Function]:
    """Register the checks of elements that these operators' decompositions leave out. They take a rule's arguments."""

    def register(function: Function) -> Function:
        _PRECONDITIONS.update({f"aten::{name}": Rule(function, widens=True) for name in names.split()})
        return function

    return register


def find_precondition(name: str) -> Rule | None:
    return _PRECONDITIONS.get(name.partition(".")[0])


def find_rule(name: str, is_complex: bool = False) -> Rule | None:
    for key in (name if "." in name else f"{name}.default", name.partition(".")[0]):
        if key in (_COMPLEX_RULES if is_complex else RULES):
            return (is_complex and _COMPLEX_RULES[key]) or RULES.get(key) or find_rule(name)
    return None
