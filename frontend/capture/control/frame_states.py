"""Describes the interpreter's frames and pending writes, so that Python can rebuild them at a side exit."""

import inspect
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

from ...bytecodes.versions import Handler
from ...tracing import UNBOUND
from ...tracing.host.live_values import LiveValues
from ..boundary import rebuild
from ..exceptions import Opaque
from ..frame import Frame
from ..objects import iterators
from ..values import Method, QuietErrors, Symbolic, is_a

if TYPE_CHECKING:
    from ..context import Context

# Records the ops that pass a state's live values to Python.
HandOver = Callable[[], None]
# When a graph takes over again after a side exit.
Comeback = Literal["never", "later", "at once"]

# The methods that do all the work of an instruction, and the function that stands for that instruction.
_METHODS = {"__getitem__": operator.getitem, "__setitem__": operator.setitem, "__setattr__": setattr}


class ExitCode(NamedTuple):
    """The Python side of a side exit.

    `lines` rebuild objects from its live values `o0`, `o1` and so on, and make the pending writes. `frames` is source
    for the first argument of `Session.after_exit`. `comeback` is source for its argument of that name.
    """

    output_count: int
    lines: tuple[str, ...]
    frames: str
    comeback: str


def can_resume(frames: Sequence[Frame]) -> bool:
    """Whether Python can go on in each of `frames`, which are given from the outermost.

    Each must be called by the one before as the last thing that its instruction does.
    """
    return all(_left_on_stack(*pair) is not None for pair in itertools.pairwise(frames)) and all(
        frame.current in frame.program.depths
        and not frame.is_stored
        and not frame.program.code.co_flags & inspect.CO_GENERATOR
        and len(set(frame.program.names)) == len(frame.program.names)
        for frame in frames
    )


def _left_on_stack(outer: Frame, inner: Frame) -> list[Symbolic] | None:
    """What `outer`'s instruction pushes besides `inner`'s result, if it uses that. None if it has more to do."""
    name = inner.program.code.co_name
    if outer.callee is inner.function:
        return []
    if name == "__init__" and outer.constructed is not None:
        return [outer.constructed]
    applied = [
        what[0] for operation, what in outer.program.instructions[outer.current].operations if operation == "apply"
    ]
    return [] if len(applied) == 1 and _METHODS.get(name) is applied[0] else None


def is_handled(frame: Frame) -> bool:
    """Whether an error at the frame's current instruction reaches code of the program's."""
    return not all(_is_errstate(frame, handler) for handler in frame.program.handlers_around(frame.current))


def for_resuming(cx: "Context", live_at: int, comeback: Comeback = "never") -> HandOver:
    """The state at the start of the current instruction. The innermost frame keeps the variables live at `live_at`."""
    purpose = "interrupt" if comeback == "at once" else "exit"
    return _describe(cx, purpose, cx.frames, live_at, len(cx.frames[-1].stack), comeback)


def for_raising(cx: "Context", purpose: str) -> HandOver:
    """The state in which to raise an error at the current instruction. It has only what the handlers need."""
    frames = [*itertools.dropwhile(lambda frame: not is_handled(frame), reversed(cx.frames))][::-1]
    if not can_resume(frames):
        raise Opaque("a loop inside a `try` or a `with` in this place cannot be captured")
    handler = frames[-1].program.instructions[frames[-1].current].handler if frames else None
    return _describe(cx, purpose, frames, *((handler.target, handler.depth) if handler else (0, 0)))


def _describe(
    cx: "Context", purpose: str, frames: Sequence[Frame], live_at: int, depth: int, comeback: Comeback = "never"
) -> HandOver:
    """`live_at` and `depth` say how much of the innermost frame's variables and stack is kept."""
    rebuilder, parts = rebuild.Rebuilder(cx, is_for_exit=True, runs_unseen_code=comeback != "never"), []
    stacks = [[*outer.stack, *(_left_on_stack(outer, inner) or ())] for outer, inner in itertools.pairwise(frames)]
    stacks += [frame.stack[:depth] for frame in frames[-1:]]
    for value in itertools.chain(*stacks):
        if is_a(value, iterators.Iterator):
            rebuilder.running(value, next((each.progress for each in cx.regions if each.iterator is value), None))
    for frame, stack in zip(frames, stacks, strict=True):
        program, real = frame.program, frame.function.real
        handlers = program.handlers_around(frame.current)
        if sum(map(_is_errstate_exit, stack)) != sum(_is_errstate(frame, handler) for handler in handlers):
            raise Opaque("an np.errstate is being entered or left")
        live = frame.live([live_at if frame is frames[-1] else frame.current])
        live |= program.named_in_strings - cx.dropped if frame is cx.frames[0] else set()
        variables = [v if slot in live else UNBOUND for slot, v in enumerate(frame.variables[: program.own_slots])]
        function = cx.guards.name(real) if real else rebuilder.expression(frame.function)
        parts.append(f"({function}, {frame.current}, [*{rebuilder.sequence([*variables, *stack])}])")
    rebuilder.replay()
    savings = rebuilder.expression(cx.savings.fields["seconds"]) if comeback == "later" else "0"
    coming_back = "None" if comeback == "never" else f"({savings}, {comeback == 'at once'})"
    code = ExitCode(len(rebuilder.outputs), tuple(rebuilder.lines), f"[{', '.join(parts)}]", coming_back)
    values = LiveValues(rebuilder.outputs)

    def hand_over() -> None:
        # Exits are numbered as callbacks are, so retracing a loop's body replaces those of the discarded trace.
        cx.exit_codes[values.hand_over(purpose)] = code
        cx.graph.is_continued |= comeback != "never" or any(map(is_handled, cx.frames))

    return hand_over


def is_in_errstate(cx: "Context") -> bool:
    return any(_is_errstate_exit(value) for frame in cx.frames for value in frame.stack)


def _is_errstate_exit(value: Symbolic) -> bool:
    return type(value) is Method and type(value.receiver) is QuietErrors


def _is_errstate(frame: Frame, handler: Handler) -> bool:
    below = frame.stack[max(handler.depth - 2, 0) : handler.depth]
    return bool(handler.pushes_offset) and any(map(_is_errstate_exit, below))
