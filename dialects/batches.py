"""Markers around ops that are written for one element of a batch. `--sw-vmap` makes them work on the whole batch.

`level` is the transform's nesting depth: 1 for the outermost `grad` or `vmap`.
"""

from .primitive import Effect, Param, primitive, require, same_extent
from .structure import Shape
from .types import ArrayType, BufferType, Extent

MARKERS = ("sw.begin_batch", "sw.share", "sw.unbatch", "sw.rebatch", "sw.end_batch")
BEGIN, SHARE, UNBATCH, REBATCH, END = MARKERS


@primitive(effect=Effect.WRITES, level=Param.INT, size=Param.INDEX)
def begin_batch(level: int, size: Extent) -> None:
    """The ops from here to the matching `sw.end_batch` in this block run for each of `size` elements."""
    require(not isinstance(size, int) or size >= 0, "'size' must not be negative")


@primitive("buffer", effect=Effect.WRITES, level=Param.INT, size=Param.INDEX)
def share(buffer: BufferType, level: int, size: Extent) -> None:
    """Gives the length of a buffer that was made outside the batch, and that every element may read."""


@primitive("batch", effect=Effect.READS, level=Param.INT)
def unbatch(batch: ArrayType, level: int) -> ArrayType:
    """The current element of the batch, which lies along the operand's first axis."""
    require(batch.rank, "needs a tensor")
    return ArrayType(batch.shape[1:], batch.dtype)


@primitive("element", effect=Effect.READS, level=Param.INT, shape=Param.SHAPE)
def rebatch(element: ArrayType, level: int, shape: Shape) -> ArrayType:
    """Stacks the value of every element along a new first axis. No other per-element value may outlive the batch."""
    fits = len(shape) == element.rank + 1 and all(map(same_extent, shape[1:], element.shape))
    require(fits, "the result must have the operand's shape after its first axis")
    return ArrayType(shape, element.dtype)


@primitive(effect=Effect.WRITES, level=Param.INT)
def end_batch(level: int) -> None:
    """Closes the `sw.begin_batch` of the same level."""
