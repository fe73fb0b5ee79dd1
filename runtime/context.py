"""The context that every call of compiled code takes: its threads, scratch memory and callbacks into Python."""

import atexit
import contextlib
import ctypes
import os
import sys
import threading
import weakref
from collections.abc import Callable, Generator, Iterable, Sequence
from ctypes import c_char_p, c_int32, c_int64, c_void_p

from . import threads
from .loader import CodeObject
from .signals import raised_by_signal_handler

# The version of the calling convention: an entry's arguments, statuses and context, and the support code's exports.
# Change it with any of them. Saved code of another version is then recompiled from its IR, not run.
ABI = 1

# `entry(context.address, arguments, context.results_address)`. It releases the GIL.
ENTRY = ctypes.CFUNCTYPE(c_int32, c_void_p, c_char_p, c_void_p)

# What an entry returns. A status n > 0 says that check site n - 1 failed.
OK = 0
OUT_OF_MEMORY = -1
CALLBACK_RAISED = -2
CANCELLED = -3

POLL_REQUEST = -1

RESULT_SLOTS = 4096
# A context frees its scratch memory after a call if it holds more bytes than this.
MAX_KEPT_SCRATCH_BYTES = 512 << 20

_OF_CONTEXT = ctypes.CFUNCTYPE(None, c_void_p)


class Fields(ctypes.Structure):
    """What compiled code sees of a context."""

    _fields_ = tuple(
        (name, c_int64)
        for name in (
            *("parallel_for", "workers", "reserve", "callback"),
            *("scratch_table", "scratch_slots", "scratch_bytes"),
            *("host", "request_number", "request_slots", "request_failed"),
            *("poll", "cancel", "signal_thread", "next_visit", "device"),
        )
    )


class Deferring(list[Callable[[int], object]]):
    """A list of callbacks that can postpone an error from a signal handler, such as KeyboardInterrupt.

    `results` is emptied when a callback has ended. One that is run again finds there what it has already done.
    """

    results: list[object]

    def defer(self, error: BaseException) -> bool:
        """Whether the call should continue for now. If so, a callback that the error interrupted is run again."""
        raise NotImplementedError

    def poll(self) -> None:
        """May raise, to end the call."""
        raise NotImplementedError


class Context:
    """The state of one native call at a time, reused between calls.

    The caller sets `callbacks`. `raised` is the error that a callback or a signal handler raised. `claimed_bytes` is
    how much scratch memory it had when a thread last claimed it, or -1 if that thread has ended.
    """

    __slots__ = (
        *("__weakref__", "_host", "address", "callbacks", "claimed_bytes", "epoch", "fields"),
        *("free_scratch", "raised", "results", "results_address"),
    )

    def __init__(self) -> None:
        if not _support:
            raise RuntimeError("a context needs the support code: call install_support first")
        support = _support[0]
        self.fields = Fields(
            **{name: support.address(f"stepwell_{name}") for name in ("parallel_for", "reserve", "callback", "poll")}
        )
        self.count_threads()
        self.address = ctypes.addressof(self.fields)
        self.results = (c_int64 * RESULT_SLOTS)()
        self.results_address = ctypes.addressof(self.results)
        self.callbacks: Sequence[Callable[[int], object]] = ()
        self.raised: BaseException | None = None
        self.claimed_bytes = 0
        self.free_scratch = _OF_CONTEXT(support.address("stepwell_free_scratch"))
        server = self._serve()
        next(server)
        self._host = _OF_CONTEXT(server.send)
        self.fields.host = ctypes.cast(self._host, c_void_p).value
        _contexts.add(weakref.ref(self, _contexts.discard))

    def count_threads(self) -> None:
        """Refresh the thread count. Never during a call, which sizes its scratch memory by the number of workers."""
        self.epoch = threads.epoch.value
        self.fields.workers, self.fields.signal_thread = threads.thread_count(), threading.main_thread().ident

    def drop_scratch(self) -> None:
        self.free_scratch(self.address)
        self.claimed_bytes = 0

    def _serve(self) -> Generator[None, int, None]:
        # This is a generator because it resumes inside its `try`. A function would handle a pending Ctrl-C before it
        # entered the `try`, and ctypes would swallow the KeyboardInterrupt.
        fields, is_due = self.fields, False
        while True:
            try:
                while True:
                    has_begun = is_served = False
                    if not is_due:
                        yield
                    is_due, has_begun = False, fields.request_number != POLL_REQUEST
                    results = getattr(self.callbacks, "results", [])
                    if has_begun:
                        self.callbacks[fields.request_number](fields.request_slots)
                    elif isinstance(self.callbacks, Deferring):
                        self.callbacks.poll()
                    # No call is among these, so no signal handler runs between them.
                    fields.request_failed, is_served = 0, True
                    del results[:]
            except BaseException as error:
                if isinstance(error, GeneratorExit) and not fields.request_failed:
                    self.free_scratch(self.address)  # The context is being collected.
                    return
                is_signalled = not (has_begun and isinstance(error, Exception)) or raised_by_signal_handler(error)
                if is_signalled and isinstance(self.callbacks, Deferring) and self.callbacks.defer(error):
                    is_due = not is_served
                else:
                    self.raised, fields.request_failed, is_due = error, 1, False


