"""The Python state of one call of a graph with callbacks: locks, a pending interrupt, and the exit that it took."""

import functools
import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from ....runtime.context import Deferring
from ....runtime.signals import raised_by_signal_handler
from ..exceptions import Callback

# In a graph that also has a loop without exits, an interrupt that none has taken after this many polls is raised.
_MAX_POLLS_BEFORE_RAISING = 5


def bit_generator_of(generator: Any) -> Any:
    return generator._bit_generator


class Calls(Deferring):
    """The callbacks of one call. In one that `is_patient`, an interrupt waits for an exit or for the end."""

    def __init__(self, callbacks: Sequence[Callback], is_patient: bool, *inputs: Any) -> None:
        # A cycle would keep the arguments alive.
        super().__init__([functools.partial(callback.run, weakref.proxy(self)) for callback in callbacks])
        self.inputs, self.results = inputs, []
        self.locks: list[Any] = []
        # The number of the side exit that was taken, and its live values. None stands for the graph's entry.
        self.exit: tuple[int | None, list[Any]] = None, []
        # The copies of the graph's own memory that those values view, by address.
        self.copies: dict[int, Any] = {}
        self.is_surprised = False
        # In a graph with exits for interrupts: the flag that they read, and the pending interrupt that it signals.
        self.flag: np.ndarray | None = None
        self.interrupts: list[BaseException] = []
        self._polls, self._is_patient = 0, is_patient
        self._watched: tuple[Callable[[], object], np.ndarray] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.unlock()
        if self.interrupts:
            raise self.interrupts.pop().with_traceback(None) from None

    def defer_with(self, flag: np.ndarray) -> None:
        """Set `flag` for an interrupt."""
        self.flag, flag[0] = flag, bool(self.interrupts)

    @property
    def _defers(self) -> bool:
        return self._is_patient or self.flag is not None

    def defer(self, error: BaseException) -> bool:
        if not self._defers or self.interrupts:
            return False
        self.interrupts.append(error)
        if self.flag is not None:
            self.flag[0] = 1
        if self._watched is not None:
            self._watched[1][0] = 1
        return True

    def watch(self, is_unchanged: Callable[[], object], flag: np.ndarray) -> None:
        """Set `flag` at the first poll at which `is_unchanged()` is false."""
        self._watched, flag[0] = (is_unchanged, flag), bool(self.interrupts)

    def poll(self) -> None:
        if self._watched is not None:
            is_unchanged, flag = self._watched
            try:
                flag[0] |= not is_unchanged()
            except (AttributeError, LookupError, TypeError, ValueError) as error:
                if raised_by_signal_handler(error):
                    raise
                flag[0] = 1
        self._polls += bool(self.interrupts) and not self._is_patient
        if self._polls >= _MAX_POLLS_BEFORE_RAISING:
            raise self.interrupts[0]

    def hold(self, generator: Any) -> None:
        """Lock a generator until the call ends. Locks are always taken in one order, to avoid deadlock."""
        if (lock := bit_generator_of(generator).lock) not in self.locks:
            wanted = sorted([*self.locks, lock], key=id)
            self.unlock()
            for each in wanted:
                each.acquire()
                self.locks.append(each)

    def unlock(self) -> None:
        while self.locks:
            self.locks.pop().release()

    def once(self, function: Callable[..., object], /, *args: object, **kwargs: object) -> object:
        """Call a function with an effect, unless an interrupt made this callback start again after it had."""
        if not self._defers:
            return function(*args, **kwargs)
        if not self.results:
            # The call and the storing are one step, in C.
            self.results.extend(map(operator.call, [functools.partial(function, *args, **kwargs)]))
        return self.results[0]

    def before_draw(self, generator: Any) -> None:
        """A call that holds locks must take this one in order too."""
        if self.locks:
            self.hold(generator)
