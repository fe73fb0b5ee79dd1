"""Captures one segment of a function: from an entry point to its return, or to a graph break.

An attempt that fails adds a hint, such as "unroll this loop" or "break here", and the next starts from the beginning.
"""

import gc
import inspect
import types
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..bytecodes.program import program_of
from ..compiled import plain_function_of
from ..device_array import DeviceArray
from ..options import Options
from ..tracing import UNBOUND, CapturedGraph, Graph, Site, Unsupported
from ..tracing.exceptions import CannotResume
from ..tracing.recorder import ResumePoint
from . import calls, interpreter
from .boundary.guards import ExternalValue, Guard, Guards
from .boundary.inputs import (
    boundness,
    class_made_per_call,
    function_at,
    guard_callable,
    guard_number,
    stands_for_itself,
)
from .boundary.rebuild import Rebuilder
from .callees import builtins, library_calls, nonstrict, reflection, transforms  # noqa: F401  (They register handlers.)
from .context import Context
from .control import interrupts, planned_exits, recursion
from .control.frame_states import ExitCode
from .exceptions import Fails, Opaque, Raised, Retry, Rewind, Text, WriteFirst
from .frame import Frame, is_library
from .hints import Break, Hints, History, Spot, Unrolled
from .objects import iterators
from .stored import policy, primitives  # noqa: F401  (The second registers handlers.)
from .values import Function, Symbolic, is_a, is_atom

_MAX_ATTEMPTS = 200
# How many of the values that a failing step forced are guarded in the version that breaks there.
_MAX_CULPRITS = 16
# With up to this many symbolic inputs, each is first specialized alone, before all are together.
_MAX_SINGLY_SPECIALIZED = 6
_MAX_GUARDS_WITHOUT_WORK = 200


@dataclass(frozen=True)
class Request:
    """What to capture. `state` is the arguments, or at a later `place` the frame's variables and stack.

    Generated code calls them `a0`, `a1` and so on, and calls the function `fn`. `is_pinned` says that the function is
    the same object on every call. The slots in `private` hold iterators to which nothing else refers.
    """

    function: types.FunctionType
    is_pinned: bool
    place: int
    state: Sequence[object]
    history: History
    options: Options
    private: tuple[int, ...] = ()


@dataclass
class Segment:
    """The result of a capture. If `guards` hold, run `graph` on `inputs`, and then the Python source `lines`.

    `result` is source for the return value or, at a graph break, for the frame's state at `place`. Without a graph,
    Python runs the rest of the function: `stop` then says why, and `raises` whether the program is expected to raise.
    `is_protected` says that the whole graph lies in a `try` or a `with` that Python entered before it. `exits` are its
    side exits, by number. `exits_without_memory` says that after a `MemoryError` Python starts from the entry.
    `must_finish` says that an interrupt must not come between the graph and what follows it. `planned_exits` are the
    exits that stand for graph breaks, and `reentries` the places at which to come back after one. If it
    `holds_signals`, their handlers wait for its writes. Python runs the call if the source `memory_test` is false.
    """

    guards: list[Guard]
    constants: dict[str, Any]
    stop: Break | None
    graph: CapturedGraph | None = None
    inputs: list[str] = field(default_factory=list)
    examples: list[Any] = field(default_factory=list)
    output_count: int = 0
    lines: list[str] = field(default_factory=list)
    result: str = ""
    place: int = 0
    raises: bool = False
    is_protected: bool = False
    exits: dict[int, ExitCode] = field(default_factory=dict)
    exits_without_memory: bool = False
    must_finish: bool = False
    has_loop_without_exit: bool = False
    holds_signals: bool = False
    memory_test: str = ""
    planned_exits: Sequence[Break] = ()
    reentries: Sequence[Spot] = ()


@dataclass
class _Failure:
    error: Unsupported
    cx: Context


