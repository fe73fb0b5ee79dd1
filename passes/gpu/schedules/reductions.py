"""Kernels for reductions.

A team of threads computes each result. It is adjacent threads if the reduced loop is the fastest in memory, and
otherwise one thread from each of several warps, so that loads coalesce either way. A team combines its values by
shuffles, and then through shared memory. A few long reductions are split into parts to use more blocks, and a second
kernel combines the parts.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ... import emit
from ...analysis.polynomial import Size, dot, product
from ...emit import Val
from ...nests import cost, memories
from ...nests import expr as ex
from ...nests.emitter import ScalarEmitter
from ...nests.nest import FLOAT_SUMS, FUSED_SUM, Nest, Store, dense_strides, identity
from ..kernels import (
    ENOUGH_BLOCKS,
    THREADS,
    WARP,
    Kernels,
    Thread,
    barrier,
    divided,
    load,
    power_of_two_above,
    shuffled,
    size,
    store,
)
from ..points import Run, Runs, point, run_width, unravelled

_STEPS_PER_THREAD = 4  # A team is sized to give each thread about this many runs.
_STEPS_PER_PART = 16  # A reduction is split only into parts that give each thread this many runs.


def combiner(each: Store) -> str:
    return "arith.addf" if each.combine in FLOAT_SUMS else each.combine or ""


def start_of(each: Store) -> Val:
    return ScalarEmitter().scalar(identity(combiner(each), each.value.type))


def accumulated(each: Store, run: Run, total: Val) -> Val:
    """`total`, combined with the store's value at each point of `run`."""
    for lane, emitter in enumerate(run.points):
        if each.combine == FUSED_SUM and each.value.name == "arith.mulf":
            grown = emit.op(FUSED_SUM, [*map(emitter.scalar, each.value.args), total])
        else:
            grown = emit.op(combiner(each), [total, emitter.scalar(each.value)])
        total = emit.select(run.inside[lane], grown, total) if lane else grown
    return total


def across_lanes(each: Store, value: Val, first: int, end: int) -> Val:
    """The combination over the lanes whose numbers differ in the bits from `first` up to `end`."""
    while first < end:
        value, first = emit.op(combiner(each), [value, shuffled(value, "xor", first)]), 2 * first
    return value


def launch_reduction(kernels: Kernels, nest: Nest, may_cut: bool = True) -> None:
    Reduction(kernels, nest, may_cut).launch()


class ThreadRole(NamedTuple):
    """A thread's role: a `member` of the team for one `part` of the `result` at `indices`, if that `exists`."""

    result: Val
    indices: dict[int, Val]
    exists: Val
    part: Val
    member: Val


