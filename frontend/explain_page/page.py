"""Puts the report together: its data as JSON, which the page's script shows as text and never as markup."""

import html
import json
import string
from collections.abc import Sequence
from importlib import resources
from typing import Any

from ..tracing import CapturedGraph
from . import listings
from .costs import by_line, ranked
from .excerpts import excerpts
from .lowering import Lowering, StepResult
from .origins import Place
from .picture import picture
from .report import Report
from .timing import PROFILES

MAX_GRAPHS = 32


def page(title: str, reports: Sequence[Report]) -> str:
    template, style, script = (
        resources.files(__package__).joinpath(f"page.{suffix}").read_text("utf-8") for suffix in ("html", "css", "js")
    )
    # Without a "<", nothing in the data can end its element.
    data = json.dumps(contents(title, reports), separators=(",", ":")).replace("<", "\\u003c")
    shown_title = html.escape(title.encode(errors="replace").decode())
    return string.Template(template).substitute(title=shown_title, style=style, script=script, data=data)


def in_frame(document: str) -> str:
    """Wrap the page in a sandboxed frame for a notebook, so that it cannot restyle or script the notebook."""
    attributes = 'title="Stepwell report" sandbox="allow-scripts" style="width:100%;height:760px;border:0"'
    return f'<div><iframe {attributes} srcdoc="{html.escape(document)}"></iframe></div>'


class _Places(dict[Place, int]):
    """Numbers the source lines for the page. -1 means no line."""

    def key(self, place: Place | None) -> int:
        return -1 if place is None else self.setdefault(place, len(self))


def contents(title: str, reports: Sequence[Report]) -> dict[str, Any]:
    places, graphs, findings = _Places(), [], []
    for report in reports:
        places.key(report.definition)
        for number, pair in enumerate(zip(report.graphs, report.guards, strict=True), 1):
            graphs.append((report.name + f" · {number}" * (len(report.graphs) > 1), *pair))
        for kind, found in (("break", report.breaks), ("fallback", report.fallbacks)):
            for each in dict.fromkeys(found):
                key = places.key((each.site.filename, each.site.line))
                findings.append({"kind": kind, "place": key, "reason": each.reason, "hint": each.hint})
    shown = [{"name": name, "guards": guards, **_graph(graph, places)} for name, graph, guards in graphs[:MAX_GRAPHS]]
    costs = ranked(cost for report in reports for cost in report.costs)
    numbers = {id(graph): number for number, (_, graph, _) in enumerate(graphs[:MAX_GRAPHS])}
    parts = [
        {
            **cost._asdict(),
            "places": list(map(places.key, cost.places)),
            "kernel": cost.kernel and cost.kernel[0] in numbers and [numbers[cost.kernel[0]], cost.kernel[1]],
        }
        for cost in costs
    ]
    return {
        "costs": parts,
        "lineSeconds": {places.key(place): seconds for place, seconds in by_line(costs).items()},
        "title": title,
        "graphs": shown,
        "graphCount": len(graphs),
        "findings": findings,
        "warnings": [report.warning for report in reports if report.warning],
        "places": list(places),
        "excerpts": list(excerpts(places)),
    }


def _graph(graph: CapturedGraph, places: _Places) -> dict[str, Any]:
    lowering, profile = Lowering(graph), PROFILES.get(graph)
    keys = [places.key(place) for place in lowering.origins.places]
    drawn = picture(lowering.nodes, lowering.kernels)
    for node in drawn["nodes"]:
        node["place"] = keys[max(0, node["number"])]
    times = profile.of_kernels() if profile else [(None, None)] * len(lowering.kernels)
    kernels = [
        {
            "kind": kernel.kind,
            "seconds": seconds,
            "runs": runs,
            "places": sorted({keys[number] for number in kernel.numbers} - {-1}),
            "ops": [node.label for node in lowering.nodes if node.number in kernel.numbers],
        }
        for kernel, (seconds, runs) in zip(lowering.kernels, times, strict=True)
    ]
    return {
        "inputs": graph.inputs,
        "calls": profile and profile.launch.runs,
        "seconds": profile and profile.launch.whole_seconds,
        "picture": drawn,
        "kernels": kernels,
        "steps": [_step(*pair, keys) for pair in zip([None, *lowering.results], lowering.results, strict=False)],
    }


def _step(before: StepResult | None, result: StepResult, keys: Sequence[int]) -> dict[str, Any]:
    listing = result.listing
    step = {"name": result.name, "stage": result.stage, "summary": result.summary, "seconds": result.seconds}
    shown = {"lines": listing.lines, "length": listing.length, "places": [keys[number] for number in listing.numbers]}
    if before is None or result.stage == "asm":
        return {**step, **shown, "changes": None, "ops": []}
    old, new = before.listing.counts, listing.counts
    ops = [*(new - old).most_common(), *((name, -count) for name, count in (old - new).most_common())]
    return {**step, **shown, "changes": listings.changes(before.listing, listing), "ops": ops}
