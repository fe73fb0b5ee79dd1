"""Local rewrites of `sw` ops. Each keeps every bit of every result, NaN payloads aside."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from mlir import ir

from ..dialects import PRIMITIVES, build, decode
from ..dialects.builder import literal_value
from .walk import producer, users

# The ops that NumPy computes exactly as compiled code does.
EXACT_IN_NUMPY: dict[str, Callable[..., Any]] = {
    "sw.add": np.add,
    "sw.sub": np.subtract,
    "sw.mul": np.multiply,
    "sw.neg": np.negative,
    "sw.abs": np.absolute,
    "sw.sqrt": np.sqrt,
    "sw.and": np.bitwise_and,
    "sw.or": np.bitwise_or,
    "sw.xor": np.bitwise_xor,
    "sw.compare": lambda x, y, predicate: getattr(operator, predicate)(x, y),
    "sw.bitcast": lambda x, dtype: x.view(dtype),
    "sw.cast": lambda x, dtype: None if x.dtype.kind not in "biu" and dtype.kind in "iu" else x.astype(dtype),
    "sw.div": lambda x, y: x / y if x.dtype.kind == "f" else None,
}


def _defined_by(value: ir.Value, name: str) -> ir.Operation | None:
    op = producer(value)
    return op if op is not None and op.name == name else None


def splat_scalar(value: ir.Value) -> ir.Value | None:
    """The scalar that `value` is a broadcast of, or `value` itself if it is a scalar. Otherwise None."""
    if not isinstance(value.type, ir.ShapedType):
        return value
    op = _defined_by(value, "sw.broadcast")
    return None if op is None or isinstance(op.operands[0].type, ir.ShapedType) else op.operands[0]


def constant_of(value: ir.Value) -> np.ndarray | None:
    scalar = splat_scalar(value)
    op = None if scalar is None else _defined_by(scalar, "sw.constant")
    return None if op is None else literal_value(op.attributes["value"])


def _broadcast_like(scalar: ir.Value, value: ir.Value) -> ir.Value:
    """`scalar`, broadcast in the same way as `value` if that is a broadcast."""
    op = _defined_by(value, "sw.broadcast")
    return scalar if op is None else build("broadcast", scalar, **decode(op)[1])


def fold(op: ir.Operation) -> ir.Value | None:
    """A simpler value for the result of `op`; new ops go at the insertion point."""
    operands, params = decode(op)
    if PRIMITIVES[op.name].elementwise:
        value = _fold_elementwise(op.name, operands, params)
    else:
        value = _fold_structure(op.name, operands, params)
    return value if value is not None and value.type == op.result.type else None


def _fold_elementwise(name: str, operands: list[ir.Value], params: dict[str, Any]) -> ir.Value | None:
    scalars = [splat_scalar(operand) for operand in operands]
    if all(scalar is not None for scalar in scalars) and scalars[0] != operands[0]:
        return _broadcast_like(build(name.removeprefix("sw."), *scalars, **params), operands[0])
    constants = [constant_of(operand) for operand in operands]
    if name in EXACT_IN_NUMPY and all(constant is not None for constant in constants):
        with np.errstate(all="ignore"):
            if (result := EXACT_IN_NUMPY[name](*constants, **params)) is not None:
                return build("constant", value=np.asarray(result))
    if name == "sw.select":
        condition = True if operands[1] == operands[2] else constants[0]
        return None if condition is None else operands[1 if condition else 2]
    if name in ("sw.cast", "sw.bitcast"):
        return operands[0]
    if len(operands) != 2:
        return None
    if PRIMITIVES[name].commutative and constants[0] is not None:
        operands, constants = operands[::-1], constants[::-1]
    return None if constants[1] is None else _fold_constant_operand(name, operands[0], operands[1], constants[1])


def _fold_constant_operand(name: str, x: ir.Value, y: ir.Value, constant: np.ndarray) -> ir.Value | None:
    is_float = constant.dtype.kind == "f"
    # -0.0 + 0.0 is 0.0, so the only identities on floats are x + -0.0 and x - 0.0.
    if constant == 0 and name in ("sw.add", "sw.sub", "sw.or", "sw.xor", "sw.shl", "sw.shr"):
        return x if not is_float or np.signbit(constant) == (name == "sw.add") else None
    if constant == 1 and (name in ("sw.mul", "sw.div") or (name == "sw.and" and constant.dtype.kind == "b")):
        return x
    if name == "sw.div" and is_float and abs(math.frexp(constant)[0]) == 0.5:
        limits = np.finfo(constant.dtype)
        if float(limits.smallest_normal) <= abs(1 / float(constant)) <= float(limits.max):
            return build("mul", x, _broadcast_like(build("constant", value=np.asarray(1 / constant)), y))
    return None


def _fold_structure(name: str, operands: list[ir.Value], params: dict[str, Any]) -> ir.Value | None:
    if name in ("sw.broadcast", "sw.reshape", "sw.slice"):
        scalar = splat_scalar(operands[0])
        if scalar is not None and not params["shape"]:
            return scalar
        if scalar is not None and (name != "sw.broadcast" or scalar != operands[0]):
            return build("broadcast", scalar, shape=params["shape"], axes=())
    if name == "sw.reshape" and (inner := _defined_by(operands[0], name)) is not None:
        return build("reshape", inner.operands[0], **params)
    if name == "sw.reshape" and (gathered := _gathered_in_order(operands[0])) is not None:
        return build("reshape", gathered, **params)
    if name == "sw.transpose":
        permutation = params["permutation"]
        if list(permutation) == sorted(permutation):
            return operands[0]
        if (inner := _defined_by(operands[0], name)) is not None:
            first = decode(inner)[1]["permutation"]
            return build("transpose", inner.operands[0], permutation=tuple(first[axis] for axis in permutation))
    return None


def _gathered_in_order(value: ir.Value) -> ir.Value | None:
    """A transposed gather, as a gather by transposed indices. A reshape of that reads memory in order, as in im2col."""
    transpose = _defined_by(value, "sw.transpose")
    gather = None if transpose is None else _defined_by(transpose.operands[0], "sw.gather")
    if transpose is None or gather is None or any(len([*users(op.result)]) > 1 for op in (transpose, gather)):
        return None
    source, *indices = gather.operands
    return build("gather", source, *(build("transpose", index, **decode(transpose)[1]) for index in indices))
