"""Runs the frames of a call that has left compiled code, by a graph break or a side exit, to their end."""

from ...runtime.signals import raised_by_signal_handler
from ..bytecodes.paused import Paused
from ..bytecodes.program import program_of


def drive(frames: list[Paused], errors: list[BaseException]) -> object:
    """Run `frames`, innermost last, and return the outermost one's result.

    An error in `errors` is raised in the innermost frame. Both lists change in place, in steps that call nothing, so
    they are valid whenever a signal handler raises. If one does before the `try` here, call this again.
    """
    result = None
    while frames:
        try:
            while frames:
                if frames[-1].state is not None:
                    result = frames[-1].stop.routine.advance(frames, errors)
                elif errors or len(frames) == 1:
                    del frames[-1]
                else:
                    frames[-2:], result = [_after_call(frames[-2], result)], None
        except BaseException as error:
            errors[:] = [error]
            if frames and frames[-1].state is not None and not raised_by_signal_handler(error):
                frames[-1].state = None
    if errors:
        raise errors.pop()
    return result


def _after_call(caller: Paused, result: object) -> Paused:
    program, place = program_of(caller.function.__code__), caller.place + 1
    # An assignment or a constructor has no place for the result of its method.
    size = program.own_slots + program.depths[place]
    return Paused(caller.function, place, [*caller.state, result][:size], caller.stop)
