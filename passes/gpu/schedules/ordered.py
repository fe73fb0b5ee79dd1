"""Shared by scans and scatters, whose points are ordered: a sequential kernel, and matching of associative updates."""

from collections.abc import Sequence
from typing import NamedTuple

from ... import emit
from ...analysis.aliasing import Aliases
from ...analysis.polynomial import product
from ...emit import Val
from ...nests.dependence import may_touch
from ...nests.expr import Expr, nodes
from ...nests.nest import Nest
from ...nests.scalar_ops import extremum
from ..kernels import Kernels, size
from ..points import Indices, point, unravelled, write_point

_ASSOCIATIVE = {f"arith.{name}" for name in "addf addi muli andi ori xori maxsi maxui minsi minui".split()}  # noqa: SIM905


class Combination(NamedTuple):
    """`result` combines `old` and `new` by the op `name`, which may be reassociated."""

    name: str
    old: Expr
    new: Expr
    result: Expr

    def of(self, old: Val, new: Val) -> Val:
        emitter = point({})
        emitter.known.update({self.old: old, self.new: new})
        return emitter.scalar(self.result)


def combination_in(value: Expr, old: Expr) -> Combination | None:
    if value.name in _ASSOCIATIVE:
        name, new = value.name, value.args[value.args[0] is old]
        found = old in value.args
    elif value.name == "arith.select" and value.is_float and value.args[2].name == "arith.select":
        new = value.args[2].args[2]
        name = "arith.maximumf" if value is extremum("max", old, new) else "arith.minimumf"
        found = value in (extremum("max", old, new), extremum("min", old, new))
    else:
        return None
    return Combination(name, old, new, value) if found and old not in nodes([new]) else None


def loads_of_what_is_stored(nest: Nest, aliases: Aliases) -> list[Expr]:
    return [load for load in nest.loads if any(may_touch(load, place, aliases) for place in nest.places)]


def launch_in_order(kernels: Kernels, nest: Nest, loops: Sequence[int]) -> None:
    """A thread runs the `loops` in order, for one point of the others."""
    others = [k for k in range(nest.rank) if k not in loops]

    def run(remaining: Sequence[int], indices: Indices) -> None:
        if remaining:
            extent = size(nest.extents[remaining[0]])
            emit.for_loop(0, extent, 1, [], lambda index: run(remaining[1:], {**indices, remaining[0]: index}))
        else:
            write_point(nest.stores, indices)

    lines = product(nest.extents[k] for k in others)
    kernels.for_each("ordered", lines, lambda line: run(loops, unravelled(line, others, nest.extents)))
