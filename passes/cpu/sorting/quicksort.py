"""Quicksort and quickselect of one line of keys, in steps that any thread can take.

A step partitions a `KeyRange`: a long one in place, and a short one by copying it between the line and a spare line.
Each range has bounds on its keys' values. One that has been partitioned too often takes their midpoint as its pivot,
which limits the depth by the bits of a key, whatever the input. A step depends only on its range, so the result does
not depend on the threads.
"""

from typing import Any, NamedTuple

import numpy as np

from ... import emit
from ...emit import Val, select
from ...lowlevel import word
from ..routines import Pointer, Routines, bit_length, each, either, on_stack, unsigned_shift
from .counting import is_narrow, sort_by_counting
from .network import Network
from .pivots import sampled_pivot
from .scans import Scans
from .ties import Ties

# The shorter part is always sorted first, so no more ranges than this are ever pending.
_MAX_PENDING_RANGES = 64
# All parts of a range that fits are finished before another is begun, so they have the spare line to themselves.
SPARE_KEYS = 8192


class Line(NamedTuple):
    """One line to sort. Only the `span` positions from each of the `rank_count` ranks need their final keys.

    `full_keys` differs from `keys` only in an argsort.
    """

    keys: Pointer
    full_keys: Pointer
    ranks: Pointer
    rank_count: Val
    span: Val


class KeyRange(NamedTuple):
    start: Val
    length: Val
    is_in_spare: Val
    spare_start: Val
    low: Val
    high: Val
    # How many more pivots may be taken from samples.
    sampled_pivots_left: Val
    # See `Ties`. A partition never separates words that tie.
    unsettled: Val
    # This many low bits hold each word's position in the line, as an argsort's do until the first step.
    rising_bits: Val

    @staticmethod
    def at(place: Pointer) -> "KeyRange":
        return KeyRange(*(place[k] for k in range(KEY_RANGE_WORDS)))

    def store(self, place: Pointer) -> None:
        for k, field in enumerate(self):
            place[k] = field


KEY_RANGE_WORDS = len(KeyRange._fields)


class Quicksort:
    def __init__(self, routines: Routines, bits: int, longest: int, tied: np.dtype | None) -> None:
        """`tied` is the dtype of the elements that break ties, if there can be any."""
        self.routines, self.bits = routines, bits
        self.network, self.scans = Network(routines, bits, longest), Scans(routines, bits)
        self.ties = None if tied is None else Ties(self.network, tied)
        self.suffix = f"i{bits}" + f"_tied_{tied}" * (tied is not None)

    def sort_short(self, source: Pointer, target: Pointer, count: Val, full_keys: Pointer, unsettled: Val) -> None:
        self.network.sort(source, target, count)
        if self.ties:
            self.ties.settle(target, count, full_keys, unsettled)

    def whole_range(self, line: Line, length: Val, unsettled: Val, rising_bits: Val) -> KeyRange:
        """The range of a line that is too long for the network. It is empty if the line is sorted already."""

        def body(keys: Pointer, length: Val) -> list[Val]:
            is_sorted = self.scans.is_sorted(keys, length, self.ties.key_of if self.ties else lambda key: key)
            return [select(is_sorted, 0, length)]

        (left,) = self.routines.call(f"unsorted_{self.suffix}", body, line.full_keys, length, results=1)
        zero, limit = word(0), 2 ** (self.bits - 1)
        return KeyRange(
            zero, left, zero, zero, word(-limit), word(limit - 1), 2 * bit_length(length), unsettled, rising_bits
        )

    def finish(self, line: Line, key_range: KeyRange) -> None:
        """Sorts the range completely."""

        def body(*fields: Any) -> None:
            def take(top: Val) -> list[Val]:
                self.step(Line(*fields[KEY_RANGE_WORDS:]), spare, stack + top, stack + top + KEY_RANGE_WORDS)
                longer, shorter = (KeyRange.at(stack + top + k).length for k in (0, KEY_RANGE_WORDS))
                return [top + select(shorter > 0, word(KEY_RANGE_WORDS), select(longer > 0, word(0), -KEY_RANGE_WORDS))]

            stack, spare = on_stack(_MAX_PENDING_RANGES * KEY_RANGE_WORDS, 64), on_stack(SPARE_KEYS, self.bits)
            KeyRange(*fields[:KEY_RANGE_WORDS]).store(stack)
            emit.while_loop([word(0)], lambda top: top >= 0, take)

        self.routines.call(f"finish_{self.suffix}", body, *key_range, *line)

    def step(self, line: Line, spare: Pointer, place: Pointer, other: Pointer) -> None:
        """Replaces the range at `place` by its longer part, and stores the shorter at `other`. Both may be empty."""
        self.routines.call(f"step_{self.suffix}", self._step, spare, place, other, *line)

    def _step(self, spare: Pointer, place: Pointer, other: Pointer, *fields: Any) -> None:
        key_range = KeyRange.at(place) if self.ties else KeyRange.at(place)._replace(unsettled=word(0))
        _Step(self, Line(*fields), spare, key_range, place, other).take()


