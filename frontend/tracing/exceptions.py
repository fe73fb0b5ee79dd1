"""The ways in which tracing, or a traced call, hands control back to Python."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ...runtime.errors import SideExit as SideExit
from ...runtime.errors import Site as Site
from ...runtime.errors import raise_at as raise_at

if TYPE_CHECKING:
    from ...runtime.program import Failure

NEEDS_PYTHON = "these values or sizes are a special case that is not compiled"
WIDE_INT = "an int needs more than 64 bits"
INDIRECT_ERROR = "this raises inside a `try` or a `with`, or after a write to an object"
SURPRISE = "this result has an unforeseen type, shape or layout"
CANNOT_RESUME = "Python may have to take over here after a write or a draw, and could not"
# Passed as a check's details, to find where they appear in its message. No message has this number by chance.
_DETAIL_SENTINEL = 7_305_918_264_013_570


class Unsupported(Exception):
    """This operation cannot be captured."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class CannotResume(Unsupported):
    """A side exit is needed where Python could not go on."""


class Surprise(Exception):
    """A callback's result does not have the type, shape or layout that capture predicted."""


@dataclass(frozen=True)
class Check:
    """What a failed `sw.check` raises: `error(*details)`, or `SideExit` with `reason` if there is no `error`."""

    site: Site
    error: Callable[..., BaseException] | None
    detail_count: int
    reason: str = NEEDS_PYTHON

    def failure(self) -> "Failure":
        """Its error as data, which can be saved."""
        from ...runtime.plan import Constant
        from ...runtime.program import Failure, Message

        if self.error is None:
            return Failure(self.site, (), ())
        details = [_DETAIL_SENTINEL + number for number in range(self.detail_count)]
        error, pattern = self.error(*details), f"({'|'.join(map(str, details))})"

        def argument(value: Any) -> Message | Constant:
            if not details or not isinstance(value, str):
                return Constant(value)
            parts = re.split(pattern, value)
            return Message(tuple(int(part) - _DETAIL_SENTINEL if k % 2 else part for k, part in enumerate(parts)))

        bases = [cls for cls in type(error).__mro__ if issubclass(cls, BaseException)]
        classes = tuple(f"{cls.__module__}:{cls.__qualname__}" for cls in bases)
        return Failure(self.site, classes, tuple(map(argument, error.args)))

    def __reduce__(self) -> tuple[Any, ...]:
        error = self.error and functools.partial(_error_of, self.failure())
        return Check, (self.site, error, self.detail_count, self.reason)


def _error_of(failure: "Failure", *details: int) -> BaseException:
    return failure.error(details)


@dataclass(frozen=True)
class Callback:
    """One place where the graph calls Python: `run(calls, address of the slots)`.

    An error from it ends the call. If it is one of `exits_for`, Python starts again from the graph's entry.
    """

    purpose: str
    site: Site
    run: Callable[[Any, int], None]
    exits_for: type[Exception] | tuple[()] = ()
    is_draw: bool = False
