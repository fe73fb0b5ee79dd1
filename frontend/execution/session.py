"""The state of one `compile`: its options, its statistics, and a routine for each function that it has entered."""

import inspect
import warnings
import weakref
from collections.abc import Callable, Sequence
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any

from ..bytecodes.paused import Paused
from ..dispatch import DEVICES
from ..errors import GraphBreakError, StepwellWarning
from ..log import log
from ..options import Options
from ..stopwatch import F, Stopwatch
from . import generate
from .budget import CompileBudget
from .entry import Entry
from .routine import Routine
from .stats import Stats, describe

if TYPE_CHECKING:
    from ..capture.attempts import Segment
    from ..capture.hints import Break
    from ..tracing import CapturedGraph, Site

Backend = Callable[["CapturedGraph", list[Any]], Callable[..., Sequence[Any]]]

# Keyed by a graph's highest device key. `graph.backend` says which GPU, real or simulated, the key CUDA means.
BACKENDS: dict[str | None, Backend] = dict.fromkeys(DEVICES, lambda graph, examples: graph.compiled())

SESSIONS: "weakref.WeakSet[Session]" = weakref.WeakSet()


class Session:
    def __init__(self, function: FunctionType, backend: Backend | None, options: Options) -> None:
        self.function, self.backend, self.options, self.fullgraph = function, backend, options, options.fullgraph
        self.stats, self.budget = Stats(), CompileBudget()
        self.segments: list[Segment] = []
        self.breaks: dict[Any, Break] = {}
        # Where and why graphs have taken side exits.
        self.side_exits: dict[tuple[Site, str], None] = {}
        self._routines: dict[int, Routine] = {}
        # See `controls.beyond_numpy`.
        self.runs_in_numpy = True
        self.warning = ""
        # Under `explain`, the time of each stretch of Python, by where and why it begins.
        self.stopwatches: dict[tuple[Site, str], Stopwatch] | None = None
        self.before_reset: Callable[[], None] = lambda: None
        self.root = self._new_root()
        SESSIONS.add(self)

    def _new_root(self) -> Entry:
        code = self.function.__code__
        return Entry(self.routine(code), 0, self.function, generate.parameter_count(code), pinned=True)

    def routine(self, code: CodeType) -> Routine:
        if id(code) not in self._routines:
            self._routines.setdefault(id(code), Routine(self, code))
        return self._routines[id(code)]

    def timing(self, function: F, site: "Site | None" = None, reason: str = "") -> F:
        """`function`, which is timed under `explain`. Without a `site`, its time is only left out of others'."""
        if self.stopwatches is None:
            return function
        return (self.stopwatches.setdefault((site, reason), Stopwatch()) if site else Stopwatch()).timing(function)

    def regenerate(self, routine: Routine) -> None:
        for entry in (self.root, *routine.entries.values()):
            if entry.routine is routine:
                entry.regenerate()

    def reset(self) -> None:
        """Forget all compiled code."""
        self.before_reset()
        self._routines.clear()
        self.breaks.clear()
        self.side_exits.clear()
        self.segments.clear()
        self.stopwatches = self.stopwatches and {}
        self.warning = ""
        code = self.function.__code__
        self.root.start(self.routine(code), self.function, generate.parameter_count(code))

    def redefined(self, entry: Entry, state: Sequence[Any]) -> Any:
        """Reset and call again, because the function's `__code__` was replaced, as by a notebook's automatic reload."""
        call = entry.plain
        self.reset()
        return call(entry.function, *state)

    def compile(self, segment: "Segment", fullgraph: bool) -> Any:
        """Compile the segment's graph. Returns the callable that runs it, or None if there is nothing to run."""
        graph, stop, run = segment.graph, segment.stop, None
        if stop is not None and fullgraph and not segment.raises:
            raise GraphBreakError(describe(stop.reason, stop.site))
        if graph is not None and (segment.output_count or not graph.is_trivial):
            graph.stats = self.stats
            own = BACKENDS[(graph.keys & DEVICES).highest()]
            run = (own if self.backend is None or graph.is_trivial else self.backend)(graph, list(segment.examples))
            if not callable(run):
                raise TypeError(f"the backend returned {type(run).__name__}, not a callable")
            self.stats.graphs += not graph.is_trivial
            self.stats.cache_hits += graph.is_from_disk and not graph.is_trivial
            self.stats.fallbacks += len(graph.fallbacks)
            for site, called in graph.fallbacks:
                log("fallbacks", describe(called, site))
        if not segment.raises:
            self._record(segment)
        return run

    def _record(self, segment: "Segment") -> None:
        self.segments.append(segment)
        for stop in (*segment.planned_exits, segment.stop):
            if stop is not None and stop.counted and (stop.site, stop.reason) not in self.breaks:
                self.breaks[stop.site, stop.reason] = stop
                self.stats.breaks += 1
        for program, place in segment.reentries:
            self.routine(program.code).reentries.add(place)

    def did_not_raise(self, segment: "Segment", fullgraph: bool) -> None:
        """Python has run a segment without the error that capture expected, so it was a break after all."""
        assert segment.stop is not None
        if fullgraph:
            self.reset()
            raise GraphBreakError(
                describe(f"capture failed where Python does not: {segment.stop.reason}", segment.stop.site)
            )
        self._record(segment)

    def after_exit(
        self,
        frames: Sequence[tuple[FunctionType, int, list[Any]]],
        site: "Site",
        reason: str,
        comeback: tuple[float, bool] | None,
        errors: Sequence[BaseException],
    ) -> list[Paused]:
        """The frames that a side exit has rebuilt, each given as a function, a place and a state.

        If a graph is to take over again, `comeback` has the seconds that this one saved, and whether that is at once.
        """
        paused = []
        for function, place, state in frames:
            stop = self.routine(function.__code__).stop_after_exit(place, site, reason, comeback and comeback[0])
            paused.append(Paused(function, place, state, stop))
        if comeback is None and not errors:
            paused[0].stop.is_fallback = True
        elif comeback is not None and comeback[1]:
            paused[-1].stop.needs_python = paused[-1].place not in paused[-1].stop.ends
        return paused

    def count_exit(self, site: "Site", reason: str) -> None:
        """Count a side exit as a fallback. Call it only if no error came of the exit."""
        if (key := (site, f"Python took over: {reason}")) not in self.side_exits:
            self.side_exits[key] = None
            self.stats.fallbacks += 1
            log("fallbacks", describe(key[1], site))

    def warn_once(self, message: str) -> None:
        if not self.warning:
            self.warning = message
            code = self.function.__code__
            warnings.warn_explicit(message, StepwellWarning, code.co_filename, code.co_firstlineno)

    def lower(self, /, *args: Any, **kwargs: Any) -> "CapturedGraph":
        """The graph of a call, which is not run. It has `.ir(stage)` and `.cache_key`."""
        function, code = self.function, self.function.__code__
        bound = inspect.signature(function, follow_wrapped=False).bind(*args, **kwargs)
        bound.apply_defaults()
        state = [bound.arguments[name] for name in code.co_varnames[: generate.parameter_count(code)]]
        # Use a new entry point, so that this call does not affect which sizes and numbers are treated as changing.
        segment = self._new_root().capture(function, state)
        if segment.stop is not None and (self.fullgraph or segment.graph is None or segment.graph.is_trivial):
            raise GraphBreakError(describe(segment.stop.reason, segment.stop.site))
        assert segment.graph is not None
        segment.graph.simplify()
        return segment.graph
