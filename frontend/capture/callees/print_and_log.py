"""`print`, `warnings.warn` and `logging` inside loops, where a graph break would keep the loop out of the graph.

The graph calls back into Python for them, in program order.
"""

import functools
import logging
import sys
import types
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...tracing import Array, Either, Number, Traced
from ...tracing.array import PLAIN
from ...tracing.host import print_and_log
from ...tracing.host.print_and_log import CallSite, DeferredText
from ...tracing.traced import leaves
from ..boundary import constants
from ..control import loop_policy
from ..exceptions import Text, refuse
from ..frame import Frame
from ..values import Model, Symbolic, is_a
from .registry import handles

if TYPE_CHECKING:
    from ..context import Context

_LEVELS = ("debug", "info", "warning", "error", "critical", "log")
# The logging functions and methods, by code object.
LOGGING = {
    getattr(owner, name).__code__: getattr(owner, name) for owner in (logging, logging.Logger) for name in _LEVELS
}
_SETTINGS = {id(vars(module)) for module in (sys, warnings, logging)}


@dataclass(eq=False, repr=False)
class Message(Model):
    """A string formatted from run-time values. It can be printed or put into another string, and nothing else."""

    later: DeferredText


def stays_in_graph(cx: "Context") -> bool:
    """Whether output stays in the graph here, which it does in a traced loop and on the exit paths of one."""
    if not cx.graph.takes_fallbacks or not cx.graph.can_hand_over:
        return False
    if cx.in_traced_loop or any(frame.leaving_depth is not None for frame in cx.frames):
        return not _has_deferred_settings(cx)
    for frame in reversed(cx.frames):
        loop_policy.trace_if_evaluated(cx, frame)
    return False


def _has_deferred_settings(cx: "Context") -> bool:
    """Whether a write that is deferred to the graph's end affects output, as that of `redirect_stdout` does."""
    for source in (holder.source for holder in cx.holders if holder.source and holder.fields):
        if id(source.value) in _SETTINGS or (source.parent and is_a(source.parent.value, logging.Filterer)):
            return True
    return False


class _Converter(constants.Converter):
    def __init__(self, cx: "Context") -> None:
        super().__init__(cx, self._snapshot)

    def _snapshot(self, value: Traced) -> Traced:
        cases = value.cases if type(value) is Either else [value]
        if all(type(x) is Number or (type(x) is Array and x.is_scalar) or constants.is_constant(x) for x in cases):
            return value
        if type(value) is not Array or value.classes != PLAIN:
            raise Text("formatting this value cannot be captured")
        return self.cx.trace(lambda: Array.of(value.read_value()))

    def real(self, value: Symbolic, depth: int = 0) -> object:
        return value.later if type(value) is Message else super().real(value, depth)

    def arguments(
        self, args: Sequence[Symbolic], kwargs: Mapping[str, Symbolic]
    ) -> tuple[tuple[object, ...], dict[str, object]]:
        made = tuple(map(self.real, args)), {name: self.real(value) for name, value in kwargs.items()}
        for leaf in leaves(made):
            is_plain = constants.is_constant(leaf) and not constants.has_custom_format(leaf)
            if not is_plain and type(leaf) not in (DeferredText, Array, Number, Either):
                raise Text(f"formatting a {type(leaf).__name__} cannot be captured")
        return made


def text(
    cx: "Context", function: Callable[..., object], args: Sequence[Symbolic], kwargs: Mapping[str, Symbolic]
) -> Message:
    """The string that the pure `function` will return at run time."""
    later = DeferredText(function, *_Converter(cx).arguments(args, kwargs))
    cx.trace(later.sample)
    return cx.new(Message(str, later))


def _place(cx: "Context", frame: Frame) -> CallSite:
    names = frame.function.globals.source
    assert names is not None
    return CallSite(frame.site, names.value)


def _record_callback(
    cx: "Context",
    name: str,
    callback: print_and_log.OutputFunction,
    args: Sequence[Symbolic],
    kwargs: Mapping[str, Symbolic],
) -> None:
    cx.trace(print_and_log.call_back, name, callback, *_Converter(cx).arguments(args, kwargs))


@handles(print)
def print_(cx: "Context", /, *args: Symbolic, file: Symbolic = None, **options: Symbolic) -> None:
    if not stays_in_graph(cx):
        refuse("a call of print")
    source = cx.source_of(file)
    if file is None:
        stream = "stdout"
    elif (
        source and source.parent and source.parent.value is vars(sys) and source.suffix in ("['stdout']", "['stderr']")
    ):
        stream = source.suffix[2:-2]
    else:
        refuse("a call of print with a file other than sys.stdout or sys.stderr")
    _record_callback(cx, "print", print_and_log.printer(stream), args, options)


@handles(warnings.warn)
def warn(cx: "Context", /, message: Symbolic, category: Symbolic = None, stacklevel: Symbolic = 1) -> None:
    if not stays_in_graph(cx) or type(level := cx.force(stacklevel)) is not int:
        refuse("a call of warn")
    inlined = min(max(level, 1), len(cx.frames))
    callback = print_and_log.warner(_place(cx, cx.frames[-inlined]), is_for_caller=level > inlined)
    _record_callback(cx, "warnings.warn", callback, (message, category), {})


def logs(cx: "Context", function: types.FunctionType, args: Sequence[Symbolic], kwargs: Mapping[str, Symbolic]) -> bool:
    """Record a call of a function in `LOGGING`. Returns False if it must be inlined like any other function."""
    is_method = function.__qualname__.startswith("Logger.")
    source = cx.source_of(args[0]) if is_method and args else None
    logger = source.value if source else logging.root
    if kwargs or is_method != bool(source) or type(logger) not in (logging.Logger, logging.RootLogger):
        return False
    if not stays_in_graph(cx):
        return False
    if source:
        cx.guards.same(source)
    level = getattr(logging, function.__name__.upper(), None)
    if level and not logger.isEnabledFor(level) and (is_method or logger.handlers):
        # Drop a message whose level is disabled, under a guard, so that it costs the loop nothing.
        name = cx.guards.constant(logger)
        has_handlers = "" if is_method else f" and {name}.handlers"
        cx.guards.require(f"not {name}.isEnabledFor({level}){has_handlers}", f"{logger.name} ignores this level")
        return True
    bound = function.__get__(logger) if is_method else function
    log = functools.partial(_place(cx, cx.frames[-1]).caller(), bound)
    _record_callback(cx, f"logging's {function.__name__}", lambda: log, args[is_method:], {})
    return True
