"""A loop's body as expressions in its index, which can be computed for other iterations."""

from mlir import ir

from ...analysis.polynomial import Size, split
from ...nests import expr as ex
from ...nests import memories
from ...nests.expr import Expr, Rewriter
from ...nests.reader import GENERIC, read_nest
from ...nests.scalar_ops import payload_of
from ...walk import ancestors, block_of, body_of, producer

_MAX_INLINED_OPS = 40


class Unknown(Exception):
    """A value of the loop's that cannot be computed ahead of it."""


class Body:
    """Expresses what a loop computes by its `index` and by values from before it."""

    def __init__(self, loop: ir.Operation) -> None:
        self.loop, self.block = loop, body_of(loop)
        self.index = ex.outer(self.block.arguments[0])
        self.start, self.stop = map(ex.size_of, list(loop.operands)[:2])
        self.inline, self._inlined_ops = Rewriter(self._inlined), 0
        # The indices of inner loops that may stay in an expression.
        self.inner: set[Expr] = set()

    def contains(self, value: ir.Value) -> bool:
        holder = block_of(value).owner.operation
        return self.loop in (holder, *ancestors(holder))

    def at(self, iteration: Size) -> Rewriter:
        return Rewriter({self.index: ex.index(iteration)}.get)

    def varies(self, expr: Expr) -> bool:
        return self.index in ex.nodes([expr])

    def slope(self, size: Size) -> int | None:
        """How much `size` grows in each iteration, if that is a constant."""
        slope, rest = split(size, self.index)
        return slope if isinstance(slope, int) and not self.varies(ex.index(rest)) else None

    def restart(self) -> None:
        self._inlined_ops = 0

    def _inlined(self, node: Expr) -> Expr | None:
        if node.name == "arith.maxsi" and node.args[1] is ex.const("i64", 0):
            return node.args[0] if self._is_nonnegative(ex.as_size(node.args[0])) else None
        value = node.payload if node.name == "outer" else node.payload.value if node.name == "load" else None
        if value is None or node is self.index or node in self.inner or not self.contains(value):
            return None
        self._inlined_ops += 1
        if (op := producer(value)) is None or self._inlined_ops > _MAX_INLINED_OPS:
            raise Unknown
        return self.inline(_element(op, node) if node.name == "load" else _expression(op))

    def _is_nonnegative(self, size: Size) -> bool:
        slope = self.slope(size)
        least = None if slope is None else self.at(self.start if slope >= 0 else self.stop - 1).size(size)
        return isinstance(least, int) and least >= 0


def _element(op: ir.Operation, load: Expr) -> Expr:
    nest = read_nest(op) if op.name == GENERIC else None
    if nest is None or len(nest.stores) > 1 or nest.reduced or nest.stores[0].indices != ex.dims(nest.rank):
        raise Unknown
    return ex.binding(dict(enumerate(load.sizes)))(nest.stores[0].value)


def _expression(op: ir.Operation) -> Expr:
    if op.name in ("memref.load", "tensor.extract"):
        return ex.load(memories.memory_of(op.operands[0]), [*map(ex.size_of, list(op.operands)[1:])])
    if not op.name.startswith("arith.") or len(op.results) != 1:
        raise Unknown
    args, type_ = [*map(ex.outer, op.operands)], ex.type_name(op.result.type)
    is_no_cast = op.name == "arith.index_cast" and args[0].type == type_
    return args[0] if is_no_cast else ex.op(op.name, *args, type_=type_, predicate=payload_of(op))
