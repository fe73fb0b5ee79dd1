"""Kernels for nests whose points are independent. Neighbouring threads take neighbouring vectors."""

from mlir import ir

from ...emit import Val
from ...nests.expr import Expr
from ...nests.nest import Nest
from ..kernels import Kernels, store
from ..points import Runs, point, run_width


def launch_elementwise(kernels: Kernels, nest: Nest) -> None:
    runs = Runs(nest, range(nest.rank), run_width(nest, nest.rank - 1))

    def one_run(number: Val) -> None:
        run = runs.at(number, {})
        run.fetch(nest.loads)
        run.write(nest.stores)

    kernels.for_each("elementwise", runs.count, one_run)


def launch_store(kernels: Kernels, value: Expr, op: ir.Operation) -> None:
    """Replace a host `memref.store` with a one-thread kernel, for which the host need not wait."""
    kernels.launch("elementwise", 1, 1, lambda _: store(point({}).scalar(value), *map(Val, op.operands[1:])))
