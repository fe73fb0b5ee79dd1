"""Sorts each line (1-D slice) of a buffer. Threads take whole lines if there are many, or else parts of lines."""

from dataclasses import dataclass

from ... import emit
from ...emit import Val
from ...lowlevel import word
from ..routines import Pointer, allocated, bit_length, each, in_parallel
from .quicksort import KEY_RANGE_WORDS, SPARE_KEYS, KeyRange, Line, Quicksort

# Sorting this many keys pays for waking a thread.
_KEYS_PER_TASK = 8192
_TASKS_PER_WORKER = 8


@dataclass
class Lines:
    """The fields after the first are the arguments that `sorts.py` passes."""

    quicksort: Quicksort
    keys: Pointer
    count: Val
    length: Val
    ranks: Pointer
    rank_count: Val
    rank_pitch: Val
    span: Val
    rising_bits: Val
    full_keys: Pointer
    unsettled: Val

    def sort(self, longest: int) -> None:
        capacity = self.quicksort.network.capacity
        if longest <= capacity:
            self._short()
        else:
            emit.if_else(self.length <= capacity, self._short, self._long)

    def _line(self, number: Val, spare: Pointer) -> Line:
        start, ranks = number * self.length, self.ranks + number * self.rank_pitch
        return Line(self.keys + start, spare, self.full_keys + start, ranks, self.rank_count, self.span)

    def _begin(self, line: Line, place: Pointer) -> None:
        self.quicksort.begin(line, self.length, self.unsettled, self.rising_bits, place)

    def _short(self) -> None:
        per_task = _KEYS_PER_TASK / self.length.max(1)

        def task(number: Val) -> None:
            def sort(k: Val) -> None:
                line = self._line(first + k, copy + k * self.length)
                self.quicksort.sort_short(line.spare, line.keys, self.length, line.full_keys, self.unsettled)

            first = number * per_task
            count = per_task.min(self.count - first)
            # In place, a line's load would wait for the store of the line before, whose vector overlaps it.
            (copy,) = allocated((_KEYS_PER_TASK, self.keys.bits))
            copy.copy_from(self.keys + first * self.length, count * self.length)
            each(0, count, sort)

        in_parallel((self.count + per_task - 1) / per_task, task)

    def _long(self) -> None:
        workers = self.quicksort.routines.workers()
        tasks = (workers * _TASKS_PER_WORKER / self.count.max(1)).min(self.length / _KEYS_PER_TASK)
        is_cut = (workers > 1) & (tasks > emit.select(self.count < workers, word(1), 2))
        emit.if_else(is_cut, lambda: self._in_parts(bit_length(tasks.max(1)) - 1), self._whole)

    def _whole(self) -> None:
        per_task = (_KEYS_PER_TASK / self.length).max(1)

        def task(number: Val) -> None:
            def sort(k: Val) -> None:
                line = self._line(k, spare)
                self._begin(line, key_range)
                self.quicksort.finish(line, key_range)

            spare, key_range = allocated((self.length.min(SPARE_KEYS), self.keys.bits), (KEY_RANGE_WORDS, 64))
            each(number * per_task, ((number + 1) * per_task).min(self.count), sort)

        in_parallel((self.count + per_task - 1) / per_task, task)

    def _in_parts(self, rounds: Val) -> None:
        """Each round splits every key range in two. Range k belongs to line `k % count`."""
        tasks = self.count << rounds
        spare, key_ranges = allocated((tasks * SPARE_KEYS, self.keys.bits), (tasks * KEY_RANGE_WORDS, 64))

        def line(k: Val) -> Line:
            return self._line(k % self.count, spare + k * SPARE_KEYS)

        def place(k: Val) -> Pointer:
            return key_ranges + k * KEY_RANGE_WORDS

        def double(done: Val) -> None:
            def cut(k: Val) -> None:
                key_range, other = KeyRange.at(place(k)), place(k + known)
                key_range._replace(length=word(0)).store(other)
                # A shorter range is not split, since its parts would lie in this task's spare line.
                emit.if_else(key_range.length > SPARE_KEYS, lambda: self.quicksort.step(line(k), place(k), other))

            known = self.count << done
            in_parallel(known, cut)

        each(0, self.count, lambda k: self._begin(line(k), place(k)))
        each(0, rounds, double)
        in_parallel(tasks, lambda k: self.quicksort.finish(line(k), place(k)))
