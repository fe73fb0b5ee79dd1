"""Decides which loops go into the graph, and which are evaluated or unrolled."""

from typing import TYPE_CHECKING

import numpy as np

from ...bytecodes.program import Loop
from ...tracing import Array, Traced, Unsupported
from .. import interpreter
from ..boundary import constants
from ..boundary.guards import ExternalValue
from ..exceptions import Opaque, Retry, Rewind
from ..frame import Frame, Region, Trips
from ..hints import Spot
from ..objects import iterators
from ..values import Count, is_a
from . import interrupts, traced_loop

if TYPE_CHECKING:
    from ..context import Context

# A constant range of up to this many turns is unrolled. A loop without traced work is evaluated for up to so many.
_SHORT, _MAX_EVALUATED = 4, 512


class NotUnrolled(Opaque):
    """A loop can neither be in the graph nor be unrolled, for the reason in its note."""


def arrive(cx: "Context", frame: Frame, loop: Loop, is_repeat: bool) -> bool:
    """At a loop's header. Traces the loop and gives True, or gives False to run one turn as any other code."""
    program, spot = frame.program, (frame.program, loop.header)
    is_first = not is_repeat or loop.header not in frame.trips
    trips = Trips(0, cx.work, cx.step) if is_first else frame.trips[loop.header]
    frame.trips[loop.header] = trips._replace(turns=trips.turns + 1)
    is_for = program.has(loop.header, "for_iter")
    is_counted = is_for and iterators.is_private(frame.stack[-1]) and is_first
    count = iterators.remaining(cx, frame.stack[-1]) if is_counted else None
    has_worked = cx.work > trips.work and not is_first
    if (note := cx.notes.unrolled.get(spot)) is not None:
        if is_a(count, Traced) and not (note.is_opaque and not cx.graph.fullgraph):
            count = _specialised(cx, count)
        if is_a(count, Traced) or (note.is_opaque and count is not None and count > interpreter.MAX_ITERATIONS):
            cx.graph.site = note.site
            raise NotUnrolled(note.reason)
    elif is_first:
        is_short = type(count) is int and count <= cx.notes.fusible.get(spot, _SHORT)
        suspends = any(program.has(place, "yield") for place in range(loop.header, loop.last + 1))
        if (is_for and count is None) or is_short or suspends:
            frame.untraceable.add(loop.header)
        elif (
            spot in cx.notes.traced
            or cx.in_traced_loop
            or (count is not None and _is_worth_tracing(frame, loop, count))
        ):
            _trace(cx, frame, loop, count)
            return True
        else:
            frame.untraceable.discard(loop.header)
    elif loop.header not in frame.untraceable and (has_worked or trips.turns > _MAX_EVALUATED):
        trace_instead(cx, spot)
    if has_worked and trips.turns > interpreter.MAX_ITERATIONS:
        reason = f"a loop of over {interpreter.MAX_ITERATIONS} turns is not unrolled"
        raise Rewind(f"{note.reason}, and {reason}" if note else reason, trips.step)
    return False


def _trace(cx: "Context", frame: Frame, loop: Loop, count: Count | None) -> None:
    cx.prepare()
    try:
        lands = interrupts.are_reachable(cx)
    except Opaque as error:
        is_outermost = len(cx.frames) == 1 and not cx.regions and not isinstance(error, Rewind)
        raise (Rewind(error.reason, cx.step, whole_loop=True) if is_outermost else error) from None
    depth = len(cx.regions)
    try:
        traced_loop.TracedLoop(cx, frame, loop, count, lands).trace()
    except Unsupported:
        # A failure between two traces of the body is this loop's too.
        cx.regions[depth:] = cx.regions[depth:] or [Region(frame, (frame.program, loop.header), True, cx.tick())]
        raise


def trace_instead(cx: "Context", spot: Spot) -> None:
    cx.notes.traced.add(spot)
    raise Retry


def trace_if_evaluated(cx: "Context", frame: Frame) -> None:
    """A branch is traced work, and may need its loop to be traced, as one that appends to a list does."""
    for loop in () if cx.in_traced_loop else frame.program.enclosing_loops(frame.current):
        spot = frame.program, loop.header
        if loop.header in frame.trips.keys() - frame.untraceable and spot not in {*cx.notes.unrolled, *cx.notes.traced}:
            trace_instead(cx, spot)


def _specialised(cx: "Context", count: Traced) -> Count:
    try:
        return constants.index(cx, count)
    except Unsupported:
        return count


def _is_worth_tracing(frame: Frame, loop: Loop, count: Count) -> bool:
    """Whether to spare the turn of evaluation that would show traced work."""
    read = (frame.variables[slot] for slot in frame.program.slots(frame.program.body(loop), written=False))
    has_array = any(type(v) is Array or (type(v) is ExternalValue and type(v.value) is np.ndarray) for v in read)
    return has_array or is_a(count, Traced) or count > _MAX_EVALUATED
