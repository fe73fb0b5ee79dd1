"""Lowers each elementwise primitive to `arith` and `math` expressions.

Those dialects have signless integers, so signedness picks the op. Cases in which they would trap or be undefined, such
as division by zero, get explicit results.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from mlir import ir

from ...dialects.attributes import LIBM
from ...dialects.elementwise import TRANSCENDENTALS
from ...dialects.types import bfloat16, is_bfloat16
from ..emit import FLOAT_PREDICATES, INT_PREDICATES
from .expr import Expr, bit_width, const, op

_ON_FLOATS = {
    **{name: f"math.{name}" for name in (*TRANSCENDENTALS, "sqrt", "floor", "ceil", "trunc", "copysign", "atan2")},
    **{name: f"arith.{name}f" for name in ("neg", "add", "sub", "mul", "div", "rem")},
    **{"abs": "math.absf", "rint": "math.roundeven", "pow": "math.powf", "fma": "math.fma"},
}
_ON_INTEGERS = {
    **{name: f"arith.{name}i" for name in ("add", "sub", "mul", "and", "or", "xor")},
    **{"popcount": "math.ctpop", "max": "arith.max{}i", "min": "arith.min{}i"},
}


def element_name(dtype: np.dtype) -> str:
    """The MLIR type of a scalar of `dtype`. A bfloat16 is represented by its bits, as `i16`."""
    return "i1" if dtype.kind == "b" else f"{'f' if dtype.kind == 'f' else 'i'}{8 * dtype.itemsize}"


def stored_name(dtype: np.dtype) -> str:
    """The MLIR type of an element in memory, where a boolean is a byte."""
    return "i8" if dtype.kind == "b" else element_name(dtype)


def to_stored(x: Expr) -> Expr:
    return op("arith.extui", x, type_="i8") if x.type == "i1" else x


def from_stored(x: Expr, dtype: np.dtype) -> Expr:
    return compare("ne", x, 0) if dtype.kind == "b" else x


def _sign(dtype: np.dtype) -> str:
    return "s" if dtype.kind == "i" else "u"


def combiner(kind: str, dtype: np.dtype) -> str:
    """The op by which a reduction combines elements."""
    if dtype.kind == "f":
        return f"arith.{kind}imumf" if kind in ("max", "min") else _ON_FLOATS[kind]
    return _ON_INTEGERS[kind].format(_sign(dtype))


def payload_of(operation: ir.Operation) -> Any:
    """The one attribute that an `arith` or `math` op keeps as an expression: its predicate, or its use of libm."""
    name = "predicate" if operation.name.startswith("arith.cmp") else LIBM
    return operation.attributes[name].value if name in operation.attributes else None


def attributes_of(expr: Expr) -> dict[str, int | str]:
    """The inverse of `payload_of`."""
    if expr.payload is None:
        return {}
    return {LIBM if expr.name.startswith("math.") else "predicate": expr.payload}


def compare(predicate: str, x: Expr, y: Expr | float) -> Expr:
    name, predicates = ("arith.cmpf", FLOAT_PREDICATES) if x.is_float else ("arith.cmpi", INT_PREDICATES)
    return op(name, x, _like(x, y), type_="i1", predicate=predicates.index(predicate))


def predicate(expr: Expr) -> str:
    """The predicate of a comparison, and "" for any other expression."""
    names = {"arith.cmpi": INT_PREDICATES, "arith.cmpf": FLOAT_PREDICATES}.get(expr.name)
    return "" if names is None else names[expr.payload]


def select(condition: Expr, x: Expr | float, y: Expr) -> Expr:
    return op("arith.select", condition, _like(y, x), y)


def _like(x: Expr, y: Expr | float) -> Expr:
    return y if isinstance(y, Expr) else const(x.type, y)


def lower(name: str, args: list[Expr], dtype: np.dtype, **params: Any) -> Expr:
    """Lowers `sw.<name>`. `dtype` is that of the last operand."""
    if name == "select":
        return op("arith.select", *args)
    if name == "bitcast":
        result = element_name(params["to"])
        return args[0] if result == args[0].type else op("arith.bitcast", *args, type_=result)
    if name == "cast":
        return cast(args[0], dtype, params["to"])
    if dtype == np.float16:
        wide = lower(name, [op("arith.extf", x, type_="f32") for x in args], np.dtype(np.float32), **params)
        return op("arith.truncf", wide, type_="f16") if wide.is_float else wide
    if name == "compare":
        return compare(_predicate(params["predicate"], dtype), *args)
    if dtype.kind == "f":
        if name in ("max", "min"):
            return extremum(name, *args)
        return op(_ON_FLOATS[name], *args, predicate=params.get("libm"))
    if name in _ON_INTEGERS:
        return op(_ON_INTEGERS[name].format(_sign(dtype)), *args)
    return _INTEGER_RULES[name](name, _sign(dtype), *args, **params)


def _predicate(predicate: str, dtype: np.dtype) -> str:
    if dtype.kind == "f":
        return "une" if predicate == "ne" else f"o{predicate}"
    return predicate if predicate in ("eq", "ne") else _sign(dtype) + predicate


def extremum(kind: str, x: Expr, y: Expr) -> Expr:
    beats = "gt" if kind == "max" else "lt"
    if y.name == "const" and y.payload == y.payload:
        return select(compare(f"u{beats}", x, y), x, y)
    return select(compare("uno", x, x), x, select(compare(f"o{beats}", x, y), x, y))


def _negate(name: str, sign: str, x: Expr) -> Expr:
    negated = op("arith.subi", _like(x, 0), x)
    return negated if name == "neg" else op("arith.maxsi", x, negated)


def _divide(name: str, sign: str, x: Expr, y: Expr) -> Expr:
    instruction = f"arith.{name}{sign}i"
    if y.name == "const" and y.payload not in (0, -1):
        return op(instruction, x, y)
    is_zero = compare("eq", y, 0)
    # Dividing the minimum integer by -1 traps, as does dividing by 0.
    is_minus_one = compare("eq", y, -1) if sign == "s" else const("i1", 0)
    result = op(instruction, x, select(op("arith.ori", is_zero, is_minus_one), 1, y))
    return result if name == "rem" else select(is_zero, 0, select(is_minus_one, _negate("neg", sign, x), result))


def _shift(name: str, sign: str, x: Expr, count: Expr) -> Expr:
    bits = bit_width(x.type)
    limited = op("arith.minui", count, _like(count, bits - 1))
    shifted = op("arith.shli" if name == "shl" else f"arith.shr{sign}i", x, limited)
    return shifted if (name, sign) == ("shr", "s") else select(compare("uge", count, bits), 0, shifted)


def _overflows(name: str, sign: str, x: Expr, y: Expr, of: str) -> Expr:
    wrapped = op(f"arith.{of}i", x, y)
    if of == "mul":
        exact = op("arith.muli", *(op("arith.extsi", each, type_="i128") for each in (x, y)))
        return compare("ne", exact, op("arith.extsi", wrapped, type_="i128"))
    moved_down = compare("slt", wrapped, x)
    return op("arith.xori", moved_down, compare("slt" if of == "add" else "sgt", y, 0))


def checked_operation(overflows: Expr) -> Expr | None:
    """If `overflows` is a test that `_overflows` built, the `i64` addition, subtraction or multiplication it tests."""
    if predicate(overflows) == "ne" and overflows.args[1].type == "i128" and overflows.args[1].name == "arith.extsi":
        wrapped = overflows.args[1].args[0]
        if wrapped.name == "arith.muli" and wrapped.type == "i64":
            exact = op("arith.muli", *(op("arith.extsi", arg, type_="i128") for arg in wrapped.args))
            return wrapped if exact is overflows.args[0] else None
    if overflows.name == "arith.xori" and predicate(overflows.args[0]) == "slt":
        wrapped = overflows.args[0].args[0]
        if wrapped.name in ("arith.addi", "arith.subi") and wrapped.type == "i64":
            x, y = wrapped.args
            sign = compare("slt" if wrapped.name == "arith.addi" else "sgt", y, 0)
            return wrapped if overflows.args == (compare("slt", wrapped, x), sign) else None
    return None


_INTEGER_RULES: dict[str, Callable[..., Expr]] = {
    "neg": _negate,
    "abs": _negate,
    "div": _divide,
    "rem": _divide,
    "shl": _shift,
    "shr": _shift,
    "overflows": _overflows,
}


def cast(x: Expr, source: np.dtype, target: np.dtype) -> Expr:
    result = element_name(target)
    if is_bfloat16(source) or is_bfloat16(target):
        single = np.dtype(np.float32)
        wide = _from_bfloat16(x) if is_bfloat16(source) else cast(x, source, single)
        if not is_bfloat16(target):
            return cast(wide, single, target)
        # Every 8-bit integer is a bfloat16, and needs no rounding.
        return _high_half(wide) if source.itemsize == 1 else _to_bfloat16(wide)
    if target.kind == "b":
        return x if source.kind == "b" else compare("une" if x.is_float else "ne", x, 0)
    if (source.kind == "f") == (target.kind == "f"):
        if result == x.type:
            return x
        if bit_width(result) < bit_width(x.type):
            return op("arith.truncf" if x.is_float else "arith.trunci", x, type_=result)
        return op("arith.extf" if x.is_float else f"arith.ext{_sign(source)}i", x, type_=result)
    if target.kind == "f":
        return op(f"arith.{_sign(source)}itofp", x, type_=result)
    if source == np.float16:
        return cast(op("arith.extf", x, type_="f32"), np.dtype(np.float32), target)
    if target == np.uint64:
        high = op("arith.xori", _truncate(op("arith.subf", x, _like(x, 2.0**63)), 64), const("i64", -(2**63)))
        return select(compare("oge", x, 2.0**63), high, _truncate(x, 64))
    through = np.dtype(np.int64 if target in (np.int64, np.uint32) else np.int32)
    return cast(_truncate(x, 8 * through.itemsize), through, target)


def _from_bfloat16(x: Expr) -> Expr:
    return op("arith.bitcast", op("arith.shli", op("arith.extui", x, type_="i32"), const("i32", 16)), type_="f32")


def _high_half(x: Expr) -> Expr:
    return op("arith.trunci", op("arith.shrui", op("arith.bitcast", x, type_="i32"), const("i32", 16)), type_="i16")


def _to_bfloat16(x: Expr) -> Expr:
    """Rounds to nearest, ties to even. It uses integer ops because the hardware's conversions flush subnormals."""
    bits, half = op("arith.bitcast", x, type_="i32"), const("i32", 16)
    is_odd = op("arith.andi", op("arith.shrui", bits, half), const("i32", 1))
    rounded = op("arith.shrui", op("arith.addi", op("arith.addi", bits, const("i32", 0x7FFF)), is_odd), half)
    return op("arith.trunci", select(compare("uno", x, x), 0x7FC0, rounded), type_="i16")


