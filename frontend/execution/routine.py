"""One code object under compilation. Across graph breaks, it alternates between Python and compiled segments."""

import functools
import inspect
import time
from collections.abc import Iterable
from dataclasses import dataclass
from types import CodeType, FunctionType, MethodType
from typing import TYPE_CHECKING, Any

from ...runtime.errors import Site
from ..bytecodes.paused import Paused
from ..bytecodes.program import Loop, program_of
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


@dataclass
class Stop:
    """A graph break. `run` takes the function and its state, and returns the result or `Paused`."""

    place: int
    run: "BytecodeRange"
    description: str
    seconds_saved: float
    # The index in the state of a callable that is to be compiled separately.
    callee: int | None = None


class Routine:
    def __init__(self, session: "Session", code: CodeType) -> None:
        self.session, self.code = session, code
        self.site = Site(code.co_filename, code.co_firstlineno, code.co_name)
        self.entries: dict[int, Entry] = {}
        self.runs_in_python = False
        self._python_loops: list[Loop] = []
        self._stops: list[Stop] = []
        self._ranges: dict[tuple[int, frozenset[int]], BytecodeRange] = {}
        self._breaks, self._seconds = 0, 0.0

    def entry(self, function: FunctionType, place: int = 0, size: int | None = None) -> Entry:
        if place not in self.entries:
            size = generate.parameter_count(self.code) if size is None else size
            self.entries.setdefault(place, Entry(self, place, function, size))
        return self.entries[place]

    def _range(self, start: int, stops: Iterable[int]) -> "BytecodeRange":
        program = program_of(self.code)
        stops = frozenset(stop for stop in stops if stop in program.depths and program.is_steppable)
        if (start, stops) not in self._ranges:
            from ..bytecodes.native import BytecodeRange
            from ..tracing import UNBOUND

            self._ranges[start, stops] = BytecodeRange(program, start, stops, UNBOUND)
        return self._ranges[start, stops]

    def stop_for(self, segment: "Segment") -> Stop:
        program, place, hint = program_of(self.code), segment.place, segment.stop
        assert hint is not None and segment.graph is not None
        if hint.extent == "loop":
            stops = program.exits(program.loops[place])
        else:
            stops = {
                *(program.statements if hint.extent == "statement" else program.successors(place)),
                *program.handler_exits,
            }
        saved = segment.graph.recorded_ops * _SECONDS_PER_OP
        stop = Stop(place, self._range(place, stops), describe(hint.reason, hint.site), saved)
        if hint.extent == "callee":
            # A call leaves its result in the first of the two stack slots that its callable occupied.
            stop.callee = program.own_slots + program.depths[place + 1] - 1
        self._stops.append(stop)
        self._widen(stop)
        return stop

    def _widen(self, stop: Stop) -> None:
        """Inside a loop that is left to Python, extend the break to the end of that loop."""
        for loop in self._python_loops:
            if loop.header <= stop.place <= loop.last:
                stop.run, stop.callee = self._range(stop.place, program_of(self.code).exits(loop)), None

    def finish(self, function: FunctionType, place: int, state: list[Any]) -> Any:
        """Run the rest of the function as plain Python."""
        return self._range(place, ())(function, state)

    def drive(self, function: FunctionType, stop: Stop, state: list[Any], began: float) -> Any:
        """Run from a graph break to the function's end. The segment before the break started at the time `began`."""
        self._seconds += time.perf_counter() - began
        while True:
            if (callee := stop.callee) is not None:
                slot = callee + (state[callee] is stop.run.empty)
                state[slot] = self._compiled(state[slot])
            start = time.perf_counter()
            paused = stop.run(function, state)
            if type(paused) is not Paused:
                self._account(stop, 0 if callee is None else time.perf_counter() - start)
                return paused
            if self.runs_in_python:
                return self.finish(function, paused.place, paused.state)
            entry = self.entry(function, paused.place, len(paused.state))
            start = time.perf_counter() if callee is None else start
            count, paused = entry.count, entry.function(function, *paused.state)
            if entry.count == count:
                self._account(stop, time.perf_counter() - start)
            if type(paused) is not Paused:
                return paused
            stop, state = paused.place, paused.state

    def _account(self, stop: Stop, seconds: float) -> None:
        self._breaks += 1
        self._seconds += seconds + stop.seconds_saved
        if self._breaks >= _BREAKS_PER_WINDOW:
            if self._seconds < self._breaks * _MIN_SECONDS_PER_BREAK:
                self._leave_to_python(stop)
            self._breaks, self._seconds = 0, 0.0

    def _leave_to_python(self, stop: Stop) -> None:
        """Leave to Python the innermost loop around `stop` that is still compiled, or else the whole function."""
        loops = program_of(self.code).enclosing_loops(stop.place)
        if loop := next((loop for loop in loops if loop not in self._python_loops), None):
            self._python_loops.append(loop)
            for each in self._stops:
                self._widen(each)
        else:
            self.runs_in_python = True
            self.session.regenerate(self)
        subject = f"a loop in {self.code.co_qualname}" if loop else self.code.co_qualname
        message = f"{subject} keeps breaking with little compiled work in between, and is plain Python from now on"
        self.session.warn_once(f"{message}. Its last break: {stop.description}")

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
