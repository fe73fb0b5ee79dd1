"""Attention under a mask, as a loop over bands of queries. Each band reads only the range of keys that it can see."""

from collections.abc import Callable, Sequence
from typing import Any

from ....passes.analysis.polynomial import Size
from ...numpy_ops.reduce.common import positions
from ...tracing import Array, control, sizes
from ...tracing.array import to_size
from ...tracing.number import integer
from ...tracing.recorder import current
from ...tracing.value import Value, apply, select, with_size
from ..dtypes import widened

BAND_ROWS = 128
# A range of keys begins at a whole vector. It is never empty, so that a row which sees no key gets its usual result.
MIN_KEYS = 16
_MIN_BANDS = 8


def is_worth_banding(query: Value, key: Value) -> bool:
    lengths = query.shape[2], key.shape[2]
    return current().is_for_cpu_calls and all(isinstance(n, int) and n >= _MIN_BANDS * BAND_ROWS for n in lengths)


def in_bands(
    visible: Value, attend: Callable[[Size, Size, Size], Sequence[Value]], types: Sequence[Any]
) -> list[Value]:
    """`visible` is (batch, head, query, key). `attend(first query, first key, key count)` gives a band's results."""
    queries, keys = visible.shape[2:]
    results = [Array.empty(type_.shape, widened(type_.dtype)) for type_ in types]

    def one_band(number: Any, _: list[Any]) -> control.Iteration:
        # The last band overlaps the one before, so that all have one shape.
        first = sizes.minimum(to_size(number) * BAND_ROWS, queries - BAND_ROWS)
        is_seen = visible.narrowed(2, first, BAND_ROWS).reduce("or", [0, 1, 2])
        place = positions([keys], 0)
        end = apply("max", select(is_seen, place + 1, 0).reduce("max", [0]), MIN_KEYS)
        start = apply("min", select(is_seen, place, end).reduce("min", [0]), end - MIN_KEYS) & -MIN_KEYS
        count = end - start
        most = sizes.interval(keys)[1]
        values = attend(first, sizes.unknown(start.parts[0], 0, most), sizes.unknown(count.parts[0], MIN_KEYS, most))
        for result, value in zip(results, values, strict=True):
            band = result.sliced(value.shape, with_size([0] * value.ndim, 2, first), [1] * value.ndim)
            band.write_value(value.cast(result.dtype))
        return True, []

    with control.erased_on_refusal():
        control.counted_loop(0, integer(sizes.floor_divide(queries + BAND_ROWS - 1, BAND_ROWS)), 1, [], one_band)
    return [result.read_value() for result in results]