def narrow_source(value: Expr) -> Expr | None:
    """`x`, if `value` is the float16 or bfloat16 `x` as a float32."""
    source = value
    while source.args and source.type not in ("f16", "i16"):
        source = source.args[0]
    if source.type not in ("f16", "i16"):
        return None
    return source if value is cast(source, _half_dtype(source.type), np.dtype(np.float32)) else None


def narrowed_to(value: Expr, half: str) -> Expr:
    """The float32 `value`, rounded to the half type that elements of type `half` hold."""
    return cast(value, np.dtype(np.float32), _half_dtype(half))


def _half_dtype(half: str) -> np.dtype:
    return np.dtype(np.float16) if half == "f16" else bfloat16()


def bfloat16_source(expr: Expr) -> Expr | None:
    """`x`, if `expr` rounds the float32 `x` to bfloat16."""
    if expr.type != "i16" or not expr.args or expr.args[0].name != "arith.select":
        return None
    tested = expr.args[0].args[0].args
    return tested[0] if tested and tested[0].type == "f32" and expr is _to_bfloat16(tested[0]) else None


def _truncate(x: Expr, bits: int) -> Expr:
    fits = compare("olt", op("math.absf", x), 2.0 ** (bits - 1))
    return op("arith.select", fits, op("arith.fptosi", x, type_=f"i{bits}"), const(f"i{bits}", -(2 ** (bits - 1))))
