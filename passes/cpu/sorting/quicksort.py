"""Quicksort and quickselect of one line of keys, in steps that any thread can take.

A step parts a segment in two: a long one in place, and a short one by copying it between the line and a spare one. A
segment knows a range that its keys lie in. One that has been parted too often is cut in the middle of that range, which
bounds the depth by the bits of a key, whatever the input. What a step does depends only on its segment, so the result
does not depend on the threads.
"""

from typing import Any, NamedTuple

import numpy as np

from ... import emit, lowlevel
from ...emit import Val, select
from ...lowlevel import word
from .counting import is_narrow, sort_by_counting
from .network import Network
from .pivots import sampled_pivot
from .routines import Pointer, Routines, bit_length, each, either, unsigned_shift
from .scans import Scans
from .ties import Ties

# The shorter part is always taken first, so no more segments than this wait.
_DEEPEST = 64
# All parts of a segment that fits are finished before another is begun, so they have the spare line to themselves.
SPARE_KEYS = 8192


class Line(NamedTuple):
    """The `span` places from each of `rank_count` ranks are wanted. Only an argsort has `full_keys` of its own."""

    keys: Pointer
    spare: Pointer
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
    patience: Val
    # See `Ties`. Words that tie are never parted.
    unsettled: Val
    # This many low bits hold each word's place in the line, as an argsort's do until the first step.
    rising_bits: Val

    @staticmethod
    def at(place: Pointer) -> "KeyRange":
        return KeyRange(*(place[k] for k in range(SEGMENT_WORDS)))

    def store(self, place: Pointer) -> None:
        for k, field in enumerate(self):
            place[k] = field


SEGMENT_WORDS = len(KeyRange._fields)


class Quicksort:
    def __init__(self, routines: Routines, bits: int, longest: int, tied: np.dtype | None) -> None:
        """`tied` is the dtype of the elements that settle ties, if there can be any."""
        self.routines, self.bits = routines, bits
        self.network, self.scans = Network(routines, bits, longest), Scans(routines, bits)
        self.ties = None if tied is None else Ties(self.network, tied)
        self.suffix = f"i{bits}" + f"_tied_{tied}" * (tied is not None)

    def sort_short(self, source: Pointer, target: Pointer, count: Val, full_keys: Pointer, unsettled: Val) -> None:
        self.network.sort(source, target, count)
        if self.ties:
            self.ties.settle(target, count, full_keys, unsettled)

    def begin(self, line: Line, length: Val, unsettled: Val, rising_bits: Val, place: Pointer) -> None:
        """Stores the segment of a whole line that is too long for the network."""

        def body(keys: Pointer, length: Val, place: Pointer, *last_fields: Val) -> None:
            is_sorted = self.scans.is_sorted(keys, length, self.ties.key_of if self.ties else lambda key: key)
            left, limit = select(is_sorted, 0, length), 2 ** (self.bits - 1)
            patience = 2 * bit_length(length)
            KeyRange(word(0), left, word(0), word(0), word(-limit), word(limit - 1), patience, *last_fields).store(
                place
            )

        self.routines.call(f"begin_{self.suffix}", body, line.full_keys, length, place, unsettled, rising_bits)

    def finish(self, line: Line, place: Pointer) -> None:
        """Takes every step for the segment at `place`."""

        def body(place: Pointer, *fields: Any) -> None:
            def take(top: Val) -> list[Val]:
                self.step(Line(*fields), stack + top, stack + top + SEGMENT_WORDS)
                longer, shorter = (KeyRange.at(stack + top + k).length for k in (0, SEGMENT_WORDS))
                return [top + select(shorter > 0, word(SEGMENT_WORDS), select(longer > 0, word(0), -SEGMENT_WORDS))]

            stack = Pointer(lowlevel.stack(_DEEPEST * SEGMENT_WORDS))
            KeyRange.at(place).store(stack)
            emit.while_loop([word(0)], lambda top: top >= 0, take)

        self.routines.call(f"finish_{self.suffix}", body, place, *line)

    def step(self, line: Line, place: Pointer, other: Pointer) -> None:
        """Replaces the segment at `place` by its longer part, and stores the shorter at `other`. Both may be empty."""
        self.routines.call(f"step_{self.suffix}", self._step, place, other, *line)

    def _step(self, place: Pointer, other: Pointer, *fields: Any) -> None:
        line, segment = Line(*fields), KeyRange.at(place)
        _Step(self, line, segment if self.ties else segment._replace(unsettled=word(0)), place, other).take()


