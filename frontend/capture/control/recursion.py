"""Compiles a function that calls itself to a depth that the data decides, as a loop with a stack of its own.

Each iteration runs one activation from its start, or from just after one of its recursive calls, until it returns or
makes such a call. A call first pushes what the activation will need afterwards.
"""

import functools
import itertools
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ...bytecodes.program import Program, program_of
from ...bytecodes.versions import Instruction
from ...tracing import UNUSED
from .. import calls, interpreter
from ..callees.registry import handles
from ..exceptions import Opaque, Retry, refuse
from ..frame import Frame
from ..hints import Hints
from ..stored import lists, rows
from ..stored.forms import Codec
from ..values import Function, Symbolic
from . import saved_values

if TYPE_CHECKING:
    from ..context import Context

_MAX_SITES = 8


@dataclass(frozen=True)
class Shape:
    """What is known of a recursive function: the places of its calls of itself, and the parameters that they change."""

    calls: frozenset[int] = frozenset()
    varying: frozenset[int] = frozenset()


@dataclass(eq=False)
class Recursion:
    """One outermost call. `sites` has the place and the saved values' layout for each way to go on after a call."""

    function: Function
    shape: Shape
    parameters: Sequence[Symbolic]
    saver: "saved_values.Saver"
    stack: Symbolic
    sites: list[tuple[int, "saved_values.Layout"]] = field(default_factory=list)


def plan(cx: "Context", hints: Hints) -> bool:
    """After capture has gone too deep or too far, note in `hints` a function that calls itself, if one is new."""
    codes = [frame.program.code for frame in cx.frames if not frame.is_library]
    repeated = [a for a, b in itertools.pairwise(codes) if a is b and a not in hints.recursive]
    if not (repeated and cx.graph.can_hand_over):
        return False
    hints.recursive[repeated[-1]] = Shape()
    return True


def give_up(cx: "Context", hints: Hints) -> bool:
    """Blame the recursion for a failure inside it, if there is one."""
    codes = [frame.variables[0].function.code for frame in cx.frames if frame.program.code is _run.__code__]  # type: ignore[union-attr]
    hints.recursive.update(dict.fromkeys(codes))
    return bool(codes)


def _widen(cx: "Context", function: Function, shape: Shape) -> None:
    if cx.hints.recursive[function.code] != shape:
        cx.hints.recursive[function.code] = shape
        raise Retry


def call(cx: "Context", function: Function, parameters: Sequence[Symbolic]) -> Symbolic:
    """Call a function that the hints list as recursive."""
    code, caller = function.code, cx.frames[-1]
    shape = cx.hints.recursive[code]
    is_nested = any(frame.recursion is not None and frame.program.code is code for frame in cx.frames)
    is_direct = caller.program.code is code and caller.callee is function
    if shape is None or code.co_cellvars or program_of(code).protected or (is_nested and not is_direct):
        refuse(f"the recursion of {code.co_name}")
    if is_nested:
        _widen(cx, function, replace(shape, calls=shape.calls | {caller.current}))
        refuse(f"the recursion of {code.co_name}")
    limit = sys.getrecursionlimit()
    cx.guards.require(f"{cx.guards.constant(sys.getrecursionlimit)}() == {limit}", f"the recursion limit is {limit}")
    parameters = [cx.force(each) for each in parameters]
    first = tuple(saved_values.bounded(cx, parameters[slot]) for slot in sorted(shape.varying))
    recursion = Recursion(function, shape, parameters, saved_values.Saver(cx), cx.call(lists.CallStack))
    return cx.call(_run, cast(Symbolic, recursion), recursion.stack, first, UNUSED, limit)


def _run(recursion: Any, stack: Any, arguments: tuple[Any, ...], result: Any, limit: int) -> Any:
    site = depth = rows.ZERO
    while True:
        is_call, arguments, result = _dispatch(recursion, site, 0, arguments, result)
        if is_call:
            site, depth = rows.ZERO, depth + 1
            if depth >= limit:
                raise RecursionError("maximum recursion depth exceeded")
        elif depth == 0:
            return result
        else:
            site, depth = stack.top(), depth - 1


def _dispatch(recursion: Any, site: Any, number: int, arguments: tuple[Any, ...], result: Any) -> Any:
    if site == number:
        return _activate(recursion, number, arguments, result)
    # Tracing the earlier sites has found the later ones.
    return _dispatch(recursion, site, _following(recursion, number), arguments, result)


def _following(recursion: Any, number: int) -> int:
    raise NotImplementedError


def _activate(recursion: Any, number: int, arguments: tuple[Any, ...], result: Any) -> Any:
    raise NotImplementedError


