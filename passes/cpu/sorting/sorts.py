"""Expands a sort or a partition into a write of its keys to a buffer, a call, and a read.

An argsort sorts words that hold a key above its position, so it is stable. Where the two do not fit in a word, the
key's low bits are left out, and the routine looks them up for the few words that tie.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from mlir import ir

from ....dialects import decode
from ....dialects.attributes import LONGEST, ROUTINE, TIED
from ....dialects.builder import checked_type
from ....dialects.types import INT64
from ...sw.natural_layout import natural_order
from ...sw.terms import Size, Term, apply, coordinates, lift, product, repeat, where
from ...sw.views import View
from ...walk import replace, users
from ..routine_calls import call, copied, for_reading
from .keys import bitcast, from_key, to_key, to_tying_key
from .tally import sort_by_tally

# Only lines up to this length get a routine of their own, which leaves out the code for longer ones.
_MAX_SPECIALISED_LENGTH = 256
_ANY_LENGTH = 2**62
_STRIP_ELEMENTS = 1 << 18
# Enough lines to fill cache lines across them, and to share among threads.
_MIN_STRIP_WIDTH = 64
# From this length, a counter for each 16-bit value takes much less memory than a key for each element.
_MIN_TALLIED_LENGTH = 1 << 20


class _Wanted(NamedTuple):
    """The positions that must hold what a full sort would put there: `span` of them from each of a line's ranks."""

    ranks: ir.Value
    rank_count: Size
    pitch: Size
    span: Size


def expand_sort(module: ir.Module, op: ir.Operation) -> None:
    gives_indices, dtype = op.name.startswith("sw.arg"), checked_type(op.result).dtype
    write = None if gives_indices else _only_write(op)
    with ir.InsertionPoint(write or op), op.location:
        x = Term.of(op.operands[0])
        wanted, axis = _wanted_of(op, x.shape[-1]), _axis_of_strips(x) if len(op.operands) == 1 else None
        place = View.written_by(write, x.shape) if write else None
        place = place if place and place.is_dense else None

        def sort(lines: Term) -> Term:
            return (_order if gives_indices else _sorted_elements)(module, lines, wanted)

        if dtype.itemsize < 4 and (is_long := x.shape[-1] >= _MIN_TALLIED_LENGTH) is not False:
            # One of the two ways gets empty lines. A branch would make `x` be copied, if it is in `place`.
            short, long = (_first_columns(x, where(is_long, *n)) for n in ((0, x.shape[-1]), (x.shape[-1], 0)))
            ordered = None if is_long is True else sort(short)
            sort_by_tally(long, result := place or View.new(x.shape, dtype))
            if ordered is not None:
                result.sliced(ordered.shape, (0,) * x.rank, (1,) * x.rank).write(ordered)
        elif dtype.itemsize >= 4 and place:
            # Nothing from here to the last write can fail or be interrupted, so no caller finds keys in its array.
            (result := place).write(_sorted_elements(module, x, wanted, place))
        else:
            replace(op, (sort(x) if axis is None else _in_strips(x, axis, dtype, sort)).value)
            return
        replace(op, result.read().value)
    if place and write:
        write.erase()


def _only_write(op: ir.Operation) -> ir.Operation | None:
    """The `sw.write` that is the only user of the result, as in `x.sort()`."""
    found = users(op.result)
    return found[0] if len(found) == 1 and found[0].name == "sw.write" and found[0].block == op.block else None


def _first_columns(x: Term, count: Size) -> Term:
    return apply("slice", x, shape=(*x.shape[:-1], count), starts=(0,) * x.rank, steps=(1,) * x.rank)


def _axis_of_strips(x: Term) -> int | None:
    """The axis to cut, if the keys of all lines would be a large temporary that the result's memory cannot hold."""
    if x.rank == 1 or not all(isinstance(size, int) for size in x.shape):
        return None
    axis = max(range(x.rank - 1), key=lambda axis: x.shape[axis])
    is_large = product(x.shape) >= 4 * _STRIP_ELEMENTS and x.shape[axis] >= 4 * _MIN_STRIP_WIDTH
    return axis if is_large and (x.dtype.itemsize < 4 or natural_order(x.value)[-1] != x.rank - 1) else None


