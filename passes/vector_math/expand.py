"""The pass that replaces transcendental ops.

An op gets the same inline code as a scalar and in every lane, so that one input has one result throughout a program.
The exceptions have the attribute `stepwell.libm`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mlir import ir

from ...dialects.attributes import ALWAYS, LIBM
from .. import emit
from ..base import Pass
from ..emit import Val
from ..target import find_target
from ..vectors import as_bits, extract, splat
from ..walk import find, replace
from . import exponential, logarithm, powers, remainder, trigonometry
from .composite import COMPOSITE
from .division import expand_divisions
from .floats import Partial, constant_in, patch_rare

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
    "math.powf": powers.power,
    "math.sin": trigonometry.sin,
    "math.cos": trigonometry.cos,
    "math.tan": trigonometry.tan,
    "math.asin": trigonometry.asin,
    "math.acos": trigonometry.acos,
    "math.atan": trigonometry.atan,
    "math.atan2": trigonometry.atan2,
    "arith.remf": remainder.remainder,
}
FUNCTIONS = COMPOSITE | INLINE


@dataclass(frozen=True)
class ExpandMath(Pass):
    """Replace transcendental ops with inline code, or with calls of the C library where its results are needed."""

    name = "sw-expand-math"
    cpu: str = ""

    def run(self, module: ir.Module) -> None:
        target = find_target(self.cpu)
        _Expander(module, target.has_fma).run()
        # Only AVX-512 converts between vectors of floats and of 64-bit integers.
        expand_divisions(module, max_bits=64 if target.masks_bytes else 32)


def can_expand(type_: ir.Type) -> bool:
    if isinstance(type_, ir.VectorType) and type_.rank == 1 and not type_.scalable:
        type_ = type_.element_type
    return isinstance(type_, ir.F32Type | ir.F64Type)


def call_libm(module: ir.Module, name: str, operands: Sequence[Val]) -> Val:
    """Calls libm on scalars through a function of our own, so that LLVM cannot rewrite `pow(x, 2)` and the like."""

    def body(*arguments: Val) -> Val:
        return emit.op(name, arguments)

    return _call_outlined(module, f"sw.{name}.libm.{operands[0].type}", operands, body)


def _call_outlined(
    module: ir.Module, symbol: str, operands: Sequence[Val], body: Callable[..., Val], is_cold: bool = False
) -> Val:
    """Calls the pure function `symbol`, which is defined by `body` on first use. It has its first operand's type."""
    types = [operand.type for operand in operands]
    if symbol not in ir.SymbolTable(module.operation):
        hints = [*["cold"] * is_cold, "noinline", "nounwind", "willreturn"]
        with ir.InsertionPoint(module.body):
            made = emit.function(symbol, types, types[:1], private=True, passthrough=hints)
        made.attributes["llvm.linkage"] = ir.Attribute.parse("#llvm.linkage<internal>")
        made.attributes["llvm.readnone"] = ir.UnitAttr.get()
        with ir.InsertionPoint(block := emit.new_block(made, 0, types)):
            emit.create("func.return", [body(*map(Val, block.arguments))])
    return emit.call(symbol, operands, types[:1])[0]


def _in_one_lane(function: Callable[[Sequence[Val]], Val], scalars: Sequence[Val]) -> Val:
    return extract(function([splat(scalar, 1) for scalar in scalars]), 0)


