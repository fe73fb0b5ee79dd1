"""One budget for all the loops that a graph unrolls, since compile time grows faster than the number of ops.

A loop that would exceed it is *rolled*: traced after all, with its items selected at run time (`uniform_items.py`). If
that fails and the loop is very large, Python steps through it, and its body is compiled once.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ...bytecodes.program import Loop
from ...tracing.unrolling import has_loop, is_outlined
from ..exceptions import Retry, Rewind
from ..frame import Frame, Trips
from ..hints import Spot
from . import uniform_items

if TYPE_CHECKING:
    from ..context import Context

# A graph of this many ops takes one or two seconds to compile, if most are on arrays.
_BUDGET = 1500
# A loop that unrolls to fewer ops costs less than another attempt would.
_MIN_ROLLED_OPS = 200
# Nothing fuses across the copies of an inner loop, and each is analysed for threads and lanes.
_MAX_COPIED_LOOP_OPS = 500
# Of one loop that cannot be rolled.
_MAX_UNROLLED_OPS = 4000
# How much cheaper an op is where `sw-outline-repeats` compiles all iterations as one.
_OUTLINING_GAIN = 8


def check(cx: "Context", frame: Frame, loop: Loop, trips: Trips) -> None:
    """Call before each later iteration of an unrolled loop that records ops. `trips` counts the finished ones."""
    graph = cx.graph
    total = uniform_items.total(cx, frame.stack[-1]) if frame.program.has(loop.header, "for_iter") else 0
    recorded = graph.built - trips.ops
    size = recorded * max(total, trips.iterations) // trips.iterations
    if size < _MIN_ROLLED_OPS or not graph.can_hand_over:
        return
    period = recorded // trips.iterations
    if trips.ops + size <= _BUDGET and not (size > _MAX_COPIED_LOOP_OPS and has_loop(graph.scope.block, period)):
        return
    if is_outlined(graph.scope.block, period):
        size //= _OUTLINING_GAIN
        if size <= _BUDGET:
            return
    # Inner loops gain most from constant indices, so the outermost is rolled first.
    own = frame.program, loop.header
    for spot in [*[own] * (size > _BUDGET), *_unrolled_around(cx, own), own]:
        roll(cx, spot)
    # Without a total, it may go on for any time, so the budget itself is the limit.
    if not graph.fullgraph and (size > _MAX_UNROLLED_OPS and trips.iterations < total if total else size > _BUDGET):
        hint = cx.hints.unrolled.get(own)
        why = hint.reason if hint else "the items of a loop are not arrays or numbers of one type"
        raise Rewind(
            f"{why}, and unrolling {f'its {total} iterations' if total else 'it'} would take too long to compile",
            trips.step,
        )


def roll(cx: "Context", spot: Spot) -> None:
    """Restart with the loop traced, unless that has been tried or cannot help."""
    hints, hint = cx.hints, cx.hints.unrolled.get(spot)
    if spot not in hints.rolled and not (hint and hint.is_opaque) and cx.graph.can_hand_over:
        hints.rolled[spot] = True
        hints.unrolled.pop(spot, None)
        raise Retry


def _unrolled_around(cx: "Context", inner: Spot) -> Iterator[Spot]:
    """The unrolled loops that are under way, from the outermost."""
    traced = {region.spot for region in cx.regions if region.is_loop}
    for frame in (frame for frame in cx.frames if not frame.is_stored):
        for loop in reversed(frame.program.enclosing_loops(frame.current)):
            if (spot := (frame.program, loop.header)) != inner and spot not in traced:
                yield spot