def capture(request: Request) -> Segment:
    # A capture leaves reference cycles that keep user objects alive. With the collector off they all stay in the
    # youngest generation, which is cheap to collect afterwards.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        return _capture(request)
    finally:
        if was_collecting:
            gc.enable()
            gc.collect(0)


def _capture(request: Request) -> Segment:
    hints = Hints()
    outcome = _attempt(request, hints)
    for _ in range(_MAX_ATTEMPTS):
        if isinstance(outcome, Segment):
            request.history.specializations.update(hints.frozen)
            request.history.version_count += 1
            return _python_if_faster(outcome, request)
        failure = outcome
        if failure.error.__class__ is Fails and not failure.cx.regions and not failure.cx.is_protected:
            return _left_to_python(failure, raises=True)
        for trial in _specializations(failure, hints):
            outcome = _attempt(request, trial)
            if isinstance(outcome, Segment) or outcome.cx.position != failure.cx.position:
                hints = trial
                break
        else:
            if not _add_fallback_hint(failure, hints, request):
                return _left_to_python(failure, raises=False)
            outcome = _attempt(request, hints)
    return outcome if isinstance(outcome, Segment) else _left_to_python(outcome, raises=False)


def _python_if_faster(segment: Segment, request: Request) -> Segment:
    """The end of a function that has no work for a graph is not worth many guards."""
    is_idle = segment.graph is not None and segment.graph.is_trivial and segment.stop is None
    if not (is_idle and request.place and len(segment.guards) > _MAX_GUARDS_WITHOUT_WORK):
        return segment
    return Segment([], {}, Break(0, "nothing is left to compile", segment.guards[0].site, "rest", counted=False))


def _attempt(request: Request, hints: Hints) -> Segment | _Failure:
    code = request.function.__code__
    site = Site(code.co_filename, program_of(code).instructions[request.place].line, code.co_name)
    for _ in range(_MAX_ATTEMPTS):
        cx = Context(Graph(code.co_name, request.options), hints, request.history, site)
        try:
            with cx.graph, np.errstate(all="ignore"):
                cx.graph.site = site
                if (segment := _interpret(cx, request)) is not None:
                    return segment
        except (Retry, Unsupported, RecursionError, Raised, interpreter.Ended) as error:
            if type(error) is not Retry and not cx.is_outdated:
                return _Failure(_as_unsupported(cx, error), cx)
            hints.stop = None
    return _Failure(
        calls.TooDeep(f"`{code.co_name}` is too intricate to capture; compile its inner loops separately"), cx
    )


def _as_unsupported(cx: Context, error: Exception) -> Unsupported:
    if isinstance(error, interpreter.TooLong):
        return interpreter.rewind_long_capture(cx, error)
    if isinstance(error, RecursionError):
        return calls.TooDeep("capture nests too deeply")
    if isinstance(error, Raised):
        return Fails(f"this raises {error.error.cls.__name__}")
    return error if isinstance(error, Unsupported) else Fails("this raises on every path")


def _root_frame(cx: Context, request: Request) -> Frame:
    function, program = request.function, program_of(request.function.__code__)
    label = function.__name__
    source = ExternalValue.constant(function, label) if request.is_pinned else ExternalValue(function, label, "fn")
    labels = [*program.names[: program.own_slots], *["an intermediate value"] * len(request.state)]
    sources = [ExternalValue(value, labels[slot], f"a{slot}") for slot, value in enumerate(request.state)]
    cx.private_iterators = {sources[slot].key for slot in request.private}
    for loop in program.enclosing_loops(request.place) if request.place else ():
        written = program.slots(program.body(loop), written=True)
        items = range(program.own_slots, len(sources)) if program.has(request.place - 1, "for_iter") else ()
        cx.history.varying.update(source.key for k, source in enumerate(sources) if k in written or k in items)
    state: list[Symbolic] = [*sources]
    if request.place:
        live = program.live[request.place] | cx.hints.kept
        state = [boundness(cx, v) if k in live or k >= program.own_slots else v for k, v in enumerate(sources)]
    root = function_at(cx, source, source)
    frame = calls.new_frame(cx, root, state[: program.own_slots], request.place)
    frame.stack, frame.is_library, frame.kept = state[program.own_slots :], False, cx.hints.kept
    return frame


