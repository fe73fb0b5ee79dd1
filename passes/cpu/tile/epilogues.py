"""Rewrites a nest that reads a matmul's result in terms of the matmul's loops, so that the two can share tiles.

The matmul may be tiled by columns, or have a single loop over rows that the nest indexes as batch, height and width.
"""

from dataclasses import replace

from ...analysis.polynomial import Size, dot, product
from ...nests import cost
from ...nests import expr as ex
from ...nests.nest import Nest, dense_strides


def in_loops_of(producer: Nest, nest: Nest) -> Nest | None:
    """`nest` over the loops of `producer`. None unless it is elementwise and reads each result of the matmul once."""
    found = cost.find_contraction(producer)
    if found is None or nest.reduced or nest.ordered:
        return None
    result, kept = producer.places[0], producer.parallel
    loads = [load for load in nest.loads if load.payload is result.payload]
    if len(loads) != 1 or kept != list(range(len(kept))):
        return None
    indices: dict[int, Size] = {}
    for stored, read in zip(result.sizes, loads[0].sizes, strict=True):
        loop, walking = ex.dim_number(stored), [k for k in range(nest.rank) if ex.dims_of(read) >> k & 1]
        extents = [nest.extents[k] for k in walking]
        is_dense = read == dot(list(map(ex.dim, walking)), dense_strides(extents))
        if loop is None or not is_dense or product(extents) != producer.extents[loop] or indices.keys() & walking:
            return None
        # Vectors run along the columns, and must not be cut by a quotient.
        if loop == found.column and len(walking) > 1:
            return None
        slower: Size = 0
        for k, stride in zip(walking, dense_strides(extents), strict=True):
            whole = ex.quotient(ex.dim(loop), stride)
            indices[k], slower = whole - slower * nest.extents[k], whole
    if len(indices) != nest.rank:
        return None
    return replace(nest.rewritten(ex.binding(indices)), extents=producer.extents[: len(kept)])
