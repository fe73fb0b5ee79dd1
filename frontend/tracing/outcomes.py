"""The ways in which tracing, or a traced call, hands control back to Python."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, NoReturn


class Site(NamedTuple):
    """A line of the user's program."""

    filename: str
    line: int
    function_name: str


class Unsupported(Exception):
    """This operation cannot be captured."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class Rerun(Exception):
    """The graph met a case that only Python gets right, and has undone its writes."""


@dataclass(frozen=True)
class Check:
    """What it means when one `sw.check` fails: `error(*details)` is raised, or without one, `Rerun`."""

    site: Site
    error: Callable[..., BaseException] | None
    detail_count: int


def raise_at(site: Site, error: BaseException) -> NoReturn:
    """Raise `error` from a frame that shows the user's line."""
    code = compile("raise error", site.filename, "exec").replace(co_name=site.function_name, co_firstlineno=site.line)
    exec(code, {"error": error})
    raise AssertionError("unreachable")
