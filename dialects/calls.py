"""`sw.flat_apply`, which calls a function that was traced separately, such as one marked `nonstrict_trace`.

IRDL's variadic operands share one type, so the arguments and the results are each passed as one tuple, which a
`builtin.unrealized_conversion_cast` packs or unpacks.
"""

from collections.abc import Sequence

from mlir import ir

from .attributes import CALLEE
from .primitive import Effect, Primitive, declare, require

FLAT_APPLY = "sw.flat_apply"
PACK = "builtin.unrealized_conversion_cast"

_SUMMARY = f"Calls the function that `{CALLEE}` names on a tuple of values, and gives the tuple of its results."


class _Call(Primitive):
    """Unlike other primitives that may write to memory, a call has a result."""

    @property
    def has_result(self) -> bool:
        return True


declare(_Call("flat_apply", _SUMMARY, ("arguments",), lambda arguments: None, effect=Effect.WRITES))


def build_call(name: str, arguments: Sequence[ir.Value], result_types: Sequence[ir.Type]) -> list[ir.Value]:
    packed = ir.Operation.create(PACK, [_tuple_of([value.type for value in arguments])], list(arguments))
    callee = {CALLEE: ir.FlatSymbolRefAttr.get(name)}
    call = ir.Operation.create(FLAT_APPLY, [_tuple_of(result_types)], [packed.result], callee)
    return list(ir.Operation.create(PACK, list(result_types), [call.result]).results) if result_types else []


def _tuple_of(types: Sequence[ir.Type]) -> ir.Type:
    return ir.TupleType.get_tuple(list(types))


def find_symbol(op: ir.Operation, name: str) -> ir.Operation | None:
    """Looks `name` up in the innermost module around `op`."""
    module = op.parent
    while module.name != "builtin.module":
        module = module.parent
    symbols = ir.SymbolTable(module)
    return symbols[name].operation if name in symbols else None


def callee_of(op: ir.Operation) -> ir.Operation:
    """The function that a `sw.flat_apply` calls. Raises `RuleError` if the op is ill-formed."""
    is_named = CALLEE in op.attributes and isinstance(op.attributes[CALLEE], ir.FlatSymbolRefAttr)
    require(is_named, f"needs the symbol attribute '{CALLEE}'")
    callee = find_symbol(op, name := op.attributes[CALLEE].value)
    is_function = callee is not None and callee.name == "func.func" and len(callee.regions[0].blocks) == 1
    require(is_function, f"needs a function '{name}' with a body of one block")
    assert callee is not None
    signature = callee.attributes["function_type"].value
    require(op.operands[0].type == _tuple_of(signature.inputs), f"must pass the arguments of '{name}'")
    require(op.result.type == _tuple_of(signature.results), f"must give the results of '{name}'")
    return callee
