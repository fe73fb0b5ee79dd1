"""The function that a transform returns. Capture inlines it up to `apply`; plain Python compiles that call."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .. import api

if TYPE_CHECKING:
    from ..capture.context import Context


class Rule:
    """What a transform does with one call. A subclass is used as it is, so capture knows it by identity."""

    @staticmethod
    def trace(cx: "Context", function: Any, options: Any, args: Any, kwargs: Any) -> Any:
        """Record the call. The arguments are the interpreter's values; `capture.transforms` has what this needs."""
        raise NotImplementedError

    @staticmethod
    def in_python(function: Any, options: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Do the call when the graph leaves it to Python: it raises an error, or only Python gets it right."""
        raise NotImplementedError


def transformed(rule: type[Rule], function: Callable[..., Any], options: Any) -> Callable[..., Any]:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return compiled_apply(rule, function)(rule, function, options, args, kwargs)

    return named_like(function, wrapper)


def named_like(function: Callable[..., Any], wrapper: Callable[..., Any]) -> Callable[..., Any]:
    """Capture skips this."""
    return functools.update_wrapper(wrapper, function, updated=())


def apply(rule: type[Rule], function: Any, options: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Capture calls `rule.trace` instead."""
    return rule.in_python(function, options, args, kwargs)


def allow_fallbacks() -> None:
    """Tells capture that the graph must only be whole: no user has asked for `fullgraph`."""


def compiled_apply(rule: type[Rule], function: Any) -> Callable[..., Any]:
    """`apply`, compiled. Wrappers of one piece of code share it, so `vmap(f)(x)` in a loop compiles once."""
    while (inner := function.func if type(function) is functools.partial else _wrapped_by(function)) is not None:
        function = inner
    key: tuple[Any, Any] = rule, getattr(function, "__code__", type(function))
    return _compiled_for(key)


def _wrapped_by(function: Any) -> Any:
    return getattr(function, "__dict__", {}).get("__wrapped__")


@functools.lru_cache(maxsize=256)
def _compiled_for(rule_and_code: tuple[Any, Any]) -> Callable[..., Any]:
    def transform(rule: type[Rule], function: Any, options: Any, args: Any, kwargs: Any) -> Any:
        allow_fallbacks()
        return apply(rule, function, options, args, kwargs)

    return api.compile(transform, fullgraph=True)
