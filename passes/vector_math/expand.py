"""The pass that replaces transcendental ops on vectors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mlir import ir

from ..base import Pass
from ..emit import Val, call, create, for_loop, function, new_block, op
from ..target import find_target
from ..walk import find, replace
from . import exponential, logarithm, remainder, trigonometry
from .composite import COMPOSITE
from .floats import Partial, patch_rare

INLINE: dict[str, Callable[..., Val | Partial]] = {
    "math.exp": exponential.exp,
    "math.exp2": exponential.exp2,
    "math.expm1": exponential.expm1,
    "math.sinh": exponential.sinh,
    "math.cosh": exponential.cosh,
    "math.tanh": exponential.tanh,
    "math.erf": exponential.erf,
    "math.erfc": exponential.erfc,
    "math.log": logarithm.log,
    "math.log2": logarithm.log2,
    "math.log10": logarithm.log10,
    "math.log1p": logarithm.log1p,
    "math.powf": logarithm.power,
    "math.sin": trigonometry.sin,
    "math.cos": trigonometry.cos,
    "math.tan": trigonometry.tan,
    "math.asin": trigonometry.asin,
    "math.acos": trigonometry.acos,
    "math.atan": trigonometry.atan,
    "math.atan2": trigonometry.atan2,
    "arith.remf": remainder.remainder,
}


@dataclass(frozen=True)
class ExpandMath(Pass):
    """Replace transcendental ops on vectors with inline code, or else with a loop of scalar ops."""

    name = "sw-expand-math"
    cpu: str = ""

    def run(self, module: ir.Module) -> None:
        # The inline code is accurate only with a fused multiply-add.
        has_fma = find_target(self.cpu).has_fma
        for functions in (COMPOSITE, INLINE):
            for found in (each for each in find(module.operation, functions) if _is_float_vector(each.result.type)):
                with ir.InsertionPoint(found), found.location:
                    operands = [Val(operand) for operand in found.operands]
                    if has_fma:
                        result = _complete(module, found.name, operands, functions[found.name](*operands))
                    else:
                        result = lane_by_lane(found.name, operands)
                replace(found, result.value)


def _is_float_vector(type_: ir.Type) -> bool:
    return (
        isinstance(type_, ir.VectorType)
        and type_.rank == 1
        and not type_.scalable
        and isinstance(type_.element_type, ir.F32Type | ir.F64Type)
    )


def _complete(module: ir.Module, name: str, operands: Sequence[Val], result: Val | Partial) -> Val:
    if isinstance(result, Val):
        return result
    type_ = result.value.type
    callee = _libm_function(module, name, type_, len(operands))
    return patch_rare(result.left_to_libm, [result.value], lambda: call(callee, operands, [type_]))[0]


def _libm_function(module: ir.Module, name: str, type_: ir.Type, arity: int) -> str:
    """The symbol of a function that runs an op lane by lane. It stays out of line, to keep hot loops small."""
    symbol = f"sw.{name}.{type_.shape[0]}x{type_.element_type}"
    if symbol not in ir.SymbolTable(module.operation):
        with ir.InsertionPoint(module.body):
            made = function(symbol, [type_] * arity, [type_], private=True, passthrough=["cold", "noinline"])
        made.attributes["llvm.linkage"] = ir.Attribute.parse("#llvm.linkage<internal>")
        block = new_block(made, 0, [type_] * arity)
        with ir.InsertionPoint(block):
            create("func.return", [lane_by_lane(name, list(map(Val, block.arguments)))])
    return symbol


def lane_by_lane(name: str, operands: Sequence[Val]) -> Val:
    type_ = operands[0].type
    dynamic = ir.DenseI64ArrayAttr.get([ir.ShapedType.get_dynamic_size()])

    def one_lane(lane: Val, results: Val) -> list[Val]:
        scalars = [op("vector.extract", [x, lane], type_.element_type, static_position=dynamic) for x in operands]
        return [op("vector.insert", [op(name, scalars), results, lane], type_, static_position=dynamic)]

    return for_loop(0, type_.shape[0], 1, operands[:1], one_lane)[0]
