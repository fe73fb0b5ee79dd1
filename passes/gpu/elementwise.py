"""Kernels for nests whose points are independent. Neighbouring threads take neighbouring vectors."""

from ..emit import Val
from ..nests.nest import Nest
from .kernels import Kernels
from .points import Runs, run_width


def launch_elementwise(kernels: Kernels, nest: Nest) -> None:
    runs = Runs(nest, range(nest.rank), run_width(nest, nest.rank - 1))

    def one_run(number: Val) -> None:
        run = runs.at(number, {})
        run.fetch(nest.loads)
        run.write(nest.stores)

    kernels.for_each("elementwise", runs.count, one_run)
