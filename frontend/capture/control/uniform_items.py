"""Lets a traced loop run over a list or tuple whose items are alike, by selecting each at run time.

An array is selected as a pointer to its memory, so nothing is copied and writes reach the original.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, cast

from ...tracing import Array, Number, Unsupported, control
from ...tracing.array import to_size
from ...tracing.carried_values import have_one_type
from ...tracing.number import relation
from .. import interpreter
from ..objects import containers, iterators
from ..values import Forced, Symbolic, is_a
from . import branches

if TYPE_CHECKING:
    from ..context import Context


def selecting(cx: "Context", iterator: Symbolic) -> Symbolic:
    """A copy of `iterator` that can give any later item of its lists and tuples."""
    if type(iterator) is iterators.Zip:
        return replace(iterator, inners=[selecting(cx, inner) for inner in iterator.inners])
    if type(iterator) is iterators.Enumerate:
        return replace(iterator, inner=selecting(cx, iterator.inner))
    if type(iterator) is iterators.Indexed and containers.is_sequence(iterator.sequence) and not iterator.is_exhausted:
        length = containers.length(cx, iterator.sequence)
        if type(length) is int and (iterator.last is None or iterator.last == length - 1):
            return iterators.Selecting(iterator.cls, iterator.sequence, iterator.last, iterator.position)
    return iterator


def total(cx: "Context", iterator: Symbolic) -> int:
    """How many items `iterator` gives from its start, or 0 if that is not a constant."""
    if type(iterator) is iterators.Entries:
        return len(iterator.keys)
    if type(iterator) is iterators.Indexed:
        count = containers.length(cx, iterator.sequence)
    elif type(iterator) is iterators.Computed:
        count = iterator.total
    else:
        parts = iterator.parts() if is_a(iterator, iterators.Iterator) else []
        count = min(filter(None, (total(cx, part) for part in parts)), default=0)
    return count if type(count) is int else 0


def is_in_rolled_loop(cx: "Context") -> bool:
    return any(region.is_loop and cx.hints.rolled.get(region.spot) for region in cx.regions)


def select(cx: "Context", items: Sequence[Forced], index: Symbolic) -> Symbolic:
    """`items[index]`, for an index that is in range and items that are not all numbers."""
    # A few iterations are better unrolled: they fuse, and their operands are known not to alias.
    may_unroll = any(0 < (region.trip_count or 0) <= interpreter.MAX_UNROLLED_ITERATIONS for region in cx.regions)
    if items and cx.graph.can_hand_over and (is_in_rolled_loop(cx) or not (may_unroll and type(index) is Number)):
        if all(item is items[0] for item in items):
            return items[0]
        if all(type(item) is Array for item in items) and have_one_type(items):
            return branches.mark_merged(cx, cx.trace(_bisected, items, 0, index))[0]
    raise Unsupported("an index into a sequence of objects, or of arrays of several types, is known only at run time")


def _bisected(items: Sequence[Forced], start: int, index: Symbolic) -> list[Symbolic]:
    if not (half := len(items) // 2):
        return [items[0]]
    is_late = relation(">=", to_size(index) - (start + half))
    found = control.branch(
        is_late, lambda: _bisected(items[half:], start + half, index), lambda: _bisected(items[:half], start, index)
    )
    return cast("list[Symbolic]", found)
