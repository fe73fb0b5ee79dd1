"""Matmul kernels. An elementwise nest that follows a matmul (its epilogue) is applied to the sums in registers."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from mlir import ir

from ... import emit
from ...analysis.aliasing import Aliases, effects_of
from ...analysis.polynomial import Size, product
from ...emit import Val
from ...nests import cost
from ...nests import expr as ex
from ...nests.dependence import effects_of_nest, may_touch
from ...nests.expr import Expr, Memory
from ...nests.memories import CAST
from ...nests.nest import Nest, Store, linear_strides, position
from ...walk import ancestors, producer, users
from ..kernels import THREADS, Kernels, Thread, size
from ..points import Indices, Run, unravelled
from .feeds import Feed, sum_all_products
from .matmul_matching import Matmul, half_type
from .tiles import Multiplier, PlainMultiplier, Row, TensorMultiplier

_SMALL_TILE_SIDE = 64
_LARGE_TILE_SIDE = 128
# Large tiles load half as much, but must still give each multiprocessor a block.
_MIN_LARGE_TILES = 100
_MAX_EPILOGUE_NODES = 100
_EPILOGUE_LOOKAHEAD_OPS = 200


def is_private(memory: Memory, ops: Iterable[ir.Operation]) -> bool:
    """Whether it is a temporary that nothing but `ops` uses."""
    allowed, pending, source = set(ops), [memory.value], producer(memory.value)
    while pending:
        for user in users(pending.pop()):
            if user.name == CAST:
                pending.append(user.result)
            elif user not in allowed and next(ancestors(user)) not in allowed:
                return False
    return source is not None and source.name == "memref.alloc"


def find_epilogue(
    found: Matmul, later: Sequence[ir.Operation], nests: Mapping[ir.Operation, Nest], aliases: Aliases
) -> Nest | None:
    """The first nest that uses the matmul's result, over the matmul's own loops, if the two can be one kernel."""
    result, effects = found.nest.places[0], effects_of_nest(found.nest)
    for op in later[:_EPILOGUE_LOOKAHEAD_OPS]:
        if op.name != "linalg.fill" and aliases.conflict(effects, effects_of(op)):
            break
    else:
        return None
    nest = nests.get(op)
    if nest is None or nest.ordered or nest.reduced or len(nest.nodes) > _MAX_EPILOGUE_NODES:
        return None
    read = [load for load in nest.loads if load.payload is result.payload]
    if len(read) != 1 or (indices := _indices_in(found, nest, read[0])) is None:
        return None
    nest = replace(nest.rewritten(ex.binding(indices)), extents=found.nest.extents)
    clashes = any(may_touch(place, load, aliases) for place in nest.places for load in found.nest.loads)
    meets_result = [access for access in nest.accesses if may_touch(access, result, aliases)]
    return None if clashes or set(meets_result) != {result} else nest


def _indices_in(found: Matmul, nest: Nest, load: Expr) -> dict[int, Size] | None:
    """The indices at which `nest` reads each element of the result, which it may see with its axes split."""
    strides = linear_strides(position(load), nest.rank)
    own = linear_strides(position(found.nest.places[0]), found.nest.rank)
    if strides is None or own is None:
        return None
    indices: dict[int, Size] = {k: 0 for k, extent in enumerate(nest.extents) if extent == 1}
    for loop in found.nest.parallel:
        span: Size = 1
        while span != found.nest.extents[loop]:
            part = next((k for k in range(nest.rank) if k not in indices and strides[k] == own[loop] * span), None)
            if part is None:
                return None
            index, span = ex.quotient(ex.dim(loop), span), span * nest.extents[part]
            is_last = span == found.nest.extents[loop]
            indices[part] = index if is_last else index - ex.quotient(ex.dim(loop), span) * nest.extents[part]
    return indices if len(indices) == nest.rank else None


def write_sums(rows: Sequence[Row], found: Matmul, origin: Indices, stores: Sequence[Store]) -> None:
    """In `stores`, a load of the matmul's result stands for the sum."""
    extents, loads = found.nest.extents, replace(found.nest, stores=tuple(stores)).loads

    def write(indices: Indices, values: list[Val]) -> None:
        run = Run(indices, found.column, len(values), extents[found.column])
        run.give(found.nest.places[0], values)
        run.fetch(loads)
        run.write(stores)

    for row, runs in rows:
        for column, values in runs:
            indices = {**origin, found.row: origin[found.row] + row, found.column: origin[found.column] + column}
            exists = (indices[found.row] < size(extents[found.row])) & (
                indices[found.column] < size(extents[found.column])
            )
            emit.if_else(exists, functools.partial(write, indices, values))


def result_stores(found: Matmul, epilogue: Nest | None) -> list[Store]:
    result = found.nest.places[0]
    plain = Store(result.payload, result.sizes, result)
    if epilogue is None:
        return [plain]
    is_dead = result in epilogue.places or is_private(result.payload, (*found.nest.ops, *epilogue.ops))
    return [*[plain] * (not is_dead), *epilogue.stores]


def launch_matmul(kernels: Kernels, found: Matmul, stores: Sequence[Store]) -> None:
    extents, half, element = found.nest.extents, half_type(found.left, found.right), found.left.type
    tiles = cost.points(found.nest, ~(1 << found.depth)) // _LARGE_TILE_SIDE**2
    is_large = (
        tiles >= _MIN_LARGE_TILES
        and min(cost.typical(extents[k]) for k in (found.row, found.column)) >= _LARGE_TILE_SIDE
    )
    side = _LARGE_TILE_SIDE if is_large and ex.bit_width(element) == 32 else _SMALL_TILE_SIDE
    loops = [*found.batch, found.row, found.column]
    counts = [ex.ceil_quotient(n, side) if k in (found.row, found.column) else n for k, n in enumerate(extents)]

    def one_tile(thread: Thread) -> None:
        origin = unravelled(thread.block, loops, counts)
        origin |= {k: origin[k] * side for k in (found.row, found.column)}
        multiplier: Multiplier = (
            TensorMultiplier(thread, THREADS, side, side, half, warps_across=4)
            if half
            else PlainMultiplier(thread, THREADS, side, side, element)
        )
        left = Feed(multiplier, found.left, side, (found.row, found.depth), extents, buffers=2)
        right = Feed(multiplier, found.right, side, (found.column, found.depth), extents, buffers=2)
        sums = sum_all_products(multiplier, left, right, origin, size(extents[found.depth]))
        write_sums(multiplier.held(sums), found, origin, stores)

    kernels.launch(
        "matmul", product(counts[k] for k in loops), THREADS, one_tile, min_blocks_per_sm=2 * (side == _LARGE_TILE_SIDE)
    )
