"""Reads or writes a sequence of numbers at an index that is known only at run time, as in `x += steps[direction]`."""

import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...tracing import Array, Either, Number, Traced, Unsupported, sizes
from ...tracing.number import DTYPES
from ..boundary import constants
from ..callees import polyfills
from ..control import appended_lists, branches
from ..values import List, is_a, is_tuple, items_of, retuple, type_of
from . import containers, operators

if TYPE_CHECKING:
    from ..context import Context

# A loop of this many turns is better unrolled, and this many items may be chosen among one by one.
FEW = 32


def is_needed(cx: "Context", index: Any) -> bool:
    """Whether neither a guard, nor unrolling a short loop, would make a constant of `index`."""
    if type(index) is Number:
        is_in_short_loop = any((region.turns or math.inf) <= FEW for region in cx.regions)
        return index.python_type is int and not sizes.is_backed(index.polynomial) and not is_in_short_loop
    return type(index) in (Array, Either)


def item_at(cx: "Context", sequence: Any, index: Any) -> Any:
    if type(sequence) is List and constants.is_data(cx, sequence):
        raise Unsupported("an index into a long list of numbers is known only at run time")
    items = containers.sequence_items(cx, sequence)
    return choose(cx, items, position(cx, index, len(items), "list" if type(sequence) is List else "tuple"))


def can_replace(cx: "Context", sequence: List, index: Any, new: Any) -> bool:
    """Whether each item can be kept or replaced by itself. Types must agree, or they would vary with the index."""
    if not is_needed(cx, index) or not is_number(new) or appended_lists.has_rows(sequence):
        return False
    items = sequence.items(cx)
    return 0 < len(items) <= FEW and all(is_number(x) and type_of(x) is type_of(new) for x in map(cx.force, items))


def replace(cx: "Context", sequence: List, index: Any, new: Any) -> None:
    items = sequence.items(cx)
    index = position(cx, index, len(items), "list assignment")
    sequence.set(cx, List.ITEMS, tuple(cx.call(polyfills.new_at, k, x, index, new) for k, x in enumerate(items)))


def position(cx: "Context", index: Any, length: Any, what: str = "list") -> Any:
    """`index` as an `int` that is checked, and counts from the start."""
    index = operators.through_table(cx, operator.index, [index])
    is_inside = cx.call(polyfills.is_in_range, index, length)
    cx.trace(cx.graph.require, is_inside, lambda: IndexError(f"{what} index out of range"))
    return cx.call(polyfills.from_start, index, length)


def choose(cx: "Context", items: Sequence[Any], index: Any) -> Any:
    """`items[index]`, for an index that is in range."""
    items = [cx.force(item) for item in items]
    if items and all(is_tuple(item) and _form(item) == _form(items[0]) for item in items):
        return retuple(items[0], [choose(cx, column, index) for column in zip(*map(items_of, items), strict=True)])
    if not items or not all(map(is_number, items)):
        raise Unsupported("an index into a sequence of arrays or objects is known only at run time")
    cls = type(items[0])
    is_table = all(type(item) is cls for item in items) and not is_a(items[0], Traced)
    if is_table and np.array(items).dtype == DTYPES.get(cls, cls):
        found = containers.get_item(cx, cx.call(np.array, tuple(items)), index)
        return cx.call(cls, found) if cls in DTYPES else found
    if len(items) > FEW:
        raise Unsupported("an index into a long sequence of varying numbers is known only at run time")
    return cx.call(polyfills.chosen, tuple(items), index)


def _form(items: Any) -> tuple[type, int]:
    return type(items), tuple.__len__(items)


def is_number(item: Any) -> bool:
    if is_a(item, Traced):
        return type(item) is Number or (type(item) is Array and item.is_scalar)
    return branches.can_vary(item) and is_a(item, (*DTYPES, np.generic))