def _interpret(cx: Context, request: Request) -> Segment | None:
    """Returns None if another attempt is needed, to add the side exits that this one found it needs."""
    frame, stop = _root_frame(cx, request), None
    program = frame.program
    if program.code.co_flags & (inspect.CO_GENERATOR | calls.ASYNCHRONOUS):
        raise Opaque("a generator or an asynchronous function cannot be compiled by itself")
    rebuilder = Rebuilder(cx)
    try:
        interpreter.run_frame(cx, frame)
        result = rebuilder.expression(frame.variables[program.result_slot])
    except interpreter.Stopped:
        stop = cx.hints.stop
        assert stop is not None
        needed = frame.live([frame.place]) | program.named_in_strings
        # A dead variable that traced control flow has dropped has no value to rebuild.
        if (dead := needed - frame.live([frame.place])) & cx.dropped:
            cx.hints.kept |= dead & cx.dropped
            raise Retry from None
        # A dead variable may be all that keeps an external object alive.
        variables = frame.variables[: program.own_slots]
        kept = [v if slot in needed or cx.source_of(v) is not None else UNBOUND for slot, v in enumerate(variables)]
        result = rebuilder.sequence([*kept, *frame.stack])
        _guard_culprits(cx.guards, [each for each in stop.culprits if class_made_per_call(cx, each) is None])
        stop = replace(stop, culprits=())
    except interpreter.Ended:
        if not (cx.has_interrupt_exits or cx.rereads.missing or cx.planned_exits):
            raise
        # Only an interrupt or a side exit ends this graph, as with `while True`.
        cx.graph.resume_point = ResumePoint()
        cx.graph.require(False)
        cx.holders, cx.generators, result = [], [], "None"
    if cx.is_outdated:
        raise Retry
    rebuilder.replay()
    if (missing := cx.side_exits.missing()) or cx.rereads.missing:
        cx.hints.resume_points |= missing
        cx.hints.watched |= cx.rereads.missing
        return None
    if (cx.has_interrupt_exits or (cx.has_long_work and cx.graph.has_visible_effects)) and cx.has_pending_writes:
        # Python would run a pending signal handler between the graph's writes and those to objects.
        interrupts.after_work(cx)
    cx.rereads.finish()
    exits = {number: code for number, code in cx.exit_codes.items() if number < len(cx.graph.callbacks)}
    is_protected = request.place in program.protected or (stop is not None and frame.place in program.protected)
    must_finish = cx.has_effects or bool(exits) or is_protected
    is_continued = stop is not None or not request.is_pinned
    graph = cx.graph.finish(rebuilder.outputs, is_continued, must_finish)
    names = [cx.guards.name(source) for source in cx.inputs]
    guards = [*cx.guards.lines, *_graph_guards(graph, names, cx)]
    examples, count = [source.value for source in cx.inputs], len(rebuilder.outputs)
    constants = {**cx.guards.constants, **graph.guard_globals}
    segment = Segment(guards, constants, stop, graph, names, examples, count, rebuilder.lines, result, frame.place)
    segment.exits, segment.exits_without_memory = exits, cx.has_indirect_errors and not cx.graph.has_visible_effects
    segment.must_finish, segment.has_loop_without_exit = must_finish, cx.graph.has_loop_without_exit
    segment.holds_signals = cx.rereads.hides_writes
    if cx.has_indirect_errors and cx.graph.has_visible_effects:
        segment.memory_test = cx.allocations.test(names, segment.constants)
    segment.planned_exits, segment.reentries = [*cx.planned_exits.values()], [*cx.reentries]
    entered = program.handlers_around(request.place)
    segment.is_protected = bool(entered) and all(entered[0] in program.handlers_around(at) for at in cx.busy_places)
    return segment


