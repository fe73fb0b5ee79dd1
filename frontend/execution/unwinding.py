"""Raises an error that has ended a graph in the program's own frames, so that their handlers run."""

from collections.abc import Iterable, Sequence
from types import FunctionType
from typing import Any

from ..bytecodes.program import program_of


def unwind(frames: Iterable[tuple[FunctionType, int, Sequence[Any]]], errors: list[BaseException]) -> Any:
    """`frames` go outward, each with its place and state. The error comes in a list, so that nothing else holds it."""
    from ..bytecodes.native import BytecodeRange
    from ..tracing import UNBOUND

    def throw(place: int) -> None:
        # A loop may come by this place again.
        if errors:
            raise errors.pop()

    result = None
    for function, place, state in frames:
        program = program_of(function.__code__)
        try:
            if errors:
                # The handler drops the top of the stack.
                top = [None] * (program.own_slots + program.depths[place] - len(state))
                result = BytecodeRange(program, place, (), UNBOUND, first=throw)(function, [*state, *top])
            else:
                result = BytecodeRange(program, place + 1, (), UNBOUND)(function, [*state, result])
        except BaseException as error:
            errors.append(error)
    if errors:
        raise errors.pop()
    return result