class _Step:
    def __init__(self, quicksort: Quicksort, line: Line, segment: KeyRange, place: Pointer, other: Pointer) -> None:
        self.quicksort, self.line, self.segment, self.place, self.other = quicksort, line, segment, place, other
        self.home, spare = line.keys + segment.start, line.spare + segment.spare_start
        self.is_in_spare = segment.is_in_spare.ne(0)
        self.here, self.there = either(self.is_in_spare, spare, self.home), either(self.is_in_spare, self.home, spare)
        self.first, self.last = self._wanted_places()

    def _wanted_places(self) -> list[Val]:
        """The first and the last, counted from the segment's start. If there are none, the first is the greater."""
        length = self.segment.length

        def widen(k: Val, first: Val, last: Val) -> list[Val]:
            ahead = self.line.ranks[k] - self.segment.start
            low, high = ahead.max(0), (ahead + self.line.span).min(length) - 1
            return [select(low <= high, first.min(low), first), select(low <= high, last.max(high), last)]

        return each(0, self.line.rank_count, widen, length, word(-1))

    def take(self) -> None:
        segment, here, home, length = self.segment, self.here, self.home, self.segment.length
        for place in (self.place, self.other):
            segment._replace(length=word(0)).store(place)

        def work() -> None:
            emit.if_else(
                length <= self.quicksort.network.capacity,
                lambda: self.quicksort.sort_short(here, home, length, self.line.full_keys, segment.unsettled),
                self._long,
            )

        needs_work = (self.first <= self.last) & ((segment.low < segment.high) | segment.unsettled.ne(0))
        emit.if_else(needs_work, work, lambda: emit.if_else(self.is_in_spare, lambda: home.copy_from(here, length)))

    def _long(self) -> None:
        segment = self.segment
        length, unsettled, rising = segment.length, segment.unsettled, segment.rising_bits
        pivot, lower, higher = sampled_pivot(self.quicksort.network, self.here, length, self.first, self.last)
        # Samples that are close suggest that all keys are, and a look at them is cheaper than parting them.
        looks_narrow = is_narrow((lower | unsettled) >> rising, (higher | unsettled) >> rising, length)
        is_impatient = segment.patience <= 0
        low, high = emit.if_else(
            looks_narrow | is_impatient,
            lambda: self.quicksort.scans.extremes(self.here, length),
            lambda: [segment.low, segment.high],
            [length.type] * 2,
        )
        self.segment = segment._replace(low=low, high=high)
        pivot = select(is_impatient, low + unsigned_shift(high - low, 1), pivot)

        def unlike() -> None:
            emit.if_else(is_narrow(low >> rising, high >> rising, length), self._count, lambda: self._part(pivot))

        emit.if_else((low | unsettled) < high, unlike, self._alike)

    def _count(self) -> None:
        segment, rising = self.segment, self.segment.rising_bits
        low, high = segment.low >> rising, segment.high >> rising
        sort_by_counting(self.quicksort.routines, self.here, self.home, segment.length, low, high, rising)

    def _part(self, pivot: Val) -> None:
        segment, length, unsettled = self.segment, self.segment.length, self.segment.unsettled
        pivot = (pivot | unsettled).min((segment.high & ~unsettled) - 1)
        is_copied = length <= SPARE_KEYS
        lesser = self._partition(pivot, is_copied)
        side, patience = select(is_copied, segment.is_in_spare ^ 1, 0), segment.patience - 1
        moved = segment._replace(is_in_spare=side, patience=patience, rising_bits=word(0))
        is_first_longer = lesser * 2 > length
        moved._replace(length=lesser, high=pivot).store(either(is_first_longer, self.place, self.other))
        rest = moved._replace(start=segment.start + lesser, length=length - lesser, low=pivot + 1)
        rest = rest._replace(spare_start=select(is_copied, segment.spare_start + lesser, 0))
        rest.store(either(is_first_longer, self.other, self.place))

    def _partition(self, pivot: Val, is_copied: Val) -> Val:
        scans, length = self.quicksort.scans, self.segment.length

        def mostly_in_place() -> list[Val]:
            aside, count, lesser = scans.partition_most(self.home, length, pivot)
            return [aside.address, (self.home + lesser).address, count, lesser]

        whole = [self.here.address, self.there.address, length, word(0)]
        source, target, count, lesser = emit.if_else(is_copied, lambda: whole, mostly_in_place, [v.type for v in whole])
        return lesser + scans.partition(Pointer(source, scans.bits), Pointer(target, scans.bits), count, pivot)

    def _alike(self) -> None:
        """Equal keys are left for the next step to take home, and tied words are told apart."""
        segment = self.segment

        def refine(ties: Ties) -> None:
            unsettled, _ = ties.refine(self.here, segment.length, self.line.full_keys, segment.unsettled)
            segment._replace(low=word(-(2**63)), high=word(2**63 - 1), unsettled=unsettled).store(self.place)

        segment.store(self.place)
        if (ties := self.quicksort.ties) is not None:
            emit.if_else(segment.unsettled.ne(0), lambda: refine(ties))