def _graph_guards(graph: CapturedGraph, names: list[str], cx: Context) -> Iterator[Guard]:
    sites = dict(zip(names, cx.input_sites, strict=True))
    labels = graph.guards([source.label for source in cx.inputs])
    marked = graph.guards([f"\0{number}\0" for number in range(len(names))])
    subjects = [[*map(int, mark.split("\0")[1::2])] or [0] for mark, _ in marked]
    arrays = {number for number, source in enumerate(cx.inputs) if type(source.value) is np.ndarray}
    # A guard that compares an array's size with a number relies on the array's type.
    mixed = {number for numbers in subjects if not arrays.issuperset(numbers) for number in numbers}
    for (condition, reason), (spelled, _), numbers in zip(graph.guards(names), labels, subjects, strict=True):
        number = numbers[0]
        subject = cx.inputs[number].label
        yield Guard(
            condition,
            f"{reason} ({spelled})" if reason.startswith(("sizes", "arrays")) else f"{subject} {reason}",
            sites[names[number]],
            is_of_layout=arrays.issuperset(numbers) and not (number in mixed and condition.startswith("type(")),
        )


def _guard_culprits(guards: Guards, culprits: Sequence[ExternalValue]) -> None:
    """Guard the values that caused a graph break, since calls with other kinds of values may need no break."""
    for source in culprits:
        guards.typed(source)
        if type(source.value) is np.ndarray:
            guards.check(source, f".dtype == {guards.constant(source.value.dtype)}", "has the same dtype")
        elif type(source.value) is types.FunctionType:
            guards.same(source.attribute("__code__"))
        elif stands_for_itself(source.value):
            guard_callable(guards, source)


def _specializations(failure: _Failure, hints: Hints) -> Iterator[Hints]:
    """Hints to try, each of which specializes some values that the failing step may need as constants."""
    error, cx, fresh = failure.error, failure.cx, replace(hints, stop=None)
    if isinstance(error, Opaque | Fails | CannotResume) and not (cx.graph.fullgraph and type(error) in (Opaque, Text)):
        return
    singles = [[key] for key in reversed(cx.symbolic)] if 1 < len(cx.symbolic) <= _MAX_SINGLY_SPECIALIZED else []
    for keys in (*singles, *[cx.symbolic] * bool(cx.symbolic)):
        yield replace(fresh.copy(), frozen={*hints.frozen, *keys})
    if cx.finished_loops and not any(region.is_loop for region in cx.regions):
        hint = Unrolled(failure.error.reason, cx.graph.site, False, ())
        yield replace(fresh.copy(), unrolled={**hints.unrolled, **dict.fromkeys(cx.finished_loops, hint)})


