"""Runs frames. A jump on a traced value runs both arms, each up to the earliest place that the other has reached.

The frame is then at one of several places. It continues from the earliest, under the condition that it is really there.
So no instruction is traced twice, even if the jumps are not properly nested.
"""

import math
import operator
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, NoReturn

from ..tracing import Unsupported
from ..tracing.exceptions import Check
from . import instructions
from .boundary import constants
from .boundary.guards import ExternalValue
from .control import branches, interrupts, loop_policy, planned_exits
from .exceptions import Opaque, Raised, Rewind
from .frame import Frame
from .objects import operators
from .stored import policy
from .values import Condition, Error, Symbolic

if TYPE_CHECKING:
    from .context import Context

# Of one unrolled loop whose body records ops.
MAX_UNROLLED_ITERATIONS = 256
# Of a whole capture.
MAX_INSTRUCTIONS = 100_000
MAX_OPS = 100_000
_MAX_INSTRUCTIONS_WITHOUT_OPS = 30_000
# Of nearly any instruction.
_MAX_OPERANDS = 4

# Returned by an operation that has already set the frame's place.
MOVED = -2

# Where an arm of a branch begins, and what to push on the stack first.
Start = tuple[int, Iterable[Symbolic]]


class Stopped(Exception):
    """The root frame has reached the step at which the hints ask for a graph break."""


class Ended(Exception):
    """Every path from here leaves the graph, with an error or by a side exit."""


class TooLong(Opaque):
    """The capture has exceeded `MAX_INSTRUCTIONS` or `MAX_OPS`."""


def run_frame(cx: "Context", frame: Frame) -> None:
    """Run until the frame returns or yields. A failure leaves it in `cx.frames`, to show where it happened."""
    cx.frames.append(frame)
    planned_exits.keep_variables(cx, frame)
    try:
        run(cx, frame, math.inf)
    except (Raised, Ended):
        cx.frames.pop()
        raise
    cx.frames.pop()
    if cx.frames:
        cx.locate()


def run(cx: "Context", frame: Frame, limit: float) -> None:
    """Run until every place that the frame may be at is `limit` or later in `Program.order`."""
    program, outer = frame.program, frame.limit
    frame.limit = limit
    try:
        while program.order[frame.place] < limit and not frame.is_suspended:
            if frame.paths:
                _continue_from_earliest(cx, frame)
            else:
                step(cx, frame)
    finally:
        frame.limit = outer


def instruction_limit(cx: "Context") -> int:
    return MAX_INSTRUCTIONS if cx.work or cx.graph.fullgraph else _MAX_INSTRUCTIONS_WITHOUT_OPS


def step(cx: "Context", frame: Frame, may_trace_loop: bool = True) -> None:
    program, place = frame.program, frame.place
    is_repeat = place in program.latches
    frame.place = frame.current = place = program.latches[place].header if is_repeat else place
    if not frame.is_library or len(cx.frames) == 1:
        cx.locate()
    if frame.leaving_depth is not None and len(cx.regions) <= frame.leaving_depth:
        frame.leaving_depth = None
    if len(cx.frames) == 1 and not cx.regions and place in program.depths:
        cx.step += 1
        cx.forced_in_step.clear()
        if cx.hints.stop is not None and cx.hints.stop.step == cx.step:
            raise Stopped
        # What Python left on the stack at a graph break may be the last reference to an object.
        for value in frame.stack if cx.step == 1 else ():
            cx.release(value.value if type(value) is ExternalValue else None)
    cx.instruction_count += 1
    if cx.instruction_count > _MAX_INSTRUCTIONS_WITHOUT_OPS and cx.instruction_count > instruction_limit(cx):
        raise TooLong(f"capture has interpreted {instruction_limit(cx)} instructions")
    if cx.graph.built > MAX_OPS:
        raise TooLong(f"capture has recorded {MAX_OPS} ops")
    cx.side_exits.mark()
    _leave_if_abandoned(cx)
    if cx.hints.exits and planned_exits.leave(cx):
        raise Ended
    if frame.operands and place in program.loops:
        frame.operands = frame.stack[-1:]
    if may_trace_loop and place in program.loops and loop_policy.arrive(cx, frame, program.loops[place], is_repeat):
        return
    instruction, following = program.instructions[place], None
    frame.operands = frame.stack[-_MAX_OPERANDS:] if cx.hints.stored else []
    try:
        for name, argument in instruction.operations:
            following = instructions.OPERATIONS[name](cx, frame, argument)
    except Raised as raised:
        if (handler := instruction.handler) is None:
            raise
        frame.stack[handler.depth :] = [*[None] * handler.pushes_offset, raised.error]
        following = handler.target
    if following != MOVED:
        if cx.hints.stored:
            policy.store_result(cx, frame)
        frame.place = place + 1 if following is None else following
        if cx.has_long_work and place in program.protected:
            interrupts.before_leaving_handler(cx, frame)


