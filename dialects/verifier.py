"""Checks what IRDL cannot: shapes, element types, attributes, and the rules for functions that hold `sw` ops."""

from mlir import ir

from .attributes import SIZES
from .builder import checked_type, decode
from .calls import FLAT_APPLY, callee_of
from .primitive import PRIMITIVES, Param, RuleError, require
from .types import BufferType


class IRError(Exception):
    """Faults in the IR, as (location, message) pairs."""

    def __init__(self, *faults: tuple[ir.Location, str]) -> None:
        super().__init__("; ".join(f"{location}: {message}" for location, message in faults))
        self.faults = faults

    @classmethod
    def at(cls, op: ir.Operation, message: str) -> "IRError":
        return cls((op.location, f"'{op.name}' op {message}"))


def verify(module: ir.Module) -> None:
    """Raise `IRError` with one fault for each ill-formed `sw` op."""
    faults: list[tuple[ir.Location, str]] = []

    def visit(op: ir.Operation) -> ir.WalkResult:
        try:
            if op.name == FLAT_APPLY:
                callee_of(op)
            elif op.name in PRIMITIVES:
                _verify_primitive(op)
            elif op.name == "func.func":
                _verify_sizes(op)
        except RuleError as error:
            faults.extend(IRError.at(op, str(error)).faults)
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit, ir.WalkOrder.PRE_ORDER)
    if faults:
        raise IRError(*faults)


def _verify_primitive(op: ir.Operation) -> None:
    primitive = PRIMITIVES[op.name]
    operands, params = decode(op)
    for name in op.attributes:
        stored = primitive.params.get(name, Param.SHAPE) not in (Param.SHAPE, Param.DTYPE)
        require(stored or "." in name, f"has unknown attribute '{name}'")
    types = [checked_type(operand) for operand in operands]
    for position, type_ in enumerate(types):
        wants_buffer = primitive.operands[position : position + 1] == ("buffer",)
        expected = "a buffer" if wants_buffer else "a scalar or a tensor"
        require(isinstance(type_, BufferType) == wants_buffer, f"operand {position} must be {expected}")
    if (result := primitive.rule(*types, **params)) is not None:
        require(result.to_mlir() == op.result.type, f"result must be {result}, but is {op.result.type}")


def argument_attribute(function: ir.Operation, position: int, name: str) -> ir.Attribute | None:
    if "arg_attrs" not in function.attributes:
        return None
    attributes = function.attributes["arg_attrs"][position]
    return attributes[name] if name in attributes else None  # noqa: SIM401 - DictAttr has no `get`


def without_sizes(attributes: ir.DictAttr) -> ir.DictAttr:
    """For a tensor argument that has become a flat buffer, which has no shape for them to describe."""
    return ir.DictAttr.get({named.name: named.attr for named in attributes if named.name != SIZES})


def _verify_sizes(function: ir.Operation) -> None:
    inputs = function.attributes["function_type"].value.inputs
    integers = [position for position, type_ in enumerate(inputs) if str(type_) == "i64"]
    for position, type_ in enumerate(inputs):
        if (sizes := argument_attribute(function, position, SIZES)) is None:
            continue
        require(
            isinstance(type_, ir.ShapedType)
            and type_.has_rank
            and isinstance(sizes, ir.ArrayAttr)
            and len(sizes) == sum(map(type_.is_dynamic_dim, range(type_.rank)))
            and all(isinstance(size, ir.IntegerAttr) and size.value in integers for size in sizes),
            f"'{SIZES}' of argument {position} must name an i64 argument for each dynamic size",
        )
