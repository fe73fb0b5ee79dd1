"""Builds an `sw` op from a primitive's parameters, and decodes the parameters from an op."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from mlir import ir

from .primitive import PRIMITIVES, Param, RuleError, require
from .types import ArrayType, BufferType, element_type, from_mlir, is_bfloat16

_OPERAND = "?"


def build(name: str, *operands: ir.Value, **params: Any) -> ir.Value:
    """Insert `sw.<name>`, and return its result if it has one. A dynamic size or index is an `i64` value."""
    primitive = PRIMITIVES[f"sw.{name}"]
    result = primitive.rule(*(from_mlir(operand.type) for operand in operands), **params)
    indices: list[ir.Value] = []
    attributes = {}
    for key, kind in primitive.params.items():
        value = params.get(key, False) if kind is Param.FLAG else params[key]
        if (attribute := _encode(kind, value, indices)) is not None:
            attributes[key] = attribute
    results = [] if result is None else [result.to_mlir()]
    op = ir.Operation.create(f"sw.{name}", results, [*operands, *indices], attributes)
    return op.result if results else None


def _encode(kind: Param | tuple[str, ...], value: Any, indices: list[ir.Value]) -> ir.Attribute | None:
    def entry(item: int | ir.Value) -> ir.Attribute:
        if isinstance(item, int):
            return ir.IntegerAttr.get(ir.IntegerType.get_signless(64), item)
        indices.append(item)
        return ir.StringAttr.get(_OPERAND)

    match kind:
        case Param.SHAPE:
            indices.extend(size for size in value if not isinstance(size, int))
        case Param.INT | Param.INDEX:
            return entry(value)
        case Param.INTS | Param.INDICES:
            return ir.ArrayAttr.get([entry(item) for item in value])
        case Param.LITERAL:
            return literal_attribute(value)
        case Param.FLAG if value:
            return ir.UnitAttr.get()
        case tuple():
            return ir.StringAttr.get(value)
    return None


def _reject_bfloat16_tensor(literal: ArrayType) -> None:
    """The Python bindings can neither build nor read dense elements of bf16."""
    require(not literal.rank or not is_bfloat16(literal.dtype), "cannot be a table of bf16; cast one of f32")


def literal_attribute(value: np.ndarray) -> ir.Attribute:
    element = element_type(value.dtype)
    if value.ndim and value.dtype.kind == "b":
        return ir.DenseElementsAttr.get(np.ascontiguousarray(value))
    _reject_bfloat16_tensor(ArrayType(value.shape, value.dtype))
    if value.ndim:
        return ir.DenseElementsAttr.get(np.ascontiguousarray(value), type=element)
    if value.dtype.kind == "f" or is_bfloat16(value.dtype):
        return ir.FloatAttr.get(element, float(value))
    if value.dtype.kind == "b":
        return ir.BoolAttr.get(bool(value))
    if value.dtype == np.uint64:
        # The bindings pass integers as int64.
        return ir.Attribute.parse(f"{int(value)} : ui64")
    return ir.IntegerAttr.get(element, int(value))


def decode(op: ir.Operation) -> tuple[list[ir.Value], dict[str, Any]]:
    """The operands and parameters that `build` would take to make `op`. Raises `RuleError` if there are none."""
    primitive = PRIMITIVES[op.name]
    operands = list(op.operands)
    if not primitive.params:
        return operands, {}
    count = len(primitive.operands) if primitive.takes_indices else len(operands)
    indices = iter(operands[count:])
    given = {key: kind for key, kind in primitive.params.items() if kind is not Param.FLAG or key in op.attributes}
    params = {key: _decode(op, key, kind, indices) for key, kind in given.items()}
    require(next(indices, None) is None, "has more index operands than '?' entries")
    return operands[:count], params


def _decode(op: ir.Operation, key: str, kind: Param | tuple[str, ...], indices: Iterator[ir.Value]) -> Any:
    def operand() -> ir.Value:
        value = next(indices, None)
        require(value is not None, "has fewer index operands than '?' entries")
        return value

    def entry(item: ir.Attribute) -> int | ir.Value:
        if isinstance(item, ir.IntegerAttr) and item.type == ir.IntegerType.get_signless(64):
            return item.value
        if kind in (Param.INDEX, Param.INDICES) and isinstance(item, ir.StringAttr) and item.value == _OPERAND:
            return operand()
        raise malformed()

    def malformed() -> RuleError:
        expected = kind.value if isinstance(kind, Param) else "one of " + ", ".join(kind)
        return RuleError(f"attribute '{key}' must be {expected}")

    if kind is Param.DTYPE:
        return checked_type(op.result).dtype
    if kind is Param.SHAPE:
        result = checked_type(op.result)
        if not isinstance(result, ArrayType):
            raise RuleError("the result must be a scalar or a tensor")
        return tuple(operand() if size is None else size for size in result.shape)
    require(key in op.attributes, f"needs attribute '{key}'")
    attribute = op.attributes[key]
    if kind in (Param.INT, Param.INDEX):
        return entry(attribute)
    if kind in (Param.INTS, Param.INDICES) and isinstance(attribute, ir.ArrayAttr):
        return tuple(entry(item) for item in attribute)
    if isinstance(kind, Sequence) and isinstance(attribute, ir.StringAttr) and attribute.value in kind:
        return attribute.value
    if kind is Param.FLAG and isinstance(attribute, ir.UnitAttr):
        return True
    if kind is Param.LITERAL and (value := literal_value(attribute)) is not None:
        return value
    raise malformed()


def literal_value(attribute: ir.Attribute) -> np.ndarray | None:
    if not isinstance(attribute, ir.IntegerAttr | ir.BoolAttr | ir.FloatAttr | ir.DenseElementsAttr):
        return None
    type_ = from_mlir(attribute.type)
    if not isinstance(type_, ArrayType):
        return None
    _reject_bfloat16_tensor(type_)
    if type_.rank and attribute.is_splat:
        # A splat may have more elements than fit in memory, so it is broadcast and never copied.
        require(math.prod(type_.shape) < 2**60, "has too many elements")
        return np.broadcast_to(np.asarray(literal_value(attribute.get_splat_value())), type_.shape)
    if type_.rank:
        return np.array(attribute).astype(type_.dtype)
    if type_.dtype.kind == "u":
        return np.array(attribute.value % 2 ** (8 * type_.dtype.itemsize), type_.dtype)
    return np.array(attribute.value, type_.dtype)


def checked_type(value: ir.Value) -> ArrayType | BufferType:
    type_ = from_mlir(value.type)
    if type_ is None:
        raise RuleError(f"{value.type} is not a scalar, a tensor of rank 1 or more, or a flat memref of such elements")
    return type_
