"""Reads or writes a sequence of numbers at an index that is known only at run time, as in `x += steps[direction]`."""

import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ...tracing import Array, Either, Number, Traced, Unsupported, sizes
from ...tracing.number import DTYPES
from ..boundary import constants
from ..callees import polyfills
from ..control import appended_lists, branches, uniform_items
from ..values import Holder, List, Symbolic, is_a, is_tuple, items_of, retuple, type_of
from . import containers, operators

if TYPE_CHECKING:
    from ..context import Context

# Inside a loop of up to this many iterations, it is better to unroll the loop so that the index is a constant.
_MAX_SHORT_TRIP_COUNT = 32
# Up to this many items may be selected by branching on the index.
MAX_BRANCHED_ITEMS = 32


def is_needed(cx: "Context", index: Symbolic) -> bool:
    """Whether neither a guard, nor unrolling a short loop, would make a constant of `index`."""
    if type(index) is Number:
        is_in_short_loop = any((region.trip_count or math.inf) <= _MAX_SHORT_TRIP_COUNT for region in cx.regions)
        is_in_short_loop = is_in_short_loop and not uniform_items.is_in_rolled_loop(cx)
        return index.python_type is int and not sizes.is_backed(index.polynomial) and not is_in_short_loop
    return type(index) in (Array, Either)


def is_table(cx: "Context", sequence: List | tuple[Symbolic, ...]) -> bool:
    """Whether `item_at` serves better than storing the list: it has no lists, and is short or constant."""
    if type(sequence) is not List or sequence.source is not None:
        return True
    items = [cx.force(item) for item in sequence.items(cx)]
    is_short = len(items) <= MAX_BRANCHED_ITEMS or not any(is_a(item, Traced) for item in items)
    return bool(items) and is_short and not any(is_a(item, Holder) for item in items)


def item_at(cx: "Context", sequence: List | tuple[Symbolic, ...], index: Symbolic) -> Symbolic:
    if type(sequence) is List and constants.is_long_number_list(cx, sequence):
        raise Unsupported("an index into a long list of numbers is known only at run time")
    items = containers.sequence_items(cx, sequence)
    return choose(cx, items, position(cx, index, len(items), "list" if type(sequence) is List else "tuple"))


def can_replace(cx: "Context", sequence: List, index: Symbolic, new: Symbolic) -> bool:
    """Whether the write can be a select on each item. Types must agree, or they would depend on the index."""
    if not is_needed(cx, index) or not is_number(new) or appended_lists.has_rows(sequence):
        return False
    items = sequence.items(cx)
    return 0 < len(items) <= MAX_BRANCHED_ITEMS and all(
        is_number(x) and type_of(x) is type_of(new) for x in map(cx.force, items)
    )


def replace(cx: "Context", sequence: List, index: Symbolic, new: Symbolic) -> None:
    items = sequence.items(cx)
    index = position(cx, index, len(items), "list assignment")
    sequence.set(cx, List.ITEMS, tuple(cx.call(polyfills.new_at, k, x, index, new) for k, x in enumerate(items)))


def position(cx: "Context", index: Symbolic, length: Symbolic, what: str = "list") -> Symbolic:
    """`index` as a bounds-checked, non-negative `int`."""
    index = operators.call_numpy_op(cx, operator.index, [index])
    is_inside = cx.call(polyfills.is_in_range, index, length)
    cx.trace(cx.graph.require, is_inside, lambda: IndexError(f"{what} index out of range"))
    return cx.call(polyfills.from_start, index, length)


def choose(cx: "Context", items: Sequence[Symbolic], index: Symbolic) -> Symbolic:
    """`items[index]`, for an index that is in range."""
    items = [cx.force(item) for item in items]
    rows = [item for item in items if is_tuple(item)]
    if rows and len(rows) == len(items) and all(_form(row) == _form(rows[0]) for row in rows):
        return retuple(rows[0], [choose(cx, column, index) for column in zip(*map(items_of, rows), strict=True)])
    if not items or not all(map(is_number, items)):
        return uniform_items.select(cx, items, index)
    cls = type(items[0])
    is_table = all(type(item) is cls for item in items) and not is_a(items[0], Traced)
    if is_table and np.array(items).dtype == DTYPES.get(cls, cls):
        found = containers.get_item(cx, cx.call(np.array, tuple(items)), index)
        return cx.call(cls, found) if cls in DTYPES else found
    if len(items) > MAX_BRANCHED_ITEMS:
        raise Unsupported("an index into a long sequence of varying numbers is known only at run time")
    return cx.call(polyfills.chosen, tuple(items), index)


def _form(items: tuple[Symbolic, ...]) -> tuple[type, int]:
    return type(items), tuple.__len__(items)


def is_number(item: Symbolic) -> bool:
    if is_a(item, Traced):
        return type(item) is Number or (type(item) is Array and item.is_scalar)
    return branches.can_vary(item) and is_a(item, (*DTYPES, np.generic))
