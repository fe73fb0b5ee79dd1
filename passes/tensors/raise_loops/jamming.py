"""Unroll and jam for a loop that only accumulates into one array, as `c[i] += a[i, k] * b[:, k]` does along k.

Such updates are elementwise, so they keep their order and their rounding, and cannot become a matmul. But in several of
them at once, the loads down a column become loads along its rows, and a transposition in registers.
"""

from dataclasses import replace

from mlir import ir

from ... import emit
from ...analysis.aliasing import Aliases, effects_of
from ...emit import Val
from ...nests import cost
from ...nests import expr as ex
from ...nests.dependence import may_touch
from ...nests.emitter import ScalarEmitter
from ...nests.expr import Rewriter
from ...nests.nest import Nest, position, stride_along
from ...nests.reader import GENERIC, read_nest
from ...nests.writer import write_nest
from ...walk import ops_in
from .body import Body, Unknown

_JAMMED_ITERATIONS = 8
_MIN_ELEMENTS = 16
# A longer update is bound by its arithmetic.
_MAX_UPDATE_COST = 6


def jam_updates(loop: ir.Operation, aliases: Aliases) -> bool:
    body = Body(loop)
    try:
        nest = _only_update(body, aliases)
    except Unknown:
        return False
    if nest is None or cost.typical(body.stop - body.start) < 2 * _JAMMED_ITERATIONS:
        return False
    (store,) = nest.stores

    def jammed(first: Val) -> None:
        value = store.place
        for k in range(_JAMMED_ITERATIONS):
            value = _with_total(body.at(ex.size_of(first.value) + k)(store.value), store.place, value)
        write_nest(replace(nest, stores=(replace(store, value=value),)))

    with ir.InsertionPoint(loop), loop.location:
        whole = ex.quotient(ex.greatest(body.stop - body.start, 0), _JAMMED_ITERATIONS) * _JAMMED_ITERATIONS
        start, middle, step = (
            ScalarEmitter().scalar(ex.index(n)) for n in (body.start, body.start + whole, _JAMMED_ITERATIONS)
        )
        emit.for_loop(start, middle, step, [], jammed, keep_type=True)
    loop.operands[0] = middle.value
    return True


def _with_total(update: ex.Expr, place: ex.Expr, total: ex.Expr) -> ex.Expr:
    return Rewriter({place: total}.get)(update)


def _only_update(body: Body, aliases: Aliases) -> Nest | None:
    """The nest, if it is all that the loop does, and each iteration updates the same elements from other arrays."""
    acting = [op for op in ops_in(body.block) if (effects := effects_of(op)).writes or effects.stops]
    if body.loop.results or len(acting) != 1 or acting[0].name != GENERIC:
        return None
    nest = read_nest(acting[0])
    nest = replace(nest.rewritten(body.inline), extents=tuple(map(body.inline.size, nest.extents)))
    store, *others = nest.stores
    place, sizes = store.place, map(ex.index, nest.extents)
    if others or nest.ordered or nest.reduced or any(map(body.varies, [place, *sizes])) or not body.varies(store.value):
        return None
    loads = ex.nodes([store.value, *place.children, *map(ex.index, nest.extents)])
    reached = [each for each in loads if each.name == "load" and may_touch(each, place, aliases)]
    is_cheap = cost.arithmetic(node for node in nest.nodes if node.dims) <= _MAX_UPDATE_COST
    is_worth_it = is_cheap and any(_walks_across_a_column(body, nest, load) for load in nest.loads)
    return nest if reached == [place] and is_worth_it and cost.points(nest) >= _MIN_ELEMENTS else None


def _walks_across_a_column(body: Body, nest: Nest, load: ex.Expr) -> bool:
    along = [k for k in range(nest.rank) if stride_along(position(nest.places[0]), k) == 1]
    return body.slope(position(load)) == 1 and any(stride_along(position(load), k) not in (0, 1, -1) for k in along)
