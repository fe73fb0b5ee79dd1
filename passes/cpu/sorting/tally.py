"""Sorts long lines of 8- or 16-bit elements by counting each value, which needs no buffer of keys."""

import numpy as np

from ....dialects.attributes import UNINTERRUPTED
from ....dialects.types import BOOL, INT64
from ...sw.terms import Term, apply, coordinates, full, product, repeat, where
from ...sw.views import View
from .keys import from_key, to_key


def sort_by_tally(x: Term, result: View) -> None:
    """`result` is dense, and may be where `x` lies."""
    values = 2 if x.dtype == BOOL else 256**x.dtype.itemsize
    lowest = 0 if x.dtype.kind in "bu" else -values // 2
    lines = x.reshape([product(x.shape[:-1]), x.shape[-1]])
    counters = View.new([where(x.shape[-1] > 0, lines.shape[0] * values, 0)], INT64, 0)
    counters.add_at(
        [coordinates(lines.shape, 0) * values + to_key(lines).cast(INT64) - lowest], full(lines.shape, 1, INT64)
    )
    counts = counters.read()
    ends = apply("scan", counts, kind="add", axis=0)

    def write_run(number: Term) -> None:
        count, end = (apply("gather", each, number) for each in (counts, ends))
        element = from_key(((number & values - 1) + lowest).cast(np.dtype(np.int32)), x.dtype)
        View.dense(result.buffer, [count], end - count + result.offset).write(element.broadcast([count]))

    # An interrupt must not find the array half rewritten.
    repeat(counters.shape[0], write_run, UNINTERRUPTED)
