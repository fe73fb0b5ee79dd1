"""The ways in which tracing, or a traced call, hands control back to Python."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...runtime.errors import Site as Site
from ...runtime.errors import raise_at as raise_at

NEEDS_PYTHON = "these values or sizes are a special case that is not compiled"
WIDE_INT = "an int needs more than 64 bits"
INDIRECT_ERROR = "this raises inside a `try` or a `with`, or after a write to an object"


class Unsupported(Exception):
    """This operation cannot be captured."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class Rerun(Exception):
    """The graph met a case that only Python gets right. It has undone its writes, and Python must run the call.

    The arguments are the site, the reason, and the `OutputCounts` of what the graph has printed, or None.
    """


class Deoptimized(BaseException):
    """An interrupt has ended the graph at a deoptimization point.

    The arguments are the point's number, its live values, and the interrupt's exception.
    """


@dataclass(frozen=True)
class Check:
    """What a failed `sw.check` raises: `error(*details)`, or `Rerun` with `reason` if there is no `error`."""

    site: Site
    error: Callable[..., BaseException] | None
    detail_count: int
    reason: str = NEEDS_PYTHON


@dataclass(frozen=True)
class Callback:
    """One place where the graph calls Python: `run(calls, address of the slots)`."""

    site: Site
    errors_are_direct: bool
    run: Callable[[Any, int], None]
    is_draw: bool = False

    def report(self, error: BaseException) -> None:
        """Raise the error that `run` raised. Returns instead if the call has to be rerun in Python."""
        # The traceback's frames hold views of memory that the graph has freed.
        error.__traceback__ = error.__context__ = error.__cause__ = None
        if not isinstance(error, Exception) or (self.errors_are_direct and type(error) is not Rerun):
            raise_at(self.site, error)
