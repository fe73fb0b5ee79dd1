"""Runs a call in a forked copy of this process, which is stopped before it changes anything outside itself.

This keeps a program's side effects from happening twice. The kernel enforces it, also on C extensions; an audit hook
only names the reason where Python makes the call. It is not a sandbox against hostile code.
"""

import ctypes
import errno
import mmap
import os
import random
import signal
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from ..frontend.warning_filters import on_this_thread
from ..runtime.cache import Cache
from . import seccomp
from .isolation import Crash, isolated

# The copy is stopped if it uses almost no CPU for this long.
_IDLE_SECONDS = 5.0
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
MISUSED_FILE = (errno.EBADF, errno.ENOTSOCK)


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
        os._exit(0)  # Exit handlers belong to the parent.

    try:
        with on_this_thread("ignore", DeprecationWarning):  # About forking with threads.
            return next(iter([*isolated(in_copy)]), Stopped("ends its process"))
    except Crash as crash:
        if crash.status == -signal.SIGSYS:
            return Stopped("makes a system call that could change a file or another process")
        return Stopped(f"cannot run in a copy of the process ({crash})")


def _confine(send: Any) -> None:
    def stop(reason: str) -> NoReturn:
        send(Stopped(reason))
        os._exit(0)

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and arguments[2] & seccomp.WRITING_FLAGS:
            stop("writes a file")
        if event in _FORBIDDEN:
            stop(_FORBIDDEN[event])

    def watch_for_waiting() -> None:
        """Stop an idle copy. It has none of the parent's other threads, so it could wait for one for ever."""
        used = -1.0
        while time.process_time() - used > _IDLE_SECONDS / 1000:
            used = time.process_time()
            time.sleep(_IDLE_SECONDS)
        stop("waits for something")

    try:
        _disconnect_files(keep=send.__self__.fileno())
        seccomp.confine(read_only=_protect_shared_memory())
    except OSError as error:
        stop(f"is not run in a copy, since this system cannot keep one from changing files ({error.strerror})")
    threading.Thread(target=watch_for_waiting, daemon=True).start()
    # Imports and gradients, which compile even in the copy, would otherwise be stopped.
    sys.dont_write_bytecode = Cache.is_read_only = True
    sys.addaudithook(audit)


def _disconnect_files(keep: int) -> None:
    """Discard standard output and error, and make any use of another open file, pipe or socket fail."""
    descriptors = {*map(int, os.listdir("/proc/self/fd"))} - {keep}
    silent, unusable = os.open(os.devnull, os.O_WRONLY), os.open(os.devnull, os.O_PATH)
    for descriptor in descriptors - {silent, unusable}:
        os.dup2(silent if descriptor in (1, 2) else unusable, descriptor)
    sys.stdin = open(unusable, closefd=False)  # noqa: SIM115 - `multiprocessing` has put an empty file there


def _protect_shared_memory() -> list[range]:
    """Make shared mappings, such as `np.memmap`'s, read-only. A fork does not copy them, so a write must crash it.

    Returns their addresses, with neighbours merged.
    """
    protect = ctypes.CDLL(None, use_errno=True).mprotect
    shared: list[range] = []
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        addresses, permissions, *_ = line.split()
        if permissions.endswith(b"s"):
            start, end = (int(address, 16) for address in addresses.split(b"-"))
            if b"w" in permissions and protect(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.PROT_READ):
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
            shared.append(range(shared.pop().start if shared and shared[-1].stop == start else start, end))
    return shared
