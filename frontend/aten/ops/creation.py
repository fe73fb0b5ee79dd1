"""Operators that create tensors: constants, ranges, concatenation, repetition and triangles."""

from collections.abc import Sequence
from typing import Any

from ....dialects.types import INT64
from ....passes.analysis.polynomial import Size
from ...numpy_ops.rearrange.concatenate import write_block
from ...numpy_ops.reduce.common import positions
from ...tracing import Array
from ...tracing.value import Shape, Value, select, with_size
from ..dtypes import FLOAT64, as_stored, from_stored, stored_as
from .operands import as_value, fitted
from .table import Call, moves

_UNDEFINED = "empty empty_like empty_strided empty_permuted new_empty new_empty_strided"
moves(f"zeros zeros_like new_zeros zero {_UNDEFINED}")(lambda call, *_: as_value(0, call.dtype))
moves("ones ones_like new_ones")(lambda call, *_: as_value(1, call.dtype))
moves("full full_like new_full fill scalar_tensor")(lambda call, *args: as_value(args[-1], call.dtype))
moves("eye")(lambda call, *_: positions(call.shape, 0).eq(positions(call.shape, 1)))


@moves("arange")
def _arange(call: Call, *bounds: Any, step: Any = 1) -> Value:
    start, step = bounds[0] if len(bounds) > 1 else 0, bounds[2] if len(bounds) > 2 else step
    dtype = INT64 if call.dtype.kind in "iu" else FLOAT64
    return Value.iota(call.shape[0]).cast(dtype) * as_value(step, dtype) + as_value(start, dtype)


@moves("cat prims::cat")
def _cat(call: Call, parts: Sequence[Value], dim: int = 0) -> Value:
    # ATen accepts a tensor of shape (0,) among operands of any rank.
    parts = [part.cast(call.dtype) for part in parts if 0 not in part.shape]
    if len(parts) < 2:
        return parts[0] if parts else as_value(0, call.dtype)
    return concatenated(parts, call.shape, dim % len(call.shape))


def concatenated(parts: Sequence[Value], shape: Shape, axis: int) -> Value:
    result = Array.empty(shape, stored_as(parts[0].dtype))
    start: Size = 0
    for part in parts:
        block = fitted(as_stored(part), with_size(shape, axis, part.shape[axis]))
        write_block(result, block, with_size([0] * part.ndim, axis, start))
        start = start + part.shape[axis]
    return from_stored(result.read_value(), parts[0].dtype)


@moves("stack")
def _stack(call: Call, parts: Sequence[Value], dim: int = 0) -> Value:
    shape = with_size(call.shape, dim % len(call.shape), 1)
    return _cat(call, [part.reshape(shape) for part in parts], dim)


@moves("repeat")
def _repeat(call: Call, x: Value, repeats: Sequence[Size]) -> Value:
    x = x.reshape([1] * (len(repeats) - x.ndim) + list(x.shape))
    paired = [size for pair in zip(repeats, x.shape, strict=True) for size in pair]
    return x.broadcast_to(paired, range(1, len(paired), 2)).reshape(call.shape)


def _above_diagonal(x: Value, diagonal: Size) -> Value:
    return positions(x.shape, x.ndim - 1) - positions(x.shape, x.ndim - 2) - Value.of_size(diagonal)


moves("triu")(lambda call, x, diagonal=0: select(_above_diagonal(x, diagonal) >= 0, x, as_value(0, x.dtype)))
moves("tril")(lambda call, x, diagonal=0: select(_above_diagonal(x, diagonal) <= 0, x, as_value(0, x.dtype)))
