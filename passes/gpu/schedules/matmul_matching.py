"""Recognises matmuls, and keeps their float16 and bfloat16 operands narrow for the tensor cores."""

from dataclasses import dataclass, replace

from mlir import ir

from ...base import Pass
from ...nests import cost
from ...nests import expr as ex
from ...nests.expr import Expr, Rewriter
from ...nests.nest import Nest
from ...nests.reader import nests_in_order, read_nest
from ...nests.scalar_ops import narrow_source
from ...nests.writer import write_nest
from ...walk import functions, producer, remove_unused

_HALVES = {"f16": "f16", "i16": "bf16"}
# Below this, most of a tile would be padding.
_MIN_SIDE = 8
_FEW_RESULTS = 128 * 128
_LONG_DEPTH = 8192


@dataclass(frozen=True)
class Matmul:
    """A flat nest that sums `left * right` over loop `depth`. `left` lacks loop `column`, and `right` lacks `row`."""

    nest: Nest
    row: int
    column: int
    depth: int
    left: Expr
    right: Expr

    @property
    def is_deep(self) -> bool:
        """Whether its few results would leave most of a GPU idle. A plain reduction splits the depth across blocks."""
        results, depth = cost.points(self.nest, ~(1 << self.depth)), cost.typical(self.nest.extents[self.depth])
        return results <= _FEW_RESULTS and depth >= _LONG_DEPTH

    @property
    def batch(self) -> list[int]:
        return [k for k in range(self.nest.rank) if k not in (self.row, self.column, self.depth)]


def half_type(left: Expr, right: Expr) -> str | None:
    """`f16` or `bf16`, if both factors are that."""
    types = {source and source.type for source in map(narrow_source, (left, right))}
    return _HALVES[kind] if len(types) == 1 and (kind := types.pop()) else None


def find_matmul(nest: Nest) -> Matmul | None:
    store, *others = nest.stores
    if others or not store.combine or store.value.name not in ("arith.mulf", "arith.muli"):
        return None
    factors = {cost.unwidened(factor): factor for factor in store.value.args}
    if len(factors) != 2 or ex.bit_width(store.value.type) < 32:
        return None
    found = cost.find_contraction(nest, cost.unwidened)
    if found is None or min(cost.typical(nest.extents[k]) for k in (found.row, found.column)) < _MIN_SIDE:
        return None
    return Matmul(nest, found.row, found.column, found.depth, factors[found.left], factors[found.right])


def find_matmuls(nest: Nest) -> list[Matmul | None]:
    """For each store, since fusion may have merged several matmuls."""
    return [find_matmul(replace(nest, stores=(store,))) for store in nest.stores]


@dataclass(frozen=True)
class NarrowMatmuls(Pass):
    """Make each nest read float16 and bfloat16 operands directly, so that no float32 copy of them is stored."""

    name = "sw-gpu-narrow-products"

    def run(self, module: ir.Module) -> None:
        for function in functions(module):
            with ex.rewriting():
                for op in [op for op in nests_in_order(function) if op.results]:
                    nest = read_nest(op)
                    widened = {load: value for load in nest.loads if (value := _as_widened_load(load)) is not None}
                    narrowed = nest.rewritten(Rewriter(widened.get))
                    # A matmul's operands must keep one type.
                    if widened and (cost.find_contraction(narrowed, cost.unwidened) or not cost.find_contraction(nest)):
                        with ir.InsertionPoint(op):
                            write_nest(narrowed)
                        ex.discard(*nest.ops)
            remove_unused(function)


def _as_widened_load(load: Expr) -> Expr | None:
    op = producer(load.payload.value)
    if op is None or op.name != "linalg.generic" or len(op.results) != 1:
        return None
    nest = read_nest(op)
    (store,), source = nest.stores, narrow_source(nest.stores[0].value)
    if store.combine or store.indices != ex.dims(nest.rank) or source is None:
        return None
    is_plain = source.name == "load" and source.payload.is_tensor
    return ex.binding(dict(enumerate(load.sizes)))(store.value) if is_plain else None
