"""Finds the sums of products in a loop of which one factor is the same in every iteration."""

import itertools
from dataclasses import dataclass

from mlir import ir

from ...abi import FAIL
from ...analysis.aliasing import effects_of
from ...analysis.polynomial import Size, lone_atom, split
from ...nests import cost, memories
from ...nests import expr as ex
from ...nests.expr import Expr, Rewriter
from ...nests.nest import FUSED_SUM, Nest, position
from ...nests.reader import GENERIC, read_nest
from ...nests.scalar_ops import payload_of
from ...walk import ancestors, block_of, body_of, find, ops_in, producer

_MAX_INLINED_OPS = 40
_MIN_ITERATIONS = 8
_MIN_DEPTH = 16
# The loop may need a factor for something else too, and would then compute it twice.
_MAX_FACTOR_COST = 4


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


@dataclass(frozen=True)
class Product:
    """`nest` sums `varying * shared` along its last loop, and has at most one other.

    Its `extents` grow by `slopes` in each iteration. The factors count a loop that is `from_end` from its end, in
    negative indices, since only then is `shared` the same in all iterations.
    """

    nest: Nest
    extents: tuple[Size, ...]
    slopes: tuple[int, ...]
    from_end: tuple[bool, ...]
    varying: Expr
    shared: Expr

    @property
    def is_scalar(self) -> bool:
        return self.nest.rank == 1


def find_products(body: Body) -> list[Product]:
    count = body.stop - body.start
    # After a side exit or a call of Python, the results ahead would be wasted.
    calls = {op.attributes["callee"].value for op in find(body.loop, ["func.call"])}
    if calls - {FAIL} or (isinstance(count, int) and count < _MIN_ITERATIONS):
        return []
    # A check may be what keeps a later load in bounds.
    ops = itertools.takewhile(lambda op: not effects_of(op).stops, ops_in(body.block))
    products: list[Product] = []
    for op in (op for op in ops if op.name == GENERIC and op.results):
        body.restart()
        try:
            products += filter(None, [_product(body, read_nest(op))])
        except Unknown:
            continue
    return products


def _product(body: Body, nest: Nest) -> Product | None:
    store, *others = nest.stores
    if others or nest.rank > 2 or len(nest.reduced) != 1 or store.combine not in (FUSED_SUM, "arith.addi"):
        return None
    nest = nest.permuted([*nest.parallel, *nest.reduced])
    value, extents = body.inline(nest.stores[0].value), tuple(map(body.inline.size, nest.extents))
    slopes = tuple(slope for slope in map(body.slope, extents) if slope in (-1, 0, 1))
    if (
        value.name not in ("arith.mulf", "arith.muli")
        or len(slopes) < nest.rank
        or cost.typical(extents[-1]) < _MIN_DEPTH
    ):
        return None
    for from_end in itertools.product(*([False, True] if slope else [False] for slope in slopes)):
        shift = ex.binding({k: ex.dim(k) + extents[k] for k in range(nest.rank) if from_end[k]})
        for varying, shared in itertools.permutations(map(shift, value.args)):
            if body.varies(varying) and not body.varies(shared) and _is_worth_raising(body, nest, varying, shared):
                return Product(nest, extents, slopes, from_end, varying, shared)
    return None


def _is_worth_raising(body: Body, nest: Nest, varying: Expr, shared: Expr) -> bool:
    if varying.dims != 1 << nest.rank - 1 or shared.dims != (1 << nest.rank) - 1:
        return False
    if nest.rank > 1:
        return True
    # With a stride in the loop's index, there are no more results than the operand has elements.
    nodes = ex.nodes([varying])
    strides = (split(position(node), lone_atom(ex.as_size(body.index)))[0] for node in nodes if node.name == "load")
    return cost.arithmetic(nodes) <= _MAX_FACTOR_COST and any(stride != 0 for stride in strides)
