"""Counting sort, for many keys in a narrow range."""

from ... import emit
from ...emit import Val
from ...lowlevel import word
from ...vectors import splat
from ..routines import Pointer, Routines, each, first_lanes, on_stack, resized

# The counters live on the stack, and fit in the L1 cache.
_MAX_COUNTERS = 2048
_MIN_KEYS_PER_COUNTER = 4


def is_narrow(low: Val, high: Val, length: Val) -> Val:
    return (high - low).compare("ult", (length / _MIN_KEYS_PER_COUNTER).min(_MAX_COUNTERS))


def sort_by_counting(
    routines: Routines, source: Pointer, target: Pointer, length: Val, low: Val, high: Val, ignored_bits: Val
) -> None:
    """Sorts keys between `low` and `high` from `source` to `target`, which may be the same.

    They must be the same if `ignored_bits` is not 0. That many low bits then hold each word's position, and only those
    bits are sorted, stably, by the high bits, which stay in place. `low` and `high` bound the high bits.
    """
    lanes = routines.target.vector_bits // source.bits

    def body(source: Pointer, target: Pointer, length: Val, low: Val, values: Val, ignored_bits: Val) -> None:
        def claim(key: Val) -> Val:
            counter = counters + ((resized(key, 64) >> ignored_bits) - low)
            counter[0] = (before := counter[0]) + 1
            return before

        def tally(position: Val) -> None:
            claim(source[position])

        def repeat(k: Val, start: Val) -> list[Val]:
            keys, count = splat(resized(low + k, source.bits), lanes), counters[k]
            ragged = start + (count & -lanes)
            each(start, ragged, lambda position: (target + position).store(keys), step=lanes)
            (target + ragged).store_where(first_lanes(count & lanes - 1, lanes, source.bits), keys)
            return [start + count]

        def lay_out(k: Val, start: Val) -> list[Val]:
            count, counters[k] = counters[k], start
            return [start + count]

        def move(position: Val) -> None:
            place = target + claim(source[position])
            place[0] = place[0] & key_bits | resized(position, source.bits)

        def write_anew() -> None:
            each(0, values, repeat, word(0))

        def move_all() -> None:
            each(0, values, lay_out, word(0))
            each(0, length, move)

        key_bits = resized(word(-1) << ignored_bits, source.bits)
        counters = on_stack(_MAX_COUNTERS, 64)
        each(0, values, lambda k: counters.__setitem__(k, 0))
        each(0, length, tally)
        emit.if_else(ignored_bits.eq(0), write_anew, move_all)

    routines.call(f"count_i{source.bits}", body, source, target, length, low, high - low + 1, ignored_bits)
