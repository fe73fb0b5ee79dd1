"""The table of traceable functions. Each implementation is a short composition of primitives or of other entries."""

import functools
import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from ..tracing import memmaps
from ..tracing.array import Array
from ..tracing.either import Either, for_each_case
from ..tracing.exceptions import Unsupported
from ..tracing.recorder import current
from ..tracing.traced import ATTRIBUTES, METHODS, Dispatch, leaves
from ..tracing.value import UnsupportedDtype, is_nonnumeric
from .argument_types import Implementation
from .samples import check_call

_F = TypeVar("_F", bound=Implementation)

# Keyed by id, since not every callable is hashable. Each entry keeps its function alive, so that the id stays valid.
FUNCTIONS: dict[int, tuple[object, Implementation]] = {}
# Lookups for functions that cannot be listed in advance, such as ufunc methods or those of a library imported later.
RESOLVERS: list[Callable[[object], Implementation | None]] = []
# The functions that take times or records, by id and dtype kind. None stands for the ordinary implementation.
NONNUMERIC: dict[tuple[int, str], Implementation | None] = {}


class LastResort:
    """Hooks that `fallbacks.py` sets, for functions that are not compiled.

    If `accepts(function)`, then `call(function, name, args, kwargs, refusal)` makes the graph call the function itself,
    or raises `refusal` if it cannot.
    """

    accepts: Callable[[object], bool]
    call: Callable[[Any, str, Sequence[object], Mapping[str, object], Unsupported], object]


def implements(*functions: object, method: str | None = None) -> Callable[[_F], _F]:
    """Registers the decorated function as the implementation of `functions`, and of the array method `method`.

    The implementation declares only the parameters that it supports. A call that passes any other is not compiled.
    """

    def register(implementation: _F) -> _F:
        for function in functions:
            FUNCTIONS[id(function)] = function, implementation
        if method is not None:
            real, name = getattr(np.ndarray, method, None), f"ndarray.{method}"
            METHODS[method] = lambda *args, **kwargs: _trace(real, implementation, name, args, kwargs)
        return implementation

    return register


def takes(kinds: str, *functions: object, implementation: Implementation | None = None) -> None:
    """Lets `functions` take arrays of these non-numeric dtype kinds, with their ordinary implementation by default."""
    NONNUMERIC.update({(id(function), kind): implementation for function in functions for kind in kinds})


def attribute(name: str) -> Callable[[_F], _F]:
    def register(getter: _F) -> _F:
        def get(args: Sequence[object], kwargs: Mapping[str, object]) -> object:
            return getter(*args)

        ATTRIBUTES[name] = lambda array: memmaps.traced(operator.attrgetter(name), (array,), {}, get)
        return getter

    return register


def _find(function: object) -> Implementation | None:
    if id(function) in FUNCTIONS:
        return FUNCTIONS[id(function)][1]
    return next(filter(None, (resolve(function) for resolve in RESOLVERS)), None)


def handles(function: object) -> bool:
    return _find(function) is not None or LastResort.accepts(function)


def call(function: object, args: Sequence[object], kwargs: Mapping[str, object]) -> Any:
    return _trace(function, _find(function), getattr(function, "__name__", "this function"), args, kwargs)


def _trace(
    function: object,
    implementation: Implementation | None,
    name: str,
    args: Sequence[object],
    kwargs: Mapping[str, object],
) -> object:
    return memmaps.traced(function, args, kwargs, functools.partial(_trace_plain, function, implementation, name))


def _trace_plain(
    function: object,
    implementation: Implementation | None,
    name: str,
    args: Sequence[object],
    kwargs: Mapping[str, object],
) -> object:
    if any(map(_nonnumeric_dtypes, leaves((*args, dict(kwargs))))):
        return for_each_case(functools.partial(_on_nonnumeric, function, implementation, name), args, kwargs)
    try:
        if implementation is None:
            raise Unsupported(f"{name} is not compiled")
        open_op = current().scope.open_op
        return _apply(function, implementation, name, args, kwargs)
    except UnsupportedDtype as error:
        refusal: Unsupported = UnsupportedDtype(error.dtype, f"an array in this call of {name}")
        if not LastResort.accepts(function) or current().scope.open_op is not open_op:
            raise refusal from None
    except Unsupported as error:
        # Ops that a pure function emitted before it failed are harmless, unless it left a loop or branch open.
        if not LastResort.accepts(function) or (implementation and current().scope.open_op is not open_op):
            raise
        refusal = error
    return for_each_case(lambda *args, **kwargs: LastResort.call(function, name, args, kwargs, refusal), args, kwargs)


def _nonnumeric_dtypes(value: object) -> list[np.dtype]:
    cases = value.cases if isinstance(value, Either) else [value]
    return [case.dtype for case in cases if isinstance(case, Array) and is_nonnumeric(case.dtype)]


def _on_nonnumeric(
    function: object, implementation: Implementation | None, name: str, /, *args: object, **kwargs: object
) -> object:
    """Most implementations assume numbers, so only those that are listed may see a time or a record."""
    dtypes = [dtype for leaf in leaves((args, kwargs)) for dtype in _nonnumeric_dtypes(leaf)]
    if not dtypes:
        return _trace_plain(function, implementation, name, args, kwargs)
    dtype = next((dtype for dtype in dtypes if dtype.kind == "V"), dtypes[0])
    if implementation is None or (id(function), dtype.kind) not in NONNUMERIC:
        advice = "apply it to one field at a time" if dtype.kind == "V" else "apply it to `.view('int64')` of the times"
        raise Unsupported(f"{name} is not compiled for dtype {dtype}; {advice}")
    return _apply(function, NONNUMERIC[id(function), dtype.kind] or implementation, name, args, kwargs)


def _apply(
    function: object, implementation: Implementation, name: str, args: Sequence[object], kwargs: Mapping[str, object]
) -> object:
    def checked(*args: object, **kwargs: object) -> object:
        result = implementation(*args, **kwargs)
        if isinstance(result, Array) and result.is_record and function not in (operator.getitem, np.ndarray.copy):
            raise Unsupported(f"{name} gives a record array of rank 0, which is not compiled")
        if not any(map(_nonnumeric_dtypes, leaves((args, kwargs, result)))):
            check_call(function, args, kwargs, result)
        return result

    try:
        return for_each_case(checked, args, kwargs)
    except TypeError:
        try:
            inspect.signature(implementation).bind(*args, **kwargs)
        except TypeError as mismatch:
            raise Unsupported(f"{name} is not compiled with these arguments ({mismatch})") from None
        raise


Dispatch.call = call
