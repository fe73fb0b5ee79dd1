"""Copies operands that are read many times over into the layout that their vectors want."""

from dataclasses import dataclass

from mlir import ir

from .base import Pass
from .nests import cost, memories
from .nests import expr as ex
from .nests.expr import Expr, Rewriter
from .nests.nest import Nest, Store, position, stride_along
from .nests.reader import nests_in_order, read_nest_on_buffers
from .nests.scalars import ScalarEmitter
from .nests.writer import write_nest
from .polynomial import Size
from .target import Target, find_target
from .vectorize.matmul import lies_like_a_panel, register_tile
from .walk import functions, remove_unused


@dataclass(frozen=True)
class Pack(Pass):
    """Pack the right operand of a matrix product into panels, and transpose small operands that are reused."""

    name = "sw-pack"
    cpu: str = ""

    def run(self, module: ir.Module) -> None:
        target = find_target(self.cpu)
        for function in functions(module):
            with ex.rewriting():
                for op in list(nests_in_order(function)):
                    with ir.InsertionPoint(op), op.location:
                        _pack_operands(read_nest_on_buffers(op), target)
            remove_unused(function)


def _pack_operands(nest: Nest, target: Target) -> None:
    if nest.ordered:
        return
    if (product := cost.find_contraction(nest)) is not None:
        packed = _panels(nest, product, target)
    else:
        axis = cost.vector_axis(nest, target, may_pack=True)
        strided = [load for load in nest.loads if stride_along(position(load), axis) not in (0, 1, -1)]
        packed = {load: _transposed(nest, load, axis) for load in strided if cost.is_worth_packing(nest, load)}
    if packed:
        write_nest(nest.rewritten(Rewriter(packed.get)))
        ex.discard(*nest.ops)


def _copy(nest: Nest, load: Expr, shape: list[Size], indices: list[Size], order: list[int]) -> Expr:
    store = Store(memories.allocate_dense(ScalarEmitter(), load.type, shape), tuple(indices), load)
    write_nest(Nest(nest.extents, (store,), nest.location).permuted([k for k in order if load.dims >> k & 1]))
    return store.place


def _transposed(nest: Nest, load: Expr, axis: int) -> Expr:
    loops = [*(k for k in range(nest.rank) if load.dims >> k & 1 and k != axis), axis]
    return _copy(nest, load, [nest.extents[k] for k in loops], [ex.dim(k) for k in loops], loops)


def _panels(nest: Nest, product: cost.Contraction, target: Target) -> dict[Expr, Expr]:
    """A panel holds, for one register tile's worth of columns, all the rows of the right operand, one after another."""
    right, column, depth = product.right, product.column, product.depth
    width = register_tile(right.type, nest.extents[column], target).columns
    # In these cases each tile packs what it needs as it goes: no other tile reads that, or windows would multiply.
    is_read_once = product.row > column or depth == 0
    is_window = stride_along(position(right), column) == 1 and stride_along(position(right), depth) is None
    if not right.dims >> depth & 1 or is_read_once or is_window or lies_like_a_panel(product, width):
        return {}
    batch = [k for k in range(nest.rank) if right.dims >> k & 1 and k not in (column, depth)]
    panel = ex.quotient(ex.dim(column), width)
    shape = [
        *(nest.extents[k] for k in batch),
        ex.ceil_quotient(nest.extents[column], width),
        nest.extents[depth],
        width,
    ]
    indices = [*map(ex.dim, batch), panel, ex.dim(depth), ex.dim(column) - panel * width]
    return {right: _copy(nest, right, shape, indices, [*batch, depth, column])}
