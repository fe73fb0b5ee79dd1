"""Sorts each line (1-D slice) of a buffer. Threads take whole lines if there are many, or else parts of lines.

All working memory is on the stack, so a sort cannot fail, and may be done in the user's own array.
"""

from dataclasses import dataclass

from ... import emit
from ...emit import Val
from ...lowlevel import word
from ..routines import Pointer, bit_length, each, in_parallel, on_stack
from .quicksort import KEY_RANGE_WORDS, SPARE_KEYS, KeyRange, Line, Quicksort

# Sorting this many keys pays for waking a thread.
_KEYS_PER_TASK = 8192
_TASKS_PER_WORKER = 8
# This bounds the key ranges on the stack.
_MAX_PARTS = 256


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

    def _line(self, number: Val) -> Line:
        start, ranks = number * self.length, self.ranks + number * self.rank_pitch
        return Line(self.keys + start, self.full_keys + start, ranks, self.rank_count, self.span)

    def _whole_range(self, line: Line) -> KeyRange:
        return self.quicksort.whole_range(line, self.length, self.unsettled, self.rising_bits)

    def _short(self) -> None:
        per_task = _KEYS_PER_TASK / self.length.max(1)

        def body(keys: Pointer, full_keys: Pointer, count: Val, length: Val, unsettled: Val) -> None:
            def sort(k: Val) -> None:
                start = k * length
                self.quicksort.sort_short(copy + start, keys + start, length, full_keys + start, unsettled)

            # In place, a line's load would wait for the store of the line before, whose vector overlaps it.
            copy = on_stack(_KEYS_PER_TASK, keys.bits)
            copy.copy_from(keys, count * length)
            each(0, count, sort)

        def task(number: Val) -> None:
            line, count = self._line(number * per_task), per_task.min(self.count - number * per_task)
            name = f"short_lines_{self.quicksort.suffix}_upto{self.quicksort.network.capacity}"
            self.quicksort.routines.call(name, body, line.keys, line.full_keys, count, self.length, self.unsettled)

        in_parallel((self.count + per_task - 1) / per_task, task)

    def _long(self) -> None:
        workers = self.quicksort.routines.workers()
        tasks = ((workers * _TASKS_PER_WORKER).min(_MAX_PARTS) / self.count.max(1)).min(self.length / _KEYS_PER_TASK)
        is_cut = (workers > 1) & (tasks > emit.select(self.count < workers, word(1), 2))
        emit.if_else(is_cut, lambda: self._in_parts(bit_length(tasks.max(1)) - 1), self._whole)

    def _whole(self) -> None:
        per_task = (_KEYS_PER_TASK / self.length).max(1)

        def task(number: Val) -> None:
            def sort(k: Val) -> None:
                self.quicksort.finish(line := self._line(k), self._whole_range(line))

            each(number * per_task, ((number + 1) * per_task).min(self.count), sort)

        in_parallel((self.count + per_task - 1) / per_task, task)

    def _in_parts(self, rounds: Val) -> None:
        """Each round splits every key range in two. Range k belongs to line `k % count`."""
        tasks = self.count << rounds
        key_ranges = on_stack(tasks * KEY_RANGE_WORDS, 64)

        def line(k: Val) -> Line:
            return self._line(k % self.count)

        def place(k: Val) -> Pointer:
            return key_ranges + k * KEY_RANGE_WORDS

        def double(done: Val) -> None:
            def cut(k: Val) -> None:
                key_range, other = KeyRange.at(place(k)), place(k + known)
                key_range._replace(length=word(0)).store(other)
                # A shorter range is not split, since its parts would lie in a spare line, and there is none yet.
                emit.if_else(
                    key_range.length > SPARE_KEYS, lambda: self.quicksort.step(line(k), self.keys, place(k), other)
                )

            known = self.count << done
            in_parallel(known, cut)

        each(0, self.count, lambda k: self._whole_range(line(k)).store(place(k)))
        each(0, rounds, double)
        in_parallel(tasks, lambda k: self.quicksort.finish(line(k), KeyRange.at(place(k))))
