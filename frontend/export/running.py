"""Export with `strict=False`: the function really runs, on traced values."""

import functools
import inspect
import itertools
import os
import traceback
import types
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .. import transforms
from ..capture.boundary.guards import ExternalValue
from ..capture.callees.nonstrict import Runner
from ..capture.callees.nonstrict_scope import Proxy
from ..capture.callees.registry import handles
from ..capture.context import Context
from ..capture.exceptions import Fails, Retry
from ..capture.frame import is_library
from ..capture.values import Function, Instance, Partial
from ..compiled import CompiledFunction, TransformedFunction
from ..module import Module
from ..tracing import Site
from .boundaries import PreservedCalls

_PACKAGE = __name__.partition(".")[0]
_FUNCTIONS = (types.FunctionType, CompiledFunction, TransformedFunction, types.MethodType, functools.partial)


class _ModuleRunner(Runner):
    """Watches a module like any other object instead of flattening it as a pytree, so its methods are traced too."""

    def __init__(self, cx: Context) -> None:
        super().__init__(cx)
        # The builtin `len` must return an `int`, which would make a dynamic dimension static.
        self.introspection["len"] = functools.partial(self._introspect, len)

    def _object(self, value: Instance, depth: int) -> Any:
        if value.cls is PreservedCalls and value.source is not None:
            return value.source.value
        if issubclass(value.cls, Module):
            return self.copies.setdefault(id(value), Proxy(self, value))
        return super()._object(value, depth)

    def _function(self, function: Function) -> Any:
        """`grad` and `vmap` are interpreted, since only the interpreter can apply them. Their function still runs."""
        if os.path.dirname(function.code.co_filename) != os.path.dirname(transforms.__file__):
            return super()._function(function)

        def interpreted(*args: Any, **kwargs: Any) -> Any:
            values = [self._running(arg) if type(arg) in _FUNCTIONS else self.value(arg) for arg in args]
            return self.to_real(self.cx.apply(function, values, {k: self.value(v) for k, v in kwargs.items()}))

        return interpreted

    def _running(self, function: Any) -> Partial:
        return Partial(functools.partial, _run_again, (ExternalValue.constant((self, function), "a function"),), {})


def _run_again(runner_and_function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Capture calls `_leave_the_interpreter` instead."""


@handles(_run_again)
def _leave_the_interpreter(cx: Context, runner_and_function: ExternalValue, /, *args: Any, **kwargs: Any) -> Any:
    runner, function = runner_and_function.value
    real_kwargs = {name: runner.to_real(value) for name, value in kwargs.items()}
    return runner.value(cx.trace(functools.partial(function, *runner.to_real(args), **real_kwargs)))


def _users_line(frames: Iterable[tuple[types.FrameType, int]], otherwise: Site) -> Site:
    for frame, line in frames:
        if not is_library(frame.f_code) and str(frame.f_globals.get("__name__")).partition(".")[0] != _PACKAGE:
            return Site(frame.f_code.co_filename, line, frame.f_code.co_name)
    return otherwise


def run(cx: Context, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Run `function` on traced values. The arguments and the result are interpreter values."""
    runner, graph, start = _ModuleRunner(cx), cx.graph, cx.graph.site
    called, real_args = runner.to_real(function), runner.to_real(tuple(args))
    real_kwargs = {name: runner.to_real(value) for name, value in kwargs.items()}

    def call() -> Any:
        outermost = inspect.currentframe()

        def locate() -> Site:
            frames = traceback.walk_stack(inspect.currentframe())
            return _users_line(itertools.takewhile(lambda each: each[0] is not outermost, frames), start)

        graph.locate = locate
        try:
            return called(*real_args, **real_kwargs)
        except Exception as error:
            graph.site = _users_line(reversed([*traceback.walk_tb(error.__traceback__)]), start)
            raise
        finally:
            graph.locate = None

    try:
        with runner.lifting_arrays():
            result = cx.trace(call)
    except Fails as failure:
        raise failure.__cause__ if isinstance(failure.__cause__, Retry) else failure from None
    runner.write_back()
    return runner.value(result)
