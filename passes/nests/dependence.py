"""Dependence tests between the memory accesses of nests."""

import math
from dataclasses import replace

from ..analysis.aliasing import Aliases, Effects
from ..analysis.polynomial import terms
from . import expr as ex
from .expr import Expr
from .nest import Nest, linear_strides, position, stride_along

_MAX_DEPENDENCE_DISTANCE = 8  # In iterations.


def effects_of_nest(nest: Nest) -> Effects:
    reads, writes = (
        {a.payload.root.value for a in each if not a.payload.is_tensor} for each in (nest.loads, nest.places)
    )
    return Effects(reads, writes)


def may_touch(a: Expr, b: Expr, aliases: Aliases) -> bool:
    if a.payload.is_tensor or b.payload.is_tensor:
        return a.payload is b.payload
    return aliases.may_alias(a.payload.root.value, b.payload.root.value)


def interferes(nest: Nest, store: Expr, access: Expr, aliases: Aliases) -> bool:
    """Whether `access` in one iteration of `nest` may touch what `store` writes in another."""
    if not may_touch(store, access, aliases):
        return False
    if nest.ordered or store.payload is not access.payload:
        return True
    # A tensor can be read at other indices only once it is complete, even if it is empty.
    return store is not access and (store.payload.is_tensor or not _are_disjoint(nest, store, access))


def reach(first: Nest, a: Expr, second: Nest, b: Expr, loop: int = 0) -> int | None:
    """A bound on the dependence distance along `loop` between access `a` of `first` and access `b` of `second`.

    The loops outside `loop` are at the same iteration in both nests. Returns None if no small bound can be proved.
    """
    strides = [[stride_along(position(access), k) for k in range(loop + 1)] for access in (a, b)]
    stride = strides[0][loop]
    if a.payload.root is not b.payload.root or strides[0] != strides[1] or stride is None:
        return None
    one, other = (
        replace(nest, extents=(1,) * (loop + 1) + nest.extents[loop + 1 :]).bounds(position(access))
        for nest, access in ((first, a), (second, b))
    )
    if one is None or other is None or not first.is_nonnegative(stride - 1):
        return None
    spans = one[1] - other[0], other[1] - one[0]
    for distance in range(_MAX_DEPENDENCE_DISTANCE + 1):
        if all(first.is_nonnegative((distance + 1) * stride - span - 1) for span in spans):
            return distance
    return None


def independent_depth(nest: Nest, aliases: Aliases) -> int:
    """How many of an ordered nest's outermost loops carry no dependence."""
    pairs = _aliasing_pairs(nest, aliases)
    return next((k for k in range(nest.rank) if any(reach(nest, a, nest, b, k) != 0 for a, b in pairs)), nest.rank)


def has_independent_rows(nest: Nest, aliases: Aliases) -> bool:
    """Whether the innermost loop of an ordered nest could do all its loads before any of its stores."""
    last = nest.rank - 1

    def is_harmless(store: Expr, access: Expr) -> bool:
        if store.payload.root is not access.payload.root or stride_along(position(store), last) != 1:
            return False
        gap = position(store) - position(access)
        return gap == 0 or (not ex.dims_of(gap) and nest.is_nonnegative(gap - nest.extents[last]))

    return all(is_harmless(*pair) for pair in _aliasing_pairs(nest, aliases))


def _aliasing_pairs(nest: Nest, aliases: Aliases) -> list[tuple[Expr, Expr]]:
    return [(a, b) for a in nest.places for b in dict.fromkeys(nest.accesses) if may_touch(a, b, aliases)]


def _are_disjoint(nest: Nest, a: Expr, b: Expr) -> bool:
    first, second = nest.bounds(position(a)), nest.bounds(position(b))
    if first is None or second is None:
        return False
    if any(isinstance(gap, int) and gap > 0 for gap in (first[0] - second[1], second[0] - first[1])):
        return True
    # Interleaved, as the parts of complex numbers or two columns are.
    strides = [*(linear_strides(position(a), nest.rank) or ()), *(linear_strides(position(b), nest.rank) or ())]
    shift = dict(terms(first[0] - second[0]))
    constant = shift.pop((), 0)
    period = math.gcd(*shift.values(), *(factor for stride in strides for factor in terms(stride).values()))
    return period > 1 and constant % period != 0
