"""Keeps a loop in the graph although some iterations need Python, as in `if step % 100 == 0: plot(u)`.

The path that cannot be captured ends in a side exit. Python runs it, and a graph takes over again at the next loop.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ...tracing import Unsupported
from ...tracing.exceptions import CannotResume, Check
from .. import calls
from ..exceptions import Fails, Opaque, Rewind, WriteFirst
from ..frame import Frame, Region
from ..hints import Break, Hints, Position, Spot
from ..objects import operators
from . import frame_states

if TYPE_CHECKING:
    from ..context import Context

_MAX_TRIPS_TO_TRY_UNROLLING = 16


def plan(cx: "Context", hints: Hints, error: Unsupported) -> bool:
    """Add to `hints` an exit that gets around the failure, unless every iteration of the loop would take it."""
    if cx.graph.fullgraph or not cx.graph.can_hand_over or isinstance(error, Rewind | WriteFirst | calls.TooDeep):
        return False
    start = max(k for k, region in enumerate(cx.regions) if region.is_loop)
    loop, arms = cx.regions[start], cx.regions[start + 1 :]
    # Unrolling a short loop makes constants of the values that the step may have needed.
    is_short = loop.trip_count is not None and loop.trip_count <= _MAX_TRIPS_TO_TRY_UNROLLING
    if (is_short and not isinstance(error, Opaque | Fails | CannotResume)) or not cx.frames[0].program.can_break:
        return False
    for position in _candidates(cx, loop, arms):
        if position not in hints.exits:
            hints.exits[position] = Break(0, error.reason, cx.graph.site)
            hints.recreated.clear()
            return True
    return False


def _candidates(cx: "Context", loop: Region, arms: list[Region]) -> Iterator[Position]:
    """The failing instruction of the user's code, and then the start of the arm that it is in."""
    frames = cx.frames[:]
    while len(frames) > 1 and (frames[-1].is_library or not frame_states.can_resume(frames)):
        frames.pop()
    if arms := [arm for arm in arms if arm.frame in frames and _is_optional(arm, loop)]:
        yield cx.position[: len(frames)]
        yield *cx.position[: frames.index(arms[-1].frame)], arms[-1].spot


def _is_optional(arm: Region, loop: Region) -> bool:
    """Whether the other arm can finish the iteration. If not, as after `if done: break`, every iteration would exit."""
    frame = arm.frame
    around = frame.program.loops[loop.spot[1]] if frame is loop.frame else None
    return any(frame.program.can_avoid(frame.current, start, around) for start in arm.rivals)


def keep_variables(cx: "Context", frame: Frame) -> None:
    """Call when a frame starts. After an exit, a library may look up the variables that are named in strings."""
    if any(program is frame.program for position in cx.hints.exits for program, _ in position):
        frame.kept |= frame.program.named_in_strings


def count_savings(cx: "Context", spot: Spot, seconds: float) -> None:
    """Call at the end of an iteration that would take plain Python `seconds`."""
    program, loop = spot[0], spot[0].loops[spot[1]]
    if any(
        each is program and loop.header <= at <= loop.last for position in cx.planned_exits for each, at in position
    ):
        cx.savings.set(cx, "seconds", operators.binary(cx, "add", cx.savings.fields["seconds"], seconds))


def leave(cx: "Context") -> bool:
    """Take the exit that is planned at the current instruction, if there is one."""
    if not cx.in_traced_loop or cx.regions[-1].is_loop or (hint := cx.hints.exits.get(cx.position)) is None:
        return False
    if not frame_states.can_resume(cx.frames) or cx.handling is not None:
        raise Opaque(hint.reason)
    try:
        hand_over = frame_states.for_resuming(cx, cx.frames[-1].current, comeback="later")
    except Unsupported:
        cx.graph.site = hint.site
        raise Opaque(hint.reason) from None
    cx.graph.leave(Check(hint.site, None, 0, hint.reason), hand_over)
    cx.planned_exits[cx.position] = hint
    return True
