"""The ops of one differentiation, and where its backward sweep stands."""

import contextlib
from collections.abc import Iterator, Sequence

from mlir import ir

from ...analysis.shapes import Extents
from ...walk import block_of, blocks_of, nested_ops, producer
from .terms import Term
from .variables import Variables


def after(value: ir.Value) -> ir.InsertionPoint:
    op = producer(value)
    return ir.InsertionPoint.at_block_begin(value.owner) if op is None else ir.InsertionPoint.after(op)


class Region:
    """`ops` are the forward ops, which lie in one block. The backward sweep goes before `end`."""

    def __init__(self, ops: Sequence[ir.Operation], end: ir.Operation) -> None:
        self.ops, self.end = ops, end
        self.variables = Variables()
        # For each block inside control flow, the one of `ops` that holds it.
        self.outermost = {block: op for op in ops for inner in nested_ops(op) for block in blocks_of(inner)}
        self._shapes: dict[ir.Value, Extents] = {}
        # The blocks that the sweep is inside, from the outermost, each with the last op of its reverse.
        self._open: dict[ir.Block, ir.Operation] = {end.block: end}

    def is_fixed(self, value: ir.Value) -> bool:
        """Whether it has just one value, which the whole sweep can see."""
        return block_of(value) not in self.outermost

    def home(self, value: ir.Value) -> ir.Block:
        return self.end.block if self.is_fixed(value) else block_of(value)

    def term(self, value: ir.Value) -> Term:
        """`value`, for use in the forward sweep."""
        return Term.of(value, self._shapes)

    @contextlib.contextmanager
    def reversing(self, block: ir.Block) -> Iterator[None]:
        """The ops made meanwhile, before the current insertion point, are the reverse of `block`."""
        self._open[block] = ir.InsertionPoint.current.ref_operation.operation
        yield
        del self._open[block]

    def reverse_of(self, block: ir.Block) -> ir.InsertionPoint:
        """As far as the reverse of an open block has come: before all control flow that is still being filled."""
        op, target = ir.InsertionPoint.current.ref_operation.operation, self._open[block].block
        while op.block != target:
            op = op.parent.operation
        return ir.InsertionPoint(op)
