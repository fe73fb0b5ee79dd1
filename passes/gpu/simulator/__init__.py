"""Compiles kernels in the nvvm dialect for the CPU, with checks, so that they can be tested without a GPU.

It runs the same IR that becomes PTX. Start at instrument.py, which replaces the GPU-only ops. scheduler.py runs the
threads, warps.py implements warp operations, checks.py checks memory accesses, and state.py accesses their state.
"""

from mlir import ir

from ...base import run_upstream
from ...llvm import codegen
from ...target import Target
from ...walk import ops_in
from .checks import define_checks
from .instrument import Instrumenter
from .scheduler import define_scheduler
from .warps import define_warp_operations

_PASSES = "globaldce,coro-early,function(early-cse,simplifycfg),cgscc(coro-split),coro-cleanup"


def simulator_object(kernels: ir.Module, target: Target) -> bytes:
    """It exports `SIMULATE`, and under each kernel's name a function that starts one thread of it."""
    ops = ops_in(kernels.body)
    with ir.InsertionPoint(kernels.body):
        define_checks()
        define_warp_operations()
        define_scheduler()
    Instrumenter(kernels).run(ops)
    run_upstream(kernels, "convert-scf-to-cf,convert-arith-to-llvm,convert-cf-to-llvm,reconcile-unrealized-casts")
    return codegen.object_code(codegen.llvm_ir(kernels), target, optimise=False, passes=_PASSES)
