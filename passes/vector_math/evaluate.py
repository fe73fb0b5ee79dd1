"""Runs the inline code of a math function on constants, so that a folded call has the bits of a compiled one."""

import ctypes
import functools
import math
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from mlir import ir

from .. import emit
from ..emit import FLOAT_PREDICATES, INT_PREDICATES, Val
from ..target import find_target
from ..walk import blocks_of, ops_in
from . import logarithm, powers
from .composite import COMPOSITE
from .expand import INLINE
from .floats import Partial, patch_rare


class _Step(NamedTuple):
    """An op, as plain data that outlives its context. Operands and results are numbers of values."""

    name: str
    operands: list[int]
    results: list[int]
    dtype: np.dtype
    literal: float
    blocks: list[list["_Step"]]


def evaluate(name: str, *arguments: np.floating) -> np.floating:
    """The result of the `math` op `name` on scalars of float32 or float64, on the default target."""
    has_fma = find_target().has_fma
    is_simple = name == "math.powf" and powers.is_simple_exponent(float(arguments[1]), has_fma)
    steps = _program(name, len(arguments), arguments[0].dtype, float(arguments[1]) if is_simple else None, has_fma)
    with np.errstate(all="ignore"):
        return _run(steps, dict(enumerate(arguments)))[0]


@functools.cache
def _program(name: str, arity: int, dtype: np.dtype, exponent: float | None, has_fma: bool) -> list[_Step]:
    """Needs a current context. A transcendental op that remains stands for a call of libm."""
    types = [ir.VectorType.get([1], ir.Type.parse(f"f{8 * dtype.itemsize}"))] * arity
    module = ir.Module.create()
    with ir.InsertionPoint(module.body):
        function = emit.function("f", types, types[:1])
    with ir.InsertionPoint(block := emit.new_block(function, 0, types)):
        operands = [Val(argument) for argument in block.arguments]
        if exponent is not None:
            result = powers.simple_power(operands[0], exponent)
        else:
            result = _inline(name, operands) if has_fma else emit.op(name, operands)
        emit.create("func.return", [result])
    return _steps(block, {argument: number for number, argument in enumerate(block.arguments)})


def _inline(name: str, operands: Sequence[Val]) -> Val:
    if name in COMPOSITE:
        return COMPOSITE[name](*operands, call=lambda inner, x: _inline(f"math.{inner}", [x]))
    result = (logarithm.general_power if name == "math.powf" else INLINE[name])(*operands)
    if isinstance(result, Partial):
        return patch_rare(result.left_to_libm, [result.value], lambda: [emit.op(name, operands)])[0]
    return result


def _steps(block: ir.Block, numbers: dict[ir.Value, int]) -> list[_Step]:
    steps = []
    for op in ops_in(block):
        literal = 0
        if op.name == "arith.constant":
            value = op.attributes["value"]
            literal = (value.get_splat_value() if isinstance(value, ir.DenseElementsAttr) else value).value
        elif "predicate" in op.attributes:
            literal = op.attributes["predicate"].value
        blocks = [_steps(inner, numbers) for inner in blocks_of(op)]
        results = [numbers.setdefault(result, len(numbers)) for result in op.results]
        dtype = _dtype(op.results[0].type) if results else np.dtype(bool)
        steps.append(_Step(op.name, [numbers[operand] for operand in op.operands], results, dtype, literal, blocks))
    return steps


def _dtype(type_: ir.Type) -> np.dtype:
    element = emit.element_of(type_)
    kind = "f" if isinstance(element, ir.FloatType) else "i"
    return np.dtype(bool if element.width == 1 else f"{kind}{element.width // 8}")


def _run(steps: list[_Step], values: dict[int, Any]) -> list[Any]:
    """Returns the operands of the last step."""
    for step in steps[:-1]:
        operands = [values[number] for number in step.operands]
        if step.name == "scf.if":
            values.update(zip(step.results, _run(step.blocks[not operands[0]], values), strict=True))
        else:
            values[step.results[0]] = _result(step, operands)
    return [values[number] for number in steps[-1].operands]


def _result(step: _Step, operands: list[Any]) -> Any:
    match step.name:
        case "arith.constant":
            return step.dtype.type(step.literal)
        case "arith.bitcast":
            return operands[0].view(step.dtype)
        case "arith.cmpi":
            return getattr(operator, INT_PREDICATES[int(step.literal)].removeprefix("s"))(*operands)
        case "arith.cmpf":
            predicate = FLOAT_PREDICATES[int(step.literal)]
            is_unordered = any(map(math.isnan, operands))
            return np.bool_(predicate[0] == "u" if is_unordered else getattr(operator, predicate[1:])(*operands))
        case name if name in _OPS:
            return _OPS[name](*operands)
    return _from_libm(step.name, operands)


def _from_libm(name: str, operands: list[Any]) -> np.floating:
    is_single = operands[0].dtype == np.float32
    symbol = name.removeprefix("math.").replace("powf", "pow") + "f" * is_single
    signature = ctypes.CFUNCTYPE(*[ctypes.c_float if is_single else ctypes.c_double] * (1 + len(operands)))
    return operands[0].dtype.type(signature((symbol, ctypes.CDLL(None)))(*map(float, operands)))


def _fma(a: np.floating, b: np.floating, c: np.floating) -> np.floating:
    if not (math.isfinite(a) and math.isfinite(b)):
        return a * b + c
    if not math.isfinite(c):
        return c
    exact = Fraction(float(a)) * Fraction(float(b)) + Fraction(float(c))
    if not exact:
        return a * b + c
    # The denominator is a power of two. Rounding here to the format's last place makes the conversions exact.
    limits = np.finfo(a.dtype)
    last_place = max(exact.numerator.bit_length() - exact.denominator.bit_length(), limits.minexp) - limits.nmant
    rounded = np.ldexp(a.dtype.type(round(exact / Fraction(2) ** last_place)), last_place)
    return np.copysign(rounded, a.dtype.type(-1 if exact < 0 else 1))


def _shift_right_unsigned(x: np.integer, count: np.integer) -> np.integer:
    unsigned = f"u{x.itemsize}"
    return (x.view(unsigned) >> count.view(unsigned)).view(x.dtype)


_OPS: dict[str, Callable[..., Any]] = {
    **{f"arith.{name}{kind}": getattr(operator, name) for name in ("add", "sub", "mul") for kind in "fi"},
    "arith.divf": operator.truediv,
    "arith.negf": operator.neg,
    "arith.andi": operator.and_,
    "arith.ori": operator.or_,
    "arith.xori": operator.xor,
    "arith.shli": operator.lshift,
    "arith.shrui": _shift_right_unsigned,
    "arith.select": lambda condition, x, y: x if condition else y,
    "math.absf": operator.abs,
    "math.copysign": np.copysign,
    "math.fma": _fma,
    "math.roundeven": np.rint,
    "math.sqrt": np.sqrt,
    # There is one lane.
    "vector.reduction": lambda x: x,
    "llvm.intr.expect": lambda x, _: x,
}
