"""Bounds of polynomials over loop indices, as polynomials in values from before the loop.

What cannot be proved at compile time becomes a guard that runs once, before the loop. The program's integers wrap and
polynomials do not, so one more guard checks that no polynomial that a proof relies on comes near 2**63.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from ...analysis.polynomial import Monomial, Size, atoms, lone_atom, split, terms
from ...nests import expr as ex
from ...nests.expr import Expr
from ...nests.scalar_ops import compare
from ...walk import producer

_MAX_CONSTANT = 2**62
_MAX_SUM_OF_MAGNITUDES = 2.0**61
_TYPICAL_SIZE = 1000  # The guess for a size that is unknown at compile time.
# Two unknown sizes get the same guess, but may well differ by the width of a border.
_BORDER_ELEMENTS = 8
_MAX_PROOF_STEPS = 400


class Unproved(Exception):
    pass


@dataclass(frozen=True)
class Range:
    """Inclusive bounds, valid if none of `relies_on` wraps and `length >= 0`. Tight if both ends are reached."""

    low: Size
    high: Size
    relies_on: tuple[Size, ...] = ()
    is_tight: bool = True
    length: Size = 0


@dataclass(frozen=True, eq=False)
class Scope:
    """What is known at a place in the loop. Each of `facts` is `(a, b, gap)`, for values with `a >= b + gap`."""

    ranges: dict[Expr, Range] = field(default_factory=dict)
    facts: tuple[tuple[Size, Size, int], ...] = ()
    is_conditional: bool = False

    def with_range(self, atom: Expr, known: Range) -> Scope:
        return replace(self, ranges={**self.ranges, atom: known})


def typical(size: Size) -> int:
    """The size, or a guess at it."""
    return sum(factor * math.prod(map(_typical_atom, monomial)) for monomial, factor in terms(size).items())


def _typical_atom(atom: Expr) -> int:
    if atom.name in ("arith.minsi", "arith.maxsi"):
        return (min if atom.name == "arith.minsi" else max)(typical(ex.as_size(arg)) for arg in atom.args)
    if atom.name == "quotient":
        return typical(atom.sizes[0]) // max(1, typical(atom.sizes[1]))
    if atom.name == "outer" and producer(atom.payload) is None:
        holder = atom.payload.owner.owner.operation
        if holder.name == "scf.for" and atom.payload.arg_number == 0:
            return sum(typical(ex.size_of(bound)) for bound in list(holder.operands)[:2]) // 2
    return _TYPICAL_SIZE


def is_likely(size: Size) -> bool:
    """Whether the size is likely to be non-negative at run time."""
    return size >= 0 if isinstance(size, int) else typical(size) >= -_BORDER_ELEMENTS


class Proof:
    """Collects the run-time conditions under which some claims hold. Its methods raise `Unproved`.

    Each size in `required` must be non-negative, and each in `exact` must be far from overflowing.
    """

    def __init__(self) -> None:
        self.required: dict[Size, None] = {}
        self.exact: dict[Size, None] = {}
        self.is_tight = True
        self._bounded: set[tuple[Size, Scope]] = set()
        self._steps = 0

    @staticmethod
    def attempt(prove: Callable[[Proof], object]) -> Proof | None:
        try:
            prove(proof := Proof())
        except Unproved:
            return None
        return proof

    @property
    def is_likely(self) -> bool:
        return all(map(is_likely, self.required))

    def require(self, size: Size, scope: Scope) -> None:
        """Claims that `size` is never negative in `scope`."""
        least = self.bound(size, False, scope)
        if isinstance(least, int) and least < 0:
            raise Unproved
        if not isinstance(least, int):
            self.required[least] = None
            self._keep_exact(least)

    def never_wraps(self, size: Size, scope: Scope) -> None:
        if not isinstance(size, int) and lone_atom(size) is None and (size, scope) not in self._bounded:
            self._bounded.add((size, scope))
            self.ends(size, scope)

    def ends(self, size: Size, scope: Scope) -> tuple[Size, Size]:
        """The minimum and maximum of `size`, as polynomials that can be computed before the loop."""
        low, high = (self.bound(size, upper, scope) for upper in (False, True))
        self._keep_exact(low)
        self._keep_exact(high)
        return low, high

    def _keep_exact(self, size: Size) -> None:
        if abs(terms(size).get((), 0)) > _MAX_CONSTANT or any(abs(k) > 2**62 for k in terms(size).values()):
            raise Unproved
        if not isinstance(size, int) and lone_atom(size) is None and size not in self.exact:
            self.exact[size] = None
        for atom in (atom for atom in atoms(size) if atom.name in ("arith.minsi", "arith.maxsi")):
            for arg in atom.args:
                self._keep_exact(ex.as_size(arg))

    def bound(self, size: Size, upper: bool, scope: Scope, over: int = -1) -> Size:
        """An upper or lower bound that is free of the variables in `over`. The innermost is eliminated first."""
        inner = [atom for atom in atoms(size) if atom.dims & over]
        if not inner:
            return size
        self._steps += 1
        if self._steps > _MAX_PROOF_STEPS:
            raise Unproved
        atom = max(inner, key=lambda atom: (atom.dims.bit_length(), atom.order))
        factor, rest = split(size, atom)
        rises = self.rises(factor, scope)
        if atom.name in ("arith.minsi", "arith.maxsi") and atom not in scope.ranges:
            cases = [ex.as_size(arg) for arg in atom.args]
            for case in cases:
                self.never_wraps(case, scope)
            is_least = (atom.name == "arith.minsi") == rises
            return self._either([factor * case + rest for case in cases], is_least, upper, scope, over)
        known = scope.ranges.get(atom) or _range_by_kind(atom)
        self.is_tight &= known.is_tight and atom not in atoms(factor)
        for each in known.relies_on:
            self.never_wraps(each, scope)
        self.require(known.length, scope)
        return self.bound(factor * (known.high if upper == rises else known.low) + rest, upper, scope, over)

    def rises(self, factor: Size, scope: Scope) -> bool:
        """Claims that `factor` keeps one sign. Returns True for non-negative, and False for non-positive."""
        if isinstance(factor, int):
            return factor >= 0
        rises = is_likely(self.bound(factor, False, scope))
        self.require(factor if rises else -factor, scope)
        return rises

    def _either(self, cases: list[Size], is_least: bool, upper: bool, scope: Scope, over: int) -> Size:
        found = []
        for case in cases:
            try:
                found.append(self.bound(case, upper, scope, over))
            except Unproved:
                # Either operand alone is an upper bound of a minimum, or a lower bound of a maximum.
                if is_least != upper:
                    raise
        if not found:
            raise Unproved
        if isinstance(gap := found[-1] - found[0], int):
            return found[0] if (gap >= 0) == is_least else found[-1]
        return (ex.least if is_least else ex.greatest)(*found)


def _range_by_kind(atom: Expr) -> Range:
    if atom.name in ("arith.extui", "arith.extsi"):
        count = 2 ** ex.bit_width(atom.args[0].type)
        low = 0 if atom.name == "arith.extui" else -count // 2
        return Range(low, low + count - 1, is_tight=False)
    constants = [arg.payload for arg in atom.args[1:] if arg.name == "const" and arg.payload > 0]
    if constants and atom.name in ("arith.andi", "arith.remsi"):
        (limit,) = constants
        return Range(0, limit, (), False) if atom.name == "arith.andi" else Range(1 - limit, limit - 1, (), False)
    raise Unproved


def all_of(conditions: Iterable[Expr]) -> Expr:
    total = ex.const("i1", 1)
    for condition in dict.fromkeys(conditions):
        if condition.name != "const" or not condition.payload:
            total = condition if total.name == "const" and total.payload else ex.op("arith.andi", total, condition)
    return total


def at_least_zero(size: Size) -> Expr:
    return ex.const("i1", size >= 0) if isinstance(size, int) else compare("sge", ex.index(size), 0)


class Assumptions:
    """The conditions that the fast version of a loop assumes. `test` builds the guard that checks them."""

    def __init__(self) -> None:
        self.conditions: list[Expr] = []
        self._weights: dict[Monomial, int] = {}

    def adopt(self, *alternatives: Proof) -> None:
        """Assumes that at least one of the proofs holds."""
        total, *others = (all_of(map(at_least_zero, proof.required)) for proof in alternatives)
        for other in others:
            total = ex.op("arith.ori", total, other)
        self.conditions.append(total)
        for size in (size for proof in alternatives for size in proof.exact):
            for monomial, factor in terms(size).items():
                if monomial:
                    self._weights[monomial] = max(abs(factor), self._weights.get(monomial, 0))

    def test(self) -> Expr:
        if not self._weights:
            return all_of(self.conditions)
        total = ex.const("f64", 0)
        for monomial, weight in self._weights.items():
            term = ex.const("f64", weight)
            for atom in monomial:
                term = ex.op("arith.mulf", term, ex.op("math.absf", ex.op("arith.sitofp", atom, type_="f64")))
            total = ex.op("arith.addf", total, term)
        return all_of([*self.conditions, compare("olt", total, _MAX_SUM_OF_MAGNITUDES)])
