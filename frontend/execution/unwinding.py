"""Re-raises an error that aborted a graph inside the program's own frames, so that their handlers run."""

from collections.abc import Iterable, Sequence
from types import FunctionType
from typing import Any

from ..bytecodes.program import program_of


def unwind(frames: Iterable[tuple[FunctionType, int, Sequence[Any]]], errors: list[BaseException]) -> Any:
    """Raise the error in each of `frames`, innermost first, and resume normally once one has handled it.

    Each frame is a function, a place and a state. The error comes in a list, so that the caller holds no reference to
    it.
    """
    from ..bytecodes.native import BytecodeRange
    from ..tracing import UNBOUND

    def throw(place: int) -> None:
        # A loop may reach this place again after the error has been handled.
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
