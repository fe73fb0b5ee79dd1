"""The source of the functions that a report refers to. The rest of each file may be private, and is left out."""

import ast
import itertools
import linecache
from collections.abc import Iterable, Iterator
from typing import Any

from .origins import Place


def excerpts(places: Iterable[Place]) -> Iterator[dict[str, Any]]:
    for filename, group in itertools.groupby(sorted(places), key=lambda place: place[0]):
        lines, end = linecache.getlines(filename), 0
        spans = _spans("".join(lines))
        chosen = {min((s for s in spans if line in s), key=len, default=range(line, line + 1)) for _, line in group}
        for span in sorted(chosen, key=lambda span: (span.start, -span.stop)):
            if shown := range(max(span.start, end), span.stop):
                text = [lines[n - 1].rstrip() if 0 < n <= len(lines) else "# no source is available" for n in shown]
                yield {"file": filename, "first": shown.start, "lines": text}
                end = span.stop


def _spans(source: str) -> list[range]:
    """The lines of each function, with its decorators."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # A notebook's cell, or a file that has been edited since.
        return []
    return [
        range(min(part.lineno for part in (node, *getattr(node, "decorator_list", ()))), (node.end_lineno or 0) + 1)
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda)
    ]
