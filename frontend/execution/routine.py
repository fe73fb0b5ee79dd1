"""One code object under compilation. Across graph breaks, it alternates between Python's steps and compiled segments."""

import functools
import inspect
import time
from collections.abc import Callable
from dataclasses import dataclass
from types import CodeType, FunctionType, MethodType
from typing import TYPE_CHECKING, Any

from ..bytecodes.paused import Paused
from . import generate
from .entry import Entry
from .report import describe

if TYPE_CHECKING:
    from ..capture.attempts import Segment
    from .session import Session

# A break costs a few microseconds. Breaks pay if, over this many, each comes with so many seconds of compiled work,
# where an op stands for the time that NumPy takes just to start one.
_WINDOW, _WORTHWHILE, _SECONDS_PER_OP = 256, 12e-6, 0.5e-6


@dataclass(frozen=True)
class Stop:
    """A graph break. `run` takes the function and its state, and gives the result or `Paused`."""

    run: Callable[[FunctionType, list[Any]], Any]
    description: str
    seconds_saved: float
    # Where on the stack a callable lies that is to be compiled by itself.
    callee: int | None


class Routine:
    def __init__(self, session: "Session", code: CodeType) -> None:
        self.session, self.code = session, code
        self.entries: dict[int, Entry] = {}
        self.is_settled = False
        self._stretches: dict[tuple[int, frozenset[int]], Any] = {}
        self._breaks, self._seconds = 0, 0.0

    def entry(self, function: FunctionType, place: int = 0, size: int | None = None) -> Entry:
        if place not in self.entries:
            size = generate.parameter_count(self.code) if size is None else size
            self.entries.setdefault(place, Entry(self, place, function, size))
        return self.entries[place]

    def _stretch(self, start: int, stops: frozenset[int]) -> Any:
        if (start, stops) not in self._stretches:
            from ..bytecodes.native import Stretch
            from ..bytecodes.program import program_of
            from ..tracing import UNBOUND

            self._stretches[start, stops] = Stretch(program_of(self.code), start, stops, UNBOUND)
        return self._stretches[start, stops]

    def stop_for(self, segment: "Segment") -> Stop:
        from ..bytecodes.program import program_of

        program, place, stop = program_of(self.code), segment.place, segment.stop
        assert stop is not None and segment.graph is not None
        if stop.extent == "loop":
            stops = {each for each in program.exits(program.loops[place]) if each in program.depths}
        else:
            stops = {*program.successors(place), *program.rejoins}
        stretch = self._stretch(place, frozenset(stops if program.is_steppable else ()))
        # A call leaves its result where the two places of its callable began.
        callee = program.own_slots + program.depths[place + 1] - 1 if stop.extent == "callee" else None
        return Stop(stretch, describe(stop.reason, stop.site), segment.graph.op_count * _SECONDS_PER_OP, callee)

    def finish(self, function: FunctionType, place: int, state: list[Any]) -> Any:
        """Run the rest of the function as plain Python."""
        return self._stretch(place, frozenset())(function, state)

    def drive(self, function: FunctionType, stop: Stop, state: list[Any]) -> Any:
        """Go on from a break to the function's end."""
        while True:
            if stop.callee is not None:
                slot = stop.callee + (state[stop.callee] is stop.run.empty)  # type: ignore[attr-defined]
                state[slot] = self._compiled(state[slot])
            start = time.perf_counter()
            paused = stop.run(function, state)
            if type(paused) is not Paused:
                return paused
            entry = self.entry(function, paused.place, len(paused.state))
            if self.is_settled:
                return self.finish(function, paused.place, paused.state)
            if stop.callee is None:
                start = time.perf_counter()
            count, paused = entry.count, entry.function(function, *paused.state)
            if entry.count == count:
                self._account(stop, time.perf_counter() - start)
            if type(paused) is not Paused:
                return paused
            stop, state = paused.place, paused.state

    def _account(self, stop: Stop, seconds: float) -> None:
        self._breaks += 1
        self._seconds += seconds + stop.seconds_saved
        if self._breaks < _WINDOW:
            return
        is_worthwhile = self._seconds > self._breaks * _WORTHWHILE
        self._breaks, self._seconds = 0, 0.0
        if not is_worthwhile:
            self.is_settled = True
            self.session.regenerate(self)
            message = f"{self.code.co_qualname} keeps breaking with little compiled work in between, so it runs as"
            self.session.warn_once(f"{message} plain Python from now on. Its last break: {stop.description}")

    def _compiled(self, callee: Any) -> Any:
        """A callable that does what `callee` does, through the entry point of the function inside it."""
        if type(callee) is FunctionType:
            return MethodType(self.session.routine(callee.__code__).entry(callee).function, callee)
        if type(callee) is MethodType:
            return MethodType(self._compiled(callee.__func__), callee.__self__)
        if type(callee) is functools.partial:
            return functools.partial(self._compiled(callee.func), *callee.args, **callee.keywords)
        method = inspect.getattr_static(type(callee), "__call__", None)
        return MethodType(self._compiled(method), callee) if type(method) is FunctionType else callee
