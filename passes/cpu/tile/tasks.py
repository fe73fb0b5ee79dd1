"""The loops over a group's tasks, and the partial results that they leave."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from mlir import ir

from ... import emit
from ...abi import WORKERS
from ...analysis.polynomial import Size
from ...nests import expr as ex
from ...nests import memories
from ...nests.emitter import ScalarEmitter
from ...nests.nest import FUSED_SUM, Nest, Store, identity
from ...nests.searches import has_hit
from ...nests.writer import write_nest
from ...walk import ancestors, body_of


class Partial:
    """The partial results of a split reduction, one for each task. The nest `total` combines them."""

    def __init__(self, emitter: ScalarEmitter, nest: Nest, store: Store, tasks: Size) -> None:
        kept = nest.parallel
        self.indices = [ex.dim(k) for k in kept]
        self.memory = memories.allocate_dense(emitter, store.memory.element, [tasks, *(nest.extents[k] for k in kept)])
        combine = "arith.addf" if store.combine == FUSED_SUM else store.combine
        total = replace(store, value=ex.load(self.memory, [ex.dim(0), *self.indices]), combine=combine)
        self.total = Nest((tasks, *nest.extents[1:]), (total,), nest.location, frozenset([0])).permuted([0, *kept])

    def of_task(self, store: Store, task: Size) -> Store:
        return replace(store, memory=self.memory, indices=(task, *self.indices))


@contextlib.contextmanager
def each_task(tasks: Size, min_shared: int) -> Iterator[Size]:
    """Sets the insertion point inside a new `scf.forall`, and yields the task's number."""
    block = body_of(emit.forall(tasks if isinstance(tasks, int) else ScalarEmitter().size(tasks), min_shared))
    with ir.InsertionPoint.at_block_terminator(block):
        yield ex.size_of(block.arguments[0])


def thread_count() -> Size:
    """Asked for where the function begins, since a call in a loop would keep that from being spread."""
    holder = ir.InsertionPoint.current.block.owner.operation
    *_, function, module = holder, *ancestors(holder)
    emit.declare_once(module, WORKERS, [], [emit.index()])
    with ir.InsertionPoint.at_block_begin(body_of(function)):
        return ex.size_of(emit.call(WORKERS, [], [emit.index()])[0].value)


@contextlib.contextmanager
def each_task_until_a_hit(tasks: Size, min_shared: int, partial: Partial) -> Iterator[Size]:
    """Like `each_task`, for a search. The first task runs before any thread is woken, and tasks after a hit do nothing.

    Threads race to note their hits, but the number of any task that has one will do.
    """
    emitter, (total,) = ScalarEmitter(), partial.total.stores
    write_nest(
        Nest(
            (tasks,),
            (Store(partial.memory, ex.dims(1), identity(total.combine or "", total.value.type)),),
            partial.total.location,
        )
    )
    note = ex.load(memories.allocate(emitter, "i64", 1), [0])
    emitter.store(emitter.scalar(ex.index(tasks)), note)
    phases = emit.create("scf.for", [*map(emit.as_index, (0, 2, 1))], regions=1)
    with ir.InsertionPoint(block := emit.new_block(phases, 0, [emit.index()])):
        end = emit.create("scf.yield")
    with ir.InsertionPoint(end):
        phase, noted = ex.size_of(block.arguments[0]), ex.size_of(ScalarEmitter().scalar(note).value)
        count = (1 - phase) * ex.least(tasks, 1) + phase * ex.greatest(noted - 1, 0)
        with each_task(count, min_shared) as number:
            task, inside = number + phase, ScalarEmitter()
            branch = emit.create("scf.if", [inside.scalar(ex.index(task)) < inside.scalar(note)], regions=2)
            with ir.InsertionPoint(emit.new_block(branch, 0)):
                last = emit.create("scf.yield")
            with ir.InsertionPoint(last):
                yield task
                is_hit = inside.scalar(has_hit(total, ex.load(partial.memory.root, [task])))
                emit.if_else(is_hit, lambda: inside.store(inside.scalar(ex.index(task)), note))
