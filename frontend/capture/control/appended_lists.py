"""Lists that are appended to under run-time control flow, as in `history.append(error)`.

Such a list is its known items followed by the rows of a growable array. Only a few operations support that form. Any
other restarts the capture with a stored list (`stored/`) or an ordinary one, whose loop is then unrolled or left to
Python. For a list from outside, the known items are the real list's, and are not read.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NoReturn, TypeGuard, cast

import numpy as np

from ....passes.analysis.polynomial import tick
from ... import transform_stack
from ...tracing import UNUSED, Array, Either, Traced, Unsupported, growable_array
from ...tracing.number import DTYPES
from ..boundary import inputs
from ..exceptions import Retry, refuse
from ..objects import containers, dynamic_index, operators
from ..stored import policy
from ..values import Birthplace, Fields, Forced, List, Symbolic, is_a, type_of
from . import branches
from .mixed_items import Mixture

if TYPE_CHECKING:
    from ..context import Context

COUNT, LAST = "count", "last"
_MAX_UNROLLED_APPENDS = 8
_START: Fields = {"store": UNUSED, "capacity": 0, COUNT: 0, LAST: UNUSED}


def _place(items: List) -> Birthplace | str:
    return items.birthplace if items.source is None else items.source.key


def start(cx: "Context", made: List) -> None:
    if cx.hints.growing.get(_place(made)):
        made.fields.update(_START)
        made.empty_at = tick()


def has_rows(value: Symbolic) -> "TypeGuard[List]":
    return type(value) is List and value.fields.get("store", UNUSED) is not UNUSED


def may_grow(items: List) -> bool:
    return "store" in items.fields


def has_numbers(value: Symbolic) -> "TypeGuard[List]":
    """Whether `value` is a list with rows that are numbers of one type."""
    return has_rows(value) and _is_of_numbers(value.kind)


def _known_items(cx: "Context", items: List) -> tuple[Symbolic, ...]:
    """The items that come before the rows."""
    if items.source is not None and List.ITEMS not in items.fields:
        read_all(cx, items)
    return cast("tuple[Symbolic, ...]", items.fields[List.ITEMS])


def _is_of_numbers(kind: growable_array.ItemType) -> bool:
    return not kind.shape and kind.python_type is not np.ndarray


def read_all(cx: "Context", items: List) -> NoReturn:
    """Call for an operation that needs to know the items."""
    cannot_be_stored = _are_arrays(items) or items.source is not None or _place(items) in cx.hints.stored
    if cannot_be_stored and _place(items) in cx.hints.long_growing and not (cx.in_traced_loop or cx.graph.fullgraph):
        refuse("this use of a list that a loop has filled")
    give_up(cx, items)


def _are_arrays(items: List) -> bool:
    return items.kind is not None and items.kind.python_type is np.ndarray


def give_up(cx: "Context", items: List) -> NoReturn:
    cx.hints.growing[_place(items)] = False
    # What each loop carries must be discovered again.
    cx.hints.written.clear()
    cx.hints.recreated.clear()
    if _place(items) in cx.hints.long_growing:
        policy.want(cx, items)
    raise Retry


def _needs_rows(cx: "Context", items: List) -> bool:
    """Whether to append as a row. A few iterations are better unrolled, which keeps the length a constant."""
    regions = [region for region in cx.regions if region.opened > items.born]
    if any(each.kind == "vmap" for each in transform_stack.active()) or not any(region.is_loop for region in regions):
        return False
    if policy.is_changed_often(cx, items):
        cx.hints.long_growing.add(_place(items))
    if items.source is not None:
        return _place(items) in cx.hints.long_growing and cx.graph.can_hand_over
    return math.prod(region.trip_count or math.inf for region in regions) > _MAX_UNROLLED_APPENDS


def append(cx: "Context", items: List, item: Symbolic) -> bool:
    """Append `item` as a row. Returns False if it should be appended as an ordinary item instead."""
    if not has_rows(items) and not _needs_rows(cx, items):
        return False
    if not may_grow(items):
        if _place(items) not in cx.hints.growing:
            cx.hints.growing[_place(items)] = cx.is_outdated = True
        return False
    try:
        row = _as_row(cx, items, item := cx.force(item))
        kind = cx.trace(growable_array.kind_of, row, items.empty_at)
        kind = kind._replace(python_type=type_of(item)) if containers.is_sequence(item) else kind
    except Unsupported:
        give_up(cx, items)
    if (items.kind or kind) != kind:
        if _is_of_numbers(kind) and _is_of_numbers(items.kind):
            _mix(cx, items)
        give_up(cx, items)
    items.kind = kind
    if type(item) is Array and _are_arrays(items):
        _note_copy(cx, items, item)
    state = cx.trace(growable_array.appended, *(items.fields[key] for key in ("store", "capacity", COUNT)), row)
    for key, value in zip(_START, [*state, None if containers.is_sequence(item) else item], strict=True):
        items.set(cx, key, value)
    return True


def _note_copy(cx: "Context", items: List, array: Array) -> None:
    items.are_copies_distinct &= growable_array.is_new(array) and array.is_dense(range(array.ndim))
    items.copied.update(array.storage.possible_memories())


def _mix(cx: "Context", items: List) -> NoReturn:
    cx.hints.mixed.add(_place(items))
    raise Retry


def _as_row(cx: "Context", items: List, item: Forced) -> Symbolic:
    if type(item) is List:
        # A list from before this iteration could be changed by the next one, at an earlier line.
        iteration_began = max((region.opened for region in cx.regions if region.is_loop), default=math.inf)
        if item.is_frozen or item.born < iteration_began:
            raise Unsupported("a list is appended that may be used elsewhere")
        item.is_frozen = True
    is_mixed = _place(items) in cx.hints.mixed
    if type(item) is Either and not is_mixed:
        _mix(cx, items)
    if has_rows(item) or not (is_mixed or containers.is_sequence(item)):
        if items.mixture:
            raise Unsupported("a list has items of different structures")
        return as_array(cx, item) if has_rows(item) else item
    mixture = Mixture(type_of(item) if containers.is_sequence(item) else None)
    numbers = containers.sequence_items(cx, item) if containers.is_sequence(item) else [item]
    if not numbers or (items.kind and items.mixture != mixture):
        raise Unsupported("a list has items of different structures")
    items.mixture = items.mixture or mixture
    return items.mixture.packed(cx, [cx.force(number) for number in numbers])


def length(cx: "Context", items: List) -> Symbolic:
    if items.source is not None and List.ITEMS not in items.fields:
        before = inputs.position(cx, items.source.through(len, f"the length of {items.source.label}"))
        added = operators.binary(cx, "add", items.fields[COUNT], len(items.stored(cx, List.ADDED)))
        return operators.binary(cx, "add", before, added)
    return operators.binary(cx, "add", items.fields[COUNT], len(_known_items(cx, items)))


def item_at(cx: "Context", items: List, index: Symbolic) -> Symbolic:
    if type(index := cx.force(index)) is int and index == -1 and not issubclass(items.kind.python_type, list | tuple):
        return _last(cx, items)
    if not has_numbers(items) or not (type(index) is int or is_a(index, Traced)):
        give_up(cx, items)
    known, position = _known_items(cx, items), dynamic_index.position(cx, index, length(cx, items))

    def appended() -> list[Symbolic]:
        row = operators.binary(cx, "sub", position, len(known))
        number = operators.call_numpy_op(cx, operator.getitem, (items.fields["store"], row))
        return [cx.call(cls, number) if (cls := items.kind.python_type) in DTYPES else number]

    if (
        not all(dynamic_index.is_number(cx.force(item)) for item in known)
        or len(known) > dynamic_index.MAX_BRANCHED_ITEMS
    ):
        give_up(cx, items)
    is_known = bool(known) and operators.truth(cx, operators.binary(cx, "lt", position, len(known)))
    found = cx.graph.branch(is_known, lambda: [dynamic_index.choose(cx, known, position)], appended)
    assert found is not None
    return found[0]


def _last(cx: "Context", items: List) -> Symbolic:
    if items.source is not None and List.ITEMS not in items.fields:
        cx.guards.check(items.source, " != []" if items.source.value else " == []", "is as empty as it was")
        before = [*([items.source.item(-1)] if items.source.value else []), *items.stored(cx, List.ADDED)]
    else:
        before = [*_known_items(cx, items)]
    known = [cx.force(item) for item in before[-1:]]
    if not all(map(branches.can_vary, known)):
        give_up(cx, items)
    has_last = operators.truth(cx, items.fields[COUNT])
    if not known:
        cx.trace(cx.graph.require, has_last)
        return items.fields[LAST]
    found = cx.trace(cx.graph.branch, has_last, lambda: [items.fields[LAST]], lambda: known)
    assert found is not None
    return branches.mark_merged(cx, found)[0]


def _rows(cx: "Context", items: List) -> Array:
    return cx.trace(growable_array.first_rows, items.fields["store"], items.fields[COUNT])


def as_array(cx: "Context", items: List, dtype: Symbolic = None) -> Symbolic:
    """A new array of the items. If there are no rows and that would change its dtype or rank, Python takes over.

    `dtype` is what the caller will cast to. NumPy would convert and range-check each item separately, so only casts
    that give the same result are accepted.
    """
    known, tail = _known_items(cx, items), _rows(cx, items)
    try:
        tail = cx.trace(items.mixture.as_array, tail) if items.mixture else tail
    except Unsupported:
        give_up(cx, items)
    parts = [*([cast(Array, cx.call(np.array, known))] if known else []), tail]
    if cx.force(dtype) is not None:
        wanted = cx.call(np.dtype, dtype)
        if not all(part.dtype == wanted or (part.dtype.kind != "c" and wanted == np.float64) for part in parts):
            give_up(cx, items)
    if parts[0].dtype != (tail.dtype if known else np.float64) or (not known and tail.ndim > 1):
        cx.trace(cx.graph.require, items.fields[COUNT])
    return cx.call(np.concatenate, tuple(parts))


def for_python(cx: "Context", items: List, allows_copies: bool) -> tuple[Array, Callable[[np.ndarray], list[object]]]:
    """The rows, and a function that makes list items of them.

    Rows are only copies of arrays. `allows_copies` says that Python will run only code that capture has seen, which
    changes none of them. Otherwise no original may be in reach, which the caller checks with `require_no_original`.
    """
    rows = growable_array.first_rows(cast(Array, items.fields["store"]), items.fields[COUNT])
    if items.mixture:
        return rows, items.mixture.unpacked
    if has_numbers(items):
        return rows, np.ndarray.tolist if items.kind.python_type in DTYPES else list
    if not _are_arrays(items):
        if not allows_copies:
            give_up(cx, items)
        raise Unsupported("a list of lists that a loop collects is in use when Python takes over")
    if not (allows_copies or (items.are_copies_distinct and _place(items) in cx.hints.long_growing)):
        give_up(cx, items)
    return rows, _as_arrays


def last_original(items: List) -> Array | None:
    """The array that the last row is a copy of. If the program still has it, it takes that copy's place."""
    last = items.fields.get(LAST)
    return last if _are_arrays(items) and items.source is None and type(last) is Array else None


def require_no_original(cx: "Context", items: List, outputs: Sequence[Traced]) -> None:
    last = last_original(items)
    if items.copied & growable_array.memories_of(value for value in outputs if value is not last):
        give_up(cx, items)


def _as_arrays(rows: np.ndarray) -> list[object]:
    return [rows[number, ...].copy() for number in range(len(rows))]
