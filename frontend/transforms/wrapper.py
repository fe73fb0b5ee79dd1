"""The function that a transform returns. Capture inlines it up to `apply`, which plain Python compiles."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .. import api
from ..capture.callees.registry import handles
from ..compiled import TransformedFunction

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
        return apply(rule, function, options, args, kwargs)

    return named_like(function, wrapper, rule, options)


def named_like(function: Callable[..., Any], wrapper: Any, rule: type[Rule], options: Any) -> Callable[..., Any]:
    """Capture skips this."""
    functools.update_wrapper(wrapper, function, updated=())
    return TransformedFunction(wrapper, (transformed, (rule, function, options)))


def apply(rule: type[Rule], function: Any, options: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Capture calls `rule.trace` instead. Wrappers of one piece of code share what is compiled for it."""
    inner = _innermost(function)
    key: tuple[Any, Any] = rule, getattr(inner, "__code__", type(inner))
    return _compiled_for(key)(rule, function, options, args, kwargs)


def apply_alone(rule: type[Rule], function: Any, options: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """As `apply`, in a graph that holds nothing else. That must be whole, but may have fallbacks."""
    return rule.in_python(function, options, args, kwargs)


@handles(named_like)
def _capture_named_like(cx: "Context", function: Any, wrapper: Any, *_: Any) -> Any:
    return wrapper


@handles(apply)
def _capture_apply(cx: "Context", rule: Any, function: Any, options: Any, args: Any, kwargs: Any) -> Any:
    from ..capture.callees.transforms import definition_site

    if cx.graph.site.filename == __file__:
        cx.graph.site = definition_site(cx, function)
    return cx.force(rule).trace(cx, function, cx.force(options), cx.force(args), cx.force(kwargs))


@handles(apply_alone)
def _capture_apply_alone(cx: "Context", *arguments: Any) -> Any:
    cx.graph.takes_fallbacks = True
    return _capture_apply(cx, *arguments)


def _innermost(function: Any) -> Any:
    inner = (
        function.func if type(function) is functools.partial else getattr(function, "__dict__", {}).get("__wrapped__")
    )
    return function if inner is None else _innermost(inner)


@functools.lru_cache(maxsize=256)
def _compiled_for(rule_and_code: tuple[Any, Any]) -> Callable[..., Any]:
    def transform(rule: type[Rule], function: Any, options: Any, args: Any, kwargs: Any) -> Any:
        return apply_alone(rule, function, options, args, kwargs)

    return api.compile(transform, fullgraph=True)
