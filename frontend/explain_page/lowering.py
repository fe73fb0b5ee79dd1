"""Lowers a graph again with its ops numbered, and keeps the IR after each step and the time that it took."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass

from mlir import ir

from ...passes import pipelines
from ...passes.base import Pass, run_upstream
from ...passes.cpu.tile import Tile
from ...passes.cpu.time_kernels import kernels
from ...passes.llvm import codegen
from ...passes.nests.expr import keeping_locations
from ...passes.nests.reader import GENERIC
from ...passes.runner import CodeGeneration, Step, observing
from ...passes.sw.resolve_transforms import ResolveTransforms
from ...passes.target import find_target
from ...passes.tensors.fuse import Fuse
from ...passes.walk import find, nested_ops
from ...runtime.cuda.abi import CPU
from ..dispatch import TRANSFORMS
from ..tracing import CapturedGraph
from ..tracing.finished.ir_text import simplifying
from . import listings
from .dataflow import Node, nodes_of
from .listings import Listing
from .origins import Origins, number_of

PACKING = "packing"
_KINDS = {"scf.forall": "tiled", GENERIC: "loop nest"}


@dataclass
class StepResult:
    """The IR after one step, on the way to `stage`."""

    name: str
    stage: str
    summary: str
    seconds: float | None
    listing: Listing


@dataclass
class Kernel:
    kind: str
    numbers: set[int]


class Lowering:
    """The steps of a graph's lowering, with the nodes and kernels for its picture."""

    def __init__(self, graph: CapturedGraph) -> None:
        self.origins = Origins()
        self.results: list[StepResult] = []
        self.nodes: list[Node] = []
        self.kernels: list[Kernel] = []
        self._is_for_cpu = graph.backend == CPU
        own = [step for step in graph.own_passes if step.stage == "sw"]
        steps: list[Pass] = [*[ResolveTransforms()] * bool(graph.keys & TRANSFORMS), *simplifying(own)]
        self._stages = ["sw"] * len(steps)
        for stage in pipelines.cpu_stages() if self._is_for_cpu else pipelines.gpu_stages():
            steps[self._stages.count("sw") :] = pipelines.steps_to(stage, "", graph.own_passes, graph.backend)
            self._stages += [stage] * (len(steps) - len(self._stages))
        with keeping_locations(), observing(self._observe):
            pipelines.lowered(graph.recorded_text, steps, self._generate)
        if not self._is_for_cpu:
            self.results.append(
                StepResult("PTX", "asm", "The kernels' code.", None, listings.of_assembly(graph.ir("ptx")))
            )

    @contextlib.contextmanager
    def _observe(self, step: Step, module: ir.Module) -> Iterator[None]:
        if not self.results:
            self.origins.renumber(module)
            self.results.append(
                StepResult("captured", "sw", "The ops as capture recorded them.", None, listings.of_module(module))
            )
        stage = self._stages[len(self.results) - 1]
        if stage != "sw" and self.results[-1].stage == "sw":
            self.origins.renumber(module)
            self.nodes = nodes_of(module)
        began = time.perf_counter()
        yield
        seconds, summary = time.perf_counter() - began, (step.__doc__ or "").strip().partition("\n")[0]
        self.results.append(StepResult(step.name, stage, summary, seconds, listings.of_module(module)))
        if isinstance(step, Tile if self._is_for_cpu else Fuse):
            self.kernels = [*map(self._kernel, kernels(module))]

    def _kernel(self, op: ir.Operation) -> Kernel:
        numbers = {*map(number_of, nested_ops(op))}
        is_of_matmul = any(node.name == "sw.matmul" and node.number in numbers for node in self.nodes)
        # Packing a matmul's operand has the matmul's location, but no reduction.
        sums = any("reduction" in str(nest.attributes["iterator_types"]) for nest in find(op, [GENERIC]))
        return Kernel(PACKING if is_of_matmul and not sums else _KINDS.get(op.name, "scalar loop"), numbers)

    def _generate(self, module: ir.Module) -> None:
        run_upstream(module, "ensure-debug-info-scope-on-llvm-func")
        began = time.perf_counter()
        text = codegen.assembly(codegen.llvm_ir(module), find_target())
        seconds, summary = time.perf_counter() - began, "LLVM optimises the module and makes machine code."
        self.results.append(StepResult(CodeGeneration().name, "asm", summary, seconds, listings.of_assembly(text)))
