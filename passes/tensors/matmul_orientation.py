"""Which way round a matrix product runs, and along which loop threads share it.

One operand is loaded as vectors, and must be packed for that. The other is broadcast an element at a time from where it
lies. So a linear layer on few rows is computed transposed: its weights then stream past once, untouched.
"""

import math

from ..analysis.polynomial import terms
from ..nests import cost
from ..nests.cost import Contraction
from ..nests.expr import Expr
from ..nests.matmul_tiles import is_a_few_dots, panel_width
from ..nests.nest import Nest, position, stride_along

_VECTOR_BITS = 512
# In cycles for each element.
_COPY, _TRANSPOSE, _STRIDED_BROADCAST = 0.2, 1.5, 0.3
# Transposing costs little if a symbolic size turns out large, and not transposing much if it turns out small.
_CAUTIOUS_SIZE, _CAUTIOUS_ROWS = 128, 96
_FEW_ROWS, _CACHED_ELEMENTS, _ENOUGH_TASKS = 24, 128 * 1024, 8
_SMALL_RESULT, _LONG_DEPTH = 64 * 64, 4096


def is_better_transposed(nest: Nest, product: Contraction) -> bool:
    if panel_width(product) or is_a_few_dots(nest, product):
        return False
    row, column, depth, left, right, _ = product
    sizes = [n if isinstance(n, int) else min(cost.typical(n), _CAUTIOUS_SIZE) for n in nest.extents]
    lanes = _VECTOR_BITS // product.bits

    def elements(access: Expr) -> int:
        return math.prod(size for k, size in enumerate(sizes) if access.dims >> k & 1)

    def cycles(vectors: Expr, along: int, broadcast: Expr) -> float:
        multiplies = math.prod(size for k, size in enumerate(sizes) if k != along) * math.ceil(sizes[along] / lanes)
        packing = elements(vectors) * (_COPY if stride_along(position(vectors), along) == 1 else _TRANSPOSE)
        streaming = elements(broadcast) * (stride_along(position(broadcast), depth) != 1) * _STRIDED_BROADCAST
        return multiplies / 2 + packing + streaming

    return cycles(left, row, right) + elements(nest.places[0]) * _TRANSPOSE < cycles(right, column, left)


def loop_order(nest: Nest, product: Contraction) -> list[int]:
    """The first loop is the one that tiling will cut. Each tile reads all of the operand that lacks it."""
    row, column, depth = product[:3]
    rows, columns, steps = (cost.typical(nest.extents[k]) for k in (row, column, depth))
    batch = [k for k in range(nest.rank) if k not in (row, column, depth)]
    if not batch and rows * columns <= _SMALL_RESULT and steps >= _LONG_DEPTH:
        return [depth, row, column]
    if width := panel_width(product):
        if not isinstance(count := nest.extents[row], int):
            # Columns keep the threads busy however few the rows turn out to be.
            rows = max(sum(terms(count).values()), _CAUTIOUS_ROWS)
        by_rows, panels = (min(tasks, _ENOUGH_TASKS) for tasks in (rows // _FEW_ROWS, columns // width))
        by_columns = panels > by_rows or (panels == by_rows and rows <= 2 * columns)
    else:
        by_columns = rows < min(_FEW_ROWS, columns) or (2 * rows <= columns and columns * steps > _CACHED_ELEMENTS)
    return [*batch, *((column, row) if by_columns else (row, column)), depth]
