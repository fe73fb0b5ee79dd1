"""Other people's MLIR. `sw-import` translates it to `sw`, so that it is compiled as a captured program is.

Start at `translator.py`, then `structured.py`. docs/upstream-ir.md says what is accepted.

    upstream       upstream's conversions, which leave fewer ops to translate
    functions      which functions are translated, and their arguments and results
    translator     what each upstream value has become, and run-time checks
    elementwise    `arith`, `math` and `index`
    structured     `linalg.generic`, with `spaces` for its iteration space and `reductions` for its accumulators
    tensors, memrefs, control_flow, constants    the other ops
    normal_form    what the passes after `sw-to-linalg` take, as a verifier
    repairs        undoes the folds by which `canonicalize` and `cse` leave that form

The passes import these modules only if they have work to do, which keeps first calls fast.
"""

from dataclasses import dataclass

from mlir import ir

from ...dialects import PRIMITIVES
from ...dialects.attributes import SIZES
from ...dialects.calls import PACK
from ...dialects.types import DYNAMIC, from_mlir
from ...dialects.verifier import argument_attribute
from ..base import Pass
from ..sw.simplify import Simplify
from ..walk import blocks_of, body_of, find, is_tensor, nested_ops, ops_in

_AROUND_SW = frozenset(("func.func", "func.call", "scf.for", "scf.while", "scf.if", "scf.yield", "scf.condition"))


@dataclass(frozen=True)
class Import(Pass):
    """Translate linalg, tensor, memref, affine, scf, arith, math and TOSA to `sw`."""

    name = "sw-import"

    def run(self, module: ir.Module) -> None:
        if not is_sw_module(module):
            from .functions import import_functions

            import_functions(module)


@dataclass(frozen=True)
class Normalize(Pass):
    """After another's pass, simplify `sw` ops and bring the rest back into normal form."""

    name = "sw-normalize"
    # Whether IR that cannot be repaired is imported and lowered again. Otherwise it is an error.
    translate: bool = True

    def run(self, module: ir.Module) -> None:
        if not is_sw_module(module):
            from .functions import normalize_functions

            normalize_functions(module, self.translate)
        simplify_sw(module)


def simplify_sw(module: ir.Module) -> None:
    """What `cse` and `canonicalize` would do for `sw` ops, if IRDL could give them traits."""
    if find(module.operation, PRIMITIVES):
        Simplify().run(module)


def is_sw_module(module: ir.Module) -> bool:
    return all(op.name == "func.func" and is_sw(op) for op in ops_in(module.body))


def is_sw(function: ir.Operation) -> bool:
    """Whether the function is as a front end emits it: `sw` ops, in calls and control flow that carry no tensor."""
    if len(function.regions[0].blocks) != 1:
        return not len(function.regions[0].blocks)
    for argument in body_of(function).arguments:
        is_unsized = is_tensor(argument) and argument_attribute(function, argument.arg_number, SIZES) is None
        if from_mlir(argument.type) is None or (is_unsized and DYNAMIC in argument.type.shape):
            return False
    return all(map(_is_sw_op, nested_ops(function)[1:]))


def _is_sw_op(op: ir.Operation) -> bool:
    if op.name in PRIMITIVES or op.name == "func.return":
        return True
    values = [*op.operands, *op.results]
    if op.name == PACK:
        return any(isinstance(value.type, ir.TupleType) for value in values)
    if op.name == "scf.for" and (str(values[0].type) != "i64" or "unsignedCmp" in op.attributes):
        return False
    values += [argument for block in blocks_of(op) for argument in block.arguments]
    return op.name in _AROUND_SW and all(from_mlir(each.type) is not None and not is_tensor(each) for each in values)