class Reduction:
    """The kernel of one reduction nest."""

    def __init__(self, kernels: Kernels, nest: Nest, may_cut: bool) -> None:
        self.kernels, self.nest = kernels, nest
        self.reducing = [each for each in nest.stores if each.combine]
        reduced = sorted(nest.reduced)
        is_along_rows = reduced[-1] == nest.rank - 1
        self.runs = Runs(nest, reduced, run_width(nest, reduced[-1]) if is_along_rows else 1)
        self.results = product(nest.extents[k] for k in nest.parallel)
        results, steps = cost.typical(self.results), cost.points(nest, sum(1 << k for k in reduced))
        steps = self.runs.count if isinstance(self.runs.count, int) else steps
        # A team has `team` threads, whose numbers lie `spacing` apart.
        self.team = min(THREADS, power_of_two_above(max(min(steps, WARP), steps // _STEPS_PER_THREAD)))
        if not is_along_rows:
            self.team = min(
                power_of_two_above(steps // _STEPS_PER_THREAD), THREADS // min(WARP, power_of_two_above(results))
            )
        self.teams = min(THREADS // self.team, max(power_of_two_above(results), WARP // self.team))
        self.spacing = 1 if is_along_rows else self.teams
        self.blocks = ex.ceil_quotient(self.results, self.teams)
        self.parts: Size = 1
        if may_cut:
            wanted = ex.quotient(ENOUGH_BLOCKS, ex.greatest(self.blocks, 1))
            self.parts = ex.greatest(ex.least(wanted, ex.quotient(self.runs.count, self.team * _STEPS_PER_PART)), 1)
        if not isinstance(self.parts, int):
            self.parts = ex.size_of(size(self.parts).value)
        self.partials = [
            memories.allocate(
                ScalarEmitter(), each.memory.element, ex.least(self.parts - 1, 1) * self.parts * self.results
            )
            for each in self.reducing
            if self.parts != 1
        ]

    def launch(self) -> None:
        self.kernels.launch("reduction", self.blocks * self.parts, self.team * self.teams, self.run)
        if isinstance(self.parts, int) and self.partials:
            self._combine_parts()
        elif self.partials:
            emit.if_else(size(self.parts) > 1, self._combine_parts)

    def _combine_parts(self) -> None:
        nest, kept = self.nest, self.nest.parallel
        result = dot([ex.dim(k) for k in kept], dense_strides([nest.extents[k] for k in kept]))
        place = result * self.parts + ex.dim(nest.rank)
        stores = tuple(
            replace(each, value=ex.load(partial, [place]), combine=combiner(each))
            for each, partial in zip(self.reducing, self.partials, strict=True)
        )
        total = Nest((*nest.extents, self.parts), stores, nest.location, frozenset([nest.rank]))
        launch_reduction(self.kernels, total.permuted([*kept, nest.rank]), may_cut=False)

    def role_of(self, thread: Thread) -> ThreadRole:
        if self.spacing == 1:
            team, member = divided(thread.id, self.team)
        else:
            member, team = divided(thread.id, self.teams)
        block, part = divided(thread.block, size(self.parts))
        result = block * self.teams + team
        indices = unravelled(result, self.nest.parallel, self.nest.extents)
        return ThreadRole(result, indices, result < size(self.results), part, member)

    def run(self, thread: Thread) -> None:
        result, indices, exists, part, member = self.role_of(thread)
        end = emit.select(exists, size(self.runs.count), 0)
        own = self._own_totals(indices, part * self.team + member, end)
        totals = [across_lanes(*pair, self.spacing, min(WARP, self.spacing * self.team)) for pair in own]
        # The totals that are left are those of the team's first thread in each warp.
        apart = max(WARP, self.spacing)
        others = range(apart, self.spacing * self.team, apart)
        arrays = [thread.shared(total.type, self.team * self.teams) for total in totals if others]
        for total, array in zip(totals, arrays, strict=False):
            store(total, array, thread.id)
        if arrays:
            barrier()

        def finish() -> None:
            for number, array in enumerate(arrays):
                for offset in others:
                    operands = [totals[number], load(array, thread.id + offset)]
                    totals[number] = emit.op(combiner(self.reducing[number]), operands)
            if isinstance(self.parts, int):
                write_parts() if self.partials else write_results()
            else:
                emit.if_else(size(self.parts) > 1, write_parts, write_results)

        def write_parts() -> None:
            for total, partial in zip(totals, self.partials, strict=True):
                store(total, Val(partial.value), result * size(self.parts) + part)

        def write_results() -> None:
            for total, each in zip(totals, self.reducing, strict=True):
                point(indices).store(total, each.place)

        emit.if_else(exists & member.eq(0), finish)

    def _own_totals(self, indices: dict[int, Val], first: Val, end: Val) -> list[tuple[Store, Val]]:
        """This thread's partial results. A long sum is compensated, to be as accurate as NumPy's pairwise sum."""
        count, stride = self.runs.count, self.team * self.parts
        is_long = not isinstance(count, int) or not isinstance(stride, int) or count > 8 * stride
        compensated = [number for number, each in enumerate(self.reducing) if is_long and each.combine in FLOAT_SUMS]

        def step(number: Val, *carried: Val) -> Sequence[Val]:
            run = self.runs.at(number, indices)
            run.fetch(self.nest.loads)
            totals, errors = [], iter(carried[len(self.reducing) :])
            new_errors = []
            for k, (each, old) in enumerate(zip(self.reducing, carried, strict=False)):
                if k in compensated:
                    added = accumulated(each, run, start_of(each))
                    totals.append(old + added)
                    absorbed = totals[-1] - old
                    new_errors.append(next(errors) + ((old - (totals[-1] - absorbed)) + (added - absorbed)))
                else:
                    totals.append(accumulated(each, run, old))
            run.write([each for each in self.nest.stores if not each.combine])
            return totals + new_errors

        starts = [start_of(each) for each in (*self.reducing, *(self.reducing[k] for k in compensated))]
        carried = emit.for_loop(first, end, size(stride), starts, step)
        for k, error in zip(compensated, carried[len(self.reducing) :], strict=True):
            # Once a total is infinite, its error is NaN.
            carried[k] = emit.select(error.compare("uno", error), carried[k], carried[k] + error)
        return list(zip(self.reducing, carried, strict=False))
