"""Asks Linux whether pages of memory have been written, by any thread and through any pointer.

The pages are write-protected with an asynchronous userfaultfd: the first write to one lifts its protection inside the
kernel, with no signal and no handler, and `PAGEMAP_SCAN` finds it. That takes Linux 6.7 and no privileges.
"""

import ctypes
import mmap
import os
import platform
import re
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path

from ....runtime import signals

# From linux/userfaultfd.h, linux/fs.h and linux/mman.h.
_SYS_USERFAULTFD = {"x86_64": 323, "aarch64": 282}
_UFFD_USER_MODE_ONLY = 1
_UFFD_API = 0xAA
_UFFD_FEATURE_WP_UNPOPULATED = 1 << 13
_UFFD_FEATURE_WP_ASYNC = 1 << 15
_UFFDIO_API = ctypes.c_ulong(0xC018AA3F)
_UFFDIO_REGISTER = ctypes.c_ulong(0xC020AA00)
_UFFDIO_REGISTER_MODE_WP = 2
_UFFDIO_UNREGISTER = ctypes.c_ulong(0x8010AA01)
_UFFDIO_WRITEPROTECT = ctypes.c_ulong(0xC018AA06)
_UFFDIO_WRITEPROTECT_MODE_WP = 1
_PAGEMAP_SCAN = ctypes.c_ulong(0xC0606610)
_PM_SCAN_CHECK_WPASYNC = 2
_PAGE_IS_WRITTEN = 2
_PAGE_IS_FILE = 4
_PAGE_IS_PRESENT = 8
_MADV_POPULATE_WRITE = 23

# Each range splits a mapping in three, and by default a process may have 65,530 mappings.
_MAX_RANGES = 16384

# These calls are short. Releasing the GIL for each would mean waiting for it once a weight.
_libc = ctypes.PyDLL(None)
_ioctl = _libc.ioctl  # No `argtypes`: converting by them takes as long as the call.
_madvise = ctypes.CDLL(None).madvise
_madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def _words(*values: int) -> "ctypes.Array[ctypes.c_uint64]":
    return (ctypes.c_uint64 * len(values))(*values)


class _Scan(ctypes.Structure):
    """`struct pm_scan_arg`."""

    _fields_ = [
        (name, ctypes.c_uint64)
        for name in (
            *("size", "flags", "start", "end", "walk_end", "vec", "vec_len", "max_pages"),
            *("category_inverted", "category_mask", "category_anyof_mask", "return_mask"),
        )
    ]


# Where scans report what they find. Only the count matters, so they all share it.
_found_region = _words(0, 0, 0)


def _scan_for_one(start: int, end: int, **criteria: int) -> "ctypes._CArgObject":
    """The argument of a scan that stops at the first page that meets the criteria."""
    found = ctypes.addressof(_found_region)
    scan = _Scan(size=ctypes.sizeof(_Scan), start=start, end=end, vec=found, vec_len=1, max_pages=1, **criteria)
    return ctypes.byref(scan)


