"""Where the time went: in each kernel, fallback and stretch of Python, and on each source line."""

import linecache
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from .origins import Place

_MAX_PRINTED_ROWS = 12
_MAX_SOURCE_COLUMNS = 70


class Cost(NamedTuple):
    """`kind` is "compiled", "fallback" or "break". `kernel` is (the graph's `id`, the kernel's number), or None."""

    kind: str
    name: str
    detail: str
    # The source lines, each with its number of operations.
    places: "Mapping[Place, int]"
    runs: int
    seconds: float
    kernel: tuple[int, int] | None = None


def ranked(costs: Iterable[Cost]) -> list[Cost]:
    """The longest first. The calls that one line makes from an unrolled loop, or from several graphs, are added up."""
    merged: dict[object, Cost] = {}
    for number, cost in enumerate(cost for cost in costs if cost.runs):
        key = number if cost.kind == "compiled" else (cost.name, cost.detail, *cost.places)
        runs, seconds = (merged[key].runs, merged[key].seconds) if key in merged else (0, 0)
        merged[key] = cost._replace(runs=cost.runs + runs, seconds=cost.seconds + seconds)
    return sorted(merged.values(), key=lambda cost: -cost.seconds)


def by_line(costs: Iterable[Cost]) -> "dict[Place, float]":
    """A kernel's time is shared among the lines that were fused into it, by their numbers of operations."""
    seconds: dict[Place, float] = defaultdict(float)
    for cost in costs:
        for place, count in cost.places.items():
            seconds[place] += cost.seconds * count / sum(cost.places.values())
    return seconds


def _duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{float(f'{seconds * scale:.3g}'):g} {unit}"


def _lines(places: "Iterable[Place]") -> str:
    files: dict[str, list[str]] = defaultdict(list)
    for filename, line in sorted(places):
        files[os.path.basename(filename)].append(str(line))
    return " ".join(f"{name}:{','.join(lines)}" for name, lines in files.items())


def as_text(costs: Sequence[Cost]) -> str:
    """The page's table, and its shares beside the source lines. `costs` are ranked."""
    total = sum(cost.seconds for cost in costs) or 1.0

    def rows() -> Iterator[str]:
        yield f"Time: {_duration(total)}, without compiling"
        for cost in costs[:_MAX_PRINTED_ROWS]:
            figures = f"{cost.seconds / total:6.1%} {_duration(cost.seconds):>9} {cost.runs:>9,}x"
            yield f"{figures}  {cost.name:9} {cost.detail}  {_lines(cost.places)}".rstrip()
        if rest := costs[_MAX_PRINTED_ROWS:]:
            yield f"{sum(cost.seconds for cost in rest) / total:6.1%} in the other parts"
        yield "\nBy line:"
        for place, seconds in sorted(by_line(costs).items(), key=lambda pair: -pair[1])[:_MAX_PRINTED_ROWS]:
            source = linecache.getline(*place).strip()[:_MAX_SOURCE_COLUMNS]
            yield f"{seconds / total:6.1%}  {_lines([place])}  {source}"

    return "\n".join(rows())
