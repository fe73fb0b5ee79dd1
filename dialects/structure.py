"""Pure primitives that make, rearrange and combine the elements of tensors."""

import math

import numpy as np

from .elementwise import ANY, BITS, NUMBERS
from .primitive import Param, common_shape, primitive, require, require_kind, require_same_dtype, same_extent
from .types import INT64, ArrayType, Extent

Shape = tuple[Extent, ...]

# The primitives that may combine many elements into one, with the element kinds that each takes.
COMBINERS = {"add": NUMBERS, "mul": NUMBERS, "max": NUMBERS, "min": NUMBERS, "and": BITS, "or": BITS, "xor": BITS}


def _require_axes(axes: tuple[int, ...], rank: int, name: str) -> None:
    ascending = list(axes) == sorted(set(axes))
    require(ascending and all(0 <= axis < rank for axis in axes), f"'{name}' must be ascending axes below {rank}")


@primitive(value=Param.LITERAL)
def constant(value: np.ndarray) -> ArrayType:
    """A constant scalar or tensor."""
    return ArrayType(value.shape, value.dtype)


@primitive(shape=Param.SHAPE)
def iota(shape: Shape) -> ArrayType:
    """0, 1, 2 and so on, along one axis."""
    require(len(shape) == 1, "the result must have rank 1")
    return ArrayType(shape, INT64)


@primitive("x", shape=Param.SHAPE, axes=Param.INTS)
def broadcast(x: ArrayType, shape: Shape, axes: tuple[int, ...]) -> ArrayType:
    """Repeats x. Its axis i becomes axis `axes[i]` of the result, and has that size or the static size 1."""
    require(len(axes) == x.rank, "'axes' needs one entry for each axis of the operand")
    _require_axes(axes, len(shape), "axes")
    for size, axis in zip(x.shape, axes, strict=True):
        require(size == 1 or same_extent(size, shape[axis]), f"cannot broadcast size {size} to {shape[axis]}")
    return ArrayType(shape, x.dtype)


@primitive("x", shape=Param.SHAPE)
def reshape(x: ArrayType, shape: Shape) -> ArrayType:
    """The same elements, in row-major order, in another shape."""
    if all(isinstance(size, int) for size in x.shape + shape):
        require(math.prod(x.shape) == math.prod(shape), "must keep the number of elements")
    return ArrayType(shape, x.dtype)


@primitive("x", permutation=Param.INTS)
def transpose(x: ArrayType, permutation: tuple[int, ...]) -> ArrayType:
    """Axis i of the result is axis `permutation[i]` of x."""
    require(sorted(permutation) == list(range(x.rank)), f"'permutation' must order all {x.rank} axes")
    return ArrayType(tuple(x.shape[axis] for axis in permutation), x.dtype)


@primitive("x", shape=Param.SHAPE, starts=Param.INDICES, steps=Param.INDICES)
def slice_(x: ArrayType, shape: Shape, starts: Shape, steps: Shape) -> ArrayType:
    """Element i along each axis is element `start + i * step` of x, which must exist."""
    require(len(shape) == len(starts) == len(steps) == x.rank, "needs a size, a start and a step for each axis")
    for axis, bounds in enumerate(zip(x.shape, shape, starts, steps, strict=True)):
        limit, size, start, step = bounds
        if all(isinstance(n, int) for n in bounds) and size:
            require(0 <= start < limit and 0 <= start + (size - 1) * step < limit, f"runs out of axis {axis}")
    return ArrayType(shape, x.dtype)


@primitive("x", variadic="indices")
def gather(x: ArrayType, *indices: ArrayType) -> ArrayType:
    """`result[p] = x[indices[0][p], indices[1][p], ...]`. The indices must be in range: see `sw.check`."""
    require(x.rank and len(indices) == x.rank, "needs a tensor, and one index operand for each of its axes")
    require(indices[0].dtype == INT64, "indices must have i64 elements")
    return ArrayType(indices[0].shape, x.dtype)


@primitive("x", kind=tuple(COMBINERS), axes=Param.INTS)
def reduce(x: ArrayType, kind: str, axes: tuple[int, ...]) -> ArrayType:
    """Combines the elements along `axes`, in any order. An empty reduction gives the identity of `kind`."""
    require_kind(x, COMBINERS[kind])
    _require_axes(axes, x.rank, "axes")
    return ArrayType(tuple(size for axis, size in enumerate(x.shape) if axis not in axes), x.dtype)


@primitive("x", kind=tuple(COMBINERS), axis=Param.INT)
def scan(x: ArrayType, kind: str, axis: int) -> ArrayType:
    """The inclusive scan along `axis`, from first to last: a cumulative sum if `kind` is `add`."""
    require_kind(x, COMBINERS[kind])
    _require_axes((axis,), x.rank, "axis")
    return x


@primitive("a", "b")
def matmul(a: ArrayType, b: ArrayType) -> ArrayType:
    """Matrix multiplication over the last two axes. Earlier axes are batch axes, with equal sizes in a and b."""
    require_same_dtype(a, b)
    require_kind(a, NUMBERS)
    require(a.rank == b.rank >= 2, "operands must have one rank, of at least 2")
    require(same_extent(a.shape[-1], b.shape[-2]), f"cannot contract size {a.shape[-1]} with size {b.shape[-2]}")
    batch = common_shape(ArrayType(a.shape[:-2], a.dtype), ArrayType(b.shape[:-2], b.dtype))
    return ArrayType((*batch, a.shape[-2], b.shape[-1]), a.dtype)


@primitive("x")
def sort(x: ArrayType) -> ArrayType:
    """Sorts along the last axis, with NaN last."""
    require_kind(x, ANY)
    require(x.rank, "needs a tensor")
    return x


@primitive("x")
def argsort(x: ArrayType) -> ArrayType:
    """The indices that sort the last axis. Equal elements keep their order."""
    require_kind(x, ANY)
    require(x.rank, "needs a tensor")
    return ArrayType(x.shape, INT64)


def _require_ranks(x: ArrayType, ranks: ArrayType) -> None:
    require_kind(x, ANY)
    require(x.rank, "needs a tensor")
    require(ranks.dtype == INT64 and ranks.rank == x.rank, "'ranks' must have i64 elements, and as many axes as x")
    common_shape(ArrayType(x.shape[:-1], INT64), ArrayType(ranks.shape[:-1], INT64))


@primitive("x", "ranks")
def partition(x: ArrayType, ranks: ArrayType) -> ArrayType:
    """Agrees with `sw.sort` at the positions that `ranks` lists for each row. Between them, the order is arbitrary."""
    _require_ranks(x, ranks)
    return x


@primitive("x", "ranks")
def argpartition(x: ArrayType, ranks: ArrayType) -> ArrayType:
    """Agrees with `sw.argsort` at the positions that `ranks` lists for each row. Between them, any order is valid."""
    _require_ranks(x, ranks)
    return ArrayType(x.shape, INT64)


@primitive("mask", shape=Param.SHAPE)
def nonzero(mask: ArrayType, shape: Shape) -> ArrayType:
    """The ascending positions at which a vector is true. The result's size must equal their count."""
    require_kind(mask, "b")
    require(mask.rank == len(shape) == 1, "the mask and the result must have rank 1")
    return ArrayType(shape, INT64)
