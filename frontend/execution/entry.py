"""An entry point of a function, at its start or after a break or a side exit, with the versions compiled for it."""

import contextvars
import itertools
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from types import FunctionType
from typing import TYPE_CHECKING, Any

from numpy._core.umath import _extobj_contextvar

from ...passes.interrupts import interruptible, uninterruptible
from ...runtime.errors import SideExit
from ...runtime.signals import raised_by_signal_handler
from ..bytecodes.paused import Paused
from ..errors import CompileError, GraphBreakError, StepwellError
from ..log import is_logged, log
from ..progress import progress
from . import error_modes, generate
from .compile_lock import Compiling
from .driver import drive
from .held_signals import HeldSignals
from .stats import describe, describe_failure

if TYPE_CHECKING:
    from ..capture.attempts import Segment
    from .routine import Routine

# Limits for one entry point. Versions that only let Python raise an error are counted separately.
MAX_VERSIONS = 16
MAX_FULLGRAPH_VERSIONS = 256
_MAX_RAISING_VERSIONS = 4

# Once an entry point is full, this many calls that match no version are timed, to see whether they are short.
_TIMED_MISSES = 64
_SHORT_CALL_SECONDS = 30e-6
# Making a shortcut takes as long as some hundreds of calls.
CALLS_BEFORE_SHORTCUT = 200
_MISS, _OMITTED = object(), object()
_error_state: contextvars.ContextVar[Any] = _extobj_contextvar


@dataclass
class _Version:
    segment: "Segment"
    source: str


