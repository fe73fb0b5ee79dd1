"""Stream compaction: copies the elements that a byte mask selects. Threads count each chunk, and then fill it."""

from dataclasses import dataclass

from ... import emit
from ...emit import Val
from ...lowlevel import word
from ...vectors import as_bits, iota, splat
from ..routines import Pointer, Routines, allocated, each, in_parallel, popcount, resized, unsigned_shift, vector_of
from .scans import Scans

_CHUNK_ELEMENTS = 1 << 17
# The mask bytes of a group become the bits of one word.
_GROUP_ELEMENTS = 64
# A group with up to this many selected elements is copied one element at a time.
_MAX_SPARSE_ELEMENTS = 2


@dataclass
class Compaction:
    """The fields after the first are the arguments that `masks.py` passes. With no `source`, it writes positions."""

    routines: Routines
    flags: Pointer
    length: Val
    target: Pointer
    count: Val
    source: Pointer | None = None

    def run(self) -> None:
        # On one thread, nothing needs counting.
        chunk_length = emit.select(self.routines.workers() > 1, _CHUNK_ELEMENTS, self.length.max(1))
        chunks = (self.length + chunk_length - 1) / chunk_length
        (ends,) = allocated((chunks + 1, 64))

        def tally(number: Val) -> None:
            def add(start: Val, total: Val) -> list[Val]:
                return [total + popcount(self._bits_at(start))]

            ends[number + 1] = each(
                number * chunk_length, (number + 1) * chunk_length, add, word(0), step=_GROUP_ELEMENTS
            )[0]

        def accumulate(number: Val) -> None:
            ends[number] = (ends[number - 1] + ends[number]).min(self.count)

        def fill(number: Val) -> None:
            self._fill(
                number * chunk_length, ((number + 1) * chunk_length).min(self.length), ends[number], ends[number + 1]
            )

        in_parallel(chunks - 1, tally)
        ends[0] = 0
        each(1, chunks, accumulate)
        ends[chunks] = self.count
        in_parallel(chunks, fill)

    def _bits_at(self, start: Val) -> Val:
        return as_bits((self.flags + start).load(_GROUP_ELEMENTS).ne(0))

    def _element(self, position: Val) -> Val:
        return resized(position, self.target.bits) if self.source is None else self.source[position]

    def _fill(self, start: Val, stop: Val, first: Val, end: Val) -> None:
        """Compacts the elements from `start` to `stop` into the target at `first`. Never writes at or beyond `end`."""

        def group(origin: Val, found: Val) -> list[Val]:
            def next_bit(left: Val, found: Val) -> list[Val]:
                self.target[found] = self._element(origin + emit.op("math.cttz", [left]))
                return [left & left - 1, found + 1]

            def one_by_one() -> list[Val]:
                return emit.while_loop([bits, found], lambda left, found: left.ne(0) & (found < end), next_bit)[1:]

            bits = self._bits_at(origin)
            is_dense = (popcount(bits) > _MAX_SPARSE_ELEMENTS) & (found + _GROUP_ELEMENTS <= end)
            return emit.if_else(is_dense, lambda: self._in_vectors(origin, bits, found), one_by_one, [found.type])

        def single(position: Val, found: Val) -> list[Val]:
            emit.if_else(found < end, lambda: self.target.__setitem__(found, self._element(position)))
            return [found + resized(self.flags[position].ne(0), 64, "arith.extui")]

        ragged = stop & -_GROUP_ELEMENTS
        each(ragged, stop, single, *each(start, ragged, group, first, step=_GROUP_ELEMENTS))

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
            (self.target + found).store(
                resized(scans.partitioned(resized(elements, scans.bits), mask), self.target.bits)
            )
            return [found + popcount(as_bits(mask))]

        return each(0, _GROUP_ELEMENTS, vector, found, step=lanes)
