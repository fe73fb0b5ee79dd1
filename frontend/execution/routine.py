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
from . import generate
from .entry import Entry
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


class Routine:
    def __init__(self, session: "Session", code: CodeType) -> None:
        self.session, self.code = session, code
        self.site = Site(code.co_filename, code.co_firstlineno, code.co_name)
        # By place, and by the slots of the iterators that the entry may take over.
        self.entries: dict[tuple[int, tuple[int, ...]], Entry] = {}
        self.runs_in_python = False
        # Where compiled code goes on after a side exit: at the loops that it has had, and the calls that lead to them.
        self.reentries: set[int] = set()
        self._python_loops: list[Loop] = []
        self._stops: list[Stop] = []
        self._ranges: dict[tuple[int, frozenset[int], bool], BytecodeRange] = {}
        self._breaks = 0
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
            from ..bytecodes.native import BytecodeRange
            from ..tracing import UNBOUND

            program = self.program
            stops = [end for end in ends if end in program.depths and program.is_steppable]
            self._ranges[key] = BytecodeRange(program, start, stops, UNBOUND, throws)
        return self._ranges[key]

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

    def _widen(self, stop: Stop) -> None:
        """Inside a loop that is left to Python, extend the break to the end of that loop."""
        for loop in self._python_loops:
            if loop.header <= stop.place <= loop.last:
                stop.ends, stop.callee = frozenset(self.program.exits(loop)), None

    def finish(self, frame: Paused) -> Any:
        """Run the rest of the function as plain Python."""
        return self._range(frame.place)(frame, [])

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
            result = self._run_in_python(frame, errors)
            if frame.state is None:
                if len(frames) == 1:
                    self._account(stop, time.perf_counter() - start if is_callee else 0)
                return result
        frame.decode()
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
            frame.state[slot] = self._compiled(frame.state[slot])
        result = run(frame, errors)
        if stop.is_fallback:
            self.session.count_exit(stop.site, stop.reason)
        return result

    def _account(self, stop: Stop, seconds: float) -> None:
        if stop.seconds_saved is None:
            return
        self._breaks += 1
        self.seconds += seconds + stop.seconds_saved
        if self._breaks >= _BREAKS_PER_WINDOW:
            if self.seconds < self._breaks * _MIN_SECONDS_PER_BREAK:
                self._leave_to_python(stop)
            self._breaks, self.seconds = 0, 0.0

    def _leave_to_python(self, stop: Stop) -> None:
        """Leave to Python the innermost loop around `stop` that is still compiled, or else the whole function."""
        loops = self.program.enclosing_loops(stop.place)
        if loop := next((loop for loop in loops if loop not in self._python_loops), None):
            self._python_loops.append(loop)
            for each in self._stops:
                self._widen(each)
        else:
            self.runs_in_python = True
            self.session.regenerate(self)
        subject = f"a loop in {self.code.co_qualname}" if loop else self.code.co_qualname
        message = f"{subject} keeps breaking with little compiled work in between, and is plain Python from now on"
        self.session.warn_once(f"{message}. Its last break: {describe(stop.reason, stop.site)}")

    def _compiled(self, callee: Any) -> Any:
        """A callable that does what `callee` does, through the entry point of the function inside it."""
        if type(callee) is FunctionType:
            return MethodType(self.session.routine(callee.__code__).entry(callee).function, callee)
        if type(callee) is MethodType:
            return MethodType(self._compiled(callee.__func__), callee.__self__)
        if type(callee) is functools.partial:
            return functools.partial(self._compiled(callee.func), *callee.args, **callee.keywords)
        if isinstance(callee, Module):
            return self._compiled(callee.forward)
        method = inspect.getattr_static(type(callee), "__call__", None)
        return MethodType(self._compiled(method), callee) if type(method) is FunctionType else callee
