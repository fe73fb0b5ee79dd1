"""Lets Ctrl-C in a traced loop reach the `try` and `with` blocks around it.

Each iteration has a deoptimization point. After Ctrl-C it returns the live variables; Python rebuilds the frames and
raises KeyboardInterrupt in the innermost.
"""

import inspect
import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from ... import transform_stack
from ...bytecodes.versions import Handler
from ...tracing import UNBOUND, Unsupported
from ...tracing.host import interrupts
from ..boundary import rebuild
from ..callees import builtins, polyfills
from ..exceptions import Opaque, Retry
from ..frame import Frame
from ..values import Method, Symbolic

if TYPE_CHECKING:
    from ..context import Context


class DeoptPoint(NamedTuple):
    """How to resume in Python from a deoptimization point.

    `lines` rebuild objects from its outputs `o0`, `o1` and so on. `frames` is source for the first argument of
    `execution.unwinding.unwind`.
    """

    output_count: int
    lines: list[str]
    frames: str


def needs_deopt_points(cx: "Context") -> bool:
    """Whether a loop that begins here gets deoptimization points. Raises if Python should take over first."""
    if not any(map(_is_handled, [*cx.frames, *(generator.frame for generator in cx.generators)])):
        return False
    graph, growing = cx.graph, dict(cx.hints.growing)
    is_required = cx.catches(KeyboardInterrupt)
    if transform_stack.active() or not graph.is_for_cpu_calls:
        if is_required:
            raise Opaque("a loop inside a `try` that may catch KeyboardInterrupt cannot be captured")
        return False
    try:
        _rebuilt(cx)
    except (Unsupported, Retry):
        if is_required or not graph.fullgraph:
            raise
        cx.hints.growing = growing
        return False
    return True


def add_deopt_point(cx: "Context") -> None:
    growing = dict(cx.hints.growing)
    try:
        rebuilder, frames = _rebuilt(cx)
    except (Unsupported, Retry):
        if cx.catches(KeyboardInterrupt) or not cx.graph.fullgraph:
            raise
        cx.hints.growing = growing
        return
    # Numbered like callbacks, so that retracing a loop's body reuses the numbers of the discarded trace.
    number = len(cx.graph.callbacks)
    interrupts.deopt_point(number, rebuilder.outputs)
    cx.deopt_points[number] = DeoptPoint(len(rebuilder.outputs), rebuilder.lines, frames)


def _is_quiet(value: Symbolic) -> bool:
    """Whether `value` is the exit of an `np.errstate`, which does nothing."""
    return type(value) is Method and type(value.receiver) is builtins.QuietErrors


def _is_handled(frame: Frame) -> bool:
    def is_errstate(handler: Handler) -> bool:
        return handler.pushes_offset and any(map(_is_quiet, frame.stack[max(handler.depth - 2, 0) : handler.depth]))

    return not all(map(is_errstate, frame.program.handlers_around(frame.current)))


def _rebuilt(cx: "Context") -> "tuple[rebuild.Rebuilder, str]":
    rebuilder = rebuild.Rebuilder(cx)
    frames = list(itertools.dropwhile(lambda frame: not _is_handled(frame), reversed(cx.frames)))
    for inner, outer in itertools.zip_longest(frames, frames[1:]):
        program = inner.program
        is_called = outer is None or outer.callee is inner.function
        is_plain = inner.current in program.depths and not program.code.co_flags & inspect.CO_GENERATOR
        if not (is_called and is_plain and len(set(program.names)) == len(program.names)):
            raise Opaque("a loop inside a `try` or a `with` in this place cannot be captured")
    parts = []
    for frame in frames:
        real = frame.function.real
        function = cx.guards.name(real) if real else rebuilder.expression(frame.function)
        state = rebuilder.sequence(list(_state(cx, frame, is_innermost=frame is frames[0])))
        parts.append(f"({function}, {frame.current}, {state})")
    rebuilder.replay()
    return rebuilder, f"[{', '.join(parts)}]"


def _state(cx: "Context", frame: Frame, is_innermost: bool) -> Iterator[Symbolic]:
    """The frame's live variables and stack. For the innermost frame, only those that its handler needs."""
    program, handler = frame.program, frame.program.instructions[frame.current].handler
    live, depth = frame.live([frame.current]), len(frame.stack)
    if is_innermost and handler:
        live, depth = frame.live([handler.target]), handler.depth
    yield from (value if slot in live else UNBOUND for slot, value in enumerate(frame.variables[: program.own_slots]))
    for value in frame.stack[:depth]:
        rests = (region.rest() for region in cx.regions if region.rest and region.iterator is value)
        yield polyfills.do_nothing if _is_quiet(value) else next(rests, value)
