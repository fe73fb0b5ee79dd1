"""Statistics of what has been compiled for a function, and the formatting of breaks and failures."""

import linecache
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...runtime.errors import CompileError, summary

if TYPE_CHECKING:
    from ..tracing import CapturedGraph, Site


@dataclass
class Stats:
    """Counts of compilations, not of calls, except that `launches` counts GPU kernels run.

    `cache_hits` counts graphs loaded from disk.
    """

    graphs: int = 0
    breaks: int = 0
    fallbacks: int = 0
    cache_hits: int = 0
    launches: int = 0


def describe_failure(name: str, error: Exception, graph: "CapturedGraph | None") -> str:
    """The message for a failed compile. An internal error also saves a reproducer, unless a failed pass has."""
    if isinstance(error, ImportError) and (error.name or "").partition(".")[0] == "mlir":
        return f"cannot compile {name}: MLIR is not installed, and its wheels are for Linux on x86-64 and aarch64"
    from ...passes import reproducer
    from ...passes.target import TargetError

    if isinstance(error, TargetError):
        return f"cannot compile {name}: {error}"
    if isinstance(error, CompileError):
        return f"internal error while compiling {name}: {error}"
    saved = reproducer.saved(error, graph.recorded_text if graph else None)
    return f"internal error while compiling {name}: {summary(error)}\n{saved}"


def describe(reason: str, site: "Site") -> str:
    source = linecache.getline(site.filename, site.line).strip()
    return f"{reason}\n  at {site.filename}:{site.line}, in {site.function_name}" + (
        f"\n    {source}" if source else ""
    )
