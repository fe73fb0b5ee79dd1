"""A matmul with few rows or columns whose operands both lie along the depth, as a small grid of dot products."""

from mlir import ir

from ... import emit
from ...analysis.polynomial import Size
from ...emit import Val
from ...nests import cost
from ...nests import expr as ex
from ...nests.expr import Expr
from .lanes import VectorSlice
from .loops import Loops, Stores, bind
from .matmul_operands import multiply_add

_SHORT_SIDE_SUMS = 4  # The grid's extent along the matmul's shorter side.
_STEPS_PER_BLOCK = 256


def write_dots(loops: Loops, matmul: cost.Contraction) -> None:
    """The lanes of `loops` run along the depth."""
    few, many = sorted(matmul[:2], key=lambda k: cost.typical(loops.nest.extents[k]))
    # Half of the registers hold sums.
    sides = {many: loops.emitter.target.vector_registers // 2 // _SHORT_SIDE_SUMS, few: _SHORT_SIDE_SUMS}

    def along(remaining: list[int], stores: Stores) -> list[Val]:
        if not remaining:
            return _sums(loops, matmul, stores)
        loop, extent = remaining[0], loops.nest.extents[remaining[0]]
        steps = ex.ceil_quotient(extent, sides[loop])
        side = -(-extent // steps) if isinstance(extent, int) and isinstance(steps, int) and steps else sides[loop]

        def iteration(number: Size, _: list[Val]) -> list[Val]:
            # Indices past the end repeat the last one.
            indices = (number * side + k for k in range(side))
            inside = indices if steps * side == extent else (ex.least(index, extent - 1) for index in indices)
            return along(remaining[1:], [store for index in inside for store in bind(stores, {loop: index})])

        return loops.count(steps, [], iteration)

    batch = [k for k in range(loops.nest.rank) if k not in matmul[:3]]
    loops.over(batch, loops.nest.stores, [], lambda stores, _: along([many, few], stores))


def _sums(loops: Loops, matmul: cost.Contraction, stores: Stores) -> list[Val]:
    emitter, depth, count = loops.emitter, loops.nest.extents[matmul.depth], loops.width * matmul.span
    steps, register = ex.quotient(depth, count), VectorSlice(matmul.depth, loops.width)
    zeros = [emit.const(register.type(stores[0].value.type), 0)] * len(stores)

    def read(factor: Expr, lanes: VectorSlice) -> Val:
        value = emitter.vector(cost.loaded(factor), lanes)
        return value if lanes.active is None else emit.select(emitter.mask(lanes), value, 0)

    def add_product(a: Val, b: Val, total: Val) -> Val:
        total = multiply_add(emitter, matmul.span, a, b, total)
        return total - multiply_add(emitter, matmul.span, zeros[0], b, zeros[0]) if matmul.is_of_bytes else total

    def step(number: Size, totals: list[Val], active: Size | None = None) -> list[Val]:
        bound = bind(stores, {matmul.depth: number * count + ex.dim(matmul.depth)})
        factors = ([read(x, VectorSlice(matmul.depth, count, active)) for x in store.value.args] for store in bound)
        return [add_product(a, b, total) for (a, b), total in zip(factors, totals, strict=True)]

    def block(number: Size, totals: list[Val]) -> list[Val]:
        length = ex.least(_STEPS_PER_BLOCK, steps - number * _STEPS_PER_BLOCK)
        parts = loops.count(length, zeros, lambda k, parts: step(number * _STEPS_PER_BLOCK + k, parts))
        return parts if totals is zeros else [total + part for total, part in zip(totals, parts, strict=True)]

    totals = loops.count(ex.ceil_quotient(steps, _STEPS_PER_BLOCK), zeros, block)
    if (rest := depth - steps * count) != 0:
        totals = step(steps, totals, rest)
    kind, order = map(ir.Attribute.parse, ("#vector.kind<add>", "#arith.fastmath<reassoc>"))
    for store, total in zip(stores, totals, strict=True):
        emitter.store(
            emit.op("vector.reduction", [total], total.type.element_type, kind=kind, fastmath=order), store.place
        )
    return []
