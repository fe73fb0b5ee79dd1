"""Tests before a graph runs that its large arrays fit in memory.

A graph has no side exit at an allocation. So one that has both made a write and has more to do in Python after a
`MemoryError` must not run out: NumPy runs such a call instead, and raises the error where the program expects it.
"""

import contextlib
import mmap
from collections.abc import Iterable, Sequence

from ....runtime import signals
from ...tracing import Array, sizes
from ...tracing.storage import OwnStorage
from ..boundary.guards import constant_name

_MIN_TESTED_BYTES = 64 << 20
# Most arrays are fused away or share a buffer, so few of one size exist at once.
_MAX_OF_ONE_SIZE = 4


class Allocations:
    def __init__(self) -> None:
        # By source for their size in bytes.
        self._storages: dict[str, set[OwnStorage]] = {}

    def note(self, results: Iterable[object]) -> None:
        for storage in (each.storage for each in results if type(each) is Array):
            if not isinstance(storage, OwnStorage):
                continue
            size = storage.length * storage.dtype.itemsize
            if size >= _MIN_TESTED_BYTES if isinstance(size, int) else sizes.is_backed(size):
                self._storages.setdefault(sizes.source(size), set()).add(storage)

    def test(self, inputs: Sequence[str], constants: dict[str, object]) -> str:
        """Source for the test, or nothing if no array can be large. It adds what it refers to to `constants`."""
        if not self._storages:
            return ""
        constants[constant_name(_fit)] = _fit
        counts = {size.format(*inputs): min(len(made), _MAX_OF_ONE_SIZE) for size, made in self._storages.items()}
        are_small = " and ".join(f"{size} < {_MIN_TESTED_BYTES}" for size in counts)
        return f"{are_small} or {constant_name(_fit)}([{', '.join(f'*[{size}] * {n}' for size, n in counts.items())}])"


def _fit(byte_counts: Sequence[int]) -> bool:
    """Whether these can be mapped together. No page is touched."""
    with signals.suppress(OSError, OverflowError), contextlib.ExitStack() as mapped:
        for count in byte_counts:
            mapped.enter_context(mmap.mmap(-1, max(count, 1), mmap.MAP_PRIVATE))
        return True
    return False
