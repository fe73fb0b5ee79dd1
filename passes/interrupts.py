"""Gets an error that a signal handler raises during a compile to the caller, unchanged.

Left alone, a timeout would be taken for an error of the traced program, of the disk cache or of the compiler, and C
code that calls Python would replace or drop it. So while the main thread compiles, each Python signal handler is
wrapped. The wrapper sets the error aside and unwinds the compile with `Interrupted`. The outermost decorated function
then raises the error, whatever became of `Interrupted` on the way.
"""

import ctypes
import functools
import signal
import threading
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType
from typing import ParamSpec, TypeAlias, TypeVar

from ..runtime.signals import SIGNALS, raised_by_signal_handler
from . import shutdown

P = ParamSpec("P")
T = TypeVar("T")
Handler: TypeAlias = Callable[[int, FrameType | None], object]

# Code that would leave a half-made module or an unbalanced context behind, or whose errors Python only prints.
_FRAGILE_FILES = ("<frozen importlib._bootstrap>", "/weakref.py", "/_weakrefset.py")
_FRAGILE_METHODS = frozenset(("__enter__", "__exit__", "__del__"))
_SIGACTION_BYTES = 256  # More than any C library's `struct sigaction`.
_sigaction = ctypes.PyDLL(None).sigaction


class Interrupted(BaseException):
    """Unwinds a compile, past every `except Exception`."""


class _State(threading.local):
    is_compiling = False
    error: BaseException | None = None


_state = _State()


def checkpoint() -> None:
    """Stop here if a signal handler has raised during this compile, or if the interpreter is exiting."""
    if _state.is_compiling:
        shutdown.stop_if_exiting()
        if _state.error is not None:
            raise Interrupted


def interruptible(function: Callable[P, T]) -> Callable[P, T]:
    """Marks a function that compiles. A signal handler's error ends it at once."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        return _guarded(functools.partial(_allowing_interrupts, functools.partial(function, *args, **kwargs)))

    return call


def uninterruptible(function: Callable[P, T]) -> Callable[P, T]:
    """Like `interruptible`, but the error waits for the function's end, a `checkpoint`, or an interruptible callee."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        return _guarded(functools.partial(function, *args, **kwargs))

    return call


def _allowing_interrupts(work: Callable[[], T]) -> T:
    checkpoint()
    return work()


def _guarded(work: Callable[[], T]) -> T:
    if _state.is_compiling:
        try:
            return work()
        finally:
            checkpoint()
    try:
        try:
            _state.is_compiling = True
            shutdown.begin_compile()
            _replace_handlers(_Wrapper)
            result = work()
        finally:
            shutdown.end_compile()
            _replace_handlers(lambda handler: handler)
    except BaseException:
        if _state.error is None:
            raise
    finally:
        errors, _state.error, _state.is_compiling = [_state.error], None, False
    if errors[0] is not None:
        raise errors.pop()  # type: ignore[misc]
    return result


@dataclass(frozen=True)
class _Wrapper:
    """Outside a compile it only calls `handler`, so one that a program has saved and put back does no harm."""

    handler: Handler

    def __call__(self, number: int, frame: FrameType | None) -> None:
        try:
            self.handler(number, frame)
        except BaseException as error:
            if not _state.is_compiling:
                raise
            is_insistent = isinstance(_state.error, KeyboardInterrupt)
            _state.error = error
            if _can_unwind(frame, is_insistent):
                raise Interrupted from None


def _can_unwind(frame: FrameType | None, is_insistent: bool) -> bool:
    """Whether `frame` may be interrupted now. A second Ctrl-C does not wait for fragile code."""
    while frame is not None and (code := frame.f_code) is not _guarded.__code__:
        if code is _allowing_interrupts.__code__:
            return True
        if not is_insistent and (code.co_filename.endswith(_FRAGILE_FILES) or code.co_name in _FRAGILE_METHODS):
            return False
        frame = frame.f_back
    return False


def _replace_handlers(replacement: Callable[[Handler], Handler]) -> None:
    """Replace what Python calls for each signal. What the kernel calls, and with which flags, stays as it is."""
    for number in SIGNALS:
        if not callable(old := signal.getsignal(number)):
            continue
        new = replacement(old.handler if isinstance(old, _Wrapper) else old)
        if new is old:
            continue
        action = ctypes.create_string_buffer(_SIGACTION_BYTES)
        _sigaction(number, None, action)
        try:
            signal.signal(number, new)
        except ValueError as error:
            if raised_by_signal_handler(error):
                raise
            return  # Handlers run only in the main thread, and this is another.
        _sigaction(number, action, None)
