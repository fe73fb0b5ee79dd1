"""Computes the product of a matrix with its own transpose by panels of one triangle, and mirrors them."""

from dataclasses import dataclass, replace

from mlir import ir

from .. import emit
from ..analysis.aliasing import Aliases
from ..emit import Val
from ..nests import cost, memories
from ..nests import expr as ex
from ..nests.emitter import ScalarEmitter
from ..nests.expr import Memory
from ..nests.nest import Nest, Store
from ..nests.nest_pass import NestPass
from ..nests.reader import nests_in_order, read_nest
from ..nests.writer import write_nest

# The squares on the diagonal are computed whole, so narrow panels save more, but each reads the operand again.
_PANEL_COLUMNS = 96
_MIN_COLUMNS = 256
# With a shorter sum, to compute an element takes no longer than to mirror it.
_MIN_DEPTH = 128


@dataclass(frozen=True)
class SymmetricProducts(NestPass):
    """Compute only one triangle of a large matmul of the form `x.T @ x`."""

    name = "sw-symmetric-products"

    def rewrite(self, function: ir.Operation, aliases: Aliases) -> None:
        for op in [op for op in nests_in_order(function) if op.results and len(op.attributes["iterator_types"]) == 3]:
            if _is_symmetric(nest := read_nest(op)):
                with ir.InsertionPoint(op), op.location:
                    _write_by_panels(nest)
                ex.discard(*nest.ops)


def _is_symmetric(nest: Nest) -> bool:
    matmul = cost.find_contraction(nest)
    if matmul is None or matmul[:3] != (0, 1, 2) or nest.stores[0].indices != ex.dims(2):
        return False
    rows, columns, depth = nest.extents
    is_large = cost.typical(columns) >= _MIN_COLUMNS and cost.typical(depth) >= _MIN_DEPTH
    return is_large and rows == columns and ex.binding({0: ex.dim(1)})(matmul.left) is matmul.right


def _write_by_panels(nest: Nest) -> None:
    (store,), (n, _, depth), (row, column) = nest.stores, nest.extents, ex.dims(2)
    whole = memories.allocate_dense(ScalarEmitter(), store.memory.element, [n, n])

    def one_panel(start: Val) -> None:
        first = ex.size_of(start.value)
        shape = n - first, ex.size_of(ScalarEmitter().size(ex.least(_PANEL_COLUMNS, n - first)).value)
        panel = Memory(None, store.memory.element, shape, is_tensor=True)
        value = ex.binding({0: first + row, 1: first + column})(store.value)
        write_nest(replace(nest, extents=(*shape, depth), stores=(replace(store, memory=panel, value=value),)))
        below = Store(whole, (first + row, first + column), ex.load(panel, [row, column]))
        write_nest(Nest(shape, (below,), nest.location))
        beside = Store(whole, (first + column, first + shape[1] + row), ex.load(panel, [shape[1] + row, column]))
        write_nest(Nest((shape[0] - shape[1], shape[1]), (beside,), nest.location))

    emit.for_loop(0, ScalarEmitter().size(n), _PANEL_COLUMNS, [], one_panel)
    write_nest(Nest((n, n), (Store(store.memory, (row, column), ex.load(whole, [row, column])),), nest.location))
