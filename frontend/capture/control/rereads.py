"""Lets a loop see what another thread or a signal handler changes, as in `while not stop.is_set()`.

Capture reads external objects once, before the graph. So whenever a loop polls, Python compares what the loop read with
what is there now, and on a difference the loop takes a side exit at its next iteration. A counted loop that cannot end
early is not watched: it ends anyway, and behaves as if the change had come after it.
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
        # The loops that this attempt has found it should have watched, as in `Hints.watched`.
        self.missing: dict[Spot, bool] = {}

    def note_value(self, source: ExternalValue) -> None:
        """Call when the program reads `source` from its object."""
        if self._cx.in_traced_loop and not source.fixed:
            value, was = source.value, self._cx.guards.name(source)
            condition = f"{source.key} is {was}" + f" or {source.key} == {was}" * (type(value) in (int, float, str))
            is_flag = value is None or type(value) is bool
            self._note(source, condition, is_flag, is_data=is_atom(value) and not _is_meant_as_constant(source))

    def note_written(self, holder: Holder, source: ExternalValue, key: object) -> None:
        """Call when the program reads a field that it has also assigned, which another thread may still change."""
        cx = self._cx
        loops = [region for region in cx.regions if region.is_loop]
        if not any(loop.may_end_early for loop in loops) or not self._cx.graph.can_hand_over:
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
        # A number in an inner loop is nearly always a setting, and an exit there would keep it from vector lanes.
        candidates = loops if is_flag else loops[:1] if is_data else []
        watched = self._cx.hints.watched
        for spot in (loop.spot for loop in candidates if loop.may_end_early and self._cx.graph.can_hand_over):
            if spot not in watched or (is_flag and not watched[spot]):
                self.missing[spot] = is_flag or self.missing.get(spot, False)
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

    def add_exit(self, spot: Spot, live_at: int) -> None:
        """Call at the start of each iteration."""
        cx = self._cx
        if spot not in cx.hints.watched or not self._cx.graph.can_hand_over:
            return
        try:
            if not frame_states.can_resume(cx.frames):
                raise Unsupported("a loop here could not see changes to the objects that it reads")
            hand_over = frame_states.for_resuming(cx, live_at, "interrupt")
        except Unsupported:
            if cx.graph.fullgraph or not cx.hints.watched[spot]:
                return
            raise
        if self._input is None:
            cx.inputs.append(source := ExternalValue(lambda: True, "the test of what loops read", _UNCHANGED))
            cx.input_sites.append(cx.guards.site)
            self._input = cx.graph.opaque_input(source.value)
        interrupts.exit_if_changed(self._input, hand_over)
        cx.has_interrupt_exits = True

    def finish(self) -> None:
        """Define the comparison, after the guards that fetch what it compares with."""
        if self._input is not None:
            test = " and ".join(f"({condition})" for condition in self._conditions) or "True"
            # Defaults, since a closure would turn the generated function's parameters into cells.
            bound = ", ".join(f"{name}={name}" for name in self._variables)
            self._cx.guards.lines.append(Guard(f"lambda {bound}: {test}", "", self._cx.guards.site, _UNCHANGED))


def _is_meant_as_constant(source: ExternalValue) -> bool:
    """Whether `source` is a function, has a name in capitals, or is a number of a library's, such as `np.inf`."""
    names = source.parent.value if source.parent else None
    module = str(names.get("__name__")).partition(".")[0] if type(names) is dict else ""
    return callable(source.value) or source.suffix.isupper() or module in ("numpy", "scipy", *sys.stdlib_module_names)
