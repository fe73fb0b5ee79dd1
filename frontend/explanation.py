"""`explain`: what is compiled of a call, what is not, and why."""

import os
import textwrap
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from .api import as_function
from .compiled import with_passes_of
from .controls import require_callable
from .execution.session import Session
from .explain_page.costs import Cost, as_text, ranked
from .explain_page.report import Finding, Report
from .options import Options


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


class Explanation(Report):
    """A `Report` that can be printed, or shown as an HTML page."""

    @staticmethod
    def of(name: str, session: Session) -> "Explanation":
        from .capture.frame import is_library
        from .explain_page.timing import costs_of

        compiled = [(each.graph, each.guards) for each in session.segments if each.graph and not each.graph.is_trivial]
        fallbacks = [fallback for graph, _ in compiled for fallback in graph.fallbacks]
        code = session.function.__code__
        costs = [cost for k, (graph, _) in enumerate(compiled, 1) for cost in costs_of(graph, f"graph {k}")]
        for (site, reason), watch in (session.stopwatches or {}).items():
            detail = reason or "while compiling waits"
            costs.append(Cost("break", "Python", detail, {(site.filename, site.line): 1}, watch.runs, watch.seconds))
        return Explanation(
            name,
            [graph for graph, _ in compiled],
            [list(dict.fromkeys(guard.reason for guard in guards if not guard.target)) for _, guards in compiled],
            [Finding(stop.reason, stop.site) for stop in session.breaks.values()],
            [Finding(reason, site) for site, reason in (*fallbacks, *session.side_exits)],
            session.warning,
            None if is_library(code) else (code.co_filename, code.co_firstlineno),
            ranked(costs),
        )

    def html(self) -> str:
        """One self-contained page, from the source lines down to the assembly."""
        from .explain_page.page import page

        return page(self.name, [self])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page."""
        Path(path).write_text(self.html(), encoding="utf-8")

    def _repr_html_(self) -> str:
        from .explain_page.page import in_frame

        return in_frame(self.html())

    def __repr__(self) -> str:
        counts: dict[str, list[Any]] = {"graph": self.graphs, "graph break": self.breaks, "fallback": self.fallbacks}
        return f"{self.name}: " + ", ".join(_counted(len(found), noun) for noun, found in counts.items())

    def summary(self) -> str:
        """The counts, and where the time went."""
        return "\n\n".join([repr(self), *([as_text(self.costs)] if self.costs else [])])

    def __str__(self) -> str:
        parts = [self.summary()]
        parts += [f"Break {number}: {finding}" for number, finding in enumerate(self.breaks, 1)]
        parts += [f"Fallback {number}: {finding}" for number, finding in enumerate(self.fallbacks, 1)]
        for number, (graph, guards) in enumerate(zip(self.graphs, self.guards, strict=True), 1):
            body = "\n".join([str(graph).rstrip(), "guards:", *(f"  {guard}" for guard in guards)])
            parts.append(f"Graph {number}, {_counted(graph.op_count, 'op')}:\n{textwrap.indent(body, '  ')}")
        return "\n\n".join(parts)


def with_timing(session: Session) -> Session:
    """Make the session time its Python, and each kernel and fallback unless it compiles with a user's backend."""
    from .explain_page.timing import timed

    session.backend, session.stopwatches = session.backend or timed, {}
    session.reset()
    return session


def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """Call `function` compiled afresh, and print where its time goes, and its graphs, breaks, fallbacks and guards.

    The result shows as a page in a notebook, and `.save(path)` writes that page.
    """
    plain = as_function(require_callable(function, "explain"))
    compiled_in = getattr(getattr(function, "lower", None), "__self__", None)
    options = replace(compiled_in.options, fullgraph=False) if type(compiled_in) is Session else Options()
    options = replace(options, passes=with_passes_of(function, options.passes))
    session = with_timing(Session(plain, None, options))
    # The report is to show every break.
    session.budget.is_limited = False
    session.root.function(*args, **kwargs)
    explanation = Explanation.of(getattr(function, "__name__", type(function).__name__), session)
    print(explanation)
    return explanation
