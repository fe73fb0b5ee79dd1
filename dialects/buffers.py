"""Primitives with effects, which run in program order: buffers and run-time checks.

A view of a buffer is index arithmetic: element `(i, j, ...)` lies at `offset + i * strides[0] + j * strides[1] ...`,
counted in elements.
"""

import numpy as np

from .primitive import Effect, Param, common_shape, primitive, require, require_kind, require_same_dtype
from .structure import COMBINERS, Shape
from .types import BOOL, INT64, ArrayType, BufferType, Extent


@primitive(effect=Effect.ALLOCATES, dtype=Param.DTYPE, size=Param.INDEX)
def alloc(dtype: np.dtype, size: Extent) -> BufferType:
    """A new buffer of `size` undefined elements. It lives for as long as anything refers to it."""
    require(not isinstance(size, int) or size >= 0, "'size' must not be negative")
    return BufferType(dtype)


@primitive("buffer", effect=Effect.READS, shape=Param.SHAPE, offset=Param.INDEX, strides=Param.INDICES)
def read(buffer: BufferType, shape: Shape, offset: Extent, strides: Shape) -> ArrayType:
    """The current contents of a view of the buffer. Later writes do not change the result."""
    require(len(strides) == len(shape), "needs one stride for each axis")
    return ArrayType(shape, buffer.dtype)


@primitive("buffer", "value", effect=Effect.WRITES, offset=Param.INDEX, strides=Param.INDICES)
def write(buffer: BufferType, value: ArrayType, offset: Extent, strides: Shape) -> None:
    """Stores a value into a view of the buffer, whose elements must be distinct."""
    require_same_dtype(buffer, value)
    require(len(strides) == value.rank, "needs one stride for each axis")


@primitive("buffer", "value", "positions", effect=Effect.WRITES, kind=("set", *COMBINERS))
def scatter(buffer: BufferType, value: ArrayType, positions: ArrayType, kind: str) -> None:
    """Stores or combines each element at its position in the buffer, one after another in row-major order."""
    require_same_dtype(buffer, value)
    require(positions.dtype == INT64, "positions must have i64 elements")
    common_shape(value, positions)
    if kind != "set":
        require_kind(value, COMBINERS[kind])


@primitive("condition", variadic="details", effect=Effect.STOPS, site=Param.INT)
def check(condition: ArrayType, *details: ArrayType, site: int) -> None:
    """Unless the condition holds, ends the call and reports `site` with up to four `i64` details."""
    require(condition == ArrayType((), BOOL), "the condition must be an i1 scalar")
    require(len(details) <= 4 and all(d == ArrayType((), INT64) for d in details), "takes up to four i64 details")
    require(0 <= site < 2**30, "'site' must be an index")
