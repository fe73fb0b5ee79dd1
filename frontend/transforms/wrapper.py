"""The function that a transform returns.

Capture inlines it down to `apply`, and records the transform there. In plain Python, `apply` compiles the call.
"""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .. import api
from ..capture.callees.registry import handles
from ..compiled import Compiler, TransformedFunction, compiler_of
from ..controls import beyond_numpy

if TYPE_CHECKING:
    from ..capture.context import Context


class Rule:
    """How a transform handles one call. Subclasses are never instantiated, so capture can guard on their identity."""

    @staticmethod
    def trace(cx: "Context", function: Any, options: Any, args: Any, kwargs: Any) -> Any:
        """Record the call. The arguments are interpreter values; see `capture/callees/transforms.py` for helpers."""
        raise NotImplementedError

    @staticmethod
    def in_python(function: Any, options: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Run the call when the graph falls back to Python, to raise its error or because only Python gets it right."""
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
    """Capture calls `rule.trace` instead. Functions with the same code object share one compiled function.

    A function that is itself compiled keeps its options.
    """
    inner = _innermost(function)
    key: tuple[Any, Any] = rule, getattr(inner, "__code__", type(inner))
    return _compiled_for(key, compiler_of(function))(rule, function, options, args, kwargs)


def apply_alone(rule: type[Rule], function: Any, options: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Like `apply`, as the whole of a graph. That graph may have fallbacks, but no graph breaks."""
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
def _compiled_for(rule_and_code: tuple[Any, Any], compiler: "Compiler | None") -> Callable[..., Any]:
    def transform(rule: type[Rule], function: Any, options: Any, args: Any, kwargs: Any) -> Any:
        return apply_alone(rule, function, options, args, kwargs)

    return beyond_numpy((compiler or api.compile)(transform, fullgraph=True))
