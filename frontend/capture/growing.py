"""Lists that are appended to under run-time control flow, as in `history.append(error)`.

Such a list is its known items followed by the rows of an array. Few uses understand that. Any other starts the
capture again with an ordinary list, whose loop is then unrolled or left to Python.
"""

import math
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from ..tracing import UNUSED, Unsupported, rows
from ..tracing.number import DTYPES
from ..transforms import stack
from . import merging, operators
from .signals import Retry
from .values import List

if TYPE_CHECKING:
    from .context import Context

_MOST_UNROLLED = 32
_START = {"store": UNUSED, "capacity": 0, "count": 0, "last": UNUSED}
# These only read their first argument, and take a list as they take an array of its items.
_READERS = (np.array, np.asarray, np.stack, np.vstack, np.sum, np.mean, np.std, np.max, np.min, np.argmax, np.argmin)


def start(cx: "Context", made: List) -> None:
    if cx.notes.growing.get(made.birthplace):
        made.fields.update(_START)


def has_rows(value: Any) -> bool:
    return type(value) is List and value.fields.get("store", UNUSED) is not UNUSED


def give_up(cx: "Context", items: List) -> NoReturn:
    cx.notes.growing[items.birthplace] = False
    raise Retry


def _needs_rows(cx: "Context", items: List) -> bool:
    """A few sure turns are better unrolled, since the list's length is then a constant."""
    regions = [region for region in cx.regions if region.opened > items.born]
    if items.source or stack.active() or not any(region.is_loop for region in regions):
        return False
    return math.prod(region.turns or math.inf for region in regions) > _MOST_UNROLLED


def append(cx: "Context", items: List, item: Any) -> bool:
    """False if the item is to be kept as any list keeps it."""
    if not has_rows(items) and not _needs_rows(cx, items):
        return False
    if "store" not in items.fields:
        if items.birthplace in cx.notes.growing:
            return False
        cx.notes.growing[items.birthplace] = True
        raise Retry
    try:
        kind = cx.trace(rows.kind_of, item := cx.force(item))
    except Unsupported:
        give_up(cx, items)
    if (items.kind or kind) != kind:
        give_up(cx, items)
    items.kind = kind
    state = cx.trace(rows.appended, *(items.fields[key] for key in ("store", "capacity", "count")), item)
    for key, value in zip(_START, [*state, item], strict=True):
        items.set(cx, key, value)
    return True


def length(cx: "Context", items: List) -> Any:
    return operators.binary(cx, "add", items.fields["count"], len(items.fields[List.ITEMS]))


def item_at(cx: "Context", items: List, index: Any) -> Any:
    if type(index := cx.force(index)) is not int or index != -1:
        give_up(cx, items)
    known = [cx.force(item) for item in items.fields[List.ITEMS][-1:]]
    if not all(map(merging.can_vary, known)):
        give_up(cx, items)
    has_last = operators.truth(cx, items.fields["count"])
    if not known:
        cx.trace(cx.graph.require, has_last)
        return items.fields["last"]
    return merging.arrivals(cx, cx.trace(cx.graph.branch, has_last, lambda: [items.fields["last"]], lambda: known))[0]


def _rows(cx: "Context", items: List) -> Any:
    return cx.trace(rows.first_rows, items.fields["store"], items.fields["count"])


def is_read_by(function: Any, value: Any) -> bool:
    return has_rows(value) and any(function is reader for reader in _READERS)


def as_array(cx: "Context", items: List) -> Any:
    """A new array of the items. Without any rows its type may be another, and Python then takes over."""
    known, tail = items.fields[List.ITEMS], _rows(cx, items)
    parts = [*([cx.call(np.array, known)] if known else []), tail]
    if parts[0].dtype != (tail.dtype if known else np.float64) or (not known and tail.ndim > 1):
        cx.trace(cx.graph.require, items.fields["count"])
    return cx.call(np.concatenate, tuple(parts))


def for_python(cx: "Context", items: List) -> tuple[Any, bool]:
    """The rows, and whether they stand for Python's own numbers. Arrays cannot be given back: they are copies."""
    if items.kind.python_type is np.ndarray:
        give_up(cx, items)
    return _rows(cx, items), items.kind.python_type in DTYPES
