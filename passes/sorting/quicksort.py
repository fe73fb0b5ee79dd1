"""Quicksort and quickselect of one line of keys, in steps that any thread can take.

A step copies a segment between the line and a spare one, and so parts it in two. A segment knows a range that its keys
lie in. One that has been parted too often is cut in the middle of that range, which bounds the depth by the bits of a
key, whatever the input. What a step does depends only on its segment, so the result does not depend on the threads.
"""

from typing import NamedTuple

from .. import emit, lowlevel
from ..emit import Val, select
from ..lowlevel import word
from .network import Network
from .routines import Pointer, Routines, bit_length, each, either, resized, unsigned_shift
from .scans import Scans
from .ties import Ties

# The shorter part is always taken first, so no more segments than this wait.
_DEEPEST = 64


class Line(NamedTuple):
    """The `span` places from each of `rank_count` ranks are wanted. Only an argsort has `full_keys` of its own."""

    keys: Pointer
    spare: Pointer
    full_keys: Pointer
    ranks: Pointer
    rank_count: Val
    span: Val


class Segment(NamedTuple):
    start: Val
    length: Val
    is_in_spare: Val
    low: Val
    high: Val
    # How many more pivots may be taken from samples.
    patience: Val
    # See `Ties`. Words that tie are never parted.
    unsettled: Val

    @staticmethod
    def at(place: Pointer) -> "Segment":
        return Segment(*(place[k] for k in range(SEGMENT_WORDS)))

    def store(self, place: Pointer) -> None:
        for k, field in enumerate(self):
            place[k] = field


SEGMENT_WORDS = len(Segment._fields)


def _median(a: Val, b: Val, c: Val) -> Val:
    return a.min(b).max(a.max(b).min(c))


class Quicksort:
    def __init__(self, routines: Routines, bits: int, longest: int, has_ties: bool) -> None:
        self.routines, self.bits = routines, bits
        self.network, self.scans = Network(routines, bits, longest), Scans(routines, bits)
        self.ties = Ties(self.network) if has_ties else None
        self.suffix = f"i{bits}" + "_tied" * has_ties

    def sort_short(self, source: Pointer, target: Pointer, count: Val, full_keys: Pointer, unsettled: Val) -> None:
        self.network.sort(source, target, count)
        if self.ties:
            self.ties.settle(target, count, full_keys, unsettled)

    def begin(self, line: Line, length: Val, unsettled: Val, place: Pointer) -> None:
        """Stores the segment of a whole line that is too long for the network."""

        def body(keys: Pointer, length: Val, unsettled: Val, place: Pointer) -> None:
            left, limit = select(self.scans.is_sorted(keys, length), 0, length), 2 ** (self.bits - 1)
            Segment(word(0), left, word(0), word(-limit), word(limit - 1), 2 * bit_length(length), unsettled).store(
                place
            )

        self.routines.call(f"begin_i{self.bits}", body, line.full_keys, length, unsettled, place)

    def finish(self, line: Line, place: Pointer) -> None:
        """Takes every step for the segment at `place`."""

        def body(place: Pointer, *fields: Val) -> None:
            def take(top: Val) -> list[Val]:
                self.step(Line(*fields), stack + top, stack + top + SEGMENT_WORDS)  # type: ignore[arg-type]
                longer, shorter = (Segment.at(stack + top + k).length for k in (0, SEGMENT_WORDS))
                return [top + select(shorter > 0, word(SEGMENT_WORDS), select(longer > 0, word(0), -SEGMENT_WORDS))]

            stack = Pointer(lowlevel.stack(_DEEPEST * SEGMENT_WORDS))
            Segment.at(place).store(stack)
            emit.while_loop([word(0)], lambda top: top >= 0, take)

        self.routines.call(f"finish_{self.suffix}", body, place, *line)

    def step(self, line: Line, place: Pointer, other: Pointer) -> None:
        """Replaces the segment at `place` by its longer part, and stores the shorter at `other`. Both may be empty."""
        self.routines.call(f"step_{self.suffix}", self._step, place, other, *line)

    def _step(self, place: Pointer, other: Pointer, *fields: Val) -> None:
        line, segment = Line(*fields), Segment.at(place)  # type: ignore[arg-type]
        segment = segment if self.ties else segment._replace(unsettled=word(0))
        home, spare, length = line.keys + segment.start, line.spare + segment.start, segment.length
        is_in_spare = segment.is_in_spare.ne(0)
        here, there = either(is_in_spare, spare, home), either(is_in_spare, home, spare)
        for each_place in (place, other):
            segment._replace(length=word(0)).store(each_place)

        def work() -> None:
            emit.if_else(
                length <= self.network.capacity,
                lambda: self.sort_short(here, home, length, line.full_keys, segment.unsettled),
                lambda: self._part(line, segment, here, there, place, other),
            )

        needs_work = self._is_wanted(line, segment) & ((segment.low < segment.high) | segment.unsettled.ne(0))
        emit.if_else(needs_work, work, lambda: emit.if_else(is_in_spare, lambda: home.copy_from(spare, length)))

    @staticmethod
    def _is_wanted(line: Line, segment: Segment) -> Val:
        def look(k: Val, is_wanted: Val) -> list[Val]:
            ahead = line.ranks[k] - segment.start
            return [is_wanted | ((ahead < segment.length) & (ahead + line.span > 0))]

        return each(0, line.rank_count, look, emit.const(emit.integer(1), 0))[0] & (segment.length > 0)

    def _part(
        self, line: Line, segment: Segment, here: Pointer, there: Pointer, place: Pointer, other: Pointer
    ) -> None:
        length, unsettled, gap = segment.length, segment.unsettled, unsigned_shift(segment.length - 1, 3)
        samples = [here[gap * k] for k in range(9)]
        medians = [resized(_median(*samples[k::3]), 64) | unsettled for k in range(3)]
        # Samples that agree suggest that all keys do, and a look at them is cheaper than parting them.
        looks_flat = medians[0].eq(medians[1]) & medians[0].eq(medians[2])
        is_impatient = segment.patience <= 0
        low, high = emit.if_else(
            looks_flat | is_impatient,
            lambda: self.scans.extremes(here, length),
            lambda: [segment.low, segment.high],
            [length.type] * 2,
        )

        def in_two() -> None:
            pivot = select(is_impatient, low + unsigned_shift(high - low, 1), _median(*medians)) | unsettled
            pivot = pivot.min((high & ~unsettled) - 1)
            lesser = self.scans.partition(here, there, length, pivot)
            moved = segment._replace(is_in_spare=segment.is_in_spare ^ 1, patience=segment.patience - 1)
            is_first_longer = lesser * 2 > length
            moved._replace(length=lesser, low=low, high=pivot).store(either(is_first_longer, place, other))
            rest = moved._replace(start=segment.start + lesser, length=length - lesser, low=pivot + 1, high=high)
            rest.store(either(is_first_longer, other, place))

        def all_alike() -> None:
            segment._replace(low=low, high=high).store(place)
            if (ties := self.ties) is not None:
                emit.if_else(unsettled.ne(0), lambda: refined(ties))

        def refined(ties: Ties) -> None:
            still_unsettled, _ = ties.refine(here, length, line.full_keys, unsettled)
            segment._replace(low=word(-(2**63)), high=word(2**63 - 1), unsettled=still_unsettled).store(place)

        emit.if_else((low | unsettled) < high, in_two, all_alike)
