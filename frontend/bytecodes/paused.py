"""A frame of the program that is not running."""

from collections.abc import Callable
from types import FunctionType
from typing import Any


class Paused:
    """`function` is about to run the instruction at `place`. `state` is its own variables followed by its stack.

    Whoever runs the frame sets `state` to None before the first effect. So while there is a state, an error from a
    signal handler can be raised at `place`. `stop` says how far Python is to run from here.
    """

    __slots__ = ("function", "place", "state", "stop")

    def __init__(self, function: FunctionType, place: int, state: list[Any], stop: Any) -> None:
        self.function, self.place, self.stop = function, place, stop
        self.state: Any = state

    def decode(self) -> None:
        """Call after a `BytecodeRange` has paused. It leaves a tuple in `state`, since it must call nothing."""
        if type(self.state) is tuple:
            decode: Callable[..., tuple[int, list[Any]]] = self.state[0]
            self.place, self.state = decode(*self.state[1:])
