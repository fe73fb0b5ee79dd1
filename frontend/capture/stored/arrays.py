"""Arrays of one shape as the items of a stored container, such as the last few steps of an optimiser.

A row is a copy of the array, and reading an item copies the row. The program cannot tell, as long as it changes
neither, and Python is never given two arrays that should have been one.
"""

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ....dialects.types import INT64
from ...tracing import Array, Traced, Unsupported, checks, growable_array
from ...tracing.value import Value
from ..control import branches
from ..exceptions import Retry
from ..values import Symbolic
from . import policy
from .forms import NUMBER_TYPES, Block, Codec

if TYPE_CHECKING:
    from ..context import Context


def is_array(item: Symbolic) -> bool:
    return type(item) is Array and not item.is_scalar


def form_of(array: Array) -> Block:
    is_plain = array.python_type is np.ndarray and array.dtype.type in NUMBER_TYPES and array.dtype.isnative
    if not (is_plain and array.ndim and array.is_dense(range(array.ndim))):
        raise Unsupported("only contiguous arrays of real numbers can be kept in such a container")
    if 0 in (shape := tuple(map(operator.index, array.shape))):
        raise Unsupported("an empty array cannot be kept in such a container")
    return Block(array.dtype, shape)


def note_shared(codec: Codec) -> None:
    """Call when two items, or an item and another array, may be one array."""
    if codec.has_arrays and not codec.has_shared_arrays:
        codec.has_shared_arrays = True
        raise Retry


def encode(cx: "Context", codec: Codec, array: Array) -> Array:
    """One row."""
    if not growable_array.is_new(array):
        note_shared(codec)
    return cx.trace(_as_row, array)


def _as_row(array: Array) -> Array:
    growable_array.note_copy(array)
    value = array.read_value().reshape([1, operator.index(array.size)])
    return Array.of(value.cast(np.float64).bitcast(INT64) if array.dtype.kind == "f" else value.cast(INT64))


def decode(cx: "Context", codec: Codec, form: Block, row: Array) -> Array:
    item = cx.trace(lambda: Array.of(_elements(form, row).reshape(form.shape)))
    growable_array.note_copy(item)
    cx.read_items[item.storage] = codec
    branches.mark_merged(cx, [item])
    return item


def stacked(form: Block, rows: Array) -> Array:
    checks.require(Value.of_size(rows.extents[0]) > 0)
    return Array.of(_elements(form, rows).reshape([rows.extents[0], *form.shape]))


def _elements(form: Block, rows: Array) -> Value:
    words = rows.read_value()
    return (words.bitcast(np.float64) if form.dtype.kind == "f" else words).cast(form.dtype)


def require_distinct(cx: "Context", rebuilt: Sequence[Codec], outputs: Sequence[Traced]) -> None:
    """Call before Python may see the `rebuilt` containers and the `outputs` in ways that capture has not."""
    memories = growable_array.memories_of(outputs)
    has_original = any(memory.is_copied_to_list for memory in memories)
    wrong = [codec for codec in rebuilt if codec.has_shared_arrays or has_original]
    for codec in [*wrong, *(cx.read_items[memory] for memory in memories & cx.read_items.keys())]:
        policy.give_up(cx, codec)
