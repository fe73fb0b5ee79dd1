"""Collects each batch element's results from a divergent branch or loop."""

from collections.abc import Callable, Sequence

from mlir import ir

from ... import emit
from ...analysis.aliasing import is_buffer
from ...walk import is_used
from .buffers import Twin, Twins
from .slots import Cell, Slots, pack_twins, unpack_twins

# For each buffer result, the twin that holds the contents for the elements that have exited so far.
Kept = dict[ir.Value, Twin]


class Results:
    """The results of one control-flow op. Empty unless the op is divergent.

    Inside a loop, a counter is the same for all active elements, and only its final value varies, so it gets a cell
    here. A scalar that also varies inside the loop stays in its cell among the `shared` slots.
    """

    def __init__(self, twins: Twins, op: ir.Operation, shared: Slots | None = None) -> None:
        self.twins, self.batch = twins, twins.batch
        is_divergent = op in twins.variance.divergent
        self.numbers = {result: number for number, result in enumerate(op.results) if is_divergent and is_used(result)}
        self.buffers = [result for result in self.numbers if is_buffer(result)]
        own = [r for r, number in self.numbers.items() if shared is None or shared.targets[number] not in shared.cells]
        self.cells = {result: Cell(self.batch, result) for result in own if not is_buffer(result)}

    def unset(self) -> Kept:
        return {result: self.twins.unset(result) for result in self.buffers}

    def store_scalars(self, values: Sequence[ir.Value], mask: ir.Value | None) -> None:
        for result, cell in self.cells.items():
            cell.store(self.batch.lift(values[self.numbers[result]]), mask)

    def with_buffers(self, kept: Kept | None, values: Sequence[ir.Value], mask: ir.Value | None) -> Kept:
        """`values` for the elements in `mask`, and for the others too if nothing is `kept` yet."""
        new = {result: self.twins.arriving(values[self.numbers[result]], result) for result in self.buffers}
        return new if kept is None else {r: self.twins.choose(mask, twin, kept[r], r) for r, twin in new.items()}

    def if_any(self, mask: ir.Value, run: Callable[[], Kept], kept: Kept) -> Kept:
        unchanged = pack_twins(self.twins, kept)
        types, condition = [value.type for value in unchanged], emit.Val(self.batch.any(mask))
        merged = emit.if_else(condition, lambda: pack_twins(self.twins, run()), lambda: unchanged, types)
        return unpack_twins(self.twins, kept, (result.value for result in merged))

    def keep(self, kept: Kept, values: Sequence[ir.Value], active: ir.Value, leaving: ir.Value) -> Kept:
        """At the end of an iteration, save the `active` elements' scalars and the `leaving` elements' buffers."""
        self.store_scalars(values, active)
        return self.if_any(leaving, lambda: self.with_buffers(kept, values, leaving), kept) if kept else kept

    def define(self, kept: Kept) -> None:
        self.twins.made.update(kept)
        self.batch.batched.update({result: cell.load() for result, cell in self.cells.items()})
