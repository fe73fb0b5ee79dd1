"""Cotangents with a mask of the elements that the result uses.

An unused element adds nothing to a gradient, even where its slope is infinite or NaN. A used element whose cotangent
happens to be 0 is different: the limit of 0 times infinity may be anything, so it has to give NaN.

In a buffer the mask takes no memory. An unused element holds -0.0, and a used one never does. Since -0.0
is the identity of addition, a sum is unused exactly if all its terms are.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..terms import Term, apply, where


def unused(is_masked: bool) -> float:
    """The stored cotangent of an element that nothing has used yet."""
    return -0.0 if is_masked else 0.0


@dataclass(frozen=True)
class Cotangent:
    """If `used` is None, every element counts as used. Outside it, `raw` is 0 if `is_clean`, and otherwise anything."""

    raw: Term
    used: Term | None = None
    is_clean: bool = True

    @cached_property
    def term(self) -> Term:
        """The cotangent, with 0 for unused elements."""
        return self.raw if self.is_clean or self.used is None else where(self.used, self.raw, 0)

    @staticmethod
    def loaded(stored: Term, is_masked: bool) -> "Cotangent":
        if not is_masked:
            return Cotangent(stored)
        integer = np.dtype(f"i{stored.dtype.itemsize}")
        return Cotangent(stored, apply("bitcast", stored, dtype=integer).ne(np.iinfo(integer).min))

    def stored(self, is_masked: bool) -> Term:
        if not is_masked:
            return self.term
        # Adding 0.0 changes only -0.0.
        return self.raw + 0.0 if self.used is None else where(self.used, self.raw + 0.0, -0.0)

    def __add__(self, other: "Cotangent") -> "Cotangent":
        if self.used is None or other.used is None:
            return Cotangent(self.term + other.term)
        if self.used.value == other.used.value:
            return Cotangent(self.raw + other.raw, self.used, self.is_clean and other.is_clean)
        return Cotangent(self.term + other.term, self.used | other.used)

    def used_and(self, condition: Term) -> Term:
        return condition if self.used is None else self.used & condition

    def only(self, condition: Term) -> "Cotangent":
        return Cotangent(self.raw, self.used_and(condition), is_clean=False)

    def moved(self, move: Callable[[Term], Term]) -> "Cotangent":
        return Cotangent(move(self.term), None if self.used is None else move(self.used))

    def summed(self, axes: Sequence[int]) -> "Cotangent":
        if not axes:
            return self
        return Cotangent(self.term.reduce("add", axes), None if self.used is None else self.used.reduce("or", axes))
