"""Integer polynomials in a canonical form, for sizes and indices: equal expressions compare equal."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

_clock = itertools.count(1)


def tick() -> int:
    """A number greater than the `order` of every atom made so far."""
    return next(_clock)


class Atom:
    """A variable. Atoms compare by identity, and sort in order of creation."""

    __slots__ = ("order",)

    def __init__(self) -> None:
        self.order = tick()


Monomial: TypeAlias = tuple[Any, ...]


def _order(atom: Atom) -> int:
    return atom.order


class Poly:
    """A polynomial in atoms. It is never constant: arithmetic that cancels every atom gives an `int`."""

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self._hash = hash(frozenset(terms.items()))

    @staticmethod
    def of(atom: Atom) -> Poly:
        return Poly({(atom,): 1})

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Poly) and self.terms == other.terms

    def __add__(self, other: Size) -> Size:
        return collect(itertools.chain(self.terms.items(), terms(other).items()))

    def __mul__(self, other: Size) -> Size:
        return collect(
            (tuple(sorted(left + right, key=_order)), a * b)
            for left, a in self.terms.items()
            for right, b in terms(other).items()
        )

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Poly:
        return Poly({monomial: -factor for monomial, factor in self.terms.items()})

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other


Size: TypeAlias = int | Poly


def terms(size: Size) -> dict[Monomial, int]:
    return size.terms if isinstance(size, Poly) else {(): size} if size else {}


def sorted_terms(size: Size) -> list[tuple[Monomial, int]]:
    """Terms of older atoms first, and the constant last."""
    return sorted(terms(size).items(), key=lambda term: (not term[0], [atom.order for atom in term[0]][::-1]))


def collect(items: Iterable[tuple[Monomial, int]]) -> Size:
    """The sum of these terms, in canonical form."""
    total: dict[Monomial, int] = {}
    for monomial, factor in items:
        if factor := total.pop(monomial, 0) + factor:
            total[monomial] = factor
    return Poly(total) if any(total) else total.get((), 0)


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def dot(left: Iterable[Size], right: Iterable[Size]) -> Size:
    return collect(term for a, b in zip(left, right, strict=True) for term in terms(a * b).items())


def atoms(size: Size) -> list[Any]:
    if isinstance(size, int):
        return []
    return sorted({atom for monomial in size.terms for atom in monomial}, key=_order)


def lone_atom(size: Size) -> Any:
    """The atom, if `size` is exactly one atom. Otherwise None."""
    match list(terms(size).items()):
        case [((atom,), 1)]:
            return atom
    return None


def split(size: Size, atom: Atom) -> tuple[Size, Size]:
    """`(factor, rest)` with `size == factor * atom + rest`. `factor` contains `atom` if `size` is not linear in it."""
    factor, rest = [], []
    for monomial, coefficient in terms(size).items():
        if atom in monomial:
            at = monomial.index(atom)
            factor.append((monomial[:at] + monomial[at + 1 :], coefficient))
        else:
            rest.append((monomial, coefficient))
    return collect(factor), collect(rest)


def substitute(size: Size, replace: Callable[[Any], Size]) -> Size:
    if isinstance(size, int):
        return size
    return dot(size.terms.values(), (product(map(replace, monomial)) for monomial in size.terms))


def divide(size: Size, divisor: Size) -> tuple[Size, Size]:
    """`(quotient, rest)` with `size == quotient * divisor + rest`. Terms that do not divide exactly go to `rest`."""

    def rank(term: tuple[Monomial, int]) -> tuple[int, list[int]]:
        return len(term[0]), [atom.order for atom in term[0]]

    leading, scale = max(terms(divisor).items(), key=rank)
    quotient: Size = 0
    rest: Size = 0
    while size != 0:
        monomial, factor = max(terms(size).items(), key=rank)
        left = list(monomial)
        for atom in leading:
            if atom in left:
                left.remove(atom)
        if len(left) + len(leading) == len(monomial) and factor % scale == 0:
            step = collect([(tuple(left), factor // scale)])
            quotient, size = quotient + step, size - step * divisor
        else:
            step = collect([(monomial, factor)])
            rest, size = rest + step, size - step
    return quotient, rest
