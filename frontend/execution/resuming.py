"""Goes on in the program's own frames after a graph has taken a side exit."""

import functools
from collections.abc import Iterable, Sequence
from types import FunctionType
from typing import TYPE_CHECKING

from ..bytecodes.program import Program, program_of

if TYPE_CHECKING:
    from ..bytecodes.native import BytecodeRange


def resume(frames: Iterable[tuple[FunctionType, int, Sequence[object]]], errors: list[BaseException]) -> object:
    """Run each of `frames` to its end, innermost first. Each is a function, a place and a state.

    The innermost starts at its place, and each other one gets the result of the call at its place. An error in `errors`
    is raised at the place instead. It comes in a list, so that the caller holds no reference to it.
    """
    from ..bytecodes.native import BytecodeRange
    from ..tracing import UNBOUND

    def throw(place: int) -> None:
        # A loop may reach this place again after the error has been handled.
        if errors:
            raise errors.pop()

    results: list[object] = []
    for function, place, state in frames:
        program = program_of(function.__code__)
        try:
            if errors:
                # The handler drops the top of the stack.
                top = [None] * (program.own_slots + program.depths[place] - len(state))
                results = [BytecodeRange(program, place, (), UNBOUND, first=throw)(function, [*state, *top])]
            else:
                start = place + len(results)
                # An assignment or a constructor has no place for the result of its method.
                room = program.own_slots + program.depths[start] - len(state)
                results = [_rest(program, start)(function, [*state, *results[:room]])]
        except BaseException as error:
            errors.append(error)
    if errors:
        raise errors.pop()
    return results[0]


@functools.lru_cache(maxsize=256)
def _rest(program: Program, place: int) -> "BytecodeRange":
    from ..bytecodes.native import BytecodeRange
    from ..tracing import UNBOUND

    return BytecodeRange(program, place, (), UNBOUND)
