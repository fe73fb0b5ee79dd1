"""Writes a program as a C header and one object file, which holds its code, weights, thread pool and allocator."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mlir import ir

from ...passes import emit, pipelines
from ...passes.abi import entry_name
from ...passes.base import Pass
from ...passes.llvm import codegen
from ...passes.lowlevel import new_module
from ...passes.native_runtime.poll import define_poll
from ...passes.native_runtime.pool import define_pool
from ...passes.native_runtime.scratch import define_scratch
from ...passes.target import Target, find_target
from ...passes.walk import ops_in
from ...runtime import artifact
from ..tracing.finished.ir_text import COMMON_NAME
from .c_header import header, identifier
from .c_prelude import SUPPORT
from .compiling import flattened

_ALIGNMENT = 64


def write_c(
    path: Path, manifest: artifact.Manifest, weights: Mapping[str, Any], text: str, cpu: str, passes: Sequence[Pass]
) -> None:
    """Write `path.h` and `path.o`. The last part of `path` is the prefix of the names in the header."""
    name, target = identifier(path.name), find_target(cpu)
    name = name if name[:1].isalpha() else f"program_{name}".rstrip("_")
    packed, offsets = bytearray(), []
    for weight in manifest.weights:
        packed += bytes(-len(packed) % _ALIGNMENT)
        offsets.append(len(packed))
        packed += artifact.as_stored(weight, weights[weight.name]).tobytes()
    source = header(manifest, name, offsets)
    is_constant = all(number < len(manifest.signature.inputs) for number in manifest.plan.written)
    lowered = pipelines.text_at("llvm", flattened(text), cpu, passes)
    code = _object(name, lowered, target, bytes(packed + b"\0"), is_constant)
    with artifact.replacing(Path(f"{path}.h")) as header_file, artifact.replacing(Path(f"{path}.o")) as object_file:
        header_file.write(source.encode())
        object_file.write(code)


def _linkage(kind: str) -> ir.Attribute:
    return ir.Attribute.parse(f"#llvm.linkage<{kind}>")


def _object(name: str, lowered: str, target: Target, weights: bytes, is_constant: bool) -> bytes:
    def define_all() -> None:
        program, body = ir.Module.parse(lowered), ir.InsertionPoint.current.block
        for op in ops_in(program.body):
            body.append(op)
        define_pool(target)
        define_scratch()
        define_poll()
        exports = {entry_name(COMMON_NAME): f"{name}_entry", **SUPPORT}
        for op in ops_in(body):
            symbol = op.attributes["sym_name"].value
            if symbol in exports:
                op.attributes["linkage"] = _linkage("weak" if symbol in SUPPORT else "external")
                ir.SymbolTable.replace_all_symbol_uses(symbol, exports[symbol], body.owner)
                op.attributes["sym_name"] = ir.StringAttr.get(exports[symbol])
            elif op.name != "llvm.func" or len(op.regions[0].blocks):
                op.attributes["linkage"] = _linkage("internal")
        attributes = {"global_type": ir.Type.parse(f"!llvm.array<{len(weights)} x i8>"), "alignment": _ALIGNMENT}
        attributes |= {"value": ir.StringAttr.get(weights), "linkage": _linkage("external")}
        attributes |= {"constant": ir.UnitAttr.get()} if is_constant else {}
        emit.create("llvm.mlir.global", [], [], 1, sym_name=f"{name}_weights", **attributes)

    return codegen.object_code(codegen.llvm_ir(new_module(define_all)), target)
