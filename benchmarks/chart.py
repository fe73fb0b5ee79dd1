"""Draws a race: a row for each benchmark, with a mark at each contender's speed-up."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

_STYLES = {
    "stepwell": {"marker": "o", "color": "#0072b2", "s": 60, "zorder": 3},
    "numba": {"marker": "s", "color": "#e69f00", "s": 28},
    "numba-parallel": {"marker": "D", "color": "#d55e00", "s": 22},
    "jax": {"marker": "^", "color": "#009e73", "s": 34},
    "inductor": {"marker": "v", "color": "#cc79a7", "s": 34},
}


def draw(speed_ups: dict[str, dict[str, float]], machine: str, path: Path) -> None:
    names = sorted(speed_ups, key=lambda name: speed_ups[name].get("stepwell", 0))
    figure = Figure(figsize=(8, 1.3 + 0.24 * len(names)), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel="times NumPy's speed (no mark: refused, wrong or too slow)")
    axes.axvline(1, color="0.4", linewidth=1)
    for who, style in _STYLES.items():
        if points := [(speed_ups[name][who], row) for row, name in enumerate(names) if who in speed_ups[name]]:
            axes.scatter(*zip(*points, strict=True), label=who, **style)
    axes.set_yticks(range(len(names)), names)
    axes.set_title(machine, fontsize=8, color="0.3")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(color="0.92")
    axes.set_axisbelow(True)
    axes.spines[:].set_visible(False)
    axes.legend(loc="lower right")
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path)
