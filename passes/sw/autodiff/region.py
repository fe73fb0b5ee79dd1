"""The forward ops of one differentiation, and the insertion points of its backward sweep."""

import contextlib
from collections.abc import Iterator, Sequence

from mlir import ir

from ...analysis.shapes import Extents
from ...walk import block_of, blocks_of, nested_ops, producer
from ..terms import Term
from .variables import Variables


def after(value: ir.Value) -> ir.InsertionPoint:
    op = producer(value)
    return ir.InsertionPoint.at_block_begin(value.owner) if op is None else ir.InsertionPoint.after(op)


class Region:
    """`ops` are the forward ops, which lie in one block. The backward sweep goes before `end`.

    `is_differentiated` says that an outer gradient will differentiate both sweeps.
    """

    def __init__(self, ops: Sequence[ir.Operation], end: ir.Operation, is_differentiated: bool) -> None:
        self.ops, self.end, self.is_differentiated = ops, end, is_differentiated
        self.variables = Variables()
        # Maps each block inside control flow to the member of `ops` that contains it.
        self.outermost = {block: op for op in ops for inner in nested_ops(op) for block in blocks_of(inner)}
        self._shapes: dict[ir.Value, Extents] = {}
        # The blocks that the sweep is inside, from the outermost, each with the last op of its reverse.
        self._open: dict[ir.Block, ir.Operation] = {end.block: end}

    def is_fixed(self, value: ir.Value) -> bool:
        """Whether `value` is defined outside the region's control flow, so the whole backward sweep can use it."""
        return block_of(value) not in self.outermost

    def home(self, value: ir.Value) -> ir.Block:
        return self.end.block if self.is_fixed(value) else block_of(value)

    def term(self, value: ir.Value) -> Term:
        """`value`, for use in the forward sweep."""
        return Term.of(value, self._shapes)

    @contextlib.contextmanager
    def reversing(self, block: ir.Block) -> Iterator[None]:
        """Within this context, the ops built before the current insertion point are the reverse of `block`."""
        self._open[block] = ir.InsertionPoint.current.ref_operation.operation
        yield
        del self._open[block]

    def reverse_of(self, block: ir.Block) -> ir.InsertionPoint:
        """The current end of an open block's reverse, before any nested control flow that is still being built."""
        op, target = ir.InsertionPoint.current.ref_operation.operation, self._open[block].block
        while op.block != target:
            op = op.parent.operation
        return ir.InsertionPoint(op)