class Entry:
    """`function` is the generated dispatcher. It takes the user's function, unless that is `pinned`, and then the
    state.

    At the start of a function, the state is its arguments, and the dispatcher has the same signature. Elsewhere it
    takes the driver's `frames` and `errors` first. The state's slots in `private` hold iterators that it may take over.
    """

    def __init__(
        self,
        routine: "Routine",
        place: int,
        example: FunctionType,
        size: int,
        pinned: bool = False,
        private: tuple[int, ...] = (),
    ) -> None:
        self.place, self.pinned, self.private = place, example if pinned else None, private
        self.leading = [*["frames", "errors"] * bool(place), "fn"]
        # A call is under way at any other entry point, so it is too late to refuse it.
        self.fullgraph = pinned and routine.session.fullgraph
        self.namespace: dict[str, Any] = {}
        self.function = FunctionType(generate.function_code([], ["pass"], routine.code), self.namespace)
        self.function.__qualname__ = routine.code.co_qualname
        self.count = 0
        self.start(routine, example, size)

    def start(self, routine: "Routine", example: FunctionType, size: int) -> None:
        """Reset to having no versions."""
        self.routine, self.state = routine, generate.names(size)
        self.versions: list[_Version] = []
        self.history: Any = None
        self.is_full = False
        # The durations of the first calls that match no version after the entry point is full.
        self.miss_seconds: list[float] = []
        self.prologue, self.in_python = [], "routine.finish(frames[-1])"
        if not self.place:
            self.prologue, self.in_python = list(generate.default_lines(example)), generate.plain_call(routine.code)
            if routine.session.stopwatches is not None:
                self.in_python = self.in_python.replace("fn", "routine.timing(fn)", 1)
            self.function.__defaults__ = (_OMITTED,) * len(example.__defaults__ or ())
            self.function.__kwdefaults__ = dict.fromkeys(example.__kwdefaults__ or (), _OMITTED)
        names = {"OMITTED": _OMITTED, "MISS": _MISS, "Paused": Paused, "miss": self._miss, "routine": routine}
        names |= {"__name__": __name__, "error_state": _error_state.get, "is_quiet": self._is_quiet, "quiet": None}
        names |= {"warnings": warnings, "quiet_filters": None, "raised_by_signal_handler": raised_by_signal_handler}
        names |= {"clock": time.perf_counter, "time_miss": self._time_miss, "drive": drive, "SideExit": SideExit}
        names |= {"session": routine.session, "starmap": itertools.starmap, "HeldSignals": HeldSignals}
        names |= {"fn": example, "code": routine.code} if self.pinned else {}
        self.namespace |= names
        self.regenerate()
        for stale in set(self.namespace) - {*names, "__builtins__"}:
            del self.namespace[stale]
        self.plain = self.standalone([f"return {self.in_python}"])

    def regenerate(self) -> None:
        arguments = ", ".join([*self.leading, *self.state])
        body = [f"return miss({self.count}, {arguments})"]
        if self.is_full or self.routine.runs_in_python:
            is_timed = self.versions and len(self.miss_seconds) < _TIMED_MISSES and not self.routine.runs_in_python
            body = [f"return time_miss(clock(), {self.in_python})" if is_timed else f"return {self.in_python}"]
        if self.versions and not self.routine.runs_in_python:
            has_changed = f"error_state() is not quiet or {error_modes.FILTERS} != quiet_filters"
            body[:0] = [f"if ({has_changed}) and not is_quiet(): return {self.in_python}"]
            body[1:1] = [version.source for version in self.versions]
            body[:0] = [f"if fn.__code__ is not code: return miss(-1, {arguments})"] * bool(self.pinned)
        leading = [] if self.pinned else self.leading
        code = generate.function_code([*leading, *self.state], [*self.prologue, *body], self.routine.code)
        self.function.__code__ = code if self.place else generate.with_signature(code, self.routine.code, len(leading))

    def _time_miss(self, began: float, result: Any) -> Any:
        """Time a call that matched no version.

        If nearly all such calls are short, drop the versions: trying their guards would be most of the cost.
        """
        self.miss_seconds.append(time.perf_counter() - began)
        if len(self.miss_seconds) >= _TIMED_MISSES:
            if sorted(self.miss_seconds)[-_TIMED_MISSES // 8] < _SHORT_CALL_SECONDS:
                self.versions = []
            self.regenerate()
        return result

    def _is_quiet(self) -> bool:
        if is_quiet := not error_modes.may_raise(counts_warnings=self.routine.session.runs_in_numpy):
            self.namespace |= {"quiet": _error_state.get(), "quiet_filters": error_modes.current_filters()}
        return is_quiet

    def standalone(self, body: list[str]) -> Any:
        """A separate function with this body, which takes `leading` and the state."""
        code = generate.function_code([*self.leading, *self.state], body, self.routine.code)
        return FunctionType(code, self.namespace)

    def _miss(self, seen: int, *arguments: Any) -> Any:
        """Handle a call that matches no version. `seen` is how many versions had been made when it was tried."""
        session, in_python = self.routine.session, self.plain
        function, *state = arguments[len(self.leading) - 1 :]
        if function.__code__ is not self.routine.code:
            return in_python(*arguments) if self.place else session.redefined(self, state)
        if session.budget.is_exhausted and not self.pinned and self.routine.may_defer(self.place, not self.versions):
            return self.routine.defer(arguments[0][-1]) if self.place else self._earn(*arguments)
        version = None
        # While the interpreter exits, a daemon thread that will never run again may hold the lock.
        while self._is_quiet() and not sys.is_finalizing():
            with Compiling.lock:
                if seen == self.count:
                    version = None if Compiling.is_capturing else session.timing(self._add_version)(function, state)
                    break
                # Another thread has compiled meanwhile.
                seen, sources = self.count, [each.source for each in self.versions]
            if (result := self.standalone([*sources, "return MISS"])(*arguments)) is not _MISS:
                return result
        if version is None:
            return in_python(*arguments)
        result = self.standalone([version.source, f"return {self.in_python}"])(*arguments)
        if version.segment.raises:
            session.did_not_raise(version.segment, self.fullgraph)
        return result

    def _earn(self, *arguments: Any) -> Any:
        began = time.perf_counter()
        result = self.plain(*arguments)
        self.routine.session.budget.earned += time.perf_counter() - began
        return result

    @interruptible
    def capture(self, function: FunctionType, state: Any) -> "Segment":
        from ..capture import attempts, hints

        with Compiling.lock:
            options = replace(self.routine.session.options, fullgraph=self.fullgraph)
            self.history = self.history or hints.History(options.dynamic)
            request = attempts.Request(
                function, bool(self.pinned), self.place, state, self.history, options, self.private
            )
            outer, Compiling.is_capturing = Compiling.is_capturing, True
            try:
                return attempts.capture(request)
            finally:
                Compiling.is_capturing = outer

    @uninterruptible
    def _add_version(self, function: FunctionType, state: Any) -> _Version | None:
        session, name = self.routine.session, self.routine.code.co_qualname
        kept = [version for version in self.versions if not version.segment.raises]
        if kept and is_logged("recompiles"):
            log("recompiles", f"recompiling {name}: {self._describe_failed_guard(kept[-1], function, state)}")
        if len(kept) >= (MAX_FULLGRAPH_VERSIONS if self.fullgraph else MAX_VERSIONS):
            message = (
                f"{name} was compiled {len(kept)} times; last {self._describe_failed_guard(kept[-1], function, state)}"
            )
            if self.fullgraph:
                raise GraphBreakError(message)
            self._close(f"{message}\nCalls that fit none of these versions run as plain Python.")
            return None
        segment, began = None, time.perf_counter()
        if self.pinned:
            session.budget.renew()
        try:
            with progress(name):
                segment = self.capture(function, state)
                self.namespace[f"graph{self.count}"] = interruptible(session.compile)(segment, self.fullgraph)
            return self._install(segment, kept)
        except Exception as error:
            if isinstance(error, StepwellError) and not isinstance(error, CompileError):
                raise
            message = describe_failure(name, error, segment.graph if segment else None)
            if self.fullgraph:
                raise CompileError(message) from error
            self._close(f"{message}\nIt runs as plain Python.")
            return None
        finally:
            session.budget.spent += time.perf_counter() - began

    def _close(self, warning: str) -> None:
        """Stop compiling new versions, and warn."""
        self.is_full = True
        self.regenerate()
        self.routine.session.warn_once(warning)

    def _install(self, segment: "Segment", kept: list[_Version]) -> _Version:
        number, segment.examples = self.count, []
        self.namespace |= segment.constants
        if segment.graph is not None and segment.stop is not None:
            self.namespace[f"stop{number}"] = self.routine.stop_for(segment)
        source = generate.VersionSource(segment, number, self.in_python, self.state, is_driven=bool(self.place)).text
        version = _Version(segment, source())
        # An error in generated code must come before the dispatcher has it.
        self.standalone([version.source])
        if segment.graph is not None and segment.graph.is_run_on_cpu_by(self.namespace[f"graph{number}"]):
            self._add_shortcut_when_hot(number, version, source)
        raising = [each for each in self.versions if each.segment.raises][1 - _MAX_RAISING_VERSIONS :]
        self.versions = [*kept, *raising, version] if segment.raises else [*kept, version, *raising]
        self.count += 1
        self.regenerate()
        return version

    def _add_shortcut_when_hot(self, number: int, version: _Version, source: Callable[..., str]) -> None:
        """Count the graph's calls. Once it is hot, add a native shortcut for the argument layouts of that call."""
        run, graph, calls = self.namespace[f"graph{number}"], version.segment.graph, itertools.count(1)
        assert graph is not None

        def counted(*inputs: Any) -> Any:
            if next(calls) >= CALLS_BEFORE_SHORTCUT and Compiling.lock.acquire(blocking=False):
                try:
                    if self.namespace.get(f"graph{number}") is counted:
                        self.namespace[f"graph{number}"] = run
                        if shortcut := graph.shortcut(inputs):
                            self.namespace[f"shortcut{number}"], version.source = shortcut, source(has_shortcut=True)
                            self.regenerate()
                finally:
                    Compiling.lock.release()
            [outputs] = itertools.starmap(run, [inputs])  # See `signals.call_before_handlers`.
            return outputs

        self.namespace[f"graph{number}"] = counted

    def _describe_failed_guard(self, version: _Version, function: FunctionType, state: Any) -> str:
        namespace = {**self.namespace, "fn": function, **dict(zip(self.state, state, strict=True))}
        guard = generate.first_failure(version.segment, namespace)
        return (
            "another thread changed its inputs"
            if guard is None
            else describe(f"guard failed: {guard.reason}", guard.site)
        )
