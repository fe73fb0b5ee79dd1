"""Sliding windows over the last axes of a tensor, which convolution and pooling share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ....passes.polynomial import Size
from ...tracing import Array, sizes
from ...tracing.value import Shape, Value
from .operands import as_value


def per_axis(numbers: Any, rank: int) -> Shape:
    """ATen lets one number stand for all spatial axes."""
    listed = numbers if isinstance(numbers, list) else [numbers]
    return tuple(listed * rank if len(listed) == 1 else listed)


def placed(x: Value, extents: Sequence[Size], starts: Sequence[Size], steps: Sequence[Size], fill: Any) -> Array:
    """An array whose last axes have these `extents`, with element i of `x` at `start + i * step` and `fill` elsewhere.

    Elements that fall outside it are dropped.
    """
    lead = x.ndim - len(extents)
    before = [sizes.maximum(-start, 0) for start in starts]
    ends = [start + (n - 1) * step + 1 for start, n, step in zip(starts, x.shape[lead:], steps, strict=True)]
    whole = [*x.shape[:lead], *(a + sizes.maximum(n, end) for a, n, end in zip(before, extents, ends, strict=True))]
    if tuple(whole) == x.shape and all(start == -a for start, a in zip(starts, before, strict=True)):
        array = Array.of(x)
    else:
        array = Array.of(as_value(fill, x.dtype).broadcast_to(whole))
        inside = [0] * lead + [start + a for start, a in zip(starts, before, strict=True)]
        if 0 not in x.shape:
            array.sliced(x.shape, inside, [1] * lead + list(steps)).write_value(x)
    return array.sliced([*x.shape[:lead], *extents], [0] * lead + before, [1] * x.ndim)


@dataclass(frozen=True)
class Windows:
    """Element k of window i lies at `i * stride + k * dilation - padding`. There are `counts` windows."""

    counts: Shape
    kernel: Shape
    stride: Shape
    padding: Shape
    dilation: Shape

    @staticmethod
    def of(counts: Sequence[Size], kernel: Any, stride: Any, padding: Any, dilation: Any = 1) -> "Windows":
        return Windows(
            tuple(counts), *(per_axis(x, len(counts)) for x in (kernel, stride or kernel, padding, dilation))
        )

    @property
    def rank(self) -> int:
        return len(self.counts)

    @property
    def _reach(self) -> list[Size]:
        return [(k - 1) * d for k, d in zip(self.kernel, self.dilation, strict=True)]

    def over(self, x: Value, fill: Any = 0) -> Value:
        """(leading axes..., window..., element...) of `x` with `fill` around it."""
        extents = [(n - 1) * s + reach + 1 for n, s, reach in zip(self.counts, self.stride, self._reach, strict=True)]
        return self._view(placed(x, extents, self.padding, [1] * self.rank, fill), self.counts, self.stride)

    def covering(self, x: Value, extents: Sequence[Size]) -> Value:
        """The reverse: `x` has an element for each window, and each position gets those of the windows that hold it.

        The result is (leading axes..., position..., element...), with the kernel's elements from last to first, and
        zeros where no window has that element at that position.
        """
        whole = [n + reach for n, reach in zip(extents, self._reach, strict=True)]
        starts = [reach - padding for reach, padding in zip(self._reach, self.padding, strict=True)]
        return self._view(placed(x, whole, starts, self.stride, 0), extents, [1] * self.rank)

    def _view(self, array: Array, counts: Sequence[Size], stride: Sequence[Size]) -> Value:
        lead = array.ndim - self.rank
        shape = [*array.extents[:lead], *counts, *self.kernel]
        if all(k == 1 for k in self.kernel):
            strided = array.sliced(shape[: array.ndim], [0] * array.ndim, [1] * lead + list(stride))
            return strided.read_value().reshape(shape)
        steps = [
            step * by for each in (stride, self.dilation) for step, by in zip(array.steps[lead:], each, strict=True)
        ]
        return array.strided_view(shape, [*array.steps[:lead], *steps]).read_value()
