"""Markers with which a program controls capture. None of them changes what the program does."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


def graph_break() -> None:
    """End the graph here, and begin another."""


def disable(function: F) -> F:
    """Never capture `function`: a call of it is a graph break, and runs as plain Python."""

    @functools.wraps(require_callable(function, "disable"))
    def disabled(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    return disabled  # type: ignore[return-value]


def nonstrict_trace(function: F) -> F:
    """Capture `function` by running it on traced values, instead of reading its bytecode.

    Its results must be pytrees. It runs only during capture, so what it prints or asks of a library is not repeated.
    """

    @functools.wraps(require_callable(function, "nonstrict_trace"))
    def nonstrict(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    return nonstrict  # type: ignore[return-value]


def beyond_numpy(compiled: F) -> F:
    """Mark a compiled function that NumPy could not run by itself: a transform, or an operation on a device."""
    vars(compiled)["lower"].__self__.runs_in_numpy = False
    return compiled


def require_callable(function: F, user: str) -> F:
    if not callable(function):
        raise TypeError(f"{user} takes a callable, not {type(function).__name__}")
    return function


DISABLED_CODE = disable(graph_break).__code__
NONSTRICT_CODE = nonstrict_trace(graph_break).__code__
