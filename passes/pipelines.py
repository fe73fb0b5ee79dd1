"""The named pipelines, and the stages along them."""

from collections.abc import Callable

from mlir import ir

from ..dialects import new_context
from . import codegen
from .base import Pass
from .bufferize import Bufferize
from .expand_sort import ExpandSort
from .fuse import Fuse
from .inline_calls import InlineCalls
from .outline_repeats import OutlineRepeats
from .pack import Pack
from .parallelize import Parallelize
from .plan_memory import PlanMemory
from .resolve_transforms import ResolveTransforms
from .simplify import Simplify
from .target import find_target
from .tile import Tile
from .to_linalg import ToLinalg
from .to_llvm import ToLLVM
from .vector_math import ExpandMath
from .vectorize import Vectorize


def cpu_stages(cpu: str = "") -> dict[str, list[Pass]]:
    """The passes that lead to each stage from the one before."""
    return {
        "linalg": [InlineCalls(), OutlineRepeats(), ExpandSort(), ToLinalg(), Fuse()],
        "vector": [Bufferize(), Pack(cpu), Tile(cpu), Parallelize(), Vectorize(cpu)],
        "llvm": [ExpandMath(cpu), PlanMemory(), ToLLVM()],
    }


def to_cpu(cpu: str = "") -> list[Pass]:
    """Lower `sw` all the way to the llvm dialect, for a CPU."""
    return [
        InlineCalls(),
        ResolveTransforms(),
        Simplify(),
        *(step for steps in cpu_stages(cpu).values() for step in steps),
    ]


PIPELINES: dict[str, Callable[..., list[Pass]]] = {"sw-to-cpu": to_cpu}


def _lowered(text: str, last_stage: str, render: Callable[[ir.Module], str], cpu: str = "") -> str:
    with new_context(), ir.Location.unknown():
        module = ir.Module.parse(text)
        for stage, steps in cpu_stages(cpu).items():
            for step in steps:
                step.run(module)
            if stage == last_stage:
                break
        return render(module)


def text_at(stage: str, text: str, cpu: str = "") -> str:
    """What the simplified `sw` module in `text` has become at a stage."""
    if stage == "asm":
        return codegen.assembly(_lowered(text, "llvm", codegen.llvm_ir, cpu), find_target(cpu))
    if stage not in cpu_stages():
        raise ValueError(f"unknown stage {stage!r}: choose from sw, {', '.join(cpu_stages())}, asm")
    return _lowered(text, stage, str, cpu)


def compile_to_object(text: str, cpu: str = "") -> bytes:
    return codegen.object_code(_lowered(text, "llvm", codegen.llvm_ir, cpu), find_target(cpu))
