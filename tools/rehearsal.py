"""Runs a call in a forked copy of this process, which is kept from changing anything outside itself.

This guards a program from its own side effects. It is no defence against code that means to get out.
"""

import ctypes
import errno
import mmap
import os
import random
import resource
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from ..runtime import cache
from .isolation import Crash, isolated

_IDLE_SECONDS = 5.0
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_CHANGES = "chmod chown link mkdir remove removexattr rename rmdir setxattr symlink truncate utime"
_STARTS = "exec fork forkpty kill killpg posix_spawn spawn system"
# By the audit event that announces each.
_FORBIDDEN = {
    **{f"os.{name}": "changes files" for name in _CHANGES.split()},
    **{f"os.{name}": "starts or signals a process" for name in _STARTS.split()},
    "subprocess.Popen": "starts or signals a process",
    "socket.__new__": "uses the network",
    "sqlite3.connect": "opens a database",
    "builtins.input": "reads its input",
}
MISUSED_FILE = (errno.EBADF, errno.ENOTSOCK, errno.EFBIG)


class Stopped(NamedTuple):
    """`reason` ends the words "the call ..."."""

    reason: str


def rehearse(work: Callable[[], Any]) -> Any:
    """What `work()` gives in the copy, or else `Stopped`."""
    state = random.getstate()

    def in_copy(send: Any) -> None:
        random.setstate(state)  # A fork seeds it afresh.
        _confine(send)
        send(work())

    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # Of a fork with threads.
            return next(iter([*isolated(in_copy)]), Stopped("ends its process"))
    except Crash as crash:
        return Stopped(f"cannot run in a copy of the process ({crash})")


def _confine(send: Any) -> None:
    def stop(reason: str) -> NoReturn:
        send(Stopped(reason))
        os._exit(0)

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        reason = "writes a file" if event == "open" and arguments[2] & _WRITING else _FORBIDDEN.get(event)
        if reason and not _is_in_cache():
            stop(reason)

    def watch_for_waiting() -> None:
        """The copy has none of the process's other threads, so it could wait for one for ever."""
        used = -1.0
        while time.process_time() - used > _IDLE_SECONDS / 1000:
            used = time.process_time()
            time.sleep(_IDLE_SECONDS)
        stop("waits for something")

    threading.Thread(target=watch_for_waiting, daemon=True).start()
    _protect_shared_memory()
    _disconnect_files(keep=send.__self__.fileno())
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
    sys.dont_write_bytecode = True
    sys.addaudithook(audit)


def _is_in_cache() -> bool:
    """A gradient is compiled even in the copy. The cache does without the file that it cannot write."""
    return any(frame.f_globals is vars(cache) for frame, _ in traceback.walk_stack(sys._getframe()))


def _disconnect_files(keep: int) -> None:
    """What is printed is dropped. Any use of another open file, pipe or socket fails."""
    descriptors = {*map(int, os.listdir("/proc/self/fd"))} - {keep}
    silent, unusable = os.open(os.devnull, os.O_WRONLY), os.open(os.devnull, os.O_PATH)
    for descriptor in descriptors - {silent, unusable}:
        os.dup2(silent if descriptor in (1, 2) else unusable, descriptor)
    sys.stdin = open(unusable, closefd=False)  # noqa: SIM115 - `multiprocessing` has put an empty file there


def _protect_shared_memory() -> None:
    """A fork copies no mapped file, such as that of `np.memmap`. A write to one now ends the copy."""
    protect = ctypes.CDLL(None).mprotect
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        addresses, permissions, *_ = line.split()
        if permissions.startswith(b"rw") and permissions.endswith(b"s"):
            start, end = (int(address, 16) for address in addresses.split(b"-"))
            protect(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.PROT_READ)
