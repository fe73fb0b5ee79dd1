"""The loop that finds the first position at which a condition holds, and stops there."""

from dataclasses import replace

from ... import emit
from ...emit import Val
from ...nests import expr as ex
from ...nests.nest import Nest, Store
from ...vectors import as_bits
from .lanes import LaneEmitter
from .loops import Loops, Stores, VectorRun

_MAX_LANES = 128


def write_search(emitter: LaneEmitter, nest: Nest) -> None:
    """The lanes are as many as the condition alone allows, since the position is computed only once."""
    axis, (store,) = nest.rank - 1, nest.stores
    flags = replace(store, memory=replace(store.memory, element="i8"), value=store.value.args[0])
    loops = Loops(emitter, replace(nest, stores=(flags,)), axis)
    end = nest.extents[axis]

    def first_hit(run: VectorRun, condition: Store, found: Val) -> Val:
        def step(number: Val, _: Val) -> list[Val]:
            with emitter.scope():
                (each,), lanes = loops.step(run, ex.size_of(number.value), [condition])
                hits = as_bits(emitter.vector(each.value, lanes) & emitter.mask(lanes))
                lane = emit.op("math.cttz", [hits]).convert("arith.index_castui", emit.index())
                place = emitter.size(run.start + ex.size_of(number.value) * run.count) + lane
                return [number + 1, emit.if_else(hits.ne(0), lambda: [place], lambda: [none], [none.type])[0]]

        steps, none = emitter.size(run.steps), emitter.size(end)
        return emit.while_loop([emit.as_index(0), found], lambda k, at: (k < steps) & at.eq(none), step)[1]

    def one_result(stores: Stores, _: list[Val]) -> list[Val]:
        condition, position, missed = stores[0].value.args
        found = emitter.size(end)
        for run in loops.vector_runs(min(loops.unroll(), max(1, _MAX_LANES // loops.width))):
            found = first_hit(run, replace(stores[0], value=condition), found)
        there = emitter.scalar(ex.binding({axis: ex.size_of(found.value)})(position))
        emitter.store(emit.select(found < emitter.size(end), there, emitter.scalar(missed)), stores[0].place)
        return []

    loops.over(range(axis), nest.stores, [], one_result)