class _Step:
    def __init__(
        self, quicksort: Quicksort, line: Line, spare: Pointer, key_range: KeyRange, place: Pointer, other: Pointer
    ) -> None:
        self.quicksort, self.line, self.key_range, self.place, self.other = quicksort, line, key_range, place, other
        self.home, spare = line.keys + key_range.start, spare + key_range.spare_start
        self.is_in_spare = key_range.is_in_spare.ne(0)
        self.here, self.there = either(self.is_in_spare, spare, self.home), either(self.is_in_spare, self.home, spare)
        self.first, self.last = self._wanted_places()

    def _wanted_places(self) -> list[Val]:
        """The first and last wanted position, relative to the range's start. If there are none, first > last."""
        length = self.key_range.length

        def widen(k: Val, first: Val, last: Val) -> list[Val]:
            ahead = self.line.ranks[k] - self.key_range.start
            low, high = ahead.max(0), (ahead + self.line.span).min(length) - 1
            return [select(low <= high, first.min(low), first), select(low <= high, last.max(high), last)]

        return each(0, self.line.rank_count, widen, length, word(-1))

    def take(self) -> None:
        key_range, here, home, length = self.key_range, self.here, self.home, self.key_range.length
        for place in (self.place, self.other):
            key_range._replace(length=word(0)).store(place)

        def work() -> None:
            emit.if_else(
                length <= self.quicksort.network.capacity,
                lambda: self.quicksort.sort_short(here, home, length, self.line.full_keys, key_range.unsettled),
                self._long,
            )

        needs_work = (self.first <= self.last) & ((key_range.low < key_range.high) | key_range.unsettled.ne(0))
        emit.if_else(needs_work, work, lambda: emit.if_else(self.is_in_spare, lambda: home.copy_from(here, length)))

    def _long(self) -> None:
        key_range = self.key_range
        length, unsettled, rising = key_range.length, key_range.unsettled, key_range.rising_bits
        pivot, lower, higher = sampled_pivot(self.quicksort.network, self.here, length, self.first, self.last)
        # Close samples suggest that all keys are close, and a scan for their bounds is cheaper than a partition.
        looks_narrow = is_narrow((lower | unsettled) >> rising, (higher | unsettled) >> rising, length)
        must_bisect = key_range.sampled_pivots_left <= 0
        low, high = emit.if_else(
            looks_narrow | must_bisect,
            lambda: self.quicksort.scans.extremes(self.here, length),
            lambda: [key_range.low, key_range.high],
            [length.type] * 2,
        )
        self.key_range = key_range._replace(low=low, high=high)
        pivot = select(must_bisect, low + unsigned_shift(high - low, 1), pivot)

        def not_all_equal() -> None:
            emit.if_else(is_narrow(low >> rising, high >> rising, length), self._count, lambda: self._split(pivot))

        emit.if_else((low | unsettled) < high, not_all_equal, self._all_equal)

    def _count(self) -> None:
        key_range, rising = self.key_range, self.key_range.rising_bits
        low, high = key_range.low >> rising, key_range.high >> rising
        sort_by_counting(self.quicksort.routines, self.here, self.home, key_range.length, low, high, rising)

    def _split(self, pivot: Val) -> None:
        key_range, length, unsettled = self.key_range, self.key_range.length, self.key_range.unsettled
        pivot = (pivot | unsettled).min((key_range.high & ~unsettled) - 1)
        is_copied = length <= SPARE_KEYS
        lesser = self._partition(pivot, is_copied)
        side, sampled_pivots_left = select(is_copied, key_range.is_in_spare ^ 1, 0), key_range.sampled_pivots_left - 1
        moved = key_range._replace(is_in_spare=side, sampled_pivots_left=sampled_pivots_left, rising_bits=word(0))
        is_first_longer = lesser * 2 > length
        moved._replace(length=lesser, high=pivot).store(either(is_first_longer, self.place, self.other))
        rest = moved._replace(start=key_range.start + lesser, length=length - lesser, low=pivot + 1)
        rest = rest._replace(spare_start=select(is_copied, key_range.spare_start + lesser, 0))
        rest.store(either(is_first_longer, self.other, self.place))

    def _partition(self, pivot: Val, is_copied: Val) -> Val:
        scans, length = self.quicksort.scans, self.key_range.length

        def mostly_in_place() -> list[Val]:
            aside, count, lesser = scans.partition_most(self.home, length, pivot)
            return [aside.address, (self.home + lesser).address, count, lesser]

        whole = [self.here.address, self.there.address, length, word(0)]
        source, target, count, lesser = emit.if_else(is_copied, lambda: whole, mostly_in_place, [v.type for v in whole])
        return lesser + scans.partition(Pointer(source, scans.bits), Pointer(target, scans.bits), count, pivot)

    def _all_equal(self) -> None:
        """Leaves equal keys for the next step to copy back to the line, and refines words that tie."""
        key_range = self.key_range

        def refine(ties: Ties) -> None:
            unsettled, _ = ties.refine(self.here, key_range.length, self.line.full_keys, key_range.unsettled)
            key_range._replace(low=word(-(2**63)), high=word(2**63 - 1), unsettled=unsettled).store(self.place)

        key_range.store(self.place)
        if (ties := self.quicksort.ties) is not None:
            emit.if_else(key_range.unsettled.ne(0), lambda: refine(ties))
