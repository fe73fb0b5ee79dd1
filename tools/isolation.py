"""Runs work in a child process, because a failed assertion in MLIR or LLVM aborts whoever called it."""

import faulthandler
import multiprocessing
import os
import resource
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any

from ..runtime.errors import summary


class Crash(Exception):
    """The child died with `status`, which is negative for a signal, or it raised."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


def isolated(work: Callable[[Callable[[Any], None]], None]) -> Iterator[Any]:
    """Runs `work(send)` in a forked child, and yields what it sends."""
    processes = multiprocessing.get_context("fork")
    receiver, sender = processes.Pipe(duplex=False)
    with tempfile.TemporaryFile() as native_errors, receiver:
        child = processes.Process(target=_child, args=(work, sender, native_errors.fileno()), daemon=True)
        child.start()
        sender.close()
        try:
            while not isinstance(message := receiver.recv(), Crash):
                yield message
            raise message
        except EOFError:
            child.join()
        finally:
            child.kill()
            child.join()
        native_errors.seek(0)
        printed = native_errors.read().decode(errors="replace")
    if status := child.exitcode:
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        raise Crash(": ".join([str(cause), *printed.strip().splitlines()[-1:]]), status)
    sys.stderr.write(printed)


def _child(work: Callable[[Callable[[Any], None]], None], sender: Connection, native_errors: int) -> None:
    os.dup2(native_errors, 2)
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        work(sender.send)
    except Exception as error:
        # A new error, since its causes may not pickle.
        sender.send(Crash(str(error) if isinstance(error, Crash) else summary(error)))
