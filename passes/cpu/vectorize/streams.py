"""Overlaps a tile's memory traffic with its arithmetic.

The nests of a tile take turns: one waits for the rows to arrive from memory, and the next computes on them while the
bus is idle. So the nest with the most arithmetic prefetches the rows that the others are first to touch.
"""

from collections.abc import Sequence
from dataclasses import replace

from ...analysis.polynomial import Size, product
from ...nests import cost
from ...nests import expr as ex
from ...nests.expr import Expr
from ...nests.nest import Nest, dense_strides, linear_strides
from ...walk import producer

# A shorter body is bound by its own loads and stores.
_MIN_HOST_OPS = 12
_MAX_STREAMS = 4


def with_prefetches(nests: Sequence[Nest]) -> list[Nest]:
    """The flattened nests of a block, in order, with prefetches added to one of them."""
    if len(nests) < 2 or any(nest.ordered or cost.find_contraction(nest) for nest in nests):
        return list(nests)
    host = max(nests, key=lambda nest: cost.work_per_point(nest) * cost.points(nest))
    if cost.arithmetic(node for node in host.nodes if node.dims) < _MIN_HOST_OPS:
        return list(nests)
    touched: set[Expr] = set()
    wanted: list[Expr] = []
    # What an earlier nest reads is wanted for the next tile, whose rows follow these.
    ahead: Size = product(host.extents)
    for nest in nests:
        ahead = 0 if nest is host else ahead
        new = [access for access in dict.fromkeys(nest.accesses) if access not in touched]
        touched.update(new)
        if nest is not host and nest.extents == host.extents:
            streams = [access for access in new if _is_known_before(host, access) and _is_stream(nest, access)]
            wanted += [ex.load(access.payload, [access.sizes[0] + ahead]) for access in streams]
    first, *others = host.stores
    stores = (replace(first, prefetched=tuple(wanted[:_MAX_STREAMS])), *others)
    return [replace(nest, stores=stores) if nest is host else nest for nest in nests]


def _is_known_before(nest: Nest, access: Expr) -> bool:
    """Whether the access's address can be computed where `nest` is."""
    if any(atom.name not in ("dim", "outer") for atom in access.children):
        return False
    op, values = nest.ops[-1], [atom.payload for atom in access.children if atom.name == "outer"]
    sources = filter(None, map(producer, [access.payload.value, *values]))
    return all(source.block != op.block or source.is_before_in_block(op) for source in sources)


def _is_stream(nest: Nest, access: Expr) -> bool:
    """Whether the access runs through consecutive elements, which differ from tile to tile as scratch does not."""
    strides = linear_strides(access.sizes[0], nest.rank)
    start = ex.binding(dict.fromkeys(range(nest.rank), 0)).size(access.sizes[0])
    if strides is None or isinstance(start, int):
        return False
    return all(a == b or n == 1 for a, b, n in zip(strides, dense_strides(nest.extents), nest.extents, strict=True))
