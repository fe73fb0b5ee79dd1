"""Runs an exported module with some of its children replaced.

The snapshot that the program keeps is compiled again as any function is, so a replacement that can be captured is
compiled in, and any other runs behind a graph break.
"""

import functools
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from ...runtime.cuda.abi import CPU
from ...runtime.signals import raised_by_signal_handler
from ...runtime.signature import Checker
from ...runtime.structure import Leaf, Matcher, leaf_numbers
from .. import api
from ..capture.boundary.pytrees import TreeConverter
from ..capture.callees.registry import handles
from ..capture.context import Context
from ..errors import ExportError
from ..module import Module
from .boundaries import PreservedCalls
from .capturing import Capture
from .programs import ExportedProgram, exported
from .snapshots import exchanged, require_child, with_forward
from .trees import Describer


def _check_result(calls: PreservedCalls, result: Any) -> None:
    problems = []
    for structure in calls.results:
        leaves: list[Any] = [None] * len(leaf_numbers(structure))
        try:
            Matcher(calls.describer.types).match(structure, result, "its result", leaves)
            describer = Describer(calls.describer.is_leaf)
            for leaf in leaves:
                if not isinstance(describer.describe(leaf, ""), Leaf):
                    raise TypeError(
                        f"it holds a {type(leaf).__name__} where the exported module gave an array or number"
                    )
            return
        except (TypeError, ValueError) as error:
            problems.append(error)
    if problems:
        raise ExportError(f"the replacement for {calls.path!r} returns the wrong structure: {problems[0]}")


@handles(_check_result)
def _check_traced_result(cx: Context, calls: Any, result: Any) -> None:
    # On a mismatch, Python runs the call and raises the error.
    cx.trace(_check_result, cx.force(calls).source.value, TreeConverter(cx).real(result))


def _replaced_call(calls: PreservedCalls, replacement: Any, /, *args: Any, **kwargs: Any) -> Any:
    result = replacement(*args, **kwargs)
    _check_result(calls, result)
    return result


def _stand_in(calls: PreservedCalls, replacement: Any, child: Module) -> Module:
    """A module that calls `replacement`. It keeps attributes, since the parent may read those as well as call it."""
    base = replacement if isinstance(replacement, Module) else child
    return with_forward(base, functools.partial(_replaced_call, calls, replacement))


class SwappedProgram:
    """Called as the program is. `stats` and `lower` are those of a compiled function."""

    def __init__(self, program: ExportedProgram, replacements: Mapping[str, Any]) -> None:
        if program.origin is None:
            raise ExportError(f"{program.name} was not exported from a module in this process, and has nothing to swap")
        self._origin, request = program.origin, program.origin.capture.request
        _require_swappable(self._origin.capture, replacements)
        self._root, self._backend = request.function, program.backend
        for path, replacement in replacements.items():
            stand_in = functools.partial(_stand_in, self._origin.capture.calls[path], replacement)
            self._root = exchanged(self._root, path, stand_in)
        self._is_unchanged = self._origin.require_unchanged()
        self._checker = Checker(program.signature, program.types, takes_residents=program.backend != CPU)
        called: Any = self._root.forward if isinstance(self._root, Module) else self._root
        # A method is compiled as its underlying function, so that capture treats its package as user code.
        self._receiver = (called.__self__,) if hasattr(called, "__func__") else ()
        called = called.__func__ if self._receiver else called
        self._compiled = api.compile(called, backend=self._backend, passes=request.passes)
        self.stats = self._compiled.stats

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        self._check(args, kwargs)
        return self._compiled(*self._receiver, *args, **kwargs)

    def lower(self, /, *args: Any, **kwargs: Any) -> Any:
        self._check(args, kwargs)
        return self._compiled.lower(*self._receiver, *args, **kwargs)

    def module(self) -> "SwappedProgram":
        return self

    def save(self, path: str | os.PathLike[str], *, targets: Iterable[str] = ()) -> None:
        """As for an exported program. Every replacement must be one that can be captured."""
        self._origin.require_unchanged()
        request = replace(self._origin.capture.request, function=self._root, preserved=(), is_strict=True)
        exported(request, self._backend).save(path, targets=targets)

    def _check(self, args: Any, kwargs: Any) -> None:
        self._checker.inputs_of(args, kwargs)
        try:
            if self._is_unchanged():
                return
        except Exception as error:
            # A guard that raises has failed too.
            if raised_by_signal_handler(error):
                raise
        self._is_unchanged = self._origin.require_unchanged()


def _require_swappable(capture: Capture, replacements: Mapping[str, Any]) -> None:
    for path, replacement in replacements.items():
        require_child(capture.request.function, path)
        if path not in capture.calls:
            raise ExportError(f"{path!r} was not preserved: export with preserve_module_call_signature=({path!r},)")
        if outer := next((other for other in replacements if path.startswith(f"{other}.")), None):
            raise ExportError(f"{path!r} lies inside {outer!r}, which is replaced too")
        if not callable(replacement):
            raise TypeError(f"the replacement for {path!r} must be callable, not {type(replacement).__name__}")