def fork(cx: "Context", frame: Frame, condition: Condition, then: Start, otherwise: Start) -> int:
    """Trace a two-way branch on `condition`."""
    program = frame.program
    if frame.current not in program.depths:
        raise Unsupported("an exception handler branches on a value that is known only at run time")
    loop_policy.trace_if_evaluated(cx, frame)
    limit = min([frame.limit, *(program.order[loop.latch] for loop in program.enclosing_loops(frame.current))])
    early, late = sorted((then, otherwise), key=lambda start: program.order[start[0]])

    def arm(start: Start, reached: Callable[[], list[int]]) -> Callable[[], None]:
        def go() -> None:
            frame.place = start[0]
            frame.stack += start[1]
            run(cx, frame, min([limit, *(program.order[place] for place in reached())]))

        return go

    branch = branches.Branch(cx, frame)
    first = branch.arm(early[0], arm(early, lambda: [late[0]]), rivals=late[:1])
    second = branch.arm(late[0], arm(late, branch.reached), rivals=early[:1])
    branch.trace(condition if early is then else cx.graph.negate(condition), first, second)
    return MOVED


def _continue_from_earliest(cx: "Context", frame: Frame) -> None:
    program, place, where = frame.program, frame.place, frame.where
    depth, others = frame.paths[place], {other: depth for other, depth in frame.paths.items() if other != place}
    ends = [program.order[loop.latch] for loop in program.enclosing_loops(place)]
    if place in program.latches:
        ends = [program.order[place]]
        if not program.has(header := program.latches[place].header, "for_iter"):
            loop_policy.require_traced(cx, frame, header)
    limit = min([frame.limit, *ends, *(program.order[other] for other in others)])

    def go() -> None:
        frame.move_to({place: depth}, None)
        if place in program.latches:
            step(cx, frame)
        run(cx, frame, limit)

    branch = branches.Branch(cx, frame)
    is_there = cx.trace(cx.graph.truth, operators.call_numpy_op(cx, operator.eq, (where, place)), False)
    here = branch.arm(place, go, rivals=[*others])
    branch.trace(is_there, here, branch.arm(min(others), lambda: frame.move_to(others, where)))


def attempt(cx: "Context", frame: Frame, go: Callable[[], None]) -> bool:
    """Run a traced arm or iteration. If it raises, record a failing check in the graph and return False."""
    handling = cx.handling
    try:
        # Just after a loop with effects there is no resume point yet. The arm's first step then makes one.
        if cx.graph.resume_point is not None:
            _leave_if_abandoned(cx)
        go()
    except Raised as raised:
        cx.handling = handling
        cx.prepare()
        cx.graph.require(
            False, _error_factory(cx, raised.error) or f"only Python can create this {raised.error.cls.__name__}"
        )
        return False
    except Ended:
        cx.handling = handling
        return False
    return True


def unreachable(cx: "Context") -> NoReturn:
    cx.graph.leave(Check(cx.graph.site, AssertionError, 0), lambda: None)
    raise Ended


def _leave_if_abandoned(cx: "Context") -> None:
    if cx.regions and cx.regions[-1].spot in cx.hints.abandoned:
        cx.graph.require(False, "this path was left to Python, since it raises")
        raise Ended


def _error_factory(cx: "Context", error: Error) -> Callable[[], BaseException] | None:
    """A function that creates the exception at run time, or None if that needs user code or run-time values."""
    cls = error.cls
    is_plain = all(
        base.__module__ == "builtins" or not {"__init__", "__new__"} & set(vars(base)) for base in cls.__mro__
    )
    if not is_plain or error.has_context or error.args is None or (error.attributes and error.attributes.fields):
        return None
    args = tuple(map(cx.force, error.args))
    return (lambda: cls(*args)) if constants.is_constant(args) else None


def rewind_long_capture(cx: "Context", failure: TooLong) -> Opaque:
    """Leave to Python the outermost loop that the root frame is in."""
    root = cx.frames[0]
    around = [
        root.trips[loop.header] for loop in root.program.enclosing_loops(root.current) if loop.header in root.trips
    ]
    return Rewind(failure.reason, around[-1].step, whole_loop=around[-1].work == cx.work) if around else failure
