"""What a stretch of a function gives in place of its result when it stops early."""

from typing import Any


class Paused:
    """`state` is the frame's own variables followed by its stack. `place` says how to go on."""

    __slots__ = ("place", "state")

    def __init__(self, place: Any, state: list[Any]) -> None:
        self.place, self.state = place, state
