"""How to make a set again that capture has built.

A copy would not do: a set's order, now and after later changes, depends on everything that was done to it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

CHANGES = {"add", "discard", "remove", "pop", "clear", "update", "difference_update", "intersection_update"}


@dataclass(frozen=True, eq=False)
class Recipe:
    """Calls with their arguments, among which a recipe stands for its set. The first makes it; others change it."""

    steps: tuple[tuple[Callable[..., Any], Sequence[object]], ...] = ((set, ()),)

    def then(self, function: Callable[..., Any], args: Sequence[object]) -> "Recipe":
        return Recipe((*self.steps, (function, args)))

    def __call__(self) -> set[Any]:
        made: list[set[Any]] = []
        for function, args in self.steps:
            result = function(*made, *(arg() if type(arg) is Recipe else arg for arg in args))
            made = made or [result]
        return made[0]

    def makes(self, real: set[Any]) -> bool:
        return list(made := self()) == list(real) and made.__sizeof__() == real.__sizeof__()
