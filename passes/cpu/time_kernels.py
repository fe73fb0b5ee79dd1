"""Finds the kernels of a tiled module, and instruments the program to time each of them."""

from collections.abc import Iterator
from dataclasses import dataclass

from mlir import ir

from .. import emit, lowlevel
from ..base import Pass
from ..emit import Val
from ..walk import LOOPS, blocks_of, find, functions, ops_in

_NESTS = ("scf.forall", "linalg.generic")


@dataclass(frozen=True)
class TimeKernels(Pass):
    """After sw-tile, add each kernel's clock ticks and runs to a pair of i64 in the table at the address `table`."""

    name = "sw-time-kernels"
    table: int = 0

    def run(self, module: ir.Module) -> None:
        for number, kernel in enumerate(kernels(module)):
            with kernel.location:
                with ir.InsertionPoint(kernel):
                    began = ticks()
                with ir.InsertionPoint.after(kernel):
                    table = emit.op("llvm.inttoptr", [lowlevel.word(self.table)], emit.pointer())
                    for word, amount in enumerate((ticks() - began, lowlevel.word(1)), 2 * number):
                        lowlevel.store(lowlevel.load(table, word) + amount, table, word)


def ticks() -> Val:
    sizes = {"operandSegmentSizes": emit.segments(0, 0), "op_bundle_sizes": emit.segments()}
    return emit.op("llvm.call_intrinsic", [], emit.integer(64), intrin="llvm.readcyclecounter", **sizes)


def kernels(module: ir.Module) -> list[ir.Operation]:
    """Each outermost loop nest over arrays, and each outermost loop that contains no such nest."""
    return [kernel for function in functions(module) for kernel in _kernels_in(function)]


def _kernels_in(op: ir.Operation) -> Iterator[ir.Operation]:
    for inner in (inner for block in blocks_of(op) for inner in ops_in(block)):
        if inner.name in _NESTS or (inner.name in LOOPS and not find(inner, _NESTS)):
            yield inner
        else:
            yield from _kernels_in(inner)
