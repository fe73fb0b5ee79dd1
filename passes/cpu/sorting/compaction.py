"""Copies what a mask of bytes picks. Each thread takes a stretch, once all stretches have been counted."""

from dataclasses import dataclass

from ... import emit
from ...emit import Val
from ...lowlevel import word
from ...vectors import as_bits, iota, splat
from .routines import Pointer, Routines, allocated, each, in_parallel, ones_in, resized, unsigned_shift, vector_of
from .scans import Scans

_STRETCH = 1 << 17
# The bytes of a group become the bits of a word.
_GROUP = 64
# Up to this many in a group are found one by one.
_SPARSE = 2


@dataclass
class Compaction:
    """The fields after the first are the arguments that `masks.py` passes. Without a `source`, positions are picked."""

    routines: Routines
    flags: Pointer
    length: Val
    target: Pointer
    count: Val
    source: Pointer | None = None

    def run(self) -> None:
        # On one thread, nothing needs counting.
        stretch = emit.select(self.routines.workers() > 1, _STRETCH, self.length.max(1))
        stretches = (self.length + stretch - 1) / stretch
        (ends,) = allocated((stretches + 1, 64))

        def tally(number: Val) -> None:
            def add(start: Val, total: Val) -> list[Val]:
                return [total + ones_in(self._bits_at(start))]

            ends[number + 1] = each(number * stretch, (number + 1) * stretch, add, word(0), step=_GROUP)[0]

        def accumulate(number: Val) -> None:
            ends[number] = (ends[number - 1] + ends[number]).min(self.count)

        def fill(number: Val) -> None:
            self._fill(number * stretch, ((number + 1) * stretch).min(self.length), ends[number], ends[number + 1])

        in_parallel(stretches - 1, tally)
        ends[0] = 0
        each(1, stretches, accumulate)
        ends[stretches] = self.count
        in_parallel(stretches, fill)

    def _bits_at(self, start: Val) -> Val:
        return as_bits((self.flags + start).load(_GROUP).ne(0))

    def _element(self, position: Val) -> Val:
        return resized(position, self.target.bits) if self.source is None else self.source[position]

    def _fill(self, start: Val, stop: Val, first: Val, end: Val) -> None:
        """Writes to the target from `first` on, and never from `end` on."""

        def group(origin: Val, found: Val) -> list[Val]:
            def next_bit(left: Val, found: Val) -> list[Val]:
                self.target[found] = self._element(origin + emit.op("math.cttz", [left]))
                return [left & left - 1, found + 1]

            def one_by_one() -> list[Val]:
                return emit.while_loop([bits, found], lambda left, found: left.ne(0) & (found < end), next_bit)[1:]

            bits = self._bits_at(origin)
            is_dense = (ones_in(bits) > _SPARSE) & (found + _GROUP <= end)
            return emit.if_else(is_dense, lambda: self._in_vectors(origin, bits, found), one_by_one, [found.type])

        def single(position: Val, found: Val) -> list[Val]:
            emit.if_else(found < end, lambda: self.target.__setitem__(found, self._element(position)))
            return [found + resized(self.flags[position].ne(0), 64, "arith.extui")]

        ragged = stop & -_GROUP
        each(ragged, stop, single, *each(start, ragged, group, first, step=_GROUP))

    def _in_vectors(self, origin: Val, bits: Val, found: Val) -> list[Val]:
        """Each vector is stored whole, and the next overwrites what was not picked."""
        scans = Scans(self.routines, max(self.target.bits, 32))
        lanes = scans.lanes

        def vector(offset: Val, found: Val) -> list[Val]:
            start = origin + offset
            elements = (
                splat(start, lanes) + iota(lanes, 64) if self.source is None else (self.source + start).load(lanes)
            )
            mask = emit.op("llvm.bitcast", [resized(unsigned_shift(bits, offset), lanes)], vector_of(lanes, 1))
            (self.target + found).store(resized(scans.parted(resized(elements, scans.bits), mask), self.target.bits))
            return [found + ones_in(as_bits(mask))]

        return each(0, _GROUP, vector, found, step=lanes)
