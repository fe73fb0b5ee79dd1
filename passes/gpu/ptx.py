"""Compiles kernels in the llvm and nvvm dialects to PTX."""

import re

from mlir import ir

from ...dialects import IRError
from ..llvm import codegen
from ..target import PTX_TARGET
from ..walk import blocks_of, find

# Without it, LLVM takes an i64 for aligned to 4 bytes, and splits each access in two.
_DATA_LAYOUT = "e-i64:64"

_REGISTER_BITS = {"%rs": 16, "%r": 32, "%rd": 64}
_REGISTER = re.compile(r"(%r[sd]?)\d+")
_STORE = re.compile(r"(st\.\S*\.[bus](\d+)\s+\[[^\]]*\], )([^;]*);")


def ptx(kernels: ir.Module) -> str:
    symbols = ir.SymbolTable(kernels.operation)
    for call in find(kernels.operation, ["llvm.call"]):
        callee = symbols[name := call.attributes["callee"].value].operation
        if not blocks_of(callee) and not name.startswith("llvm."):
            raise IRError((call.location, f"a GPU kernel cannot call '{name}', which has no body"))
    kernels.operation.attributes["llvm.data_layout"] = ir.StringAttr.get(_DATA_LAYOUT, kernels.context)
    return _STORE.sub(_truncate_as_integer, codegen.assembly(codegen.llvm_ir(kernels), PTX_TARGET, "default<O2>"))


def _truncate_as_integer(store: re.Match[str]) -> str:
    """Makes a store of a register's low bits go through a register of an integer type.

    LLVM's registers have no type. If a float instruction wrote one, ptxas 13.0 stores the float's integer part instead.
    """
    moves: list[str] = []

    def moved(register: re.Match[str]) -> str:
        bits, name = _REGISTER_BITS[register[1]], f"%low{len(moves)}"
        if bits <= int(store[2]):
            return register[0]
        moves.append(f".reg .u{bits} {name}; mov.b{bits} {name}, {register[0]}; ")
        return name

    values = _REGISTER.sub(moved, store[3])
    return f"{{ {''.join(moves)}{store[1]}{values}; }}" if moves else store[0]
