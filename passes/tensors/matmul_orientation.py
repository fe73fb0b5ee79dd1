"""Chooses whether a matmul is computed transposed, and which of its loops is split among threads.

One operand is loaded as vectors, and must be packed for that. The other is broadcast an element at a time, without a
copy. So a linear layer on few rows is computed transposed: its weights are then read once, and never packed.
"""

import math

from ..analysis.polynomial import terms
from ..nests import cost
from ..nests.cost import Contraction
from ..nests.expr import Expr
from ..nests.matmul_tiles import panel_width, runs_as_dot_products
from ..nests.nest import Nest, position, stride_along

_VECTOR_BITS = 512
_COPY_CYCLES_PER_ELEMENT = 0.2
_TRANSPOSE_CYCLES_PER_ELEMENT = 1.5
_STRIDED_BROADCAST_CYCLES_PER_ELEMENT = 0.3
# Symbolic sizes are assumed small: transposing costs little if they are large, and saves much if they are small.
_ASSUMED_SYMBOLIC_SIZE = 128
_ASSUMED_SYMBOLIC_ROWS = 96
_MIN_ROWS_PER_TASK = 24
# A larger right operand is assumed not to stay in the cache.
_MAX_CACHED_ELEMENTS = 128 * 1024
_ENOUGH_TASKS = 8
# A matmul with a result this small and a depth this long is split along its depth.
_SMALL_RESULT_ELEMENTS = 64 * 64
_LONG_DEPTH_STEPS = 4096


def is_better_transposed(nest: Nest, matmul: Contraction) -> bool:
    if panel_width(matmul) or runs_as_dot_products(nest, matmul):
        return False
    row, column, depth, left, right, _ = matmul
    sizes = [n if isinstance(n, int) else min(cost.typical(n), _ASSUMED_SYMBOLIC_SIZE) for n in nest.extents]
    lanes = _VECTOR_BITS // matmul.bits

    def elements(access: Expr) -> int:
        return math.prod(size for k, size in enumerate(sizes) if access.dims >> k & 1)

    def cycles(vectors: Expr, along: int, broadcast: Expr) -> float:
        multiplies = math.prod(size for k, size in enumerate(sizes) if k != along) * math.ceil(sizes[along] / lanes)
        packing = elements(vectors) * (
            _COPY_CYCLES_PER_ELEMENT if stride_along(position(vectors), along) == 1 else _TRANSPOSE_CYCLES_PER_ELEMENT
        )
        streaming = (
            elements(broadcast)
            * (stride_along(position(broadcast), depth) != 1)
            * _STRIDED_BROADCAST_CYCLES_PER_ELEMENT
        )
        return multiplies / 2 + packing + streaming

    return cycles(left, row, right) + elements(nest.places[0]) * _TRANSPOSE_CYCLES_PER_ELEMENT < cycles(
        right, column, left
    )


def loop_order(nest: Nest, matmul: Contraction) -> list[int]:
    """The loop order for a matmul. Tiling splits the first loop; each tile reads all of an operand that lacks it."""
    row, column, depth = matmul[:3]
    rows, columns, steps = (cost.typical(nest.extents[k]) for k in (row, column, depth))
    batch = [k for k in range(nest.rank) if k not in (row, column, depth)]
    if not batch and rows * columns <= _SMALL_RESULT_ELEMENTS and steps >= _LONG_DEPTH_STEPS:
        return [depth, row, column]
    if width := panel_width(matmul):
        if not isinstance(count := nest.extents[row], int):
            # Splitting by columns keeps the threads busy however few rows there are at run time.
            rows = max(sum(terms(count).values()), _ASSUMED_SYMBOLIC_ROWS)
        by_rows, panels = (min(tasks, _ENOUGH_TASKS) for tasks in (rows // _MIN_ROWS_PER_TASK, columns // width))
        by_columns = panels > by_rows or (panels == by_rows and rows <= 2 * columns)
    else:
        by_columns = rows < min(_MIN_ROWS_PER_TASK, columns) or (
            2 * rows <= columns and columns * steps > _MAX_CACHED_ELEMENTS
        )
    return [*batch, *((column, row) if by_columns else (row, column)), depth]
