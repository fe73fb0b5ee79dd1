"""Divides vectors of integers as doubles, since no CPU has a vector instruction for integers."""

from mlir import ir

from .. import emit
from ..emit import Val
from ..walk import find, producer, replace
from .floats import patch_rare

_DIVISIONS = ("arith.divsi", "arith.divui", "arith.remsi", "arith.remui")
# Below this, a rounded quotient never reaches the next integer.
_EXACT_LIMIT = 1 << 52


def expand_divisions(module: ir.Module, max_bits: int) -> None:
    """A division and a remainder of the same operands share one quotient."""
    quotients: dict[tuple[ir.Block, ir.Value, ir.Value, str], Val] = {}
    for op in filter(lambda op: _is_worth_expanding(op, max_bits), find(module.operation, _DIVISIONS)):
        (x, y), sign = map(Val, op.operands), op.name[-2]
        with ir.InsertionPoint(op), op.location:
            if (key := (op.block, x.value, y.value, sign)) not in quotients:
                quotients[key] = _quotient(x, y, sign)
            result = quotients[key] if "div" in op.name else x - quotients[key] * y
        replace(op, result.value)


def _is_worth_expanding(op: ir.Operation, max_bits: int) -> bool:
    type_ = op.result.type
    if not isinstance(type_, ir.VectorType) or type_.rank != 1 or type_.shape[0] < 4:
        return False
    if not isinstance(type_.element_type, ir.IntegerType) or type_.element_type.width > max_bits:
        return False
    # LLVM shifts for a power of two, and multiplies narrow lanes by a constant's reciprocal.
    if (divisor := producer(op.operands[1])) is None or divisor.name != "arith.constant":
        return True
    constant = divisor.attributes["value"]
    return (
        type_.element_type.width == 64 and constant.is_splat and abs(constant.get_splat_value().value).bit_count() > 1
    )


def _quotient(x: Val, y: Val, sign: str) -> Val:
    element = emit.element_of(x.type)
    a, b = (each.convert(f"arith.{sign}itofp", ir.F64Type.get()) for each in (x, y))
    quotient = (a / b).convert(f"arith.fpto{sign}i", element)
    if element.width < 64:
        return quotient
    # A larger divisor gives a quotient of 0, however it rounds.
    is_large = (x + _EXACT_LIMIT).compare("ugt", 2 * _EXACT_LIMIT) if sign == "s" else x.compare("ugt", _EXACT_LIMIT)
    return patch_rare(is_large, [quotient], lambda: [emit.op(f"arith.div{sign}i", [x, y])])[0]
