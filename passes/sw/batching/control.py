"""Walks the ops of a batch, and rebuilds its branches and loops. Ops that do not vary are only moved."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from mlir import ir

from ....dialects import PRIMITIVES, IRError, RuleError, batches, build, decode
from ....dialects.types import BOOL
from ... import emit
from ...analysis.aliasing import is_buffer
from ...walk import blocks_of, body_of, nested_ops, ops_in
from .batch import Batch, constant
from .buffers import Twins
from .results import Kept, Results
from .rules import RULES
from .slots import Cell, Slots, pack_twins, unpack_twins
from .variance import Variance

_ON_BUFFERS: dict[str, Callable[..., Any]] = {
    "sw.read": Twins.read,
    "sw.write": Twins.write,
    "sw.scatter": Twins.scatter,
}


def rewrite(ops: Sequence[ir.Operation], batch: Batch, twins: Twins, variance: Variance) -> None:
    """The new ops go at the insertion point. Those that they replace stay where they were."""
    _Rewriter(batch, twins, variance).run(ops)


def _is_speculatable(op: ir.Operation) -> bool:
    return op.name in ("scf.if", "scf.yield", "sw.constant") or (
        op.name in PRIMITIVES and PRIMITIVES[op.name].elementwise
    )


@dataclass
class _Rewriter:
    batch: Batch
    twins: Twins
    variance: Variance

    def run(self, ops: Sequence[ir.Operation]) -> None:
        for op in ops:
            if op not in self.variance.touched:
                ir.InsertionPoint.current.insert(op.detach_from_parent())
                continue
            with op.location:
                try:
                    {"scf.if": self._branch, "scf.for": self._for, "scf.while": self._while}.get(op.name, self._op)(op)
                except RuleError as error:
                    raise IRError.at(op, str(error)) from None

    def _block(self, block: ir.Block) -> list[ir.Value]:
        """Returns what the block yields."""
        *ops, terminator = ops_in(block)
        self.run(ops)
        return list(terminator.operands)

    def _op(self, op: ir.Operation) -> None:
        if op.name not in PRIMITIVES:
            raise RuleError("has no rule for vmap")
        batch, (operands, params) = self.batch, decode(op)
        if op.name == batches.SHARE:
            return
        if op.name == "sw.alloc":
            return self.twins.alloc(op.result, **params)
        if op.name in RULES:
            result = RULES[op.name](batch, *operands, **params)
        elif op.name in _ON_BUFFERS:
            result = _ON_BUFFERS[op.name](self.twins, *operands, **params)
        elif PRIMITIVES[op.name].elementwise:
            result = build(op.name.removeprefix("sw."), *map(batch.operand, operands), **params)
        else:
            raise RuleError("has no rule for vmap")
        if op.name == batches.REBATCH:
            batch.renamed[op.result] = result
        elif op.results:
            batch.batched[op.result] = result

    def _branch(self, op: ir.Operation) -> None:
        if op in self.variance.divergent:
            return self._both_arms(op)
        slots = Slots(self.twins, op.results)

        def run_arm(region: int) -> list[ir.Value]:
            return slots.pack(self._block(body_of(op, region))) if op.regions[region].blocks else []

        merged = emit.if_else(emit.Val(op.operands[0]), lambda: run_arm(0), lambda: run_arm(1), slots.types)
        slots.unpack(result.value for result in merged)

    def _both_arms(self, op: ir.Operation) -> None:
        batch, condition = self.batch, self.batch.lift(op.operands[0])
        arms = list(zip(blocks_of(op), map(batch.active_and, (condition, batch.negate(condition))), strict=False))
        if all(map(_is_speculatable, nested_ops(op))) and not any(map(is_buffer, op.results)):
            yielded = []
            for arm, mask in arms:
                with batch.only(mask):
                    yielded.append([batch.lift(value) for value in self._block(arm)])
            for result, *choices in zip(op.results, *yielded, strict=True):
                batch.batched[result] = build("select", condition, *choices)
            return
        results = Results(self.twins, op)

        def run_arm(arm: ir.Block, mask: ir.Value, earlier: Kept | None) -> Kept:
            with batch.only(mask):
                yielded = self._block(arm)
            results.store_scalars(yielded, mask)
            return results.with_buffers(earlier, yielded, mask)

        kept = results.unset()
        for number, (arm, mask) in enumerate(arms):
            kept = results.if_any(mask, functools.partial(run_arm, arm, mask, kept if number else None), kept)
        results.define(kept)

    def _for(self, op: ir.Operation) -> None:
        batch, twins, (start, stop, step, *initial) = self.batch, self.twins, op.operands
        index, *arguments = body_of(op).arguments
        slots, is_divergent = Slots(twins, arguments), op in self.variance.divergent
        results = Results(twins, op, shared=slots)
        entering, kept = slots.pack(initial), results.with_buffers(None, initial, None)
        results.store_scalars(initial, None)
        bounds = [start, stop, step]
        if is_divergent:
            counts = self._trip_counts(start, stop, step)
            bounds = [constant(0), batch.greatest(counts), constant(1)]
        entering += pack_twins(twins, kept)
        types = [value.type for value in entering]
        loop = emit.create("scf.for", [*bounds, *entering], types, regions=1)
        with ir.InsertionPoint(block := emit.new_block(loop, 0, [index.type, *types])):
            iteration, carried, mask = block.arguments[0], iter(list(block.arguments)[1:]), None
            slots.unpack(carried)
            kept = unpack_twins(twins, kept, carried)
            if is_divergent:
                left = build("sub", counts, batch.lift(iteration))
                mask = build("compare", left, batch.lift(0), predicate="gt")
                each = batch.lift if index in self.variance.varying else lambda value: value
                iteration = build("add", each(start), build("mul", each(iteration), each(step)))
            if index in self.variance.varying:
                batch.batched[index] = iteration
            else:
                batch.renamed[index] = iteration
            with batch.only(batch.mask if mask is None else mask):
                yielded = self._block(body_of(op))
            if is_divergent:
                kept = results.keep(kept, yielded, mask, build("compare", left, batch.lift(1), predicate="eq"))
            emit.create("scf.yield", [*slots.pack(yielded, mask), *pack_twins(twins, kept)])
        slots.unpack(carried := iter(loop.results), list(op.results))
        results.define(unpack_twins(twins, kept, carried))

    def _trip_counts(self, start: ir.Value, stop: ir.Value, step: ir.Value) -> ir.Value:
        """Each element's trip count. It is zero or negative for an element that runs no iteration."""
        if start.type != emit.integer(64):
            raise RuleError("needs i64 bounds where they differ by element")
        batch = self.batch
        start, stop, step = map(batch.lift, (start, stop, step))
        rounded_up = build("add", build("sub", stop, start), build("sub", step, batch.lift(1)))
        return batch.where_active(build("div", rounded_up, step), 0)

    def _while(self, op: ir.Operation) -> None:
        batch, twins, (before, after) = self.batch, self.twins, blocks_of(op)
        first = Slots(twins, before.arguments)
        # An `after` region that only forwards its arguments needs no cells of its own.
        only_forwards = len(after.operations) == 1 and list(after.operations[0].operands) == list(after.arguments)
        varying = [[argument in self.variance.varying for argument in block.arguments] for block in (before, after)]
        only_forwards &= varying[0] == varying[1]
        second = first if only_forwards else Slots(twins, after.arguments)
        results = Results(twins, op, shared=second)
        active = Cell(batch, ops_in(before)[-1].operands[0]) if op in self.variance.divergent else None
        if active is not None:
            active.store(batch.lift(constant(True, BOOL)) if batch.mask is None else batch.mask)
        kept = results.unset()
        entering = [*first.pack(op.operands), *(unset := pack_twins(twins, kept))]
        types = [*second.types, *(value.type for value in unset)]
        loop = emit.create("scf.while", entering, types, regions=2)
        with ir.InsertionPoint(block := emit.new_block(loop, 0, [value.type for value in entering])):
            first.unpack(carried := iter(block.arguments))
            kept = unpack_twins(twins, kept, carried)
            mask = None if active is None else active.load()
            with batch.only(batch.mask if mask is None else mask):
                again, *yielded = self._block(before)
            if active is not None:
                going = build("and", mask, batch.lift(again))
                kept = results.keep(kept, yielded, mask, build("xor", mask, going))
            leaving = [*second.pack(yielded, mask), *pack_twins(twins, kept)]
            if active is not None:
                active.store(going)
                again = batch.any(active.load())
            emit.create("scf.condition", [again, *leaving])
        with ir.InsertionPoint(block := emit.new_block(loop, 1, types)):
            carried, forwarded = iter(block.arguments), []
            if not only_forwards:
                second.unpack(carried)
                with batch.only(batch.mask if active is None else active.load()):
                    forwarded = first.pack(self._block(after))
            emit.create("scf.yield", [*forwarded, *carried])
        second.unpack(carried := iter(loop.results), list(op.results))
        results.define(unpack_twins(twins, kept, carried))