def _add_fallback_hint(failure: _Failure, hints: Hints, request: Request) -> bool:
    """Update `hints` to give up as little as gets past the failure: one path, one loop, or a graph break.

    Returns False if the whole segment must run in Python.
    """
    error, cx = failure.error, failure.cx
    earlier_stop, hints.stop = hints.stop, None
    arms = [region.spot for region in cx.regions if not region.is_loop]
    loops = [region.spot for region in cx.regions if region.is_loop]
    if isinstance(error, WriteFirst):
        arms, loops = [], []
    if (
        isinstance(error, calls.TooDeep) or cx.instruction_count >= interpreter.instruction_limit(cx)
    ) and recursion.plan(cx, hints):
        return True
    if library_calls.stop_at_library(cx, hints, error):
        return True
    doomed = next((spot for spot in arms if spot[1] in spot[0].always_raising), None)
    if doomed or (isinstance(error, Fails) and cx.regions and not cx.regions[-1].is_loop and not cx.is_protected):
        hints.abandoned.add(doomed or arms[-1])
        return True
    if loops and planned_exits.plan(cx, hints, error):
        return True
    if (cx.regions or cx.graph.fullgraph or isinstance(error, CannotResume)) and policy.give_up_operands(cx, hints):
        return True
    if (
        cx.hints.recursive
        and not any(region.is_loop and region.frame.recursion for region in cx.regions)
        and recursion.give_up(cx, hints)
    ):
        return True
    if loops:
        spot = loops[-1]
        hints.unrolled = {other: hint for other, hint in hints.unrolled.items() if spot not in hint.inside}
        hints.unrolled[spot] = Unrolled(error.reason, cx.graph.site, isinstance(error, Opaque), tuple(loops[:-1]))
        return True
    step = error.step if isinstance(error, Rewind) else cx.step
    if isinstance(error, calls.TooDeep) or not step or (earlier_stop and earlier_stop.step <= step):
        return False
    if not program_of(request.function.__code__).can_break:
        return False
    hints.stop = Break(step, error.reason, cx.graph.site, culprits=tuple(cx.forced_in_step[:_MAX_CULPRITS]))
    if isinstance(error, Rewind) and (step < cx.step or not cx.frames or error.whole_loop):
        reason = f"{earlier_stop.reason}, and {error.reason}" if earlier_stop else error.reason
        site, extent = earlier_stop.site if earlier_stop else cx.graph.site, "loop" if error.whole_loop else "step"
        hints.stop = Break(step, reason, site, extent)  # type: ignore[arg-type]
    elif isinstance(error, Text) and len(cx.frames) == 1 and not cx.regions:
        hints.stop = replace(hints.stop, extent="statement")
    elif _can_compile_callee(cx, request):
        hints.stop = replace(hints.stop, extent="callee", counted=False)
    elif isinstance(error, iterators.ForeignIterator) and request.place and len(cx.frames) == 1:
        hints.stop = replace(hints.stop, counted=not cx.frames[0].program.has(cx.frames[0].current, "for_iter"))
    return True


def _can_compile_callee(cx: Context, request: Request) -> bool:
    """Whether the failure is inside a function that the root frame calls, and that is worth compiling separately."""
    if len(cx.frames) < 2 or any(region.frame is cx.frames[0] for region in cx.regions):
        return False
    callee, code = cx.frames[0].callee, cx.frames[1].program.code
    if type(callee) is not Function or callee.code is not code or code.co_flags & inspect.CO_GENERATOR:
        return False
    is_compiled = callee.source is not None and plain_function_of(callee.source.value) is not None
    is_recursive = sum(frame.program.code is code for frame in cx.frames) > 1
    package = request.function.__globals__.get("__package__")
    is_own = not is_library(code) or (
        package and callee.globals.source and callee.globals.source.value.get("__package__") == package
    )
    # `warnings.warn` counts frames by `stacklevel`, and would find our generated frame in place of the caller's.
    return bool(is_own) and not is_compiled and not is_recursive and "warn" not in code.co_names


def _left_to_python(failure: _Failure, raises: bool) -> Segment:
    cx = failure.cx
    guards = cx.guards if raises else Guards(cx.guards.site)
    if raises:
        # The graph was never finished, so it has no guards of its own.
        for source in cx.inputs:
            if type(array := source.value) in (np.ndarray, np.memmap, DeviceArray):
                layout = guards.constant((array.dtype, array.shape, array.strides, array.flags.writeable))
                guards.require(f"{guards.constant(_layout)}({guards.typed(source)}) == {layout}", "is the same")
            elif is_atom(array) and is_a(array, (int, float, complex, np.generic)):
                guard_number(guards, source)
    stop = Break(0, failure.error.reason, cx.graph.site, "rest")
    return Segment(guards.lines, guards.constants, stop, raises=raises)


def _layout(array: np.ndarray) -> tuple[object, ...]:
    return array.dtype, array.shape, array.strides, array.flags.writeable
