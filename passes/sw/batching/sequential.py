"""The fallback for work that has no batched form: an `scf.for` over the batch elements."""

import functools
from collections.abc import Iterable, Sequence

from mlir import ir

from ....dialects import PRIMITIVES, Effect, IRError, batches, build, decode, derivatives
from ....dialects.builder import checked_type
from ... import emit
from ...analysis.aliasing import is_buffer
from ...analysis.shapes import Extents, shape_of
from ...walk import nested_ops, users
from .aliasing import writes_to_shared_merge
from .batch import Extent, combine, constant, scalar
from .rules import RULES
from .variance import LEAKS, SIZE_VARIES, Variance, definer


def needs_sequential_loop(function: ir.Operation, variance: Variance) -> bool:
    if any(map(_has_no_batched_form, variance.touched)):
        return True
    return _sizes_vary(variance) or _copies_unknown(variance) or writes_to_shared_merge(function, variance)


def _has_no_batched_form(op: ir.Operation) -> bool:
    if (primitive := PRIMITIVES.get(op.name)) is None:
        return op.name == "func.call"
    is_missing = primitive.effect is Effect.PURE and not primitive.elementwise and op.name not in RULES
    return is_missing or op.name in derivatives.RULE_OPS


def _sizes_vary(variance: Variance) -> bool:
    shapes = (decode(op)[1].get("shape", ()) for op in variance.touched if op.name in PRIMITIVES)
    return any(size in variance.varying for shape in shapes for size in shape if not isinstance(size, int))


def _copies_unknown(variance: Variance) -> bool:
    """Whether elements would need their own copies of an outside buffer of unknown size."""
    shared = {op.operands[0] for op in variance.ops if op.name == batches.SHARE}
    merged = [buffer for buffer in variance.arrivals if is_buffer(buffer) and buffer in variance.varying]
    return any(source not in shared and definer(source).name != "sw.alloc" for source in variance.sources(merged))


def run_sequentially(ops: Sequence[ir.Operation], size: Extent, variance: Variance) -> None:
    """The loop goes at the insertion point, which follows `ops`. What is the same for all elements stays before it."""
    collecting = [op for op in variance.ops if op.name == batches.REBATCH]
    inside = _with_dependents([op for op in ops if op in variance.touched], ops, variance)
    later = _with_dependents([user for op in collecting for user in users(op.result)], ops, variance)
    _require_separable(collecting, inside, later, variance)
    markers = [op for op in variance.ops if op.name in batches.MARKERS]
    stacks = [_Stack(op) for op in collecting]
    loop = emit.create("scf.for", [constant(0), scalar(size), constant(1)], regions=1)
    with ir.InsertionPoint(body := emit.new_block(loop, 0, [emit.integer(64)])):
        end = emit.create("scf.yield")
    for op in inside:
        op.move_before(end)
    for stack in stacks:
        stack.collect(body.arguments[0])
    for op in later:
        ir.InsertionPoint.current.insert(op.detach_from_parent())
    for op in markers:
        if op.name == batches.UNBATCH:
            with ir.InsertionPoint(op), op.location:
                op.result.replace_all_uses_with(_element(op.operands[0], body.arguments[0]))
        op.erase()


def _with_dependents(
    first: Iterable[ir.Operation], ops: Sequence[ir.Operation], variance: Variance
) -> list[ir.Operation]:
    """The members of `ops` that contain one of `first` or, transitively, use their results or share their buffers."""
    found, pending = set(), list(first)
    while pending:
        if (op := pending.pop()) in variance.places and (top := [op, *variance.enclosing(op)][-1]) not in found:
            found.add(top)
            pending += [user for result in top.results if top.name != batches.REBATCH for user in users(result)]
            pending += [definer(value) for inner in nested_ops(top) for value in inner.operands if is_buffer(value)]
    return [op for op in ops if op in found]


def _require_separable(
    collecting: list[ir.Operation], inside: list[ir.Operation], later: list[ir.Operation], variance: Variance
) -> None:
    """Nothing but the collected values may leave the loop."""
    moved = set(inside)
    for op in collecting:
        if not moved.isdisjoint(later):
            raise IRError.at(op, "gives a batch that single elements go on to use")
        for size in op.operands[1:]:
            if definer(size) in moved:
                raise IRError((size.location, SIZE_VARIES))
    for op in inside:
        if op.name != batches.REBATCH and any(user not in variance.places for r in op.results for user in users(r)):
            raise IRError((op.location, LEAKS))


def _element(batch: ir.Value, number: ir.Value) -> ir.Value:
    _, *shape = shape_of(batch)
    row = build("slice", batch, shape=(1, *shape), starts=(number, *[0] * len(shape)), steps=(1,) * (len(shape) + 1))
    return build("reshape", row, shape=tuple(shape))


class _Stack:
    """The buffer that replaces one `sw.rebatch`. Construct it before the loop."""

    def __init__(self, rebatch: ir.Operation) -> None:
        self.rebatch, self.shape = rebatch, decode(rebatch)[1]["shape"]
        length, *self.strides = (_product(self.shape[axis:]) for axis in range(len(self.shape) + 1))
        self.buffer = build("alloc", dtype=checked_type(rebatch.result).dtype, size=length)

    def collect(self, number: ir.Value) -> None:
        """Store element `number` in the loop, and read the whole batch at the insertion point, after the loop."""
        pitch, *strides = self.strides
        with ir.InsertionPoint(self.rebatch), self.rebatch.location:
            offset = combine("mul", number, pitch)
            build("write", self.buffer, self.rebatch.operands[0], offset=offset, strides=tuple(strides))
        stacked = build("read", self.buffer, shape=self.shape, offset=0, strides=(pitch, *strides))
        self.rebatch.result.replace_all_uses_with(stacked)


def _product(shape: Extents) -> Extent:
    return functools.reduce(functools.partial(combine, "mul"), shape, 1)
