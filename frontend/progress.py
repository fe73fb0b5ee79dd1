"""A progress line for long compiles. It appears only on a terminal, and only after a delay."""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

DELAY_SECONDS = 2.0
_REFRESH_SECONDS = 0.1

_is_shown = ContextVar("is_shown", default=False)


class _Line:
    def __init__(self, name: str) -> None:
        self.name, self.doing = name, "capture"
        self.began, self.done = time.monotonic(), threading.Event()

    def observe(self, step: Any, module: Any) -> contextlib.nullcontext[None]:
        self.doing = step.name
        return contextlib.nullcontext()

    def show(self) -> None:
        if self.done.wait(DELAY_SECONDS):
            return
        from rich.console import Console
        from rich.live import Live
        from rich.spinner import Spinner
        from rich.text import Text

        spinner, console = Spinner("dots"), Console(stderr=True)
        with Live(spinner, console=console, transient=True, redirect_stdout=False, redirect_stderr=False):
            while not self.done.is_set():
                seconds = time.monotonic() - self.began
                spinner.update(text=Text(f"Stepwell is compiling {self.name}: {self.doing} ({seconds:.0f} s)"))
                self.done.wait(_REFRESH_SECONDS)


@contextlib.contextmanager
def progress(name: str) -> Iterator[None]:
    """Show progress while the function called `name` compiles. The line is erased at the end."""
    if _is_shown.get() or not _is_terminal():
        yield
        return
    from ..passes.runner import observing

    line = _Line("".join(filter(str.isprintable, name)))
    painter = threading.Thread(target=line.show, name="stepwell progress", daemon=True)
    painter.start()
    token = _is_shown.set(True)
    try:
        with observing(line.observe):
            yield
    finally:
        _is_shown.reset(token)
        line.done.set()
        painter.join()


def _is_terminal() -> bool:
    try:
        return sys.stderr.isatty()
    except (AttributeError, ValueError):  # There is no stderr, or it is closed.
        return False
