"""What has been compiled for a function, in numbers and in words."""

import linecache
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...runtime.errors import CompileError, summary

if TYPE_CHECKING:
    from ..tracing import CapturedGraph, Site


@dataclass
class Stats:
    """What was compiled, not called. `cache_hits` are graphs loaded from disk, `launches` GPU kernels run."""

    graphs: int = 0
    breaks: int = 0
    fallbacks: int = 0
    cache_hits: int = 0
    launches: int = 0


def describe_failure(error: Exception, graph: "CapturedGraph | None") -> str:
    """Saves what a report of the error needs, unless that is done, as it is for a failed pass."""
    if isinstance(error, CompileError):
        return str(error)
    from ...passes import replay

    return f"{summary(error)}\n{replay.saved(error, graph.recorded_text if graph else None)}"


def describe(reason: str, site: "Site") -> str:
    source = linecache.getline(site.filename, site.line).strip()
    return f"{reason}\n  at {site.filename}:{site.line}, in {site.function_name}" + (
        f"\n    {source}" if source else ""
    )
