"""Finds the sums of products in a loop of which one factor is the same in every iteration."""

import itertools
from dataclasses import dataclass

from ...abi import FAIL
from ...analysis.aliasing import effects_of
from ...analysis.polynomial import Size, lone_atom, split
from ...nests import cost
from ...nests import expr as ex
from ...nests.expr import Expr
from ...nests.nest import FUSED_SUM, Nest, position, stride_along
from ...nests.reader import GENERIC, read_nest
from ...walk import LOOPS, ancestors, find, ops_in
from .body import Body, Unknown

_MIN_ITERATIONS = 8
_MIN_DEPTH = 16
# The loop may need a factor for something else too, and would then compute it twice.
_MAX_FACTOR_COST = 4


@dataclass(frozen=True)
class Product:
    """`nest` sums `varying * shared` along its last loop, and has at most one other.

    Its `extents` grow by `slopes` in each iteration. The factors count a loop that is `from_end` from its end, in
    negative indices, since only then is `shared` the same in all iterations.
    """

    nest: Nest
    extents: tuple[Size, ...]
    slopes: tuple[int, ...]
    from_end: tuple[bool, ...]
    varying: Expr
    shared: Expr

    @property
    def is_scalar(self) -> bool:
        return self.nest.rank == 1


def find_products(body: Body) -> list[Product]:
    count = body.stop - body.start
    # After a side exit or a call of Python, the results ahead would be wasted.
    calls = {op.attributes["callee"].value for op in find(body.loop, ["func.call"])}
    if calls - {FAIL} or (isinstance(count, int) and count < _MIN_ITERATIONS):
        return []
    # A check may be what keeps a later load in bounds.
    ops = itertools.takewhile(lambda op: not effects_of(op).stops, ops_in(body.block))
    products: list[Product] = []
    for op in (
        op for op in ops if op.name == GENERIC and op.results and "reduction" in str(op.attributes["iterator_types"])
    ):
        body.restart()
        try:
            products += filter(None, [_product(body, read_nest(op))])
        except Unknown:
            continue
    return products


def _product(body: Body, nest: Nest) -> Product | None:
    store, *others = nest.stores
    if others or nest.rank > 2 or len(nest.reduced) != 1 or store.combine not in (FUSED_SUM, "arith.addi"):
        return None
    nest = nest.permuted([*nest.parallel, *nest.reduced])
    value, extents = body.inline(nest.stores[0].value), tuple(map(body.inline.size, nest.extents))
    slopes = tuple(slope for slope in map(body.slope, extents) if slope in (-1, 0, 1))
    if (
        value.name not in ("arith.mulf", "arith.muli")
        or len(slopes) < nest.rank
        or cost.typical(extents[-1]) < _MIN_DEPTH
    ):
        return None
    for from_end in itertools.product(*([False, True] if slope else [False] for slope in slopes)):
        shift = ex.binding({k: ex.dim(k) + extents[k] for k in range(nest.rank) if from_end[k]})
        for varying, shared in itertools.permutations(map(shift, value.args)):
            if (
                body.varies(varying)
                and not body.varies(shared)
                and _is_worth_raising(body, nest, varying, shared, bool(slopes[-1]))
            ):
                return Product(nest, extents, slopes, from_end, varying, shared)
    return None


def _is_worth_raising(body: Body, nest: Nest, varying: Expr, shared: Expr, is_triangle: bool) -> bool:
    if varying.dims != 1 << nest.rank - 1 or shared.dims != (1 << nest.rank) - 1:
        return False
    if nest.rank > 1:
        return True
    # An inner loop over contiguous rows of a triangle is likely to be short, and in the cache.
    is_contiguous = varying.name == "load" and stride_along(position(varying), 0) == 1
    if is_triangle and is_contiguous and any(op.name in LOOPS for op in ancestors(body.loop)):
        return False
    # With a stride in the loop's index, there are no more results than the operand has elements.
    nodes = ex.nodes([varying])
    strides = (split(position(node), lone_atom(ex.as_size(body.index)))[0] for node in nodes if node.name == "load")
    return cost.arithmetic(nodes) <= _MAX_FACTOR_COST and any(stride != 0 for stride in strides)
