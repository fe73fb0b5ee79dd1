"""What the rules share: ATen's conventions for scalars and axes, and views along one axis."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from ....dialects.types import BOOL, INT64
from ....passes.analysis.polynomial import Poly, Size, product
from ....runtime.cuda.abi import CPU
from ...numpy_ops.index.bounds import checked_indices
from ...tracing import Array, Unsupported
from ...tracing.recorder import current
from ...tracing.value import Value
from ..dtypes import FLOAT32, as_stored, from_stored, is_narrow_float


def leave_to_aten_if(is_faster: bool) -> None:
    """Prefers ATen's kernel where it `is_faster`, unless a fallback would be an error."""
    if is_faster and not current().options.fullgraph and current().options.backend in (None, CPU):
        raise Unsupported("ATen's kernel is faster at this size")


def limits_of(dtype: np.dtype) -> tuple[float, float]:
    """The range of numbers that ATen converts to `dtype`. It lets a negative number wrap into an unsigned type."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min or -np.iinfo(dtype).max, np.iinfo(dtype).max
    limits = torch.finfo(getattr(torch, dtype.name))
    return limits.min, limits.max


def as_value(x: Any, dtype: np.dtype) -> Value:
    """Convert a tensor or a (possibly symbolic) number to `dtype`.

    A number that does not fit causes a fallback, so that ATen raises its own error.
    """
    if isinstance(x, int | float) and dtype != BOOL:
        low, high = limits_of(dtype)
        if not low <= x <= high and (dtype.kind in "iu" or math.isfinite(x)):
            raise Unsupported(f"{x} does not fit {dtype}")
    return wrapped(x, dtype)


def wrapped(x: Any, dtype: np.dtype) -> Value:
    """Like `as_value`, but without the range check, as in arithmetic: integers wrap and floats overflow."""
    if isinstance(x, Value | Poly):
        return (Value.of_size(x) if isinstance(x, Poly) else x).cast(dtype)
    if is_narrow_float(dtype):
        return wrapped(x, FLOAT32).cast(dtype)
    with np.errstate(all="ignore"):
        return Value.constant(np.asarray(x).astype(dtype))


def require_constant(*numbers: Any) -> None:
    """For the numbers that a rule branches on. A symbolic one would compare as unequal to every constant."""
    if any(isinstance(number, Value | Poly) for number in numbers):
        raise Unsupported("a number that selects its formula is symbolic")


def fitted(x: Value, shape: Sequence[Size]) -> Value:
    """`x` broadcast to `shape`. Sizes that torch knows to be equal may still be different polynomials."""
    shape = tuple(shape)
    if x.shape == shape:
        return x
    if x.ndim > len(shape):
        return fitted(x.reshape(x.shape[x.ndim - len(shape) :]), shape)
    pairs = list(zip(x.shape, shape[len(shape) - x.ndim :], strict=True))
    if any(isinstance(n, int) and isinstance(target, int) and n not in (1, target) for n, target in pairs):
        raise Unsupported("torch's fake kernel gives it another shape than its definition does")
    own = [1 if n == 1 else target for n, target in pairs]
    return x.slice(own, [0] * x.ndim, [1] * x.ndim).broadcast_to(shape)


def spread(x: Value, shape: Sequence[Size], axes: Sequence[int]) -> Value:
    """Broadcast `x` to `shape`, where its own axes become `axes`."""
    return fitted(x, [shape[axis] for axis in axes]).broadcast_to(shape, axes)


def axis_of(dim: int, x: Value) -> int:
    """A 0-d tensor counts as having one axis."""
    return dim % max(x.ndim, 1)


def axes_of(dims: int | Sequence[int] | None, x: Value) -> list[int]:
    """None and the empty list mean all axes."""
    listed = [dims] if isinstance(dims, int) else dims
    return sorted({dim % x.ndim for dim in listed}) if listed and x.ndim else list(range(x.ndim))


def other_axes(axes: Sequence[int], rank: int) -> list[int]:
    return [axis for axis in range(rank) if axis not in axes]


def at_least_1d(x: Value) -> Value:
    return x if x.ndim else x.broadcast_to([1])


def flat(x: Value) -> Value:
    return x.reshape([product(x.shape)])


def reduced_broadcast(x: Value, kind: str, axes: Sequence[int]) -> Value:
    """Reduce over `axes`, and broadcast the result back to the shape of `x`."""
    return x.reduce(kind, axes).broadcast_to(x.shape, other_axes(axes, x.ndim))


def count(x: Value, axes: Sequence[int]) -> Value:
    return as_value(product(x.shape[axis] for axis in axes), x.dtype)


def moved_last(axis: int, rank: int) -> list[int]:
    return [*other_axes([axis], rank), axis]


def in_memory(x: Value) -> Array:
    """A copy that can be written in parts."""
    array = Array.of(x)
    array.storage.as_buffer()
    return array


class Writable(Value):
    """The elements of `array`, which is dead after this operator, so the rule may overwrite it."""

    __slots__ = ("array", "is_written")

    def __init__(self, value: Value, array: Array) -> None:
        super().__init__(value.parts, value.shape, value.dtype)
        self.array, self.is_written = array, False


class InPanels(Value):
    """A matrix that is stored as `panels`, with the axes (panel, depth, column). `column_axis` is its own such axis."""

    __slots__ = ("column_axis", "panels")

    def __init__(self, value: Value, panels: Value, column_axis: int) -> None:
        super().__init__(value.parts, value.shape, value.dtype)
        self.panels, self.column_axis = panels, column_axis

    def transpose(self, permutation: Sequence[int]) -> Value:
        return InPanels(super().transpose(permutation), self.panels, list(permutation).index(self.column_axis))


def overwritten(x: Value, part: Value, write: Callable[[Array, Value], object]) -> Value:
    """The value of `x` after `write` stores `part` into it: in place if `x` is `Writable`, and otherwise in a copy."""
    if isinstance(x, Writable):
        array, x.is_written = x.array, True
    else:
        array = in_memory(as_stored(x))
    write(array, as_stored(part.cast(x.dtype)))
    return from_stored(array.read_value(), x.dtype)


def checked(indices: Value, size: Size, negative: bool = False, error: type[Exception] = IndexError) -> Value:
    """Emit a bounds check against `size`, and return the indices. With `negative` they may count from the end."""

    def out_of_bounds(index: int, size: int) -> Exception:
        return error(f"index {index} is out of bounds for a dimension of size {size}")

    return indices.cast(INT64) if 0 in indices.shape else checked_indices(indices, size, out_of_bounds, wraps=negative)
