"""Registers `sw` with MLIR, through an IRDL definition derived from the primitives."""

from pathlib import Path

from mlir import ir
from mlir._mlir_libs._mlir import globals as bindings
from mlir._mlir_libs._mlirDialectsIRDL import load_dialects

from .primitive import PRIMITIVES, Primitive

# `irdl_definition()`, for upstream's tools. `make docs` writes it.
IRDL_FILE = Path(__file__).with_name("sw.irdl.mlir")
_UPSTREAM = ["arith", "cf", "func", "linalg", "llvm", "math", "memref", "scf", "tensor", "ub", "vector"]

# By default the bindings import the Python op classes of each dialect that they meet, which takes longer than a small
# compile, and they search again for those of `sw` at every op. Classes that a program imports itself still work.
bindings.dialect_search_modules = []


def _operation(primitive: Primitive) -> str:
    # IRDL can count operands and fix the type of indices; verifier.py checks the relations between types.
    names = [*primitive.operands, *filter(None, [primitive.variadic])]
    lines = [f"%{name} = irdl.any" for name in names]
    operands = [f"{name}: {'variadic ' * (name == primitive.variadic)}%{name}" for name in names]
    if primitive.takes_indices:
        lines.append("%i64 = irdl.is i64")
        operands.append("dynamic: variadic %i64")
    if operands:
        lines.append(f"irdl.operands({', '.join(operands)})")
    if primitive.has_result:
        lines += ["%result = irdl.any", "irdl.results(result: %result)"]
    body = "".join(f"    {line}\n" for line in lines)
    return f"  irdl.operation @{primitive.name} {{\n{body}  }}\n"


def irdl_definition() -> str:
    return f"irdl.dialect @sw {{\n{''.join(map(_operation, PRIMITIVES.values()))}}}\n"


def new_context() -> ir.Context:
    """A context that knows `sw` and every upstream dialect. It starts no threads, so it survives `fork`."""
    context = ir.Context(load_on_create_dialects=_UPSTREAM)
    context.enable_multithreading(False)
    with context:
        load_dialects(ir.Module.parse(irdl_definition()))
    return context
