"""A backend that times each kernel. Its code is otherwise the same as that of `compile`."""

import ctypes
import functools
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from mlir import ir

from ...passes import lowlevel, pipelines
from ...passes.abi import entry_name
from ...passes.cpu.tile import Tile
from ...passes.cpu.time_kernels import TimeKernels, kernels, ticks
from ...passes.llvm import codegen
from ...passes.runner import run_passes
from ...passes.target import find_target
from ...runtime.cuda.abi import CPU
from ...runtime.loader import CodeObject
from ..tracing import CapturedGraph
from ..tracing.finished.ir_text import COMMON_NAME


class _Clock:
    """The CPU's cycle counter. Its rate is calibrated against Python's clock, over the whole life of this object."""

    def __init__(self) -> None:
        module = lowlevel.new_module(lambda: lowlevel.define("ticks", "", ticks))
        self._code = CodeObject(codegen.object_code(codegen.llvm_ir(module), find_target(), optimise=False))
        self._ticks = ctypes.PYFUNCTYPE(ctypes.c_int64)(self._code.address("ticks"))
        self._first_tick, self._first_second = self._ticks(), time.perf_counter()

    def seconds_per_tick(self) -> float:
        return float((time.perf_counter() - self._first_second) / (self._ticks() - self._first_tick))


_clock = functools.cache(_Clock)


@dataclass
class Profile:
    """Totals over all calls of one graph. The native code adds each kernel's ticks and runs to its row of `table`."""

    calls: int = 0
    seconds: float = 0.0
    table: np.ndarray = field(default_factory=lambda: np.zeros((0, 2), np.int64))

    def of_kernels(self) -> list[tuple[float, int]]:
        """The seconds and the runs of each."""
        scale = _clock().seconds_per_tick()
        return [(count * scale, runs) for count, runs in self.table.tolist()]


PROFILES: "weakref.WeakKeyDictionary[CapturedGraph, Profile]" = weakref.WeakKeyDictionary()


def timed(graph: CapturedGraph, examples: list[Any]) -> Callable[..., tuple[Any, ...]]:
    if graph.backend != CPU:
        return graph.compiled()
    profile, steps = Profile(), pipelines.steps_to("llvm", own=graph.own_passes)
    cut = steps.index(Tile()) + 1

    def finish(module: ir.Module) -> bytes:
        profile.table = np.zeros((len(kernels(module)), 2), np.int64)
        run_passes(module, [TimeKernels(profile.table.ctypes.data), *steps[cut:]])
        return pipelines.generating(codegen.object_code)(module)

    graph.prepare_to_run()
    _clock()
    code = CodeObject(pipelines.lowered(graph.simplify().nameless_text, steps[:cut], finish))
    launch, PROFILES[graph] = graph.launch.bind(code, entry_name(COMMON_NAME)), profile

    def run(*inputs: Any) -> tuple[Any, ...]:
        began = time.perf_counter()
        try:
            return launch(*inputs)
        finally:
            profile.seconds += time.perf_counter() - began
            profile.calls += 1

    return run
