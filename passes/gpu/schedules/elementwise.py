"""Kernels for nests whose points are independent. Neighbouring threads take neighbouring vectors."""

from mlir import ir

from ... import emit
from ...analysis.polynomial import product
from ...emit import Val
from ...nests import cost
from ...nests import expr as ex
from ...nests.expr import Expr
from ...nests.nest import Nest
from ..kernels import ENOUGH_BLOCKS, THREADS, VECTOR_BYTES, Kernels, Thread, divided, size, store
from ..points import Run, Runs, element_bytes, fetch_together, is_contiguous, max_copies, point, run_width, unravelled

# The least that a GPU reads from its memory.
_SECTOR_BYTES = 32
# A block of a transposing kernel takes this many runs from each of `_TILE_LINES` lines.
_TILE_RUNS = 8
_TILE_LINES = THREADS // _TILE_RUNS


def launch_elementwise(kernels: Kernels, nest: Nest) -> None:
    width = run_width(nest, nest.rank - 1)
    is_large = cost.points(nest) >= ENOUGH_BLOCKS * THREADS or not isinstance(product(nest.extents), int)
    across = [k for k in range(nest.rank - 1) if cost.is_read_transposed(nest, k)]
    if is_large and across and min(cost.typical(nest.extents[k]) for k in (across[-1], -1)) >= _TILE_LINES // 2:
        _launch_in_tiles(kernels, nest, across[-1], width)
        return
    runs = Runs(nest, range(nest.rank), width)
    # Where vectors are short, a thread takes several, so that enough loads are in flight.
    wanted = VECTOR_BYTES // (width * max(map(element_bytes, nest.accesses))) * (1 + (width == 1))
    repeats = max(1, min(wanted, max_copies(nest) // width)) if is_large else 1
    threads = kernels.threads_for(runs.count)

    def some_runs(thread: Thread) -> None:
        numbers = [(thread.block * repeats + k) * threads + thread.id for k in range(repeats)]
        exist = [number < size(runs.count) for number in numbers]

        def run_all() -> None:
            own = [runs.at(emit.select(*pair, numbers[0]), {}) for pair in zip(exist, numbers, strict=True)]
            fetch_together(own, nest.loads)
            for run in own:
                for each in nest.stores:
                    run.values(each.value)
            for number, run in enumerate(own):
                run.write(nest.stores, exist[number] if number else None)

        emit.if_else(exist[0], run_all)

    kernels.launch("elementwise", ex.ceil_quotient(runs.count, repeats * threads), threads, some_runs)


def _launch_in_tiles(kernels: Kernels, nest: Nest, across: int, width: int) -> None:
    """For a load that is contiguous along the loop `across`. A warp reads whole sectors, and writes whole sectors."""
    last, sides = nest.rank - 1, {across: _TILE_LINES, nest.rank - 1: _TILE_RUNS * width}
    counts = [ex.ceil_quotient(n, sides.get(k, 1)) for k, n in enumerate(nest.extents)]
    neighbours = _SECTOR_BYTES // min(element_bytes(each) for each in nest.loads if is_contiguous(each, across))

    def one_tile(thread: Thread) -> None:
        indices = unravelled(thread.block, range(nest.rank), counts)
        rest, near = divided(thread.id, neighbours)
        far, number = divided(rest, _TILE_RUNS)
        indices[across] = indices[across] * sides[across] + far * neighbours + near
        indices[last] = indices[last] * sides[last] + number * width

        def one_run() -> None:
            run = Run(indices, last, width, nest.extents[last])
            run.fetch(nest.loads)
            run.write(nest.stores)

        emit.if_else((indices[across] < size(nest.extents[across])) & (indices[last] < size(nest.extents[-1])), one_run)

    kernels.launch("transpose", product(counts), THREADS, one_tile)


def launch_store(kernels: Kernels, value: Expr, op: ir.Operation) -> None:
    """Replace a host `memref.store` with a one-thread kernel, for which the host need not wait."""
    kernels.launch("elementwise", 1, 1, lambda _: store(point({}).scalar(value), *map(Val, op.operands[1:])))
