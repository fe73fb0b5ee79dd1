"""Side exits for interrupts.

The exception that a signal handler raises is deferred, and sets a flag. A loop that finds the flag set takes a side
exit, and Python raises the exception in the program's own frames.
"""

from collections.abc import Callable

from ....dialects.types import INT64
from ..array import Array
from ..exceptions import Check
from ..recorder import current
from .callbacks import Opaque, Source, at_start


def _flag() -> Array:
    """The host may set it until the call ends. Being small and allocated first, it has a stack slot of its own."""

    def fill(source: Source, flag: str) -> str:
        return f"calls.defer_with({flag})"

    return at_start("flag", 1, INT64, fill)


def _exit_if_set(flag: Array, reason: str, hand_over: Callable[[], None], begins_iteration: bool) -> None:
    recorder = current()
    recorder.exit_unless(flag.element_value([0]).eq(0).parts[0], Check(recorder.site, None, 0, reason), hand_over)
    if begins_iteration:
        recorder.scope.interrupt_exits.append(recorder.scope.block.operations[-1].operation)


def look_for_signals() -> None:
    """Record an empty callback. Entering Python is enough to run its pending signal handlers."""
    _flag()
    Source().call("signals")


def exit_if_interrupted(hand_over: Callable[[], None], begins_iteration: bool) -> None:
    _exit_if_set(_flag(), "the call was interrupted", hand_over, begins_iteration)


def exit_if_changed(is_unchanged: Opaque, hand_over: Callable[[], None]) -> None:
    """Exit once a poll has found `is_unchanged()`, an input of the graph, to be false, or for an interrupt."""

    def fill(source: Source, flag: str) -> str:
        return f"calls.watch({source.argument(is_unchanged)}, {flag})"

    _flag()
    flag = at_start("changed", 1, INT64, fill)
    _exit_if_set(flag, "an object that a loop reads was changed meanwhile", hand_over, begins_iteration=True)
