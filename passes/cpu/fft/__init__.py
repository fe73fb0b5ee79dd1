"""Fourier transforms on a CPU.

`sw-expand-fft` turns each `sw.fft` into calls on buffers, so that the code before and after still fuses: see
`calls.py`. `sw-define-fft` later emits the callees: `layouts.py` feeds one transform to each vector lane, and
`stockham.py` computes them.

Each pass imports those modules only if it has work to do, which keeps other programs' first calls fast.
"""

from dataclasses import dataclass

from mlir import ir

from ....dialects.attributes import FFT_LAYOUT
from ....dialects.fourier import FFT
from ...base import Pass
from ...target import find_target
from ...walk import find, ops_in


@dataclass(frozen=True)
class ExpandFft(Pass):
    """Rewrite each sw.fft into calls on a buffer, one for each axis."""

    name = "sw-expand-fft"
    cpu: str = ""

    def run(self, module: ir.Module) -> None:
        if find(module.operation, {FFT}):
            from .calls import expand

            expand(module, find_target(self.cpu))


@dataclass(frozen=True)
class DefineFft(Pass):
    """Write the routines that sw-expand-fft calls, in the target's vectors and on several threads."""

    name = "sw-define-fft"
    cpu: str = ""

    def run(self, module: ir.Module) -> None:
        if declarations := [op for op in ops_in(module.body) if FFT_LAYOUT in op.attributes]:
            from .layouts import define

            for declaration in declarations:
                define(module, declaration, find_target(self.cpu))
