"""Holds back the updates of cotangent memory, so that the reverse of a stencil is a stencil.

A stencil reads shifted views of one array, and the reverse of each read adds to its view: one pass over memory each.
Taken together they are one pass over the box around the views, in which each element gathers what is added to it.
"""

import functools
import math
import operator
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from mlir import ir

from ..terms import Term, apply, where
from ..views import View

# A smaller view stays in the first cache between the passes.
_MIN_ELEMENTS = 2048
_MAX_SHIFT = 8


class _Addition(NamedTuple):
    """Adds `term` to `part`, whose offset is counted from the start of the flat view `whole`."""

    whole: View
    part: View
    term: Term

    def apply(self) -> None:
        within(self.whole, self.part).add_overlapping(self.term)


@dataclass
class _Pending:
    """What one buffer waits for: perhaps a fill, and then additions, by the array that they go to."""

    filled: tuple[Hashable, View, float] | None = None
    additions: dict[Hashable, list[_Addition]] = field(default_factory=lambda: defaultdict(list))


def within(whole: View, part: View) -> View:
    return replace(part, offset=whole.offset + part.offset)


def _is_worth_holding(part: View) -> bool:
    is_static = all(isinstance(size, int) for size in (*part.shape, *part.strides, part.offset))
    return is_static and bool(math.prod(part.shape) >= _MIN_ELEMENTS)


class Updates:
    """`array` names the memory that `whole` is, since equal offsets may be different SSA values."""

    def __init__(self) -> None:
        self._pending: dict[ir.Value, _Pending] = defaultdict(_Pending)

    def add(self, array: Hashable, whole: View, part: View, term: Term) -> None:
        if _is_worth_holding(part):
            self._pending[whole.buffer].additions[array].append(_Addition(whole, part, term))
        else:
            self.flush(whole.buffer)
            _Addition(whole, part, term).apply()

    def fill(self, array: Hashable, whole: View, part: View, number: float) -> None:
        """Held back, the fill does not force a copy of what was read before it, and fuses with an addition."""
        self.flush(whole.buffer)
        self._pending[whole.buffer].filled = array, within(whole, part), number
        if not _is_worth_holding(part):
            self.flush(whole.buffer)

    def flush(self, *buffers: ir.Value) -> None:
        """Makes the updates of `buffers`, or of all. Call before a read, and at each edge of a block."""
        for buffer in buffers or list(self._pending):
            pending = self._pending.pop(buffer, _Pending())
            arrays = list(pending.additions)
            if pending.filled is not None:
                array, view, number = pending.filled
                view.fill(number)
                arrays.sort(key=lambda each, first=array: each != first)  # type: ignore[misc]
            for array in arrays:
                alike: dict[Hashable, list[_Addition]] = defaultdict(list)
                for addition in pending.additions[array]:
                    alike[addition.part.strides].append(addition)
                for additions in alike.values():
                    for addition in [merged] if (merged := _merged(additions)) else additions:
                        addition.apply()


def _shift(distance: int, strides: Sequence[int]) -> list[int] | None:
    """The shortest steps along the axes that move an offset by `distance`."""
    steps = [0] * len(strides)
    for axis in sorted(range(len(strides)), key=lambda axis: -strides[axis]):
        steps[axis] = round(distance / strides[axis])
        distance -= steps[axis] * strides[axis]
    return None if distance or max(map(abs, steps)) > _MAX_SHIFT else steps


def _merged(additions: Sequence[_Addition]) -> _Addition | None:
    whole, first, _ = additions[0]
    strides: tuple[int, ...] = first.strides  # type: ignore[assignment]
    if len(additions) < 2 or min(strides) <= 0 or not isinstance(length := whole.shape[0], int):
        return None
    shifts = [_shift(each.part.offset - first.offset, strides) for each in additions]  # type: ignore[arg-type]
    starts = [shift for shift in shifts if shift is not None]
    if len(starts) < len(additions):
        return None
    shapes: list[tuple[int, ...]] = [each.part.shape for each in additions]  # type: ignore[misc]
    low = [min(along) for along in zip(*starts, strict=True)]
    starts = [[start - least for start, least in zip(each, low, strict=True)] for each in starts]
    box = tuple(max(start[k] + shape[k] for start, shape in zip(starts, shapes, strict=True)) for k in range(len(low)))
    origin = sum((least * stride for least, stride in zip(low, strides, strict=True)), first.offset)
    last = sum(((size - 1) * stride for size, stride in zip(box, strides, strict=True)), origin)
    around = View(whole.buffer, box, strides, origin)
    # No view need reach the box's corners, so those may lie outside the array.
    if origin < 0 or last >= length or not around.axes_nest() or math.prod(box) > 2 * min(map(math.prod, shapes)):
        return None
    padded = [_padded(each.term, start, box) for each, start in zip(additions, starts, strict=True)]
    return _Addition(whole, around, sum(padded[1:], padded[0]))


def _padded(term: Term, starts: Sequence[int], box: Sequence[int]) -> Term:
    """`term` at `starts` in the `box`, amid -0.0, the identity of addition."""
    indices: list[Term] = []
    tests: list[Term] = []
    for axis, (start, size, length) in enumerate(zip(starts, term.shape, box, strict=True)):
        index = position = apply("iota", shape=(length,)) - start
        if start:
            index, tests = apply("max", index, 0), [*tests, (position >= 0).broadcast(box, [axis])]
        if start + size < length:
            index, tests = apply("min", index, size - 1), [*tests, (position < size).broadcast(box, [axis])]
        indices.append(index.broadcast(box, [axis]))
    return where(functools.reduce(operator.and_, tests), apply("gather", term, *indices), -0.0) if tests else term
