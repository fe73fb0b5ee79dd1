"""Compiles the kernels, and leaves them in the host's module as data. So one object holds a whole program."""

import struct
from dataclasses import dataclass

from mlir import ir

from ...dialects import IRError
from ...runtime.cuda import abi
from .. import emit
from ..base import Pass
from ..target import find_target
from ..walk import body_of, find, ops_in
from .kernels import kernel_modules
from .ptx import ptx
from .serving import define_server
from .simulator import simulator_object
from .to_nvvm import require_no_launches


@dataclass(frozen=True)
class EmbedKernels(Pass):
    """Replace the lowered `gpu.module` by a constant that holds its PTX, or its code for the simulator.

    It also adds the code that passes the host's requests to the driver.
    """

    name = "sw-gpu-embed"
    simulator: bool = False
    cpu: str = ""

    def run(self, module: ir.Module) -> None:
        kernels = extract_kernels(module)
        names = [op.attributes["sym_name"].value for op in ops_in(kernels.body) if "nvvm.kernel" in op.attributes]
        image = simulator_object(kernels, find_target(self.cpu)) if self.simulator else ptx(kernels).encode()
        with ir.InsertionPoint(module.body):
            _define_bytes(abi.IMAGE, image)
            _define_bytes(abi.NAMES, " ".join(names).encode())
            define_server()


def extract_kernels(module: ir.Module) -> ir.Module:
    """Remove the `gpu.module`, and return its contents as a module of their own."""
    require_no_launches(module)
    for kernel in find(module.operation, ["gpu.func"]):
        raise IRError.at(kernel, "must be lowered by sw-gpu-to-nvvm first")
    holders, kernels = kernel_modules(module), ir.Module.create()
    if len(holders) != 1:
        raise IRError.at(module.operation, "must hold one gpu.module")
    for op in ops_in(body_of(holders[0])):
        kernels.body.append(op)
    holders[0].erase()
    return kernels


def _define_bytes(name: str, contents: bytes) -> None:
    contents = struct.pack("<q", len(contents)) + contents
    attributes = {"global_type": ir.Type.parse(f"!llvm.array<{len(contents)} x i8>"), "constant": ir.UnitAttr.get()}
    attributes |= {"value": ir.StringAttr.get(contents), "linkage": ir.Attribute.parse("#llvm.linkage<external>")}
    emit.create("llvm.mlir.global", [], [], 1, sym_name=name, alignment=8, **attributes)
