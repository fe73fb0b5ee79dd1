"""Lists that NumPy would convert, as arrays in the graph. Capture need not know their items, or how many there are."""

import itertools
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
# Likewise, methods of random generators.
_RANDOM_READERS = ("choice", "permutation")
# A list from outside with more vectors than this is one input, and not one for each.
_MAX_TRACED_VECTORS = 256
_MAX_NESTING = 5
_NUMBER_TYPES = {
    *NUMBERS,
    *(np.dtype(code).type for code in np.typecodes["AllInteger"] + np.typecodes["AllFloat"] + "?"),
}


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
    if source is None or len(source.value) < policy.MIN_VIEWED_ITEMS:
        return value
    # The conversion comes before the graph, so it would miss this call's changes to the lists or arrays inside.
    is_unchanged = not any(type(each) is List and each.source is not None and each.fields for each in cx.holders)
    if type(source.value[0]) is np.ndarray:
        convert, is_safe = _of_vectors, not (cx.graph.has_visible_effects or cx.regions)
        is_safe = is_safe and len(source.value) > _MAX_TRACED_VECTORS
    elif type(source.value[0]) in (list, tuple):
        convert, is_safe = _of_sequences, is_unchanged
    else:
        convert, is_safe = _of_numbers, True
    if not is_safe:
        return value
    try:
        converted = source.through(convert, source.label)
    except (ValueError, TypeError):
        return value
    return cx.call(np.copy, inputs.force(cx, converted)) if converted.value.dtype.kind in "biufc" else value


def _of_vectors(items: Sequence[Any]) -> np.ndarray:
    if {*map(type, items)} != {np.ndarray} or items[0].ndim != 1:
        raise TypeError
    return np.array(items)


def _of_numbers(items: Sequence[Any]) -> np.ndarray:
    if not {*map(type, items)} <= _NUMBER_TYPES:
        raise TypeError
    return np.array(items)


def _of_sequences(items: Sequence[Any]) -> np.ndarray:
    level = items
    for _ in range(_MAX_NESTING):
        if (types := {*map(type, level)}) <= _NUMBER_TYPES:
            return np.array(items)
        if not types <= {list, tuple}:
            break
        level = [*itertools.chain.from_iterable(level)]
    raise TypeError


def as_arguments(
    cx: "Context", function: Callable[..., object], args: Sequence[Symbolic], kwargs: Mapping[str, Symbolic]
) -> Sequence[Symbolic]:
    """The arguments for a NumPy function, with each such list that it would convert replaced by an array."""
    count = function.nin if is_a(function, np.ufunc) else int(id(function) in _READER_IDS and "copy" not in kwargs)
    if getattr(function, "__name__", "") in _RANDOM_READERS:
        # An unbound method takes its generator first.
        count = 1 if hasattr(function, "__self__") else 2
    dtype = [*args[1:2], kwargs.get("dtype")][0] if function is np.array or function is np.asarray else None
    return [*(as_array(cx, arg, dtype) for arg in args[:count]), *args[count:]]


def as_index(cx: "Context", index: Symbolic) -> Symbolic:
    """A subscript of an array, in which lists and ranges of run-time length have become arrays."""

    def converted(item: Symbolic) -> Symbolic:
        if type(item := cx.force(item)) is Range and is_a(item.stop, Traced):
            return cx.call(np.arange, item.start, item.stop, item.stride)
        return as_array(cx, item)

    return tuple(map(converted, items_of(index))) if is_tuple(index := cx.force(index)) else converted(index)
