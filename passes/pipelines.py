"""The named pipelines, and the stages along them."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from mlir import ir

from ..dialects import new_context
from ..runtime.cuda.abi import CPU, CUDA, SIMULATOR
from .base import Pass
from .buffers.hoist import Hoist
from .buffers.lazy_zeros import LazyZeros
from .buffers.pack import Pack
from .buffers.plan_memory import PlanMemory
from .buffers.split_joins import SplitJoins
from .buffers.update_in_place import UpdateInPlace
from .cpu.fft import DefineFft, ExpandFft
from .cpu.parallelize import Parallelize
from .cpu.sorting import DefineSorting, ExpandSort
from .cpu.spread_loops import SpreadLoops
from .cpu.tile import Tile
from .cpu.vectorize import Vectorize
from .importing import Import, Normalize
from .interrupts import interruptible
from .llvm import codegen
from .llvm.cancellation import Cancellation
from .llvm.to_llvm import ToLLVM
from .reproducer import replayable
from .runner import CodeGeneration, Runnable, observed, run_passes
from .sw.inline_calls import InlineCalls
from .sw.masked_reductions import MaskReductions
from .sw.outline_repeats import OutlineRepeats
from .sw.resolve_transforms import ResolveTransforms
from .sw.simplify import Simplify
from .target import Target, find_target
from .tensors.bufferize import Bufferize
from .tensors.fuse import Fuse
from .tensors.narrow import Narrow
from .tensors.raise_loops import RaiseLoops
from .tensors.symmetric_products import SymmetricProducts
from .to_linalg import ToLinalg
from .vector_math import ExpandMath

T = TypeVar("T")


def cpu_stages(cpu: str = "") -> dict[str, list[Pass]]:
    """The passes that lead to each stage from the one before."""
    return {
        "linalg": [
            InlineCalls(),
            MaskReductions(),
            OutlineRepeats(),
            ExpandSort(),
            ExpandFft(cpu),
            ToLinalg(),
            RaiseLoops(),
            SymmetricProducts(),
            Narrow(cpu),
            Fuse(),
        ],
        "vector": [
            Bufferize(),
            UpdateInPlace(),
            SplitJoins(),
            Pack(cpu),
            Hoist(),
            LazyZeros(),
            Tile(cpu),
            DefineSorting(cpu),
            DefineFft(cpu),
            SpreadLoops(cpu),
            Parallelize(),
            Vectorize(cpu),
        ],
        "llvm": [ExpandMath(cpu), PlanMemory(), Cancellation(), ToLLVM()],
    }


def to_cpu(cpu: str = "") -> list[Pass]:
    """Lower `sw` or upstream IR all the way to the llvm dialect, for a CPU."""
    return [
        Import(),
        InlineCalls(),
        ResolveTransforms(),
        Simplify(),
        *(step for steps in cpu_stages(cpu).values() for step in steps),
    ]


def gpu_stages(simulator: bool = False, cpu: str = "") -> dict[str, list[Pass]]:
    """Like `cpu_stages`, for a GPU. Code for the simulator differs only after the `nvvm` stage."""
    # Importing these would slow every first call on a CPU.
    from .gpu import pipeline

    return pipeline.stages(simulator, cpu)


def to_gpu(simulator: bool = False, cpu: str = "") -> list[Pass]:
    """Lower `sw` or upstream IR to host code in the llvm dialect, which holds its kernels as PTX."""
    steps = (step for steps in gpu_stages(simulator, cpu).values() for step in steps)
    return [Import(), InlineCalls(), ResolveTransforms(), Simplify(), *steps]


PIPELINES: dict[str, Callable[..., list[Pass]]] = {"sw-to-cpu": to_cpu, "sw-to-gpu": to_gpu}
_GPU_STAGES = ("gpu", "nvvm", "ptx")


def normalized(own: Sequence[Pass]) -> list[Pass]:
    """A user's passes, and then what ours need after them."""
    return [*own, Normalize()] if own else []


def steps_to(last_stage: str, cpu: str = "", own: Sequence[Pass] = (), backend: str = CPU) -> list[Pass]:
    """The passes from simplified `sw` to `last_stage`. The user's `own` passes run at the end of their stages."""
    is_for_gpu = last_stage in _GPU_STAGES or (backend != CPU and last_stage != "vector")
    stages = gpu_stages(backend == SIMULATOR, cpu) if is_for_gpu else cpu_stages(cpu)
    for step in (step for step in own if step.stage not in ("sw", *stages)):
        raise ValueError(f"{step.name} runs at the stage {step.stage}, which code for a GPU does not pass")
    steps: list[Pass] = []
    for stage, ours in stages.items():
        steps += [*ours, *normalized([step for step in own if step.stage == stage])]
        if stage == last_stage:
            return steps
    known = ", ".join(["sw", *cpu_stages(), "asm", *_GPU_STAGES])
    raise ValueError(f"unknown stage {last_stage!r}: choose from {known}")


@interruptible
def lowered(text: str, steps: Sequence[Runnable], render: Callable[[ir.Module], T]) -> T:
    """Parses `text`, runs `steps` and renders the result. A failure is a `CompileError` that says how to replay it."""
    with replayable(text), new_context(), ir.Location.unknown():
        module = ir.Module.parse(text)
        run_passes(module, steps)
        return render(module)


def generating(generate: Callable[[str, Target], T], cpu: str = "") -> Callable[[ir.Module], T]:
    """A `render` function for `lowered`, which passes the LLVM IR to `generate`, one of `codegen`'s functions."""

    def render(module: ir.Module) -> T:
        with observed(CodeGeneration(), module):
            return generate(codegen.llvm_ir(module), find_target(cpu))

    return render


def text_at(stage: str, text: str, cpu: str = "", own: Sequence[Pass] = (), backend: str = CPU) -> str:
    """Lowers the simplified `sw` module in `text` to `stage`, and returns its text."""
    if stage == "asm":
        return lowered(text, steps_to("llvm", cpu, own, backend), generating(codegen.assembly, cpu))
    if stage == "ptx":
        from .gpu import embed, ptx

        return lowered(text, steps_to("nvvm", cpu, own, CUDA), lambda module: ptx.ptx(embed.extract_kernels(module)))
    return lowered(text, steps_to(stage, cpu, own, backend), str)


def compile_to_object(text: str, cpu: str = "", own: Sequence[Pass] = (), backend: str = CPU) -> bytes:
    return lowered(text, steps_to("llvm", cpu, own, backend), generating(codegen.object_code_in_parallel, cpu))
