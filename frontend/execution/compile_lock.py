"""The lock that lets one capture run at a time, and keeps a fork from happening during one."""

import os
import threading

_FORK_TIMEOUT_SECONDS = 120


class Compiling:
    """A forked child gets a new `lock`, so read it from here at each use."""

    lock = threading.RLock()
    is_capturing = False


def _wait_for_compile() -> None:
    """Delay a fork until no compile is running: it holds Python and LLVM locks that the child could never release.

    The wait is bounded, since a backend may itself be waiting for the thread that forks.
    """
    _forking.has_lock = Compiling.lock.acquire(timeout=_FORK_TIMEOUT_SECONDS)


def _allow_compiles() -> None:
    if _forking.has_lock:
        Compiling.lock.release()


def _forget_other_threads() -> None:
    Compiling.lock, Compiling.is_capturing = threading.RLock(), False


_forking = threading.local()
os.register_at_fork(before=_wait_for_compile, after_in_parent=_allow_compiles, after_in_child=_forget_other_threads)
