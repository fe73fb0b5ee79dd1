"""Callbacks that print, warn and log."""

import functools
import sys
import types
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..array import Array
from ..either import Either
from ..exceptions import Site
from ..number import Number
from ..recorder import current
from ..traced import map_leaves
from .callbacks import Source

# Gives the function to call. It is asked each time, since `sys.stdout` may have been replaced.
OutputFunction: TypeAlias = Callable[[], Callable[..., None]]

_PACKAGE = __name__.partition(".")[0]


@dataclass(frozen=True, eq=False)
class DeferredText:
    """A call that makes text, deferred until the callback that needs the text. Its arrays are never written."""

    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: Mapping[str, Any]

    def sample(self) -> Any:
        """The text for values of the same types. It raises if a format does not suit them."""
        args, kwargs = map_leaves(_sample, (self.args, self.kwargs))
        return self.function(*args, **kwargs)


def _sample(leaf: Any) -> Any:
    if isinstance(leaf, DeferredText):
        return leaf.sample()
    if isinstance(leaf, Either):
        return _sample(leaf.cases[-1])
    if isinstance(leaf, Array) and not leaf.is_scalar:
        return np.ones([n if isinstance(n, int) and n < 16 else 16 for n in leaf.extents], leaf.dtype)
    return leaf.python_type(1) if isinstance(leaf, Array | Number) else leaf


def _expression(source: Source, tree: Any) -> str:
    if type(tree) is DeferredText:
        return f"{source.constant(tree.function)}({_arguments(source, tree.args, tree.kwargs)})"
    if type(tree) is Either:
        return source.choice(tree, source.argument)
    if type(tree) is dict:
        return f"{{{', '.join(f'{source.constant(key)}: {_expression(source, x)}' for key, x in tree.items())}}}"
    if type(tree) is slice:
        return f"slice(*{_expression(source, (tree.start, tree.stop, tree.step))})"
    if isinstance(tree, tuple | list):
        items = f"[{', '.join(_expression(source, item) for item in tree)}]"
        return items if type(tree) is list else f"tuple.__new__({source.constant(type(tree))}, {items})"
    # Arrays are copied, since a log record keeps its arguments after the graph has freed their memory.
    return source.argument(tree) + ".copy()" * (isinstance(tree, Array) and not tree.is_scalar)


def _arguments(source: Source, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    named = [f"**{_expression(source, dict(kwargs))}"] * bool(kwargs)
    return ", ".join([*(_expression(source, arg) for arg in args), *named])


def call_back(name: str, output: OutputFunction, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    recorder, source = current(), Source()
    source.lines.append(f"calls.once({source.constant(output)}(), {_arguments(source, args, kwargs)})")
    source.call_or_exit(may_surprise=False)
    recorder.note_effect()
    recorder.fallbacks.append((recorder.site, f"{name} runs in Python"))


class CallSite(NamedTuple):
    """A line of the program, and the globals of its module."""

    site: Site
    names: dict[str, Any]

    def caller(self) -> Callable[..., Any]:
        """A function that calls its first argument from a frame with this file, line and globals."""
        code = (lambda function, *args: function(*args)).__code__
        name = self.site.function_name
        code = code.replace(co_filename=self.site.filename, co_firstlineno=self.site.line, co_name=name)
        return types.FunctionType(code, self.names)


def printer(stream: str) -> OutputFunction:
    return lambda: functools.partial(print, file=getattr(sys, stream))


def warner(place: CallSite, is_for_caller: bool) -> OutputFunction:
    """With `is_for_caller`, the warning is attributed to the code that called the compiled function."""
    call = place.caller()

    def output(message: Any, category: Any) -> None:
        level, frame = 2, sys._getframe()
        while (
            is_for_caller and frame.f_back and frame.f_globals.get("__name__", _PACKAGE).partition(".")[0] == _PACKAGE
        ):
            level, frame = level + 1, frame.f_back
        call(warnings.warn, message, category, level if is_for_caller else 1)

    return lambda: output
