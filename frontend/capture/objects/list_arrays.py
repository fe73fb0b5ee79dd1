"""Lists that NumPy would convert, as arrays in the graph. Capture need not know their items, or how many there are."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...tracing import Traced
from ..boundary import inputs
from ..control import appended_lists
from ..stored import lists, policy
from ..values import NUMBERS, List, Range, Symbolic, is_a, is_tuple, items_of

if TYPE_CHECKING:
    from ..context import Context

# These functions only read their first argument, and treat a list like an array of its items.
_READERS = """
    all any argmax argmin argsort array asarray average bincount concatenate cumprod cumsum diff dot gradient histogram
    max mean median min nanmax nanmean nanmin nanstd nansum percentile prod ptp quantile sort stack std sum trapezoid
    unique var vstack
"""
_READER_IDS = {id(getattr(np, name)) for name in _READERS.split()}


def as_array(cx: "Context", value: Symbolic, dtype: Symbolic = None) -> Any:
    """A new array for such a list, which the caller will cast to `dtype`. Any other value is returned as it is."""
    if appended_lists.has_rows(value := cx.force(value)):
        return appended_lists.as_array(cx, value, dtype)
    # NumPy converts and range-checks each item separately, which only a cast to `float64` is sure to match.
    if cx.force(dtype) is not None and cx.call(np.dtype, dtype) != np.float64:
        return value
    if policy.is_stored(value, lists.Sequence):
        return policy.method(cx, value, "_as_array")
    source = value.source if type(value) is List and not value.fields and cx.graph.can_hand_over else None
    if source is None or len(source.value) < policy.MIN_VIEWED_ITEMS or not _holds_numbers(source.value):
        return value
    try:
        converted = source.through(np.array, source.label)
    except (ValueError, TypeError):
        return value
    return cx.call(np.copy, inputs.force(cx, converted)) if converted.value.dtype.kind in "biufc" else value


def _holds_numbers(real: Sequence[object]) -> bool:
    first = real[0]
    return _holds_numbers(first) if type(first) in (list, tuple) and first else is_a(first, (*NUMBERS, np.number))  # type: ignore[arg-type]


def as_arguments(
    cx: "Context", function: Callable[..., object], args: Sequence[Symbolic], kwargs: Mapping[str, Symbolic]
) -> Sequence[Symbolic]:
    """The arguments for a NumPy function, with each such list that it would convert replaced by an array."""
    count = function.nin if is_a(function, np.ufunc) else int(id(function) in _READER_IDS and "copy" not in kwargs)
    dtype = [*args[1:2], kwargs.get("dtype")][0] if function is np.array or function is np.asarray else None
    return [*(as_array(cx, arg, dtype) for arg in args[:count]), *args[count:]]


def as_index(cx: "Context", index: Symbolic) -> Symbolic:
    """A subscript of an array, in which lists and ranges of run-time length have become arrays."""

    def converted(item: Symbolic) -> Symbolic:
        if type(item := cx.force(item)) is Range and is_a(item.stop, Traced):
            return cx.call(np.arange, item.start, item.stop, item.stride)
        return as_array(cx, item)

    return tuple(map(converted, items_of(index))) if is_tuple(index := cx.force(index)) else converted(index)
