"""Fused concatenations. One selects among its parts by tests of an index, and reads the other parts at index 0."""

from collections.abc import Iterable
from typing import NamedTuple

from ..analysis.polynomial import Size, atoms, lone_atom, split, terms
from . import expr as ex
from .expr import Expr
from .nest import Nest
from .scalar_ops import predicate

_MAX_CONSTANT = 2**48


class Join(NamedTuple):
    """`test` has the value `is_rising` from index `threshold` of `loop` on, and the opposite before it."""

    test: Expr
    loop: int
    threshold: Size
    is_rising: bool


def is_index_test(node: Expr) -> bool:
    return predicate(node) == "sge" and bool(node.dims) and not node.reads


def join_tests(loads: Iterable[Expr]) -> list[Expr]:
    """The tests by which an address either follows a loop or stands still. That of a roll or a pad always follows."""
    selects = (
        node for node in ex.nodes(child for load in loads for child in load.children) if node.name == "arith.select"
    )
    return [
        each.args[0]
        for each in selects
        if is_index_test(each.args[0]) and bool(each.args[1].dims) != bool(each.args[2].dims)
    ]


def as_join(test: Expr, nest: Nest) -> Join | None:
    """None unless `test` changes once, along one loop, and compares only sizes, which cannot overflow."""
    loop, sides = test.dims.bit_length() - 1, [ex.as_size(arg) for arg in test.args if arg.type == "i64"]
    if test.dims.bit_count() != 1 or not sides:
        return None
    index = lone_atom(ex.dim(loop))
    step, rest = split(sides[0] - sides[1], index)
    sizes = {index, *(atom for extent in nest.extents for atom in atoms(extent))}
    is_small = all(
        sizes.issuperset(monomial) and abs(factor) < _MAX_CONSTANT
        for side in sides
        for monomial, factor in terms(side).items()
    )
    return Join(test, loop, -rest if step == 1 else rest + 1, step == 1) if is_small and step in (1, -1) else None
