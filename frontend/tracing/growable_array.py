"""Arrays that double when they are full, for lists and other containers whose size is known only at run time.

The caller keeps the array and the number of rows in use, and lets control flow carry both.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from ...passes.analysis.polynomial import Size
from . import control, sizes
from .array import Array, to_size
from .either import UNUSED, Either
from .exceptions import Unsupported
from .number import fits_int64, integer, is_number, number_value, python_type, relation
from .recorder import current
from .storage import InputStorage, OwnStorage, Storage
from .value import Shape, Value

_MIN_CAPACITY = 16
_MAX_CAPACITY = 2**56


def rows(store: Array, start: Size, count: Size) -> Array:
    """A view of `count` rows, which must exist."""
    return store.sliced([count, *store.extents[1:]], [start, *[0] * (store.ndim - 1)], [1] * store.ndim)


class ItemType(NamedTuple):
    """What the items have in common."""

    python_type: type
    dtype: np.dtype
    shape: Shape


def _value_of(item: Any) -> Value:
    if isinstance(item, Array):
        return item.read_value()
    if is_number(item) and (type(item) is not int or fits_int64(item)):
        return number_value(item)
    if isinstance(item, np.number | np.bool_):
        return Value.constant(item)
    raise Unsupported("only numbers and arrays of one type can be collected")


def kind_of(item: Any, since: int) -> ItemType:
    """Its shape must be known at the moment `since`, when the collection began."""
    value = _value_of(item)
    if not all(sizes.is_backed(size) or sizes.born(size) < since for size in value.shape):
        raise Unsupported("only arrays of one shape can be collected")
    return ItemType(python_type(item), value.dtype, value.shape)


def first_rows(store: Array, count: Any) -> Array:
    return store.sliced([to_size(count), *store.extents[1:]], [0] * store.ndim, [1] * store.ndim)


def memories_of(values: Iterable[object]) -> set[Storage]:
    """The memory that the arrays among `values` may be in."""
    cases = (case for value in values for case in (value.cases if type(value) is Either else [value]))
    return {memory for case in cases if type(case) is Array for memory in case.storage.possible_memories()}


def is_new(array: Array) -> bool:
    """Whether this iteration has made the array, and no list has it yet."""
    storage = array.storage
    is_own = array.owns_data is True and type(storage) is OwnStorage and not storage.is_copied_to_list
    return is_own and not any(scope.is_loop and scope.opened > storage.born for scope in current().scope.outward())


def note_copy(array: Array) -> None:
    """Refuse any later write to the array, since a copy stands for it that would not see the write."""
    for memory in array.storage.possible_memories():
        for each in (memory, *(memory.overlapping() if isinstance(memory, InputStorage) else ())):
            each.is_copied_to_list = True
    for scope in current().scope.outward():
        scope.has_copies = True


def appended(store: Any, capacity: Any, count: Any, item: Any) -> list[Any]:
    """Append a copy of `item`, and return the new store, capacity and count."""
    value, used = _value_of(item), to_size(count)
    if python_type(item) is np.ndarray:
        note_copy(item)

    def grown() -> list[Any]:
        size = sizes.minimum(2 * used + _MIN_CAPACITY, _MAX_CAPACITY)
        larger = Array.empty([size, *value.shape], value.dtype)
        if store is not UNUSED:
            first_rows(larger, count).write_value(first_rows(store, count).read_value())
        return [larger, integer(size)]

    is_full = store is UNUSED or relation(">=", used - to_size(capacity))
    with_room = control.branch(is_full, grown, lambda: [store, capacity])
    assert with_room is not None
    with_room[0].strided_view(value.shape, with_room[0].steps[1:], used * with_room[0].steps[0]).write_value(value)
    return [*with_room, integer(used + 1)]
