"""A backend that times each kernel and fallback. Its code is otherwise the same as that of `compile`."""

import ctypes
import functools
import time
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from mlir import ir

from ...dialects.attributes import CALLBACK
from ...passes import lowlevel, pipelines
from ...passes.abi import entry_name
from ...passes.cpu.tile import Tile
from ...passes.cpu.time_kernels import TimeKernels, kernels, ticks
from ...passes.llvm import codegen
from ...passes.nests import cost
from ...passes.nests.expr import keeping_locations, rewriting
from ...passes.nests.reader import GENERIC, read_nest
from ...passes.runner import run_passes
from ...passes.target import find_target
from ...passes.walk import find, functions, is_public, nested_ops
from ...runtime.cuda.abi import CPU
from ...runtime.loader import CodeObject
from ..stopwatch import Stopwatch
from ..tracing import CapturedGraph
from ..tracing.finished.ir_text import COMMON_NAME
from .costs import Cost
from .origins import Place, place_of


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
_HANDOVERS = {"setup": "preparing a fallback", "signals": "watching for signals"}


class _Kernel(NamedTuple):
    places: dict[Place, int]
    # The numbers of the callbacks that it makes.
    callbacks: set[int]


@dataclass
class Profile:
    """Totals over all calls of one graph. The native code adds each kernel's ticks and runs to its row of `table`."""

    callbacks: list[Stopwatch]
    launch: Stopwatch = field(default_factory=Stopwatch)
    kernels: list[_Kernel] = field(default_factory=list)
    table: np.ndarray = field(default_factory=lambda: np.zeros((0, 2), np.int64))

    def of_kernels(self) -> list[tuple[float, int]]:
        """The seconds and the runs of each. Its calls of Python are left out."""
        scale = _clock().seconds_per_tick()
        return [
            (max(0, count * scale - sum(self.callbacks[k].whole_seconds for k in kernel.callbacks)), runs)
            for kernel, (count, runs) in zip(self.kernels, self.table.tolist(), strict=True)
        ]


PROFILES: "weakref.WeakKeyDictionary[CapturedGraph, Profile]" = weakref.WeakKeyDictionary()


def timed(graph: CapturedGraph, examples: list[Any]) -> Callable[..., tuple[Any, ...]]:
    if graph.backend != CPU:
        return graph.compiled()
    profile, steps = (
        Profile([Stopwatch() for _ in graph.launch.callbacks]),
        pipelines.steps_to("llvm", own=graph.own_passes),
    )
    cut = steps.index(Tile()) + 1

    def finish(module: ir.Module) -> bytes:
        next(filter(is_public, functions(module))).attributes["sym_name"] = ir.StringAttr.get(COMMON_NAME)
        symbols = ir.SymbolTable(module.operation)
        profile.kernels = [_kernel(op, symbols) for op in kernels(module)]
        profile.table = np.zeros((len(profile.kernels), 2), np.int64)
        run_passes(module, [TimeKernels(profile.table.ctypes.data), *steps[cut:]])
        return pipelines.generating(codegen.object_code_in_parallel)(module)

    graph.prepare_to_run()
    _clock()
    with keeping_locations():
        code = CodeObject(pipelines.lowered(graph.simplify().located_text, steps[:cut], finish), graph.name)
    pairs = zip(graph.launch.callbacks, profile.callbacks, strict=True)
    launch = replace(graph.launch, callbacks=[replace(each, run=watch.timing(each.run)) for each, watch in pairs])
    PROFILES[graph] = profile
    return profile.launch.timing(launch.bind(code, entry_name(COMMON_NAME)))


def _kernel(op: ir.Operation, symbols: ir.SymbolTable) -> _Kernel:
    work, points = Counter[Place](), dict[ir.Operation, int]()
    with rewriting():
        for inner in nested_ops(op):
            if inner.name == GENERIC:
                points[inner] = max(1, cost.points(read_nest(inner)))
            # A constant may be shared with other lines.
            if inner.name != "arith.constant" and (place := place_of(inner)):
                work[place] += points.get(inner.parent.operation, 1)
    callees = (symbols[call.attributes["callee"].value].attributes for call in find(op, ["func.call"]))
    return _Kernel(work, {each[CALLBACK].value for each in callees if CALLBACK in each})


def costs_of(graph: CapturedGraph, title: str) -> Iterator[Cost]:
    """`title` tells the graph from others."""
    if (profile := PROFILES.get(graph)) is None:
        return
    times, reasons = profile.of_kernels(), dict(graph.fallbacks)
    for number, (kernel, (seconds, runs)) in enumerate(zip(profile.kernels, times, strict=True)):
        yield Cost("compiled", f"Kernel {number + 1}", f"of {title}", kernel.places, runs, seconds, (id(graph), number))
    for callback, watch in zip(graph.launch.callbacks, profile.callbacks, strict=True):
        site, is_fallback = callback.site, callback.purpose == "callback"
        detail = (
            reasons.get(site, "a call of Python") if is_fallback else _HANDOVERS.get(callback.purpose, "a side exit")
        )
        yield Cost(
            "fallback",
            "Fallback" if is_fallback else "Python",
            detail,
            {(site.filename, site.line): 1},
            watch.runs,
            watch.seconds,
        )
    rest = max(0, profile.launch.seconds - sum(seconds for seconds, _ in times))
    yield Cost("compiled", "Launch", f"and scalar code of {title}", {}, profile.launch.runs, rest)
