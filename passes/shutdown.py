"""Stops the compiles of daemon threads before the interpreter exits.

Python kills a daemon thread where it next takes the GIL, which aborts the process if that is inside MLIR's bindings.
And `exit` destroys LLVM's globals under a thread that is generating code. So such a thread is first blocked for good,
at a point where it is in neither.
"""

import atexit
import contextlib
import os
import threading
import time

# Exit waits for a compile only while that uses the CPU, since it may be blocked in a user's backend or pass.
_IDLE_SECONDS = 1.0
_MAX_WAIT_SECONDS = 120.0
_POLL_SECONDS = 0.005

# The CPU clock of each thread that is compiling.
_clocks: dict[int, int] = {}
_exiting_thread: list[int] = []


def begin_compile() -> None:
    _clocks[threading.get_ident()] = time.pthread_getcpuclockid(threading.get_ident())
    stop_if_exiting()


def end_compile() -> None:
    _clocks.pop(threading.get_ident(), None)


def stop_if_exiting() -> None:
    """Never returns if another thread is about to finalise the interpreter."""
    if _exiting_thread and _exiting_thread[0] != threading.get_ident():
        end_compile()
        threading.Event().wait()


def _cpu_times() -> dict[int, float]:
    times = {}
    for thread, clock in _clocks.copy().items():
        with contextlib.suppress(OSError):  # The thread has ended.
            times[thread] = time.clock_gettime(clock)
    return times


def _stop_compiles() -> None:
    _exiting_thread.append(threading.get_ident())
    began = last_active = time.monotonic()
    before: dict[int, float] = {}
    while times := _cpu_times():
        now = time.monotonic()
        if times != before:
            before, last_active = times, now
        if now > min(last_active + _IDLE_SECONDS, began + _MAX_WAIT_SECONDS):
            return
        time.sleep(_POLL_SECONDS)


class _AfterExitHandlers:
    """`atexit` drops its handlers once all have run. Until then one may still wait for a thread that compiles."""

    has_run = False

    def __call__(self) -> None:
        self.has_run = True

    def __del__(self) -> None:
        if self.has_run:
            _stop_compiles()


def _forget_other_threads() -> None:
    _clocks.clear()
    _exiting_thread.clear()


atexit.register(_AfterExitHandlers())
os.register_at_fork(after_in_child=_forget_other_threads)
