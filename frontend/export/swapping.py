"""Runs an exported module with some of its children replaced.

The snapshot that the program keeps is compiled again as any function is, so a replacement that can be captured is
compiled in, and any other runs behind a graph break.
"""

import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ...runtime.cuda.abi import CPU
from ...runtime.signature import Checker
from ...runtime.structure import Leaf, Matcher, leaf_numbers
from .. import api
from ..capture.boundary.pytrees import TreeConverter
from ..capture.callees.registry import handles
from ..capture.context import Context
from ..errors import ExportError, StepwellError
from ..module import Module
from .boundaries import Calls
from .capturing import Capture
from .snapshots import Snapshot, exchanged, require_child, with_forward
from .trees import Describer

if TYPE_CHECKING:
    from .programs import ExportedProgram


@dataclass(frozen=True)
class Origin:
    """The capture that a program came from, and the program's weights."""

    capture: Capture
    weights: Mapping[str, Any]

    def watcher(self) -> Callable[[], bool]:
        """Captures the module again. Raises unless that gives the same program; the result tells if it still would."""
        name = self.capture.request.name
        changed = f"cannot swap in {name}: %s has changed since it was exported. Export it again"
        try:
            again = Capture(self.capture.request)
        except StepwellError as error:
            raise ExportError(changed % "its code") from error
        if not self.capture.is_like(again):
            raise ExportError(changed % "its code, or a value that the code reads,")
        first, segment = len(again.signature.inputs), again.segment
        outside = {
            position: (label, own)
            for position, (label, own) in enumerate(self.weights.items())
            if again.weights[label] is not own
        }
        for position, (label, own) in outside.items():
            if first + position in again.graph.launch.plan.written:
                raise ExportError(f"cannot swap in {name}: it writes to {label}, which lies outside the module")
            if not _is_equal(again.weights[label], own):
                raise ExportError(changed % label)
        lines = [
            f"{g.target} = {g.source}" if g.target else f"if not ({g.source}): return False" for g in segment.guards
        ]
        lines += [f"if not equal({segment.inputs[first + k]}, outside[{k}][1]): return False" for k in outside]
        namespace = {**segment.constants, "a0": again, "equal": _is_equal, "outside": outside}
        exec("\n    ".join(["def is_unchanged():", *lines, "return True"]), namespace)
        is_unchanged: Callable[[], bool] = namespace["is_unchanged"]
        return is_unchanged


def _is_equal(a: Any, b: Any) -> bool:
    return isinstance(a, np.ndarray | np.generic) and (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())


def _check_result(calls: Calls, result: Any) -> None:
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


def _replaced_call(calls: Calls, replacement: Any, /, *args: Any, **kwargs: Any) -> Any:
    result = replacement(*args, **kwargs)
    _check_result(calls, result)
    return result


def _stand_in(calls: Calls, replacement: Any, child: Module) -> Module:
    """The parent may read a child's attributes as well as call it."""
    base = replacement if isinstance(replacement, Module) else child
    return with_forward(base, functools.partial(_replaced_call, calls, replacement))


class SwappedProgram:
    """Called as the program is. `stats` and `lower` are those of a compiled function."""

    def __init__(self, program: "ExportedProgram", replacements: Mapping[str, Any]) -> None:
        if program.origin is None:
            raise ExportError(f"{program.name} was not exported from a module in this process, and has nothing to swap")
        self._origin, request = program.origin, program.origin.capture.request
        _require_swappable(self._origin.capture, replacements)
        self._root, self._backend = request.function, program.backend
        for path, replacement in replacements.items():
            stand_in = functools.partial(_stand_in, self._origin.capture.calls[path], replacement)
            self._root = exchanged(self._root, path, stand_in)
        self._is_unchanged = self._origin.watcher()
        self._checker = Checker(program.signature, program.types, takes_residents=program.backend != CPU)
        called: Any = self._root.forward if isinstance(self._root, Module) else self._root
        # A method is compiled as its function, so that the compiler takes its package for the user's own.
        self._receiver = (called.__self__,) if hasattr(called, "__func__") else ()
        self._compiled = api.compile(called.__func__ if self._receiver else called, backend=self._backend)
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
        from .exporting import exported

        self._origin.watcher()
        snapshot = Snapshot(self._root)
        request = replace(self._origin.capture.request, function=snapshot.root, preserved=(), is_strict=True)
        replace(exported(request, snapshot), backend=self._backend).save(path, targets=targets)

    def _check(self, args: Any, kwargs: Any) -> None:
        self._checker.inputs_of(args, kwargs)
        # A guard fails by raising, too.
        with contextlib.suppress(Exception):
            if self._is_unchanged():
                return
        self._is_unchanged = self._origin.watcher()


def _require_swappable(capture: Capture, replacements: Mapping[str, Any]) -> None:
    for path, replacement in replacements.items():
        require_child(capture.request.function, path)
        if path not in capture.calls:
            raise ExportError(f"{path!r} was not preserved: export with preserve_module_call_signature=({path!r},)")
        if outer := next((other for other in replacements if path.startswith(f"{other}.")), None):
            raise ExportError(f"{path!r} lies inside {outer!r}, which is replaced too")
        if not callable(replacement):
            raise TypeError(f"the replacement for {path!r} must be callable, not {type(replacement).__name__}")
