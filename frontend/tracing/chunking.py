"""Strip-mines a counted loop, so that its exits for interrupts are tested once a chunk and not in every iteration.

The inner loop is then free of them, and passes can tile it in time, update it in place, or spread it.
"""

from collections.abc import Sequence

from mlir import ir

from ...passes import emit
from ...passes.analysis.polynomial import Size, product
from ...passes.walk import body_of, ops_in, remap_operands
from . import sizes
from .recorder import Scope, Work, current
from .value import Value, apply

# A chunk does about this many operations on elements, which take some tens of milliseconds.
_OPERATIONS_PER_CHUNK = 2**28
# A larger step could overflow when it is multiplied by a chunk's length.
_MAX_STEP = 2**20


def chunked(
    loop: ir.Operation, span: Size, step: Size, exits: Sequence[ir.Operation], work: Sequence[Work]
) -> ir.Operation:
    """The loop to use in place of `loop`. `exits` begin its body, and `work` is that of one iteration."""
    if not exits or not isinstance(step, int) or step > _MAX_STEP:
        return loop
    if not all(shape is not None and sizes.is_backed(*shape) for shape in work):
        return loop
    per_iteration = 1 + sum(product(shape or ()) for shape in work)
    if isinstance(total := per_iteration * span, int) and total <= _OPERATIONS_PER_CHUNK:
        # It is all one chunk, and an exit follows it.
        for op in exits:
            op.erase()
        return loop
    recorder, (first, limit, _, *initial) = current(), loop.operands
    # The estimate may wrap around, which does no harm once it is clamped.
    operations = apply("max", Value.of_size(per_iteration), 1)
    stride = apply("max", _OPERATIONS_PER_CHUNK / operations, 1) * step
    types = [value.type for value in initial]
    outer = recorder.create("scf.for", [first, limit, stride.parts[0], *initial], types, regions=1)
    with recorder.location:
        block = emit.new_block(outer, 0, [first.type, *types])
    with recorder.inside(Scope(block, recorder.scope)):
        start, end = (Value([index], (), stride.dtype) for index in (block.arguments[0], limit))
        stop = apply("min", start + stride, end).parts[0]
        terminator = recorder.create("scf.yield", list(loop.results))
    leading, copies = ops_in(body_of(loop)), dict(zip(body_of(loop).arguments, block.arguments, strict=True))
    for op in leading[: leading.index(exits[-1]) + 1]:
        copy = op.clone(ip=ir.InsertionPoint(terminator)).operation
        remap_operands(copy, copies)
        copies |= zip(op.results, copy.results, strict=True)
    for op in exits:
        op.erase()
    loop.move_before(terminator)
    for position, operand in enumerate([block.arguments[0], stop, loop.operands[2], *list(block.arguments)[1:]]):
        loop.operands[position] = operand
    return outer
