"""Lets a loop see what another thread or a signal handler changes, as in `while not stop.is_set()`.

Capture reads external objects once, before the graph. So whenever a loop polls, Python compares what the loop read with
what is there now, and on a difference the loop takes a side exit at its next iteration. A counted loop that cannot end
early is watched only for flags: it ends anyway, and behaves as if a change to a number had come after it.

The same exit makes a loop's pending writes, if another thread or a handler could be waiting for them. A graph that is
captured at the loop's header then goes on.
"""

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

from ...tracing import Array, Unsupported
from ...tracing.host import interrupts
from ...tracing.host.callbacks import Opaque
from ...tracing.storage import InputStorage
from ..boundary.guards import ExternalValue, Guard, literal
from ..exceptions import WriteFirst
from ..frame import Region
from ..hints import Spot
from ..values import Dict, Holder, is_atom
from . import frame_states

if TYPE_CHECKING:
    from ..context import Context

# The generated variable that holds the comparison.
_UNCHANGED = "unchanged"
_MAX_FLAGS_IN_ARRAY = 8


class Rereads:
    def __init__(self, cx: "Context") -> None:
        self._cx = cx
        self._conditions: dict[str, None] = {}
        self._variables: dict[str, None] = {}
        self._input: Opaque | None = None
        # Whether a watched loop has pending writes.
        self.hides_writes = False
        # The loops that this attempt has found it should have watched, as in `Hints.watched`.
        self.missing: dict[Spot, bool] = {}

    @property
    def _can_watch(self) -> bool:
        """On a GPU there are no side exits, so a loop that must be watched stays in Python."""
        return self._cx.graph.can_hand_over or self._cx.graph.can_break

    def note_value(self, source: ExternalValue) -> None:
        """Call when the program reads `source` from its object."""
        if self._cx.in_traced_loop and not source.fixed:
            value, was = source.value, self._cx.guards.name(source)
            condition = f"{source.key} is {was}" + f" or {source.key} == {was}" * (type(value) in (int, float, str))
            is_flag = value is None or type(value) is bool
            self._note(source, condition, is_flag, is_data=is_atom(value) and not _belongs_to_library(source))

    def note_written(self, holder: Holder, source: ExternalValue, key: object) -> None:
        """Call when the program reads a field that it has also assigned, which another thread may still change."""
        cx = self._cx
        loops = [region for region in cx.regions if region.is_loop]
        if not any(loop.may_end_early for loop in loops) or not self._can_watch:
            return
        before = loops[0].saved.get(holder, holder.fields)
        if key in before:
            if type(before[key]) is bool and not cx.graph.fullgraph:
                raise WriteFirst("a flag that a loop tests is assigned before it, and other threads must see that")
        elif type(holder) is Dict and type(source.value.get(key)) is bool:
            self.note_value(source.item(key))

    def length(self, source: ExternalValue) -> int:
        """The guarded length of an external container."""
        length = self._cx.guards.length(source)
        if self._cx.in_traced_loop and not source.fixed:
            self._note(source, f"len({source.key}) == {length}", is_flag=not length, is_data=True)
        return length

    def membership(self, source: ExternalValue, key: object) -> bool:
        """Whether an external container has `key`, which is guarded."""
        present = self._cx.guards.membership(source, key)
        if self._cx.in_traced_loop and not source.fixed:
            self._note(source, f"({literal(key)} in {source.key}) is {present}", is_flag=True, is_data=True)
        return present

    def _note(self, source: ExternalValue, condition: str, is_flag: bool, is_data: bool) -> None:
        loops = [region for region in self._cx.regions if region.is_loop]
        watched = self._cx.hints.watched
        for loop in loops if self._can_watch else ():
            # A number in an inner loop is nearly always a setting, and an exit there would keep it from vector lanes.
            may_decide_end = loop.may_end_early and (is_flag or (is_data and (loop is loops[0] or _waits(loop))))
            is_required = is_flag and may_decide_end
            is_wanted = may_decide_end or (is_flag and loop is loops[0])
            if is_wanted and (loop.spot not in watched or (is_required and not watched[loop.spot])):
                self.missing[loop.spot] = is_required or self.missing.get(loop.spot, False)
        if any(loop.spot in watched for loop in loops):
            self._conditions[condition] = None
            ends = (each for each in (source, source.root) if not each.is_constant)
            self._variables |= dict.fromkeys(map(self._cx.guards.name, ends))

    def note_operands(self, operands: Iterable[object]) -> None:
        """A tiny array may hold a flag. As a buffer, it is read from memory in each iteration."""
        if any(region.may_end_early for region in self._cx.regions) and self._cx.graph.can_hand_over:
            for storage in (each.storage for each in operands if type(each) is Array):
                is_tiny = isinstance(storage.length, int) and storage.length <= _MAX_FLAGS_IN_ARRAY
                if isinstance(storage, InputStorage) and is_tiny and (storage.length == 1 or storage.dtype.kind != "f"):
                    storage.as_buffer()

    def add_exit(self, spot: Spot, live_at: int) -> bool:
        """Call at the start of each iteration. Returns whether there is an exit, which then serves interrupts too."""
        cx = self._cx
        hides_writes = cx.has_pending_writes and sum(region.is_loop for region in cx.regions) == 1
        if not (spot in cx.hints.watched or hides_writes) or not self._can_watch:
            return False
        try:
            if not cx.graph.can_hand_over or not frame_states.can_resume(cx.frames):
                raise Unsupported("a loop here could not see changes to the objects that it reads")
            hand_over = frame_states.for_resuming(cx, live_at, "at once")
        except Unsupported:
            if cx.graph.fullgraph or not cx.hints.watched.get(spot):
                return False
            raise
        self.hides_writes |= hides_writes
        if self._input is None:
            self._input = cx.handle(ExternalValue(lambda: True, "the test of what loops read", _UNCHANGED))
        interrupts.exit_if_changed(self._input, hand_over)
        cx.has_interrupt_exits = True
        return True

    def finish(self) -> None:
        """Define the comparison, after the guards that fetch what it compares with."""
        if self._input is not None:
            conditions = [*["not held.are_writes_awaited()"] * self.hides_writes, *self._conditions]
            test = " and ".join(f"({condition})" for condition in conditions) or "True"
            # Defaults, since a closure would turn the generated function's parameters into cells.
            bound = ", ".join(f"{name}={name}" for name in [*self._variables, *["held"] * self.hides_writes])
            if self.hides_writes:
                self._cx.guards.lines.append(Guard("HeldSignals()", "", self._cx.guards.site, "held"))
            self._cx.guards.lines.append(Guard(f"lambda {bound}: {test}", "", self._cx.guards.site, _UNCHANGED))


def _waits(loop: Region) -> bool:
    """Whether the loop's current line is a test that reads none of the loop's own variables."""
    program, line = loop.frame.program, loop.frame.site.line
    body = program.body(program.loops[loop.spot[1]])
    places = [place for place in body if program.instructions[place].line == line]
    is_test = any(len(program.successors(place)) > 1 for place in places)
    return is_test and program.slots(places, written=False).isdisjoint(program.slots(body, written=True))


def _belongs_to_library(source: ExternalValue) -> bool:
    """Whether `source` is a function, or a number of a library's, such as `np.inf`."""
    names = source.parent.value if source.parent else None
    module = str(names.get("__name__")).partition(".")[0] if type(names) is dict else ""
    return callable(source.value) or module in ("numpy", "scipy", *sys.stdlib_module_names)
