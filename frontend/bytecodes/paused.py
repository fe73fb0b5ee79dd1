"""What a `BytecodeRange` or a compiled segment returns instead of a result when it stops before the function ends."""

from typing import Any


class Paused:
    """`state` is the frame's own variables followed by its stack.

    `place` is the next instruction if Python paused, or the `Stop` to run next if a compiled segment did.
    """

    __slots__ = ("place", "state")

    def __init__(self, place: Any, state: list[Any]) -> None:
        self.place, self.state = place, state
