"""Computes the products of a strip of iterations ahead of it.

If the depth changes from one iteration to the next, as in a triangle, only the part that the whole strip has in common
is computed ahead, and each iteration adds the rest. So no element outside the triangle is read, or multiplied by zero.
"""

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from mlir import ir

from ... import emit
from ...analysis.aliasing import Aliases
from ...analysis.polynomial import Size
from ...emit import Val
from ...nests import expr as ex
from ...nests.emitter import ScalarEmitter
from ...nests.expr import Expr, Memory
from ...nests.nest import Nest, Store
from ...nests.writer import computed, write_nest
from ...walk import users
from .body import Body, Unknown
from .footprints import gaps
from .products import Product, find_products

_STRIP_ITERATIONS = 192
# An iteration adds half of this much depth by itself, on average, at the speed of the loop as it was.
_TRIANGLE_STRIP_ITERATIONS = 24
_MAX_STRIP_ELEMENTS = 1 << 22


@dataclass(frozen=True)
class _Ahead:
    """`nest` computes a product for the iterations from `first`, which its loop 0 counts."""

    product: Product
    first: Size
    nest: Nest
    # Unless one number of each pair is positive, the strip writes what the nest reads.
    gaps: Sequence[tuple[Size, Size]]


def raise_products(loop: ir.Operation, aliases: Aliases) -> bool:
    body = Body(loop)
    # The trial is on the whole loop, whose bounds are as linear as a strip's.
    products = [each for each in find_products(body) if _plan(body, each, body.start, body.stop, aliases)]
    if any(not each.is_scalar or each.slopes[-1] for each in products):
        span = functools.reduce(ex.least, (_strip_length(body, each) for each in products))
        emit.strip_mine(loop, lambda: ScalarEmitter().scalar(ex.index(span)), lambda _: list(loop.results))
    first, stop = (ex.size_of(bound) for bound in list(loop.operands)[:2])
    plans = [*filter(None, (_plan(body, each, first, stop, aliases) for each in products))]
    for ahead in plans:
        with ahead.nest.location:
            with ir.InsertionPoint(loop):
                results, depth = _write_ahead(ahead)
            with ir.InsertionPoint(ahead.product.nest.ops[-1]):
                _read_results(body, ahead, results, depth)
    return bool(products)


def _strip_length(body: Body, product: Product) -> Size:
    most = _TRIANGLE_STRIP_ITERATIONS if product.slopes[-1] else _STRIP_ITERATIONS
    widest = 1 if product.is_scalar else _at_an_end(body, product, 0, body.start, body.stop, is_greatest=True)
    return ex.greatest(ex.least(most, ex.quotient(_MAX_STRIP_ELEMENTS, ex.greatest(widest, 1))), 1)


def _at_an_end(body: Body, product: Product, loop: int, first: Size, stop: Size, is_greatest: bool) -> Size:
    return body.at(stop - 1 if (product.slopes[loop] > 0) == is_greatest else first).size(product.extents[loop])


def _plan(body: Body, product: Product, first: Size, stop: Size, aliases: Aliases) -> _Ahead | None:
    rank = product.nest.rank
    extents = [_at_an_end(body, product, k, first, stop, is_greatest=k < rank - 1) for k in range(rank)]
    shift = ex.binding({k: ex.dim(k + 1) - (extents[k] if product.from_end[k] else 0) for k in range(rank)})
    factors = [body.at(first + ex.dim(0))(shift(factor)) for factor in (product.varying, product.shared)]
    original = product.nest.stores[0]
    value = ex.op("arith.mulf" if factors[0].is_float else "arith.muli", *factors)
    store = Store(original.memory, ex.dims(rank), value, original.combine)
    nest = Nest((stop - first, *extents), (store,), product.nest.location, frozenset([rank]))
    with contextlib.suppress(Unknown):
        open_gaps = gaps(body, (body.index, first, stop - 1), nest, aliases)
        # Where the loop keeps a part of the sum, it can also take all of it if a test at run time fails.
        if not open_gaps or product.slopes[-1]:
            return _Ahead(product, first, nest, open_gaps)
    return None


def _write_ahead(ahead: _Ahead) -> tuple[Memory, Size]:
    """Returns the results, and the depth that they cover."""
    nest, (store,) = ahead.nest, ahead.nest.stores
    count, *width, depth = nest.extents
    for pair in ahead.gaps:
        depth *= ex.least(ex.greatest(ex.greatest(*pair), 0), 1)
    depth = ex.size_of(ScalarEmitter().size(depth).value)
    nest = replace(nest, extents=(ex.greatest(count, 0), *width, depth))
    # Fusion inlines a factor that is only a load, and otherwise leaves the matmul plain.
    factors = [_stored(nest, factor) if width else factor for factor in store.value.args]
    results = Memory(None, store.memory.element, nest.extents[:-1], is_tensor=True)
    write_nest(replace(nest, stores=(replace(store, memory=results, value=ex.op(store.value.name, *factors)),)))
    return results, depth


def _stored(nest: Nest, factor: Expr) -> Expr:
    loops = [k for k in range(nest.rank) if factor.dims >> k & 1]
    value = ex.binding({old: ex.dim(new) for new, old in enumerate(loops)})(factor)
    return ex.load(computed([nest.extents[k] for k in loops], value), [*map(ex.dim, loops)])


def _read_results(body: Body, ahead: _Ahead, results: Memory, depth: Size) -> None:
    product, nest = ahead.product, ahead.product.nest
    (store,), row = nest.stores, ex.as_size(body.index) - ahead.first
    skipped = [ahead.nest.extents[1] - nest.extents[0] if product.from_end[0] else 0] * (not product.is_scalar)
    value = ex.load(results, [row, *(start + ex.dim(0) for start in skipped)])
    if product.slopes[-1]:
        rest = Memory(None, store.memory.element, store.memory.shape, is_tensor=True)
        later = nest.rewritten(
            ex.binding({nest.rank - 1: ex.dim(nest.rank - 1) + (0 if product.from_end[-1] else depth)})
        )
        extents = (*nest.extents[:-1], nest.extents[-1] - depth)
        write_nest(replace(later, extents=extents, stores=(replace(later.stores[0], memory=rest),)))
        value = ex.op("arith.addf" if value.is_float else "arith.addi", value, ex.load(rest, store.indices))
    extracts = [op for op in users(store.memory.value) if op.name == "tensor.extract" and product.is_scalar]
    if extracts:
        scalar: Val = ScalarEmitter().scalar(value)
        for op in extracts:
            op.result.replace_all_uses_with(scalar.value)
    if len(extracts) < len(users(store.memory.value)):
        write_nest(Nest(store.memory.shape or (), (Store(store.memory, ex.dims(1), value),), nest.location))
    ex.discard(*nest.ops, *extracts)
