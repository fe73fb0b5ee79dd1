"""Side exits: how Python takes over in the middle of a graph, when it meets a case that only Python gets right.

Pure work can be done again, so an exit leads to the first state after the latest effect: a *resume point*. Until there
is an effect, that is the graph's entry. Describing a state costs guards and capture time, and most are never needed. So
an attempt only notes which points its exits lead to, and the next attempt describes those.
"""

from typing import TYPE_CHECKING

from ....passes.analysis.polynomial import tick
from ...tracing import Unsupported
from ...tracing.recorder import ResumePoint
from ..hints import Position
from . import frame_states

if TYPE_CHECKING:
    from ..context import Context


class SideExits:
    def __init__(self, cx: "Context") -> None:
        self._cx = cx
        self._undescribed: list[tuple[Position, ResumePoint]] = []
        # A point that an exit needs could not be described, so each statement is tried until one can.
        self._is_searching = False

    def mark(self, live_at: int | None = None) -> None:
        """Make the start of the innermost frame's current instruction the resume point, if there is none."""
        cx = self._cx
        if cx.graph.resume_point is not None or not frame_states.can_resume(cx.frames):
            return
        frame, position = cx.frames[-1], cx.position
        if self._is_searching and frame.current not in frame.program.statements:
            return
        if self._is_searching or position in cx.hints.resume_points:
            try:
                hand_over = frame_states.for_resuming(cx, frame.current if live_at is None else live_at)
            except Unsupported:
                self._is_searching = True
                return
            cx.graph.resume_point, self._is_searching = ResumePoint(tick(), hand_over), False
        else:
            cx.graph.resume_point = ResumePoint(tick())
            self._undescribed.append((position, cx.graph.resume_point))

    def for_raising(self) -> "frame_states.HandOver | None":
        """The state in which to raise an error here. It serves a check with a known error where there is no point."""
        try:
            return frame_states.for_raising(self._cx, "exit")
        except Unsupported:
            return None

    def missing(self) -> set[Position]:
        """Where exits lead that this attempt has not described. If there are any, its graph must not be used."""
        return {position for position, point in self._undescribed if point.uses}