def _in_strips(x: Term, axis: int, dtype: np.dtype, sort: Callable[[Term], Term]) -> Term:
    """Sorts some lines at a time. The last strip overlaps the one before, so that all have one shape."""
    sizes: Any = x.shape
    order, count = natural_order(x.value), min(math.prod(sizes) // _STRIP_ELEMENTS, sizes[axis] // _MIN_STRIP_WIDTH)
    width = -(-sizes[axis] // count)
    result = View.in_order(sizes, dtype, order)
    shape, steps = (*sizes[:axis], width, *sizes[axis + 1 :]), (1,) * x.rank

    def sort_strip(number: Term) -> None:
        first = apply("min", number * width, sizes[axis] - width)
        starts = tuple(first if k == axis else 0 for k in range(x.rank))
        result.sliced(shape, starts, steps).write(sort(apply("slice", x, shape=shape, starts=starts, steps=steps)))

    repeat(count, sort_strip)
    return result.read()


def _wanted_of(op: ir.Operation, length: Size) -> _Wanted:
    if len(op.operands) == 2:
        ranks = Term.of(op.operands[1])
        return _Wanted(copied(ranks), ranks.shape[-1], ranks.shape[-1], 1)
    first, span = _used_places(op.result) or (0, length)
    return _Wanted(copied(lift(first)), 1, 0, span)


def _used_places(lines: ir.Value) -> tuple[int, int] | None:
    """The first position used and the span, if only constant slices are taken, as in `np.argsort(x)[-10:]`."""
    ends: list[int] = []
    for user in users(lines):
        if user.name != "sw.slice":
            return None
        count, start, step = (decode(user)[1][name][-1] for name in ("shape", "starts", "steps"))
        if not all(isinstance(number, int) for number in (count, start, step)):
            return None
        ends += [start, start + (count - 1) * step] if count else []
    return (min(ends), max(ends) - min(ends) + 1) if ends else None


def _sorted_elements(module: ir.Module, x: Term, wanted: _Wanted, place: View | None = None) -> Term:
    keys = to_key(x)
    if x.dtype == keys.dtype or x.dtype.itemsize != keys.dtype.itemsize:
        return from_key(_sorted(module, keys, wanted, place=place), x.dtype)
    # If the keys' buffer has the result's type, it can be the result's.
    return from_key(bitcast(_sorted(module, bitcast(keys, x.dtype), wanted, place=place), keys.dtype), x.dtype)


def _sorted(
    module: ir.Module,
    words: Term,
    wanted: _Wanted,
    rising_bits: Size = 0,
    ties: tuple[Term, Term] | None = None,
    place: View | None = None,
) -> Term:
    """`ties` holds the elements that break ties, and the mask of the position bits in a word.

    The words are sorted in `place`, or else in a new buffer.
    """
    *others, length = words.shape
    longest = (
        1 << (max(1, length) - 1).bit_length()
        if isinstance(length, int) and length <= _MAX_SPECIALISED_LENGTH
        else _ANY_LENGTH
    )
    name, attributes = f"sort_{words.dtype}", {ROUTINE: "sort", LONGEST: longest}
    for_ties = [for_reading(ties[0]), ties[1]] if ties else []
    if ties:
        name, attributes = f"argsort_{ties[0].dtype}", attributes | {ROUTINE: "argsort", TIED: ties[0].dtype.name}
    place = place or View.new(words.shape, words.dtype)
    place.write(words)
    arguments = [place.buffer, place.offset, product(others), length, *wanted, rising_bits, *for_ties]
    call(module, name + f"_upto{longest}" * (longest < _ANY_LENGTH), arguments, attributes)
    return place.read()


def _bit_length(number: Size) -> Size:
    if isinstance(number, int):
        return number.bit_length()
    for distance in (1, 2, 4, 8, 16, 32):
        number = number | apply("shr", number, distance)
    return apply("popcount", number).cast(INT64)


def _order(module: ir.Module, x: Term, wanted: _Wanted) -> Term:
    keys, positions, length = to_tying_key(x), coordinates(x.shape, x.rank - 1), x.shape[-1]
    position_bits = _bit_length(max(length - 1, 0) if isinstance(length, int) else apply("max", length - 1, 0))
    # An unsigned element that is narrower than its key needs a bit for the sign.
    key_bits = min(8 * x.dtype.itemsize + 1, 8 * keys.dtype.itemsize)
    if isinstance(position_bits, int) and key_bits + position_bits <= 64:
        dtype = np.dtype(np.int32) if key_bits + position_bits <= 32 else INT64
        words = apply("shl", keys.cast(dtype), position_bits) | positions.cast(dtype)
        return (_sorted(module, words, wanted, position_bits) & (1 << position_bits) - 1).cast(INT64)
    keys, position_mask = keys.cast(INT64), apply("shl", lift(1), position_bits) - 1
    # The magnitudes of doubles take every bit, but those of integers seldom do.
    magnitudes = apply("xor", keys, apply("shr", keys, 63))
    magnitude_bits = 63 if x.dtype == np.float64 else _bit_length(magnitudes.reduce("or", range(x.rank)))
    dropped = apply("max", lift(magnitude_bits) + position_bits - 63, 0)
    words = apply("shl", apply("shr", keys, dropped), position_bits) | positions
    rising_bits, unsettled = where(dropped.eq(0), lift(position_bits), 0), where(dropped > 0, position_mask, 0)
    elements = x if x.dtype.kind in "fiu" else to_tying_key(x)
    return _sorted(module, words, wanted, rising_bits, (elements, unsettled)) & position_mask