_support: list[CodeObject] = []
_idle: list[Context] = []
_contexts: set[weakref.ref[Context]] = set()
# One for each holder of a context between calls. It drops the scratch memory of the given context, if it holds it.
keepers: list[Callable[[Context], None]] = []
_thread = threading.local()


class _CallbackBarrier:
    """Makes a daemon thread's native call sleep at its next callback, which would crash once the interpreter is gone.

    It acts when the exiting thread's state is cleared. No other thread runs Python by then, and globals may be gone.
    """

    def __init__(self) -> None:
        self.contexts, self.is_finalizing = _contexts, sys.is_finalizing
        self.pause = ctypes.cast(ctypes.CDLL(None).pause, c_void_p).value

    def __del__(self) -> None:
        for reference in self.contexts.copy() if self.is_finalizing() else ():
            if (context := reference()) is not None and context.callbacks != ():
                context.fields.host = self.pause


atexit.register(lambda: setattr(_thread, "barrier", _CallbackBarrier()))


def install_support(code: CodeObject) -> None:
    """Install the code of the thread pool and the allocator. Only the first call has an effect."""
    _support.append(code)
    if _support[0] is code:
        os.register_at_fork(after_in_child=ctypes.PYFUNCTYPE(None)(code.address("stepwell_forget_pool")))
    del _support[1:]


def has_support() -> bool:
    return bool(_support)


def acquire() -> Context:
    try:
        context = _idle.pop()
    except IndexError:
        pass
    else:
        if context.epoch != threads.epoch.value:
            context.count_threads()
        return context
    return Context()


def release(context: Context) -> None:
    if context.fields.scratch_bytes != context.claimed_bytes:
        _claim(context)
    _idle.append(context)


class _Claims:
    """The contexts whose scratch memory a thread has changed. Only that thread refers to this object."""

    def __init__(self) -> None:
        self.contexts: weakref.WeakSet[Context] = weakref.WeakSet()
        weakref.finalize(self, _end_claims, self.contexts).atexit = False


def _claim(context: Context) -> None:
    """Keep the context's scratch memory until this thread ends, unless it is too large."""
    context.claimed_bytes = context.fields.scratch_bytes
    if context.claimed_bytes > MAX_KEPT_SCRATCH_BYTES:
        context.drop_scratch()
        return
    if not hasattr(_thread, "claims"):
        _thread.claims = _Claims()
    _thread.claims.contexts.add(context)


def _end_claims(contexts: Iterable[Context], is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
    if is_finalizing():  # This module's globals may be gone.
        return
    for context in contexts:
        # If a call is using the context, its thread claims the memory on release.
        context.claimed_bytes = -1
        with contextlib.suppress(ValueError):
            _idle.remove(context)
            context.drop_scratch()
            _idle.insert(0, context)
        for keeper in keepers:
            keeper(context)
