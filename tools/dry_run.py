"""Runs a call in a forked copy of this process, which is stopped before it changes anything outside itself.

This keeps a program's side effects from happening twice. It is not a sandbox against hostile code.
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

# The copy is stopped if it uses almost no CPU for this long.
_IDLE_SECONDS = 5.0
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_CHANGES = "chmod chown link mkdir remove removexattr rename rmdir setxattr symlink truncate utime"
_STARTS = "exec fork forkpty kill killpg posix_spawn spawn system"
# The reason to stop, for each Python audit event.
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
    """The dry run was stopped. `reason` completes the sentence "the call ..."."""

    reason: str


def dry_run(work: Callable[[], Any]) -> Any:
    """The result of `work()` in the forked copy, or `Stopped`."""
    state = random.getstate()

    def in_copy(send: Any) -> None:
        random.setstate(state)  # `random` reseeds itself after a fork.
        _confine(send)
        send(work())

    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # About forking with threads.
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
        """Stop an idle copy. It has none of the parent's other threads, so it could wait for one for ever."""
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
    """Whether the disk cache is the caller. Gradients compile even in the copy, where its writes fail safely."""
    return any(frame.f_globals is vars(cache) for frame, _ in traceback.walk_stack(sys._getframe()))


def _disconnect_files(keep: int) -> None:
    """Discard standard output and error, and make any use of another open file, pipe or socket fail."""
    descriptors = {*map(int, os.listdir("/proc/self/fd"))} - {keep}
    silent, unusable = os.open(os.devnull, os.O_WRONLY), os.open(os.devnull, os.O_PATH)
    for descriptor in descriptors - {silent, unusable}:
        os.dup2(silent if descriptor in (1, 2) else unusable, descriptor)
    sys.stdin = open(unusable, closefd=False)  # noqa: SIM115 - `multiprocessing` has put an empty file there


def _protect_shared_memory() -> None:
    """Make shared mappings, such as `np.memmap`'s, read-only. A fork does not copy them, so a write must crash it."""
    protect = ctypes.CDLL(None).mprotect
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        addresses, permissions, *_ = line.split()
        if permissions.startswith(b"rw") and permissions.endswith(b"s"):
            start, end = (int(address, 16) for address in addresses.split(b"-"))
            protect(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.PROT_READ)
