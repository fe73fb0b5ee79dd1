"""The table of functions that can be traced. Each is a short composition of primitives, or of other entries."""

import functools
import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from ..tracing import memmaps
from ..tracing.either import for_each_case
from ..tracing.exceptions import Unsupported
from ..tracing.recorder import current
from ..tracing.traced import ATTRIBUTES, METHODS, Dispatch

Implementation = TypeVar("Implementation", bound=Callable[..., Any])

# By id, since not every callable can be hashed. Each entry keeps its function alive.
FUNCTIONS: dict[int, tuple[Any, Callable[..., Any]]] = {}
# For functions that cannot be listed ahead, such as a ufunc's methods or those of a library that is loaded later.
RESOLVERS: list[Callable[[Any], Callable[..., Any] | None]] = []


class LastResort:
    """`call(function, name, args, kwargs, refusal)` has the graph call a function that it `accepts`, or refuses too."""

    accepts: Callable[[Any], bool]
    call: Callable[[Any, str, Sequence[Any], Mapping[str, Any], Unsupported], Any]


def implements(*functions: Any, method: str | None = None) -> Callable[[Implementation], Implementation]:
    """Trace `functions`, and the array method of this name, by the decorated function.

    It lists only the parameters that it handles: a call that needs another is not compiled.
    """

    def register(implementation: Implementation) -> Implementation:
        for function in functions:
            FUNCTIONS[id(function)] = function, implementation
        if method is not None:
            real, name = getattr(np.ndarray, method, None), f"ndarray.{method}"
            METHODS[method] = lambda *args, **kwargs: _trace(real, implementation, name, args, kwargs)
        return implementation

    return register


def attribute(name: str) -> Callable[[Implementation], Implementation]:
    def register(getter: Implementation) -> Implementation:
        def get(args: Sequence[Any], kwargs: Any) -> Any:
            return getter(*args)

        ATTRIBUTES[name] = lambda array: memmaps.traced(operator.attrgetter(name), (array,), {}, get)
        return getter

    return register


def _find(function: Any) -> Callable[..., Any] | None:
    if id(function) in FUNCTIONS:
        return FUNCTIONS[id(function)][1]
    return next(filter(None, (resolve(function) for resolve in RESOLVERS)), None)


def handles(function: Any) -> bool:
    return _find(function) is not None or LastResort.accepts(function)


def call(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    return _trace(function, _find(function), getattr(function, "__name__", "this function"), args, kwargs)


def _trace(
    function: Any, implementation: Callable[..., Any] | None, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    return memmaps.traced(function, args, kwargs, functools.partial(_trace_plain, function, implementation, name))


def _trace_plain(
    function: Any, implementation: Callable[..., Any] | None, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    try:
        if implementation is None:
            raise Unsupported(f"{name} is not compiled")
        open_op = current().scope.open_op
        return _apply(implementation, name, args, kwargs)
    except Unsupported as error:
        # What a pure function has left behind does no harm, unless it is half a loop or branch.
        if not LastResort.accepts(function) or (implementation and current().scope.open_op is not open_op):
            raise
        refusal = error
    return for_each_case(lambda *args, **kwargs: LastResort.call(function, name, args, kwargs, refusal), args, kwargs)


def _apply(implementation: Callable[..., Any], name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    try:
        return for_each_case(implementation, args, kwargs)
    except TypeError:
        try:
            inspect.signature(implementation).bind(*args, **kwargs)
        except TypeError as mismatch:
            raise Unsupported(f"{name} is not compiled with these arguments ({mismatch})") from None
        raise


Dispatch.call = call