class _Tracker:
    """One process's file descriptors, which are -1 if the kernel refuses them, and its tracked ranges."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.ranges = weakref.WeakValueDictionary[tuple[int, int], "PageRange"]()
        self.faults = self.pagemap = -1
        if number := _SYS_USERFAULTFD.get(platform.machine()):
            self.faults = _libc.syscall(ctypes.c_long(number), ctypes.c_long(os.O_CLOEXEC | _UFFD_USER_MODE_ONLY))
        if self.control(_UFFDIO_API, _UFFD_API, _UFFD_FEATURE_WP_ASYNC | _UFFD_FEATURE_WP_UNPOPULATED, 0):
            with signals.suppress(OSError):
                self.pagemap = os.open("/proc/self/pagemap", os.O_RDONLY)
        if self.pagemap < 0:
            self.close()

    def control(self, request: ctypes.c_ulong, *fields: int) -> bool:
        return not _ioctl(self.faults, request, _words(*fields))

    def close(self) -> None:
        descriptors, self.faults, self.pagemap = (self.faults, self.pagemap), -1, -1
        for descriptor in descriptors:
            with signals.suppress(OSError):
                os.close(descriptor)


_tracker: _Tracker | None = None


def _current_tracker() -> _Tracker:
    global _tracker
    with _opening:
        _tracker = _tracker or _Tracker()
        return _tracker


def _forget_tracker() -> None:
    """After a fork the descriptors still describe the parent. Closing them makes every range count as written."""
    global _tracker, _opening
    if _tracker is not None:
        _tracker.close()
    _tracker, _opening = None, threading.RLock()


_opening = threading.RLock()
os.register_at_fork(after_in_child=_forget_tracker)


class PageRange:
    """Whole pages that are tracked until this object dies. `epoch` grows whenever the record of a write is erased."""

    def __init__(self, tracker: _Tracker, start: int, end: int) -> None:
        self._tracker, self._start, self._end, self.epoch = tracker, start, end, 0
        # With this flag, the scan fails on pages that are no longer registered.
        self._find_written = _scan_for_one(
            start, end, flags=_PM_SCAN_CHECK_WPASYNC, category_mask=_PAGE_IS_WRITTEN, return_mask=_PAGE_IS_WRITTEN
        )
        # Truncating a mapped file, as overwriting a checkpoint does, discards private pages from there to its end, and
        # does not count as a write. The last page shows it: once read, it is the file's again.
        self._last_byte = ctypes.c_char.from_address(end - 1)
        self._find_reverted = _scan_for_one(
            end - mmap.PAGESIZE, end, category_mask=_PAGE_IS_FILE, return_mask=_PAGE_IS_FILE
        )
        weakref.finalize(self, tracker.control, _UFFDIO_UNREGISTER, start, end - start).atexit = False

    def is_unwritten_since(self, epoch: int) -> bool:
        """The pages must still be mapped."""
        pagemap, _ = self._tracker.pagemap, self._last_byte.value
        if _ioctl(pagemap, _PAGEMAP_SCAN, self._find_written) or _ioctl(pagemap, _PAGEMAP_SCAN, self._find_reverted):
            return False
        # The epoch is read last, because another thread raises it just before it protects the pages again.
        return self.epoch == epoch

    def protect(self) -> bool:
        """Start a new epoch if any page has been written. The caller holds the tracker's lock."""
        if self.is_unwritten_since(self.epoch):
            return True
        if not self._make_anonymous():
            return False
        start, end, control = self._start, self._end, self._tracker.control
        for other in self._tracker.ranges.values():
            if other._start < end and start < other._end:
                other.epoch += 1
        return control(_UFFDIO_REGISTER, start, end - start, _UFFDIO_REGISTER_MODE_WP, 0) and control(
            _UFFDIO_WRITEPROTECT, start, end - start, _UFFDIO_WRITEPROTECT_MODE_WP
        )

    def _make_anonymous(self) -> bool:
        """Give a private mapping its own copy of each page. Those that it shares with a file change with the file."""
        start, end = self._start, self._end
        return _is_anonymous(self._tracker, start, end) or (
            not _is_shared(start, end) and not _madvise(start, end - start, _MADV_POPULATE_WRITE)
        )


def _is_anonymous(tracker: _Tracker, start: int, end: int) -> bool:
    """Whether every page is in memory, and belongs neither to a file nor to shared memory."""
    either = _PAGE_IS_FILE | _PAGE_IS_PRESENT
    scan = _scan_for_one(start, end, category_inverted=_PAGE_IS_PRESENT, category_anyof_mask=either, return_mask=either)
    return not _ioctl(tracker.pagemap, _PAGEMAP_SCAN, scan)


def _shared_mappings() -> Iterator[tuple[int, int]]:
    for start, end in re.findall(rb"\n(\w+)-(\w+) ...s", b"\n" + Path("/proc/self/maps").read_bytes()):
        yield int(start, 16), int(end, 16)


def _is_shared(start: int, end: int) -> bool:
    return any(first < end and start < last for first, last in _shared_mappings())


def can_track(start: int, end: int) -> bool:
    """Whether the kernel tracks writes, and sees all of those to these bytes: another process's it does not."""
    tracker = _current_tracker()
    if tracker.pagemap < 0:
        return False
    return _is_anonymous(tracker, start - start % mmap.PAGESIZE, end) or not _is_shared(start, end)


def track(start: int, end: int) -> tuple[PageRange, int] | None:
    """The pages between two page boundaries, with their epoch from now on. None if they cannot be tracked."""
    tracker = _current_tracker()
    with tracker.lock:
        pages = tracker.ranges.get((start, end))
        if pages is None:
            if tracker.pagemap < 0 or len(tracker.ranges) >= _MAX_RANGES:
                return None
            pages = tracker.ranges[start, end] = PageRange(tracker, start, end)
        return (pages, pages.epoch) if pages.protect() else None
