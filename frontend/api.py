"""`compile` and `reset`."""

import functools
import inspect
import sys
import warnings
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any

from .backends import require_known
from .compiled import (
    CompiledFunction,
    FunctionLike,
    TransformedFunction,
    compiler_of,
    copy_of,
    plain_function_of,
    with_passes_of,
)
from .controls import require_callable
from .device_array import compile_operations_with
from .errors import GraphBreakError, StepwellWarning
from .execution.session import SESSIONS, Backend, Session
from .execution.stats import Stats
from .options import Options, checked_passes

if TYPE_CHECKING:
    from ..passes.base import Pass

NEWEST_PYTHON = (3, 14)
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
# Called with every new compiled function. The commands that run a user's script add to this list.
WATCHERS: list[Callable[[Session, Any], None]] = []


def compile(
    function: Any = None,
    /,
    *,
    backend: str | Backend | None = None,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    freeze: bool = False,
    passes: "Sequence[Pass]" = (),
) -> Any:
    """Compile `function` at its first call. Also a decorator, bare or with options.

    `backend` is "cpu", "cuda", "cuda-sim", or a callable `(graph, example_inputs) -> callable`. By default it follows
    the arguments' device. With `fullgraph`, a graph break or a fallback is an error. `dynamic` makes sizes and Python
    numbers symbolic: from the start (True), never (False), or once they have changed (None). `freeze` allows weights to
    be prepacked, which no backend does yet. `passes` are your own, and run at the stages that they name. A
    function that is already compiled keeps its passes, and its `backend` and `dynamic` unless they are given.

    The result acts as a function, pickles, and has `.stats` and `.lower(*args, **kwargs)`.
    """
    if backend is not None and not callable(backend):
        require_known(backend, ", or a callable (graph, example_inputs) -> callable")
    if not (dynamic is None or isinstance(dynamic, bool)):
        raise TypeError(f"dynamic must be None, True or False, not {dynamic!r}")
    passes = with_passes_of(function, checked_passes(passes))
    if earlier := compiler_of(function):
        backend = earlier.keywords["backend"] if backend is None else backend
        dynamic = earlier.keywords["dynamic"] if dynamic is None else dynamic
    options = Options(bool(fullgraph), dynamic, bool(freeze), passes, None if callable(backend) else backend)
    again = functools.partial(compile, **{**vars(options), "backend": backend})
    if function is None:
        return again
    if isinstance(function, staticmethod | classmethod):
        return type(function)(again(function.__func__))
    plain = as_function(require_callable(function, "compile"))
    if sys.version_info[:2] > NEWEST_PYTHON:
        return _uncompiled(function, fullgraph)
    session = Session(plain, backend if callable(backend) else None, options)
    compiled: Any = CompiledFunction(session.root.function, plain, function, again)
    if plain.__code__.co_flags & _SUSPENDS and not fullgraph:
        # A generator or coroutine is compiled only as part of its caller. Return a plain copy, which `inspect` still
        # recognises as one.
        compiled, session.stats.breaks = copy_of(plain), 1
    functools.update_wrapper(
        compiled, function, updated=("__dict__",) * isinstance(function, FunctionType | FunctionLike)
    )
    compiled.stats, compiled.lower = session.stats, session.lower
    for watch in WATCHERS:
        watch(session, compiled)
    return compiled


compile_operations_with(compile)


def as_function(target: Callable[..., Any]) -> FunctionType:
    """A Python function that does what `target` does."""
    if type(target) is TransformedFunction:
        return target._plain
    return target if type(target) is FunctionType else plain_function_of(target) or _caller(target)


def _caller(target: Callable[..., Any]) -> Any:
    def call(*args: Any, **kwargs: Any) -> Any:
        return target(*args, **kwargs)

    # With empty globals, capture treats `target` as user code and guards the values that it reads.
    return FunctionType(call.__code__, {}, None, None, call.__closure__)


def _uncompiled(function: Callable[..., Any], fullgraph: bool) -> Any:
    message = f"Stepwell reads the bytecode of Python 3.11 to {'.'.join(map(str, NEWEST_PYTHON))} only"
    if fullgraph:
        raise GraphBreakError(message)
    _warn_once(f"{message}, so compiled functions run as plain Python")
    plain = functools.wraps(function, updated=())(_caller(function))
    plain.stats = Stats()  # type: ignore[attr-defined]
    return plain


@functools.cache
def _warn_once(message: str) -> None:
    warnings.warn(message, StepwellWarning, stacklevel=4)


def reset() -> None:
    """Forget all compiled code. Each function is captured again at its next call."""
    for session in list(SESSIONS):
        session.reset()
