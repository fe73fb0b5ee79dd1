"""Sliding windows over the last axes of a tensor, which convolution and pooling share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ....passes.analysis.polynomial import Size, product
from ....passes.sw.natural_layout import natural_order
from ...tracing import Array, layout, sizes
from ...tracing.value import Shape, Value
from .operands import as_value


def per_axis(numbers: Any, rank: int) -> Shape:
    """ATen lets one number stand for all spatial axes."""
    listed = numbers if isinstance(numbers, list) else [numbers]
    return tuple(listed * rank if len(listed) == 1 else listed)


def order_of(x: Value) -> list[int]:
    return natural_order(x.parts[0])


def placed(
    x: Value,
    extents: Sequence[Size],
    starts: Sequence[Size],
    steps: Sequence[Size],
    fill: Any,
    order: Sequence[int] = (),
) -> Array:
    """An array whose last axes have these `extents`, with element i of `x` at `start + i * step` and `fill` elsewhere.

    Elements that fall outside it are dropped. Its axes lie in `order`, by default in that of `x`.
    """
    lead, order = x.ndim - len(extents), order or order_of(x)
    before = [sizes.maximum(-start, 0) for start in starts]
    ends = [start + (n - 1) * step + 1 for start, n, step in zip(starts, x.shape[lead:], steps, strict=True)]
    whole = [*x.shape[:lead], *(a + sizes.maximum(n, end) for a, n, end in zip(before, extents, ends, strict=True))]
    if tuple(whole) == x.shape and all(start == -a for start, a in zip(starts, before, strict=True)):
        array = Array.of(x, order)
    else:
        array = Array.of(as_value(fill, x.dtype).broadcast_to(whole), order)
        inside = [0] * lead + [start + a for start, a in zip(starts, before, strict=True)]
        if 0 not in x.shape:
            array.sliced(x.shape, inside, [1] * lead + list(steps)).write_value(x)
    return array.sliced([*x.shape[:lead], *extents], [0] * lead + before, [1] * x.ndim)


@dataclass(frozen=True)
class Windows:
    """Element k of window i lies at `i * stride + k * dilation - padding`. There are `counts` windows.

    The input's own elements lie `spacing` apart.
    """

    counts: Shape
    kernel: Shape
    stride: Shape
    padding: Shape
    dilation: Shape
    spacing: Shape

    @staticmethod
    def of(counts: Sequence[Size], kernel: Any, stride: Any, padding: Any, dilation: Any = 1) -> "Windows":
        return Windows(
            tuple(counts), *(per_axis(x, len(counts)) for x in (kernel, stride or kernel, padding, dilation, 1))
        )

    @property
    def rank(self) -> int:
        return len(self.counts)

    @property
    def _reach(self) -> list[Size]:
        return [(k - 1) * d for k, d in zip(self.kernel, self.dilation, strict=True)]

    def over(self, x: Value, fill: Any = 0, order: Sequence[int] = ()) -> Value:
        """(leading axes..., window..., element...) of `x` with `fill` around it."""
        extents = [(n - 1) * s + reach + 1 for n, s, reach in zip(self.counts, self.stride, self._reach, strict=True)]
        array, lead = placed(x, extents, self.padding, self.spacing, fill, order), x.ndim - self.rank
        shape = [*x.shape[:lead], *self.counts, *self.kernel]
        if all(k == 1 for k in self.kernel):
            strided = array.sliced(shape[: x.ndim], [0] * x.ndim, [1] * lead + list(self.stride))
            return strided.read_value().reshape(shape)
        steps = [a * b for each in (self.stride, self.dilation) for a, b in zip(array.steps[lead:], each, strict=True)]
        return array.strided_view(shape, [*array.steps[:lead], *steps]).read_value()

    @property
    def padded_counts(self) -> Shape:
        """The window counts for `contiguous_over`: unused windows extend each row to the start of the next."""
        spare = [sizes.floor_divide(reach, stride) for reach, stride in zip(self._reach, self.stride, strict=True)]
        return (self.counts[0], *(n + more for n, more in zip(self.counts[1:], spare[1:], strict=True)))

    def contiguous_over(self, x: Value) -> Value:
        """The windows over zero-padded `x` as (leading axes..., element..., window), contiguous in the last axis."""
        lead, rank = x.shape[: -self.rank], self.rank
        hops = [sizes.floor_divide(reach, stride) + 1 for reach, stride in zip(self._reach, self.stride, strict=True)]
        # The last of the unused windows reach into one more row.
        rows = (self.counts[0] + hops[0], *self.padded_counts[1:])
        extents = [n * stride for n, stride in zip(rows, self.stride, strict=True)]
        padded = placed(x, extents, self.padding, self.spacing, 0, range(x.ndim))
        # Split each axis into (row, phase within a stride) and put the phases first, so adjacent windows are 1 apart.
        shape = [*lead, *interleaved(rows, self.stride)]
        is_dense = padded.steps == layout.dense_strides(padded.extents, range(x.ndim))
        if all(stride == 1 for stride in self.stride) and is_dense:
            phased = padded.strided_view(shape, [*padded.steps[:-rank], *interleaved(padded.steps[-rank:], [0] * rank)])
        else:
            order = [*range(len(lead)), *range(len(lead) + 1, len(shape), 2), *range(len(lead), len(shape), 2)]
            phased = Array.of(padded.read_value().reshape(shape), order)
        run = product(self.padded_counts)
        spanned = phased.strided_view([*lead, *interleaved(hops, self.stride), run], [*phased.steps, 1]).read_value()
        spanned = spanned.reshape([*lead, *(n * stride for n, stride in zip(hops, self.stride, strict=True)), run])
        return spanned.slice(
            [*lead, *self.kernel, run], [0] * (len(lead) + rank + 1), [1] * len(lead) + [*self.dilation, 1]
        )

    def reversed(self, extents: Sequence[Size]) -> "Windows":
        """The adjoint windows, over a tensor that has one element for each of these windows.

        At each position of the original input they gather the windows that cover it. The kernel's elements come in
        reverse order, with zeros where no window has that element at that position.
        """
        starts = tuple(reach - padding for reach, padding in zip(self._reach, self.padding, strict=True))
        return Windows(tuple(extents), self.kernel, (1,) * self.rank, starts, self.dilation, self.stride)


def interleaved(first: Sequence[Any], second: Sequence[Any]) -> list[Any]:
    return [size for pair in zip(first, second, strict=True) for size in pair]
