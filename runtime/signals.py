"""Tells an error that a signal handler raised from an error of the code that the signal interrupted."""

import contextlib
import functools
import inspect
import itertools
import signal
import traceback
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType

SIGNALS = tuple(signal.valid_signals())


def raised_by_signal_handler(error: BaseException) -> bool:
    """Whether `error` came out of a signal handler. This reads its traceback, so ask before dropping that."""
    if isinstance(error, KeyboardInterrupt):  # The default handler is written in C, and leaves no frame.
        return True
    installed = {id(_code_of(signal.getsignal(number))) for number in SIGNALS}
    return any(
        id(frame.f_code) in installed or _has_handler_arguments(frame)
        for frame, _ in traceback.walk_tb(error.__traceback__ and error.__traceback__.tb_next)
    )


@contextlib.contextmanager
def suppress(*classes: type[Exception]) -> Iterator[None]:
    """`contextlib.suppress`, but not of a signal handler's error. A `TimeoutError` is an `OSError` too."""
    try:
        yield
    except classes as error:
        if raised_by_signal_handler(error):
            raise


def call_before_handlers(target: str, function: str, arguments: Iterable[str]) -> str:
    """Source that assigns the result of a call before a pending signal handler can raise.

    CPython runs handlers just after a call instruction, but not after one that unpacks an iterator.
    """
    return f"[{target}] = starmap({function}, [[{', '.join(arguments)}]])"


def _code_of(handler: object) -> CodeType | None:
    while isinstance(handler, functools.partial):
        handler = handler.func
    if not callable(handler):
        return None
    return getattr(handler, "__code__", None) or getattr(type(handler).__call__, "__code__", None)


def _has_handler_arguments(frame: FrameType) -> bool:
    """Whether the call got a signal number and its caller's frame. This also finds a handler that removed itself."""
    code = frame.f_code
    has_rest = bool(code.co_flags & inspect.CO_VARARGS)
    if code.co_argcount < 2 and not has_rest:
        return False
    variables = frame.f_locals
    arguments = [variables.get(name) for name in code.co_varnames[: code.co_argcount]]
    if has_rest and type(rest := variables.get(code.co_varnames[code.co_argcount + code.co_kwonlyargcount])) is tuple:
        arguments += rest
    return any(
        type(number) is int and type(caller) is FrameType and caller is frame.f_back
        for number, caller in itertools.pairwise(arguments)
    )
