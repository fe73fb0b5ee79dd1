"""Keeps signal handlers from seeing objects whose new values are still in a running graph."""

import signal
import sys
import threading
from _signal import getsignal  # type: ignore[import-not-found]  # `signal.getsignal` takes ten times as long.
from types import FrameType
from typing import Any

# The signals by which a program is asked to stop, save or report. Libraries own the handlers of the others.
_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGVTALRM", "SIGXCPU")
_SIGNALS = [int(getattr(signal, name)) for name in _NAMES if hasattr(signal, name)]
# A signal waits for the end of an iteration for this many polls, and no longer.
_MAX_POLLS = 2


class HeldSignals:
    """Between `hold` and `release`, a signal that has a handler of the program's is only noted."""

    def __init__(self) -> None:
        self._handlers: dict[int, Any] = {}
        self._noted: list[tuple[Any, int]] = []
        self._polls = 0

    def hold(self) -> None:
        for number in _SIGNALS:
            handler = getsignal(number)
            is_own = callable(handler) and handler is not signal.default_int_handler
            if is_own and threading.current_thread() is threading.main_thread():
                self._handlers[number] = handler
                signal.signal(number, self._note)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if (noted := (self._handlers[number], number)) not in self._noted:
            self._noted.append(noted)

    def are_writes_awaited(self) -> bool:
        """Call at each poll. Whether a handler or another thread could look at what the graph has yet to write."""
        self._polls += bool(self._noted)
        if self._polls > _MAX_POLLS:
            self.release()
        return bool(self._handlers) or threading.active_count() > 1

    def release(self) -> None:
        """Put the handlers back, and run those whose signals came. After an error, call it again to go on."""
        for number, handler in self._handlers.items():
            if getsignal(number) == self._note:
                signal.signal(number, handler)
        while self._noted:
            handler, number = self._noted.pop(0)
            handler(number, sys._getframe())
