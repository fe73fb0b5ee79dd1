"""The sizes of tensors and buffers, found from the ops that define them."""

from mlir import ir

from ...dialects import PRIMITIVES, ArrayType, IRError, decode
from ...dialects.attributes import SIZES
from ...dialects.builder import checked_type
from ...dialects.types import DYNAMIC
from ...dialects.verifier import argument_attribute
from ..walk import producer

Extents = tuple[int | ir.Value, ...]


def shape_of(value: ir.Value, known: dict[ir.Value, Extents] | None = None) -> Extents:
    """Each size as a number, or as the IR value that holds it. `known` caches results between calls."""
    if not isinstance(value.type, ir.ShapedType):
        return ()
    if DYNAMIC not in value.type.shape:
        return tuple(value.type.shape)
    known = {} if known is None else known
    # A worklist, since a chain of ops can be longer than Python's recursion limit.
    pending = [value]
    while pending:
        needed = [operand for operand in _shaping_operands(pending[-1]) if operand not in known]
        if needed:
            pending += needed
        elif (last := pending.pop()) not in known:
            known[last] = _shape_from_operands(last, known)
    return known[value]


def _shaping_operands(value: ir.Value) -> list[ir.Value]:
    op = producer(value)
    if op is None or (op.name in PRIMITIVES and "shape" in PRIMITIVES[op.name].params):
        return []
    if op.name.startswith("linalg."):
        return [op.operands[len(op.operands) - len(op.results) + value.result_number]]
    return [x for x in op.operands if isinstance(x.type, ir.RankedTensorType)] if op.name in PRIMITIVES else []


def _shape_from_operands(value: ir.Value, known: dict[ir.Value, Extents]) -> Extents:
    op, static = producer(value), value.type.shape
    if DYNAMIC not in static:
        return tuple(static)
    if op is not None and op.name.startswith("linalg."):
        return known[_shaping_operands(value)[0]]
    if op is not None and op.name in PRIMITIVES:
        operands, params = decode(op)
        if "shape" in params:
            return tuple(params["shape"])
        types = [ArrayType(known.get(operand, ()), checked_type(operand).dtype) for operand in operands]
        result = PRIMITIVES[op.name].rule(*types, **params)
        assert isinstance(result, ArrayType)
        return result.shape
    dynamic = iter(_dynamic_sizes(value, op))
    return tuple(next(dynamic) if size == DYNAMIC else size for size in static)


def _dynamic_sizes(value: ir.Value, op: ir.Operation | None) -> list[ir.Value]:
    if op is not None and op.name in ("tensor.empty", "memref.alloc"):
        return list(op.operands)
    if op is not None and op.name == "memref.reinterpret_cast":
        _, offsets, sizes, _ = op.attributes["operandSegmentSizes"]
        return list(op.operands)[1 + offsets : 1 + offsets + sizes]
    if op is None and (function := value.owner.owner.operation).name == "func.func":
        if (numbers := argument_attribute(function, value.arg_number, SIZES)) is not None:
            return [value.owner.arguments[number.value] for number in numbers]
        raise IRError.at(function, f"needs '{SIZES}' on argument {value.arg_number}, which has dynamic sizes")
    raise IRError((value.location, f"cannot tell the sizes of this {value.type}; control flow must carry buffers"))
