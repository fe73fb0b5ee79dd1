"""One code object under compilation. Across breaks and side exits, it alternates between Python and graphs."""

import functools
import inspect
import time
from dataclasses import dataclass
from types import CodeType, FunctionType, MethodType
from typing import TYPE_CHECKING, Any

from ...runtime.errors import Site
from ..bytecodes.paused import Paused
from ..bytecodes.program import Loop, Program, program_of
from ..bytecodes.stack_iterators import private_slots
from ..module import Module
from ..stopwatch import F
from . import generate
from .entry import Entry
from .race import Race
from .stats import describe

if TYPE_CHECKING:
    from ..bytecodes.native import BytecodeRange
    from ..capture.attempts import Segment
    from .session import Session

# A graph break costs a few microseconds. Code stays compiled only if, on average over a window of breaks, each comes
# with enough compiled work.
_BREAKS_PER_WINDOW = 256
_MIN_SECONDS_PER_BREAK = 12e-6
# Each op in a graph also counts as this much work, which is NumPy's overhead for one call.
_SECONDS_PER_OP = 0.5e-6
# What a side exit and the entry after it cost more than a graph break.
_SECONDS_PER_EXIT = 30e-6
# While a loop waits to be compiled, Python pauses after each iteration, unless they are shorter than this.
_MIN_SECONDS_PER_PAUSE = 200e-6


@dataclass
class Stop:
    """A graph break or a side exit at `place`. Python runs from there to one of the `ends`, where a graph goes on."""

    routine: "Routine"
    place: int
    site: Site
    reason: str
    ends: frozenset[int] = frozenset()
    # None if the stop says nothing about whether compiling this routine pays.
    seconds_saved: float | None = None
    # The index in the state of a callable that is to be compiled separately.
    callee: int | None = None
    # Whether to count a fallback once Python has done its part without an error.
    is_fallback: bool = False
    # False after an exit whose only purpose was to make the pending writes and test the guards again.
    needs_python: bool = True
    # Whether Python runs here only because the compile budget is exhausted.
    is_deferral: bool = False


