"""Keeps the values that were computed from some weights, for as long as those weights' bytes stay the same.

Torch's own records cannot tell. Fused optimisers, batch norm and `.data` leave a tensor's version as it was, and a
copy-on-write storage misses writes through a NumPy view or any other pointer that was taken earlier.
"""

import ctypes
import mmap
import weakref
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from .write_tracking import can_track, track

# Below this, comparing the bytes takes less time than asking the kernel.
_MIN_TRACKED_BYTES = 32 * 1024


def extent(tensor: torch.Tensor) -> int:
    """The number of bytes from a tensor's first element to the end of its last."""
    reach = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True)) + 1
    return reach * tensor.itemsize if tensor.numel() else 0


def is_trackable(weight: torch.Tensor) -> bool:
    """Whether the kernel sees every write to `weight`. A GPU writes to pinned memory without it."""
    return not weight.is_pinned() and can_track(weight.data_ptr(), weight.data_ptr() + extent(weight))


def _memory_at(address: int, size: int) -> memoryview:
    """A view that does not keep the memory alive."""
    return memoryview((ctypes.c_char * size).from_address(address))


class _Watch:
    """Tells whether a weight's bytes have changed. The kernel tracks its whole pages, and the rest is compared."""

    def __init__(self, weight: torch.Tensor) -> None:
        self._start, self._size = weight.data_ptr(), extent(weight)
        start, end = self._start, self._start + self._size
        first, last = start + -start % mmap.PAGESIZE, end - end % mmap.PAGESIZE
        self._tracked = track(first, last) if last - first >= _MIN_TRACKED_BYTES and not weight.is_pinned() else None
        self._untracked = [slice(first - start), slice(last - start, None)] if self._tracked else [slice(None)]
        memory = _memory_at(start, self._size)
        self._compared, self._saved = [memory[part] for part in self._untracked], list[bytes]()

    def snapshot(self, weight: torch.Tensor) -> torch.Tensor:
        """Copy the weight, and remember the untracked bytes of that copy.

        Whatever is computed from the copy matches those bytes, even if another thread is writing to the weight.
        """
        copy = torch.empty(self._size // weight.itemsize, dtype=weight.dtype, device="cpu")
        ctypes.memmove(copy.data_ptr(), self._start, self._size)
        memory = _memory_at(copy.data_ptr(), self._size)
        self._saved = [bytes(memory[part]) for part in self._untracked]
        return copy.as_strided(weight.shape, weight.stride())

    def is_unchanged(self) -> bool:
        """A weight must still be at this address."""
        if self._tracked is not None:
            pages, epoch = self._tracked
            if not pages.is_unwritten_since(epoch):
                return False
        # This is a `memcmp`, whereas `==` on a memoryview goes byte by byte.
        return all(map(bytes.startswith, self._saved, self._compared))


class _Entry(NamedTuple):
    values: Sequence[torch.Tensor]
    watches: list[_Watch]
    # Their callbacks drop the entry. `torch.utils.swap_tensors` forbids weak references to the tensors themselves.
    storages: list["weakref.ref[torch.UntypedStorage]"]


class FoldCache:
    """Calls `fold` once for each set of weights, and again when they change. Their layouts must never differ.

    Dynamo shares one graph among all instances of a class, so each instance has an entry, which dies with its weights.
    Entries are replaced whole, so threads need no lock; at worst two of them fold the same weights.
    """

    def __init__(self, fold: Callable[..., Sequence[torch.Tensor]]) -> None:
        self._fold = fold
        self._entries: dict[tuple[int, ...], _Entry] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return FoldCache, (self._fold,)

    def values(self, weights: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        addresses = tuple(map(torch.Tensor.data_ptr, weights))
        entry = self._entries.get(addresses)
        if entry is None or not all(map(_Watch.is_unchanged, entry.watches)):
            if entry is None:
                self._make_room(weights)
            entry = self._entries[addresses] = self._folded(weights, addresses)
        return entry.values

    def _folded(self, weights: Sequence[torch.Tensor], addresses: tuple[int, ...]) -> _Entry:
        watches = [*map(_Watch, weights)]
        with torch.no_grad(), torch._C._DisableAutocast():
            values = self._fold(*map(_Watch.snapshot, watches, weights))
        entries = self._entries
        storages = [weakref.ref(weight.untyped_storage(), lambda _: entries.pop(addresses, None)) for weight in weights]
        return _Entry(values, watches, storages)

    def _make_room(self, weights: Sequence[torch.Tensor]) -> None:
        """Drop the oldest entries of these same storages, so as to keep no more than fit in them side by side.

        Many instances can be views of one storage, but a storage that moves or a window that slides must not pile up.
        """
        storages = [weight.untyped_storage() for weight in weights]
        room = max(storage.nbytes() // extent(weight) for storage, weight in zip(storages, weights, strict=True))
        held = [key for key, entry in self._entries.copy().items() if [ref() for ref in entry.storages] == storages]
        for key in held[: max(len(held) + 1 - room, 0)]:
            self._entries.pop(key, None)
