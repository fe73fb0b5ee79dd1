"""The ways in which tracing, or a traced call, hands control back to Python."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...runtime.errors import SideExit as SideExit
from ...runtime.errors import Site as Site
from ...runtime.errors import raise_at as raise_at

NEEDS_PYTHON = "these values or sizes are a special case that is not compiled"
WIDE_INT = "an int needs more than 64 bits"
INDIRECT_ERROR = "this raises inside a `try` or a `with`, or after a write to an object"
SURPRISE = "this result has an unforeseen type, shape or layout"
CANNOT_RESUME = "Python may have to take over here after a write or a draw, and could not"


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
