"""Functions that are compositions of products and solves: powers and chains of matrices, and polynomial fits."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ....passes.analysis.polynomial import Size
from ...tracing import Array, Unsupported, checks, sizes
from ...tracing.value import Value, apply
from ..argument_types import ArrayLike, DTypeLike, Flag, IntLike
from ..axes import as_shape
from ..conversion import as_array
from ..table import call, implements
from ..ufunc.kernels import power_by_squaring
from . import elimination
from .perturbation import Matrices, identity
from .problems import is_compiled, require_square
from .working_matrix import DOUBLE, MAX_SMALL_ROWS

# How far from NumPy's cutoff for small singular values a fit must be, for both to treat it as of full rank.
_RANK_MARGIN = 100


@implements(np.linalg.matrix_power)
def _matrix_power(a: ArrayLike, n: IntLike) -> Array:
    matrix, count = as_array(a), operator.index(n)
    if matrix.ndim < 2:
        raise Unsupported("matrix_power needs a matrix")
    require_square(matrix)
    if not count:
        made = call(np.empty_like, (matrix,), {})
        made[...] = identity(matrix)
        return as_array(made)
    return power_by_squaring(matrix if count > 0 else call(np.linalg.inv, (matrix,), {}), abs(count), operator.matmul)


@implements(np.linalg.multi_dot)
def _multi_dot(arrays: Sequence[ArrayLike]) -> Array:
    factors = [*map(as_array, arrays)]
    if len(factors) == 2:
        return as_array(call(np.dot, factors, {}))
    ranks = [factor.ndim for factor in factors]
    if len(ranks) < 2 or {*ranks[1:-1]} != {2} or not {ranks[0], ranks[-1]} <= {1, 2}:
        raise Unsupported("multi_dot needs matrices, with perhaps a vector at either end")
    widths = [1 if ranks[0] == 1 else factors[0].extents[0], *(factor.extents[0] for factor in factors[1:])]
    edges = [*map(sizes.estimate, [*widths, 1 if ranks[-1] == 1 else factors[-1].extents[1]])]

    @functools.cache
    def cheapest(first: int, stop: int) -> tuple[int, int]:
        """The multiplications that the product of `factors[first:stop]` takes, and where to split it."""
        splits = range(first + 1, stop)
        costs = (cheapest(first, k)[0] + cheapest(k, stop)[0] + edges[first] * edges[k] * edges[stop] for k in splits)
        return min(zip(costs, splits, strict=True), default=(0, first))

    def multiplied(first: int, stop: int) -> Array:
        split = cheapest(first, stop)[1]
        return factors[first] if stop == first + 1 else multiplied(first, split) @ multiplied(split, stop)

    return multiplied(0, len(factors))


@implements(np.linalg.outer)
def _outer(x1: ArrayLike, x2: ArrayLike, /) -> Any:
    if as_array(x1).ndim != 1 or as_array(x2).ndim != 1:
        raise ValueError("Input arrays must be one-dimensional")
    return call(np.outer, (x1, x2), {})


@implements(np.linalg.trace)
def _trace(x: ArrayLike, /, *, offset: IntLike = 0, dtype: DTypeLike | None = None) -> Any:
    return call(np.trace, (x, offset, -2, -1, dtype), {})


@implements(np.linalg.cross)
def _cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: IntLike = -1) -> Any:
    for operand in (x1, x2):
        checks.require_equal(as_array(operand).extents[operator.index(axis)], 3)
    return call(np.cross, (x1, x2), {"axis": axis})


@implements(np.linalg.tensorsolve)
def _tensorsolve(a: ArrayLike, b: ArrayLike) -> Any:
    tensor, right = as_array(a), as_array(b)
    shape = tensor.shape[right.ndim :]
    if not shape:
        raise Unsupported("tensorsolve needs more axes on the left")
    return call(np.linalg.solve, (tensor.reshape(math.prod(shape), math.prod(shape)), right.ravel()), {}).reshape(shape)


@implements(np.linalg.tensorinv)
def _tensorinv(a: ArrayLike, ind: IntLike = 2) -> Any:
    tensor, split = as_array(a), operator.index(ind)
    if split < 1:
        raise ValueError("Invalid ind argument.")
    inverse = call(np.linalg.inv, (tensor.reshape(math.prod(tensor.shape[split:]), -1),), {})
    return inverse.reshape(tensor.shape[split:] + tensor.shape[:split])


@implements(np.vander)
def _vander(x: ArrayLike, N: IntLike | None = None, increasing: Flag = False) -> Array:
    points: Matrices = as_array(x)
    if points.ndim != 1:
        raise ValueError("x must be a one-dimensional array or sequence.")
    shape: list[Size] = [*points.extents, *(points.extents if N is None else as_shape(N))]
    is_first = Array.of(Value.iota(shape[1]).eq(0))
    factors = np.where(is_first, 1, points[:, None].astype(np.promote_types(points.dtype, int)))
    powers: Matrices = np.cumprod(factors, 1)
    return Array.of((powers if increasing else powers[:, ::-1]).read_value())


@implements(np.polyfit)
def _polyfit(x: ArrayLike, y: ArrayLike, deg: IntLike, *, w: ArrayLike | None = None) -> Array:
    """By the modified Gram-Schmidt process on the columns and `y` together, which is as stable as Householder's."""
    given, count = [as_array(each) for each in (x, y, w) if each is not None], operator.index(deg) + 1
    is_plain = all(each.ndim == 1 and (each.dtype == DOUBLE or each.dtype.kind in "iu") for each in given)
    triangle = Array.of(Value.constant(0.0).broadcast_to([max(count, 0), max(count, 0) + 1]))
    if not (is_plain and 0 < count <= MAX_SMALL_ROWS and is_compiled(triangle[:, :count])):
        raise Unsupported(f"polyfit is compiled for vectors of float64, up to degree {MAX_SMALL_ROWS - 1}")
    for each in given[1:]:
        checks.require_equal(each.extents[0], given[0].extents[0], lambda: TypeError("expected equal lengths"))
    points, values, *weights = (each.broadcast_to(given[0].extents).read_value().cast(DOUBLE) for each in given)
    columns = [weights[0] if weights else points.full(1)]
    for _ in range(count - 1):
        columns.insert(0, columns[0] * points)
    lengths = [apply("sqrt", (column * column).reduce("add", [0])) for column in columns]
    columns.append(values * weights[0] if weights else values)
    for k in range(count):
        dots = [(columns[k] * column).reduce("add", [0]) for column in columns[k:]]
        for j, overlap in enumerate(dots, k):
            scale = apply("sqrt", dots[0]) * lengths[j] if j < count else apply("sqrt", dots[0])
            triangle.element_view([k, j]).write_value(overlap / scale)
        columns[k + 1 :] = [
            rest - columns[k] * (dot / dots[0]) for rest, dot in zip(columns[k + 1 :], dots[1:], strict=True)
        ]
    square = triangle[:, :count]
    sides = np.concatenate([triangle[:, count:], identity(square)], 1)
    solved = Array.of(elimination.solve_triangular(square, as_array(sides), is_lower=False))
    # The columns have length 1, so the inverse alone bounds the condition number.
    cutoff = Value.of_size(points.shape[0] + count).cast(DOUBLE) * (np.finfo(DOUBLE).eps * count * _RANK_MARGIN)
    checks.require(abs(solved[:, 1:]).sum().read_value() * cutoff < 1, "a polynomial fit is poorly conditioned")
    return as_array(solved[:, 0] / as_array([*map(Array.result, lengths)]))
