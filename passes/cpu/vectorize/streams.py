"""Keeps the memory bus busy: by prefetching while a tile computes, and by reading several rows at once."""

from collections.abc import Sequence
from dataclasses import replace

from ...analysis.polynomial import Size, product
from ...nests import cost
from ...nests import expr as ex
from ...nests.expr import Expr
from ...nests.nest import Nest, dense_strides, linear_strides
from ...target import Target
from ...walk import producer

# A shorter body is bound by its own loads and stores.
_MIN_HOST_OPS = 12
_MAX_STREAMS = 4
_MIN_STREAMED_ROW_BITS = 4096
_MAX_OPS_PER_STREAM = 8


def with_prefetches(nests: Sequence[Nest]) -> list[Nest]:
    """The flattened nests of a block, in order, with prefetches added to one of them.

    The nests of a tile take turns: one waits for the rows to arrive from memory, and the next computes on them while
    the bus is idle. So the nest with the most arithmetic prefetches the rows that the others are first to touch.
    """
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
    if strides is None or not _moves_with_the_task(nest, access):
        return False
    return all(a == b or n == 1 for a, b, n in zip(strides, dense_strides(nest.extents), nest.extents, strict=True))


def with_rows_apart(nest: Nest, target: Target) -> Nest:
    """A reduction of each row of a large matrix, changed to read several rows at once that lie far apart.

    The CPU prefetches along each of them, and one stream alone does not keep the bus busy. The last rows may repeat.
    """
    if nest.rank < 2 or nest.reduced != {nest.rank - 1} or not all(store.combine for store in nest.stores):
        return nest
    row, (rows, length) = nest.rank - 2, nest.extents[-2:]
    streams = [load for load in nest.loads if load.dims >> row == 3]
    count, written = _MAX_STREAMS // max(1, len(streams), len(nest.stores)), {x.payload.root for x in nest.places}
    if not streams or count < 2 or any(load.payload.root in written for load in nest.loads):
        return nest
    is_long = cost.typical(length) * ex.bit_width(streams[0].type) >= _MIN_STREAMED_ROW_BITS
    is_light = cost.arithmetic(node for node in nest.nodes if node.dims) <= _MAX_OPS_PER_STREAM * len(streams)
    if not (
        is_long and is_light and cost.typical(rows) >= 2 * count and all(is_cold(nest, x, target) for x in streams)
    ):
        return nest
    # Widening takes so long that the bus would idle, so the next task's rows are prefetched meanwhile.
    narrow = [load for load in streams if ex.bit_width(load.type) < 32 and _is_stream(nest, load)]
    following = tuple(ex.load(load.payload, [load.sizes[0] + product(nest.extents)]) for load in narrow)
    first, *others = nest.stores
    originals = replace(first, prefetched=first.prefetched + following), *others
    gap = ex.ceil_quotient(rows, count)
    numbers = [ex.dim(row) + k * gap for k in range(count)]
    numbers = numbers if gap * count == rows else [numbers[0], *(ex.least(n, rows - 1) for n in numbers[1:])]
    stores = tuple(store.rewritten(ex.binding({row: number})) for number in numbers for store in originals)
    return replace(nest, extents=(*nest.extents[:row], gap, length), stores=stores)


def is_cold(nest: Nest, access: Expr, target: Target) -> bool:
    """Whether the access will miss the cache: its array is too large, or each task has its own part."""
    size = cost.points(nest, access.dims) * ex.bit_width(access.type) // 8
    return _moves_with_the_task(nest, access) or size > target.l2_bytes // 2


def _moves_with_the_task(nest: Nest, access: Expr) -> bool:
    return not isinstance(ex.binding(dict.fromkeys(range(nest.rank), 0)).size(access.sizes[0]), int)
