"""Lets Ctrl-C leave a traced loop in a state that plain Python could have reached.

A loop inside a `try` or a `with`, or with writes to objects pending, has a side exit at the start of each iteration.
Python then makes those writes, rebuilds the frames, and raises the interrupt in the innermost. Other loops need none.
"""

import contextlib
from typing import TYPE_CHECKING

from ...tracing import Unsupported
from ...tracing.host import interrupts
from ..exceptions import Opaque
from ..frame import Frame
from . import frame_states

if TYPE_CHECKING:
    from ..context import Context


def is_handled(cx: "Context") -> bool:
    """Whether an interrupt here would reach a `try` or a `with`."""
    return any(map(frame_states.is_handled, [*cx.frames, *(generator.frame for generator in cx.generators)]))


def require_a_way_out(cx: "Context") -> None:
    """Raise if a loop that begins here could not reach its handlers, so that Python takes over before it."""
    if is_handled(cx):
        _state(cx, is_for_loop=True)


def before_leaving_handler(cx: "Context", frame: Frame) -> None:
    """Call after an instruction. A signal that came during the array work in a `try` must reach that one's handler."""
    program = frame.program
    if frame.current in program.depths and frame.place in program.depths and not cx.in_traced_loop:
        is_leaving = program.handlers_around(frame.current)[0] not in program.handlers_around(frame.place)
        if is_leaving and frame_states.is_handled(frame):
            after_work(cx)


def after_work(cx: "Context") -> None:
    """Add an exit for a signal that came during array work or a loop's last iterations, where that is possible."""
    cx.has_long_work = False
    with contextlib.suppress(Unsupported):
        if (hand_over := _state(cx)) is not None:
            if not cx.in_traced_loop:
                interrupts.look_for_signals()
            interrupts.exit_if_interrupted(hand_over, begins_iteration=False)


def begin_iteration(cx: "Context", is_handled: bool) -> None:
    if (hand_over := _state(cx) if is_handled or cx.has_pending_writes else None) is None:
        cx.graph.has_loop_without_exit = True
    else:
        interrupts.exit_if_interrupted(hand_over, begins_iteration=True)
        cx.has_interrupt_exits = True


def _state(cx: "Context", is_for_loop: bool = False) -> "frame_states.HandOver | None":
    is_required = cx.catches(KeyboardInterrupt)
    if not cx.graph.can_hand_over:
        if (is_required or (cx.graph.can_break and is_for_loop)) and is_handled(cx):
            raise Opaque("Ctrl-C could not reach the `try` or `with` around this loop")
        return None
    try:
        return frame_states.for_raising(cx, "interrupt")
    except Unsupported:
        if is_required or not cx.graph.fullgraph:
            raise
        return None
