"""Decides whether a loop is traced into the graph, unrolled, or evaluated: run during capture without recording ops."""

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
from ..values import Count, Symbolic, is_a
from . import interrupts, traced_loop, uniform_items, unroll_budget

if TYPE_CHECKING:
    from ..context import Context

# A loop with a constant trip count of up to this is unrolled.
_MAX_SHORT_TRIP_COUNT = 4
# A loop that records no ops is evaluated for up to this long, and traced if it runs longer.
_MAX_EVALUATED_ITERATIONS = 512
_MAX_EVALUATED_INSTRUCTIONS = 10_000


class NotUnrolled(Opaque):
    """A loop can be neither traced nor unrolled, for the reason in its hint."""


def arrive(cx: "Context", frame: Frame, loop: Loop, is_repeat: bool) -> bool:
    """Called at a loop's header. Returns True if it traced the loop, or False to interpret one iteration inline."""
    program, spot = frame.program, (frame.program, loop.header)
    is_first = not is_repeat or loop.header not in frame.trips
    trips = Trips(0, cx.work, cx.step, cx.graph.built, cx.instruction_count) if is_first else frame.trips[loop.header]
    frame.trips[loop.header] = trips._replace(iterations=trips.iterations + 1)
    is_for = program.has(loop.header, "for_iter")
    top = frame.stack[-1] if is_for and is_first and spot not in cx.hints.unrolled else None
    if type(top) is ExternalValue and top.key in cx.private_iterators:
        frame.stack[-1] = iterators.take_over(cx, top) or top
    is_counted = is_for and iterators.is_private(frame.stack[-1]) and is_first
    is_rolled = cx.hints.rolled.get(spot, False) and spot not in cx.hints.unrolled
    items = None if not is_counted else uniform_items.selecting(cx, frame.stack[-1]) if is_rolled else frame.stack[-1]
    count = iterators.remaining(cx, items)
    if count is None and is_counted and not is_rolled and spot not in cx.hints.unrolled:
        frame.stack[-1] = items = iterators.over_views(cx, items)
        count = iterators.remaining(cx, items)
    has_worked = cx.work > trips.work and not is_first
    if (hint := cx.hints.unrolled.get(spot)) is not None:
        if is_a(count, Traced) and not (hint.is_opaque and not cx.graph.fullgraph):
            count = _specialised(cx, count)
        if is_a(count, Traced) or (
            hint.is_opaque and count is not None and count > interpreter.MAX_UNROLLED_ITERATIONS
        ):
            cx.graph.site = hint.site
            raise NotUnrolled(hint.reason)
    elif is_first:
        is_short = type(count) is int and count <= cx.hints.fusible.get(spot, _MAX_SHORT_TRIP_COUNT)
        suspends = any(program.has(place, "yield") for place in range(loop.header, loop.last + 1))
        if (is_for and count is None) or (is_short and not is_rolled) or suspends:
            frame.untraceable.add(loop.header)
        elif (
            spot in cx.hints.traced
            or (frame.is_stored and not is_for)
            or is_rolled
            or cx.in_traced_loop
            or (count is not None and _is_worth_tracing(frame, loop, count))
        ):
            _trace(cx, frame, loop, items, count)
            return True
        else:
            frame.untraceable.discard(loop.header)
    elif loop.header not in frame.untraceable and (has_worked or _has_run_long(cx, trips)):
        trace_instead(cx, spot)
    if has_worked and not frame.is_stored:
        unroll_budget.check(cx, frame, loop, trips)
    if has_worked and trips.iterations > interpreter.MAX_UNROLLED_ITERATIONS:
        unroll_budget.roll(cx, spot)
        reason = f"a loop of over {interpreter.MAX_UNROLLED_ITERATIONS} iterations is not unrolled"
        raise Rewind(f"{hint.reason}, and {reason}" if hint else reason, trips.step)
    return False


def _has_run_long(cx: "Context", trips: Trips) -> bool:
    instructions = cx.instruction_count - trips.instructions
    return trips.iterations > _MAX_EVALUATED_ITERATIONS or instructions > _MAX_EVALUATED_INSTRUCTIONS


def _trace(cx: "Context", frame: Frame, loop: Loop, items: Symbolic, count: Count | None) -> None:
    cx.prepare()
    try:
        if not frame.is_stored:
            interrupts.require_a_way_out(cx)
    except Opaque as error:
        is_outermost = len(cx.frames) == 1 and not cx.regions and not isinstance(error, Rewind)
        raise (Rewind(error.reason, cx.step, whole_loop=True) if is_outermost else error) from None
    cx.reentries.update(() if frame.is_stored else cx.position)
    depth = len(cx.regions)
    try:
        traced_loop.TracedLoop(cx, frame, loop, items, count).trace()
    except Unsupported:
        # A failure between two traces of the body must also be attributed to this loop.
        cx.regions[depth:] = cx.regions[depth:] or [Region(frame, (frame.program, loop.header), True, cx.tick())]
        raise
    # If this loop is unrolled later, that is because other code needs it to be.
    cx.hints.rolled.setdefault((frame.program, loop.header), False)


def trace_instead(cx: "Context", spot: Spot) -> None:
    cx.hints.traced.add(spot)
    raise Retry


def require_traced(cx: "Context", frame: Frame, header: int) -> None:
    """Call when a run-time value decides whether a `while` loop repeats, outside its traced body.

    It returns only if capture began in the middle of that loop, and will now trace it from its header.
    """
    spot = frame.program, header
    if (hint := cx.hints.unrolled.get(spot)) is not None:
        cx.graph.site = hint.site
        raise Unsupported(hint.reason)
    if header not in frame.untraceable:
        if spot not in cx.hints.traced:
            trace_instead(cx, spot)
        if header not in frame.trips:
            return
    raise Unsupported("a loop that cannot be in the graph ends on a value that is known only at run time")


def trace_if_evaluated(cx: "Context", frame: Frame) -> None:
    """Restart with an enclosing loop traced, if it is being evaluated.

    A traced branch records ops, and may need its loop to be traced, as one that appends to a list does.
    """
    for loop in () if cx.in_traced_loop else frame.program.enclosing_loops(frame.current):
        spot = frame.program, loop.header
        if loop.header in frame.trips.keys() - frame.untraceable and spot not in {*cx.hints.unrolled, *cx.hints.traced}:
            trace_instead(cx, spot)


def _specialised(cx: "Context", count: Traced) -> Count:
    try:
        return constants.index(cx, count)
    except Unsupported:
        return count


def _is_worth_tracing(frame: Frame, loop: Loop, count: Count) -> bool:
    """Whether to trace the loop at once, without evaluating one iteration to see if it records ops."""
    read = (frame.variables[slot] for slot in frame.program.slots(frame.program.body(loop), written=False))
    has_array = any(type(v) is Array or (type(v) is ExternalValue and type(v.value) is np.ndarray) for v in read)
    return has_array or is_a(count, Traced) or count > _MAX_EVALUATED_ITERATIONS
