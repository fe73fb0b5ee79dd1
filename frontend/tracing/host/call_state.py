"""The Python state of one call of a graph with callbacks: generator states, output, and a pending interrupt."""

import functools
import weakref
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from ....runtime.context import Deferring
from ..exceptions import Callback
from .repeated_output import OutputCounts

# If no deoptimization point has taken an interrupt after this many polls, it is outside every handler, and is raised.
_MAX_POLLS_BEFORE_RAISING = 2


def bit_generator_of(generator: Any) -> Any:
    return generator._bit_generator


class Calls(Deferring):
    """The callbacks of one call. `states` has the state that each generator had before its first draw."""

    def __init__(self, callbacks: Sequence[Callback], *inputs: Any) -> None:
        # A cycle would keep the arguments alive.
        super().__init__([functools.partial(callback.run, weakref.proxy(self)) for callback in callbacks])
        self.inputs = inputs
        self.states: dict[Any, Any] = {}
        self.locks: list[Any] = []
        self.echo: OutputCounts | None = None
        # In a graph with deoptimization points: the flag that they read, and the pending interrupt that it signals.
        self.flag: np.ndarray | None = None
        self.interrupts: list[BaseException] = []
        self._polls = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._release()
        if self.interrupts:
            raise self.interrupts.pop().with_traceback(None) from None

    def defer(self, error: BaseException) -> bool:
        if self.flag is None or self.interrupts:
            return False
        self.interrupts.append(error)
        self.flag[0] = 1
        return True

    def poll(self) -> None:
        self._polls += bool(self.interrupts)
        if self._polls >= _MAX_POLLS_BEFORE_RAISING:
            raise self.interrupts[0]

    def hold(self, generator: Any) -> None:
        """Lock a generator until the call ends. Locks are always taken in one order, to avoid deadlock."""
        if (lock := bit_generator_of(generator).lock) not in self.locks:
            wanted = sorted([*self.locks, lock], key=id)
            self._release()
            for each in wanted:
                each.acquire()
                self.locks.append(each)

    def _release(self) -> None:
        while self.locks:
            self.locks.pop().release()

    def save_state(self, generator: Any) -> None:
        if generator not in self.states:
            if self.locks:
                self.hold(generator)
            is_legacy = isinstance(generator, np.random.RandomState)
            self.states[generator] = generator.get_state(legacy=False) if is_legacy else generator.bit_generator.state

    def undo(self) -> None:
        # In reverse, since two generators may share a bit generator.
        for generator, state in reversed(self.states.items()):
            if isinstance(generator, np.random.RandomState):
                generator.set_state(state)
            else:
                generator.bit_generator.state = state
