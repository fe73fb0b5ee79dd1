"""Checks what IRDL cannot: shapes, element types, attributes, and that each transform's begin marker has an end."""

from collections import defaultdict

from mlir import ir

from . import batches, derivatives
from .attribute_checks import check_attributes
from .attributes import SIZES
from .builder import checked_type, decode
from .calls import FLAT_APPLY, callee_of
from .primitive import PRIMITIVES, Param, RuleError, require
from .types import BufferType

_END_OF = {derivatives.BEGIN: derivatives.END, batches.BEGIN: batches.END}
_ENDS = frozenset(_END_OF.values())


class IRError(Exception):
    """Errors in the IR, as (location, message) pairs."""

    def __init__(self, *faults: tuple[ir.Location, str]) -> None:
        super().__init__("; ".join(f"{location}: {message}" for location, message in faults))
        self.faults = faults

    @classmethod
    def at(cls, op: ir.Operation, message: str) -> "IRError":
        return cls((op.location, f"'{op.name}' op {message}"))


def verify(module: ir.Module) -> None:
    """Raise `IRError` with one message for each op that breaks a rule of the dialect."""
    faults: list[tuple[ir.Location, str]] = []
    # Begin markers that have not met their end yet, by the block, name and level that the end must have.
    unclosed: defaultdict[tuple[ir.Block, str, int], list[ir.Operation]] = defaultdict(list)

    def visit(op: ir.Operation) -> ir.WalkResult:
        try:
            if (name := op.name) == FLAT_APPLY:
                callee_of(op)
            elif name in PRIMITIVES:
                _verify_primitive(op)
                if name in _END_OF:
                    unclosed[op.block, _END_OF[name], op.attributes["level"].value].append(op)
                elif name in _ENDS:
                    del unclosed[op.block, name, op.attributes["level"].value][-1:]
            check_attributes(op)
        except RuleError as error:
            faults.extend(IRError.at(op, str(error)).faults)
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit, ir.WalkOrder.PRE_ORDER)
    for (_, end, level), begins in unclosed.items():
        for begin in begins:
            faults.extend(IRError.at(begin, f"needs a {end} of level {level} later in its block").faults)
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
    """Drops `sw.sizes`, for a tensor argument that has become a flat buffer and so has lost its shape."""
    return ir.DictAttr.get({named.name: named.attr for named in attributes if named.name != SIZES})