class _Expander:
    def __init__(self, module: ir.Module, has_fma: bool) -> None:
        # The inline code is accurate only with a fused multiply-add.
        self.module, self.has_fma = module, has_fma

    def run(self) -> None:
        for found in (each for each in find(self.module.operation, FUNCTIONS) if can_expand(each.result.type)):
            libm = found.attributes[LIBM].value if LIBM in found.attributes else None
            with ir.InsertionPoint(found), found.location:
                result = self._expanded(found.name, [Val(operand) for operand in found.operands], libm)
            if result is not None:
                replace(found, result.value)

    def _expanded(self, name: str, operands: Sequence[Val], libm: str | None) -> Val | None:
        """None if the op is left for the lowering to LLVM, which calls libm."""
        expand = self._exact if libm == ALWAYS else self._inline
        if isinstance(operands[0].type, ir.VectorType):
            return expand(name, operands)
        if name == "arith.remf" or libm not in (None, ALWAYS):
            return None
        if self._simple_exponent(name, operands) is not None:
            return _in_one_lane(lambda lanes: expand(name, lanes), operands)
        if libm == ALWAYS:
            return call_libm(self.module, name, operands)

        def body(*scalars: Val) -> Val:
            return _in_one_lane(lambda lanes: self._inline(name, lanes), scalars)

        # Scalar code may have thousands of these ops, so they share one copy.
        return _call_outlined(self.module, f"sw.{name}.{operands[0].type}", operands, body)

    def _simple_exponent(self, name: str, operands: Sequence[Val]) -> float | None:
        exponent = constant_in(operands[1]) if name == "math.powf" else None
        return exponent if exponent is not None and powers.is_simple_exponent(exponent, self.has_fma) else None

    def _inline(self, name: str, operands: Sequence[Val]) -> Val:
        if not self.has_fma:
            if name == "math.powf":
                return powers.power_without_fma(operands[0], operands[1], lambda *pair: self._lane_by_lane(name, pair))
            return self._lane_by_lane(name, operands)
        if name in INLINE:
            return self._completed(name, operands, INLINE[name](*operands))
        return COMPOSITE[name](*operands, call=lambda inner, x: self._inline(f"math.{inner}", [x]))

    def _exact(self, name: str, operands: Sequence[Val]) -> Val:
        if self.has_fma and (exponent := self._simple_exponent(name, operands)) is not None:
            return self._completed(name, operands, powers.libm_power(operands[0], exponent))
        return self._lane_by_lane(name, operands)

    def _completed(self, name: str, operands: Sequence[Val], result: Val | Partial) -> Val:
        if isinstance(result, Val):
            return result
        type_ = result.value.type

        def patches() -> list[Val]:
            if type_.shape == [1]:
                return [self._lane_by_lane(name, operands)]
            # This stays out of line, to keep hot loops small.
            symbol, arguments = f"sw.{name}.{type_.shape[0]}x{type_.element_type}", [*operands, as_bits(rare)]
            return [_call_outlined(self.module, symbol, arguments, in_rare_lanes, is_cold=True)]

        def in_rare_lanes(*arguments: Val) -> Val:
            *vectors, lanes = arguments

            def next_lane(left: Val, results: Val) -> list[Val]:
                lane = emit.as_index(emit.op("math.cttz", [left]))
                return [left & (left - 1), self._with_lane(name, vectors, lane, results)]

            return emit.while_loop([lanes, vectors[0]], lambda left, _: left.ne(0), next_lane)[1]

        rare = result.left_to_libm
        return patch_rare(rare, [result.value], patches)[0]

    def _lane_by_lane(self, name: str, operands: Sequence[Val]) -> Val:
        if (count := operands[0].type.shape[0]) == 1:
            return splat(call_libm(self.module, name, [extract(x, 0) for x in operands]), 1)
        return emit.for_loop(0, count, 1, operands[:1], lambda *state: [self._with_lane(name, operands, *state)])[0]

    def _with_lane(self, name: str, operands: Sequence[Val], lane: Val, results: Val) -> Val:
        """`results`, with libm's result in one lane."""
        element, position = results.type.element_type, ir.DenseI64ArrayAttr.get([ir.ShapedType.get_dynamic_size()])
        scalars = [emit.op("vector.extract", [x, lane], element, static_position=position) for x in operands]
        result = call_libm(self.module, name, scalars)
        return emit.op("vector.insert", [result, results, lane], results.type, static_position=position)