@handles(_following)
def _record_following(cx: "Context", recursion: Recursion, number: int) -> int:
    if number >= len(recursion.sites):
        interpreter.unreachable(cx)
    return number + 1


def _codec(cx: "Context", recursion: Recursion, number: int) -> Codec:
    codec = cx.hints.stored.setdefault(f"{id(recursion.function.code)} after call {number}", Codec())
    return codec or refuse(f"the recursion of {recursion.function.code.co_name}")


@handles(_activate)
def _record_activation(
    cx: "Context", recursion: Recursion, number: int, arguments: Sequence[Symbolic], result: Symbolic
) -> Symbolic:
    """Whether it ends in a call, that call's varying arguments, and otherwise the result."""
    given = dict(zip(sorted(recursion.shape.varying), arguments, strict=True))
    frame = calls.new_frame(cx, recursion.function, [given.get(k, each) for k, each in enumerate(recursion.parameters)])
    frame.program, frame.recursion = _rewritten(frame.program, recursion.shape.calls), recursion
    if number:
        place, layout = recursion.sites[number - 1]
        saved = _privately(cx, lists.CallStack.pop, recursion.stack, _codec(cx, recursion, number))
        values, own = recursion.saver.restored(layout, cast("Sequence[Symbolic]", saved)), frame.program.own_slots
        frame.variables[:own], frame.stack = values[:own], [*values[own:], result]
        frame.place = frame.current = place + 1
    interpreter.run_frame(cx, frame)
    return frame.result


def _privately(cx: "Context", method: Any, *args: Symbolic) -> Symbolic:
    """The program cannot see the stack, so a write to it leaves the resume point valid."""
    point = cx.graph.resume_point
    result = cx.call(method, *args)
    cx.graph.resume_point = point
    return result


def descend(cx: "Context", frame: Frame, callee: Symbolic, args: Sequence[Symbolic], kwargs: Any) -> Symbolic:
    """Stands for a recursive call, whose operands have left the stack. Gives what the activation ends with."""
    recursion: Recursion = frame.recursion
    function, shape = recursion.function, recursion.shape
    if type(callee) is not Function or callee.code is not function.code or not _same_closure(cx, callee, function):
        refuse(f"the recursion of {function.code.co_name}")
    parameters = [cx.force(each) for each in calls.bind(cx, callee, args, kwargs)]
    changed = {slot for slot, each in enumerate(parameters) if each is not recursion.parameters[slot]}
    _widen(cx, function, replace(shape, varying=shape.varying | changed))
    live = frame.live([frame.current + 1])
    own = [value if slot in live else UNUSED for slot, value in enumerate(frame.variables[: frame.program.own_slots])]
    layout, numbers = recursion.saver.flattened([*own, *frame.stack])
    if (site := (frame.current, layout)) not in recursion.sites:
        if len(recursion.sites) >= _MAX_SITES:
            raise Opaque(f"{function.code.co_name} calls itself in too many ways")
        recursion.sites.append(site)
    number = recursion.sites.index(site) + 1
    arguments = tuple(saved_values.bounded(cx, parameters[slot]) for slot in sorted(shape.varying))
    _privately(cx, lists.CallStack.push, recursion.stack, _codec(cx, recursion, number), numbers, np.int64(number))
    return True, arguments, UNUSED


def _same_closure(cx: "Context", a: Function, b: Function) -> bool:
    return a.globals is b.globals and all(
        cx.force(x) is cx.force(y) for x, y in zip(a.cells(cx), b.cells(cx), strict=True)
    )


@functools.lru_cache(maxsize=256)
def _rewritten(program: Program, places: frozenset[int]) -> Program:
    """`program`, in which a `return` and each call at `places` end the activation with what `_run` expects."""
    outcome, end = program.result_slot + 1, len(program.source)

    def operations(place: int, step: Instruction) -> Iterator[tuple[str, Any]]:
        for name, argument in step.operations:
            if name == "call" and place in places:
                yield from (("descend", argument), ("store", outcome), ("leave_activation", None))
            else:
                yield from [*[("end_activation", None)] * (name == "return"), (name, argument)]

    def rewrite(place: int, step: Instruction) -> Instruction:
        step = replace(step, operations=(*operations(place, step),))
        return replace(step, target=end, effects=(step.effects[0], -program.depths[place])) if place in places else step

    leave = replace(program.source[0], operations=(("load", outcome), ("return", None)), effects=(0, 0))
    return Program(program.code, [*(rewrite(*each) for each in enumerate(program.source)), leave])
