"""Lowers kernels to the nvvm and llvm dialects."""

from dataclasses import dataclass

from mlir import ir

from ...dialects import IRError
from .. import emit
from ..analysis.aliasing import is_buffer
from ..base import Pass, run_upstream
from ..emit import Val
from ..llvm.to_llvm import buffer_at
from ..walk import body_of, find, redirect_uses, replace, set_signature, uses_of
from .kernels import VECTOR_BYTES, kernel_modules, load_dialects

# Upstream would call NVIDIA's libdevice for these, which comes only with the toolkit.
_INTRINSICS = {f"math.{name}": name for name in ("sqrt", "floor", "ceil", "trunc", "roundeven", "fma", "copysign")}
_INTRINSICS |= {"math.absf": "fabs", "math.ctpop": "ctpop"}

_CONVERSIONS = (
    "gpu.module(convert-nvgpu-to-nvvm,convert-scf-to-cf,convert-vector-to-llvm,convert-gpu-to-nvvm,"
    "reconcile-unrealized-casts,canonicalize,cse)"
)


@dataclass(frozen=True)
class ToNVVM(Pass):
    """Lower each `gpu.module` to the nvvm and llvm dialects. A kernel takes a buffer as its address."""

    name = "sw-gpu-to-nvvm"

    def run(self, module: ir.Module) -> None:
        load_dialects()
        require_no_launches(module)
        for kernels in kernel_modules(module):
            for kernel in find(kernels, ["gpu.func"]):
                _take_addresses(kernel)
            for op in find(kernels, _INTRINSICS):
                with ir.InsertionPoint(op), op.location:
                    sizes = {
                        "operandSegmentSizes": emit.segments(len(op.operands), 0),
                        "op_bundle_sizes": emit.segments(),
                    }
                    name = f"llvm.{_INTRINSICS[op.name]}"
                    replace(op, emit.op("llvm.call_intrinsic", list(op.operands), intrin=name, **sizes).value)
        run_upstream(module, _CONVERSIONS)
        for array in (op for kernels in kernel_modules(module) for op in find(kernels, ["llvm.mlir.global"])):
            array.attributes["alignment"] = emit.attribute(VECTOR_BYTES)


def require_no_launches(module: ir.Module) -> None:
    """A remaining `gpu.launch_func` would refer to a kernel whose op and signature have changed."""
    for launch in find(module.operation, ["gpu.launch_func"]):
        raise IRError.at(launch, "must be lowered by sw-gpu-host first")


def _take_addresses(kernel: ir.Operation) -> None:
    block = body_of(kernel)
    parameters = list(block.arguments)[: len(kernel.attributes["function_type"].value.inputs)]
    with ir.InsertionPoint.at_block_begin(block), kernel.location:
        for parameter in filter(is_buffer, parameters):
            uses, type_ = uses_of(parameter), parameter.type
            parameter.set_type(emit.pointer())
            redirect_uses(uses, buffer_at(Val(parameter), type_).value)
    set_signature(kernel, [each.type for each in parameters], [])