class Routine:
    def __init__(self, session: "Session", code: CodeType) -> None:
        self.session, self.code = session, code
        self.site = Site(code.co_filename, code.co_firstlineno, code.co_name)
        # By place, and by the slots of the iterators that the entry may take over.
        self.entries: dict[tuple[int, tuple[int, ...]], Entry] = {}
        self.runs_in_python = self.is_called_in_loop = self._has_short_iterations = False
        # Where compiled code goes on after a side exit: at the loops that it has had, and the calls that lead to them.
        self.reentries: set[int] = set()
        self._python_loops: list[Loop] = []
        self._stops: list[Stop] = []
        self._ranges: dict[tuple[int, frozenset[int], bool], BytecodeRange] = {}
        self._deferrals: dict[tuple[int, bool], Stop] = {}
        # By the place of a break.
        self._races: dict[int, Race] = {}
        self._breaks = self._windows = 0
        # The time in graphs since the window of breaks began, less what those breaks cost beyond the usual.
        self.seconds = 0.0

    @functools.cached_property
    def program(self) -> Program:
        return program_of(self.code)

    def entry(
        self, function: FunctionType, place: int = 0, size: int | None = None, private: tuple[int, ...] = ()
    ) -> Entry:
        if (key := (place, private)) not in self.entries:
            size = generate.parameter_count(self.code) if size is None else size
            self.entries.setdefault(key, Entry(self, place, function, size, private=private))
        return self.entries[key]

    def _range(self, start: int, ends: frozenset[int] = frozenset(), throws: bool = False) -> "BytecodeRange":
        if (key := (start, ends, throws)) not in self._ranges:
            self._ranges[key] = self.session.timing(self._new_range)(start, ends, throws)
        return self._ranges[key]

    def _new_range(self, start: int, ends: frozenset[int], throws: bool) -> "BytecodeRange":
        from ..bytecodes.native import BytecodeRange
        from ..tracing import UNBOUND

        stops = [end for end in ends if end in self.program.depths and self.program.is_steppable]
        return BytecodeRange(self.program, start, stops, UNBOUND, throws)

    def stop_for(self, segment: "Segment") -> Stop:
        program, place, hint = self.program, segment.place, segment.stop
        assert hint is not None and segment.graph is not None
        if hint.extent == "loop":
            ends = program.exits(program.loops[place])
        else:
            ends = {
                *(program.statements if hint.extent == "statement" else program.successors(place)),
                *program.handler_exits,
            }
        saved = segment.graph.recorded_ops * _SECONDS_PER_OP
        stop = Stop(self, place, hint.site, hint.reason, frozenset(ends), saved)
        if hint.extent == "callee":
            # A call leaves its result in the first of the two stack slots that its callable occupied.
            stop.callee = program.own_slots + program.depths[place + 1] - 1
        self._stops.append(stop)
        self._widen(stop)
        return stop

    def stop_after_exit(self, place: int, site: Site, reason: str, savings: float | None) -> Stop:
        """`savings` is None if Python is to run the rest of the function."""
        stop = Stop(self, place, site, reason)
        if savings is not None and self.reentries and self.program.can_break:
            stop.ends, stop.seconds_saved = frozenset(self.reentries), savings - _SECONDS_PER_EXIT
            self._widen(stop)
        return stop

    def may_defer(self, place: int, is_first: bool) -> bool:
        """Whether a version at `place` can wait: it is a fragment of a loop's body, and not a loop's only graph."""
        is_in_loop = self._is_in_loop(place) if place else self.is_called_in_loop
        return is_in_loop and not (is_first and place in self.reentries)

    def _is_in_loop(self, place: int) -> bool:
        return self.is_called_in_loop or bool(self.program.enclosing_loops(place))

    def defer(self, frame: Paused) -> None:
        """Let Python run the rest of this iteration of the outermost loop."""
        key = frame.place, self._has_short_iterations
        if key not in self._deferrals:
            ends: set[int] = set()
            for loop in self.program.enclosing_loops(frame.place)[-1:]:
                is_left = self._has_short_iterations and frame.place == loop.header
                ends = self.program.exits(loop) | (set() if is_left else {loop.header})
            self._deferrals[key] = Stop(self, frame.place, self.site, "", frozenset(ends), is_deferral=True)
        frame.stop = self._deferrals[key]

    def _widen(self, stop: Stop) -> None:
        """Inside a loop that is left to Python, extend the break to the end of that loop."""
        for loop in self._python_loops:
            if loop.header <= stop.place <= loop.last:
                stop.ends, stop.callee = frozenset(self.program.exits(loop)), None

    def finish(self, frame: Paused) -> Any:
        """Run the rest of the function as plain Python."""
        return self.timing(self._range(frame.place))(frame, [])

    def timing(self, function: F) -> F:
        return self.session.timing(function, self.site, f"{self.code.co_qualname} runs as plain Python")

    def advance(self, frames: list[Paused], errors: list[BaseException]) -> Any:
        """Run the innermost frame in Python up to where its stop ends, and then the graph that begins there.

        If the frame has no state afterwards, this returns its result.
        """
        frame = frames[-1]
        stop: Stop = frame.stop
        frame.decode()
        # The time in a callee that is compiled separately counts as compiled work.
        start, is_callee = time.perf_counter(), stop.callee is not None
        if stop.needs_python or errors:
            lap = self._plain_lap(stop, frames) if self._races and not errors else None
            result = self.session.timing(lap or self._run_in_python, stop.site, stop.reason)(frame, errors)
            if stop.is_deferral:
                self._earn(stop, time.perf_counter() - start)
            if frame.state is None:
                if len(frames) == 1:
                    self._account(stop, time.perf_counter() - start if is_callee else 0)
                return result
            frame.decode()
            if lap and frame.place == stop.place:
                return None
        if self.runs_in_python:
            return self.finish(frame)
        private = private_slots(frame.state, self.program.own_slots)
        entry = self.entry(frame.function, frame.place, len(frame.state), private)
        in_callee, start = (time.perf_counter() - start) * is_callee, time.perf_counter()
        count, before = entry.count, self.seconds
        result = entry.function(frames, errors, frame.function, *frame.state)
        if entry.count == count:
            # Guards on long lists, or rebuilding one, can take far longer than a usual break.
            around_graph = time.perf_counter() - start - (self.seconds - before)
            self._account(stop, in_callee - max(around_graph - _MIN_SECONDS_PER_BREAK, 0))
        return result

    def _run_in_python(self, frame: Paused, errors: list[BaseException]) -> Any:
        stop: Stop = frame.stop
        run = self._range(frame.place, throws=True) if errors else self._range(frame.place, stop.ends)
        if errors:
            # The handler drops the top of the stack.
            frame.state += [None] * (self.program.own_slots + self.program.depths[frame.place] - len(frame.state))
        elif stop.callee is not None:
            slot = stop.callee + (frame.state[stop.callee] is run.empty)
            frame.state[slot] = self._compiled(frame.state[slot], self._is_in_loop(stop.place))
        result = run(frame, errors)
        if stop.is_fallback:
            self.session.count_exit(stop.site, stop.reason)
        return result

    def _earn(self, stop: Stop, seconds: float) -> None:
        self.session.budget.earned += seconds
        if seconds >= _MIN_SECONDS_PER_PAUSE:
            # The breaks so far say nothing of what compiling this will gain.
            self._breaks = 0
            self._races.clear()
        if stop.place in self.program.loops:
            self._has_short_iterations = seconds < _MIN_SECONDS_PER_PAUSE and stop.place in stop.ends

    def _plain_lap(self, stop: Stop, frames: list[Paused]) -> "BytecodeRange | None":
        """The code from `stop` to the same place in the next iteration, if it is Python's turn in a race."""
        if (race := self._races.get(stop.place)) is None or race.is_over or stop.is_deferral:
            return None
        loop = self.program.enclosing_loops(stop.place)[0]
        lap = self._range(stop.place, frozenset({stop.place, *self.program.exits(loop)}))
        if race.next_lap_is_plain(frames, self.session.budget.spent):
            return lap
        if race.is_lost:
            self._leave_to_python(stop)
        return None

    def _start_race(self, place: int) -> None:
        """Race from `place`, if no other race is on and every iteration of a compiled loop breaks there."""
        loops = self.program.enclosing_loops(place)
        is_compiled = loops and not any(loop in self._python_loops for loop in loops)
        is_free = place not in self._races and all(race.is_over for race in self._races.values())
        if not (is_compiled and is_free and any(stop.place == place for stop in self._stops)):
            return
        if place == loops[0].header or not self.program.can_avoid(place, loops[0].header + 1, loops[0]):
            self._races[place] = Race()

    def _account(self, stop: Stop, seconds: float) -> None:
        if stop.seconds_saved is None:
            return
        self._breaks += 1
        self.seconds += seconds + stop.seconds_saved
        if self._breaks >= _BREAKS_PER_WINDOW:
            if self.seconds < self._breaks * _MIN_SECONDS_PER_BREAK:
                self._leave_to_python(stop)
            elif self._windows:
                # The estimate is rough, so it is checked by measurement, once the graphs have their shortcuts.
                self._start_race(stop.place)
            self._breaks, self._windows, self.seconds = 0, self._windows + 1, 0.0

    def _leave_to_python(self, stop: Stop) -> None:
        """Leave to Python the innermost loop around `stop` that is still compiled, or else the whole function."""
        loops = self.program.enclosing_loops(stop.place)
        if loop := next((loop for loop in loops if loop not in self._python_loops), None):
            self._python_loops.append(loop)
            self._races.clear()
            for each in self._stops:
                self._widen(each)
        else:
            self.runs_in_python = True
            self.session.regenerate(self)
        subject = f"a loop in {self.code.co_qualname}" if loop else self.code.co_qualname
        message = f"{subject} keeps breaking with little compiled work in between, and is plain Python from now on"
        self.session.warn_once(f"{message}. Its last break: {describe(stop.reason, stop.site)}")

    def _compiled(self, callee: Any, is_in_loop: bool) -> Any:
        """A callable that does what `callee` does, through the entry point of the function inside it."""
        if type(callee) is FunctionType:
            routine = self.session.routine(callee.__code__)
            routine.is_called_in_loop |= is_in_loop
            return MethodType(routine.entry(callee).function, callee)
        if type(callee) is MethodType:
            return MethodType(self._compiled(callee.__func__, is_in_loop), callee.__self__)
        if type(callee) is functools.partial:
            return functools.partial(self._compiled(callee.func, is_in_loop), *callee.args, **callee.keywords)
        if isinstance(callee, Module):
            return self._compiled(callee.forward, is_in_loop)
        method = inspect.getattr_static(type(callee), "__call__", None)
        return MethodType(self._compiled(method, is_in_loop), callee) if type(method) is FunctionType else callee
