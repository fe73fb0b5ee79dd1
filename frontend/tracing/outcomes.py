"""The ways in which tracing, or a traced call, hands control back to Python."""

from collections.abc import Callable
from dataclasses import dataclass

from ...runtime.errors import Site as Site
from ...runtime.errors import raise_at as raise_at


class Unsupported(Exception):
    """This operation cannot be captured."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class Rerun(Exception):
    """The graph met a case that only Python gets right, and has undone its writes. Its argument is the site."""


class Landed(BaseException):
    """An interrupt has ended the graph at a landing. Its arguments are that one's number and values, and the error."""


@dataclass(frozen=True)
class Check:
    """What it means when one `sw.check` fails: `error(*details)` is raised, or without one, `Rerun`."""

    site: Site
    error: Callable[..., BaseException] | None
    detail_count: int
