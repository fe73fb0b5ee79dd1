"""Padding of the last axes. A negative amount crops."""

from collections.abc import Callable, Sequence
from typing import Any

from ....passes.analysis.polynomial import Size
from ...numpy_ops.index.take import gather_along
from ...numpy_ops.reduce.common import positions
from ...tracing.value import Value, apply, with_size
from .operands import in_memory, spread
from .table import Call, moves, rule
from .windows import placed

# Maps an out-of-range position, and the last valid position, to the position whose element the padding repeats.
Fold = Callable[[Value, Value], Value]


@rule("constant_pad_nd")
def _pad_constant(call: Call, x: Value, amounts: Sequence[Size], fill: Any = 0) -> Value:
    before = amounts[::2][::-1]
    return placed(x, call.shape[x.ndim - len(before) :], before, [1] * len(before), fill).read_value()


def _sources(fold: Fold, padded: Size, before: Size, extent: Size) -> Value:
    return fold(Value.iota(padded) - Value.of_size(before), Value.of_size(extent - 1))


def _register(name: str, fold: Fold) -> None:
    names = [f"{name}{rank}d" for rank in (1, 2, 3)]

    @moves(" ".join(names))
    def pad(call: Call, x: Value, amounts: Sequence[Size]) -> Value:
        for axis, before in zip(reversed(range(x.ndim)), amounts[::2], strict=False):
            x = gather_along(x, _sources(fold, call.shape[axis], before, x.shape[axis]), axis)
        return x

    @rule(" ".join(f"{name}_backward" for name in names))
    def backward(call: Call, gradient: Value, x: Value, amounts: Sequence[Size]) -> Value:
        for axis, before in zip(reversed(range(x.ndim)), amounts[::2], strict=False):
            shape = gradient.shape
            indices = [positions(shape, k) for k in range(x.ndim)]
            indices[axis] = spread(_sources(fold, shape[axis], before, x.shape[axis]), shape, [axis])
            total = in_memory(Value.constant(0, x.dtype).broadcast_to(with_size(shape, axis, x.shape[axis])))
            total.scatter_value(indices, gradient, "add")
            gradient = total.read_value()
        return gradient


_register("reflection_pad", lambda place, last: last - abs(last - abs(place)))
_register("replication_pad", lambda place, last: apply("min", apply("max", place, 0), last))
