"""Replaces each `sw.flat_apply` by the body of the function that it calls."""

from dataclasses import dataclass

from mlir import ir

from ...dialects import IRError, RuleError
from ...dialects.calls import FLAT_APPLY, PACK, callee_of
from ...dialects.limits import MAX_CALL_DEPTH, MAX_OPS
from ...dialects.primitive import require
from ..base import Pass
from ..walk import body_of, find, is_unused, nested_ops, ops_in, producer, replace, users


@dataclass(frozen=True)
class InlineCalls(Pass):
    """Inline every sw.flat_apply, and drop the private functions that it called."""

    name = "sw-inline-calls"

    def run(self, module: ir.Module) -> None:
        called: dict[str, ir.Operation] = {}
        _require_finite(find(module.operation, {FLAT_APPLY}))
        while calls := find(module.operation, {FLAT_APPLY}):
            # Innermost callees go first.
            for call in [call for call in calls if not find(callee_of(call), {FLAT_APPLY})]:
                callee = callee_of(call)
                called[callee.attributes["sym_name"].value] = callee
                _inline(call, callee)
        if called:
            _drop_unused(module, called)


def _require_finite(calls: list[ir.Operation]) -> None:
    """Reject recursion, deep nesting and blow-up: twenty functions that each call the next twice make 2^20 copies."""
    measured: dict[ir.Operation, tuple[int, int]] = {}

    def measure(call: ir.Operation, callers: list[ir.Operation]) -> tuple[int, int]:
        """How many ops the call becomes, and how deep its calls nest."""
        if (callee := _checked_callee(call)) in callers:
            raise IRError.at(call, "is recursive, and cannot be inlined")
        if callee not in measured and len(callers) < MAX_CALL_DEPTH:
            inner = [measure(each, [*callers, callee]) for each in find(callee, {FLAT_APPLY})]
            size = len(nested_ops(callee)) + sum(size for size, _ in inner)
            measured[callee] = size, 1 + max((depth for _, depth in inner), default=0)
        if callee not in measured or measured[callee][1] > MAX_CALL_DEPTH:
            raise IRError.at(call, f"nests calls more than {MAX_CALL_DEPTH} deep")
        return measured[callee]

    total = 0
    for call in calls:
        if (total := total + measure(call, [])[0]) > MAX_OPS:
            raise IRError.at(call, f"would be inlined to more than {MAX_OPS:,} ops")


def _checked_callee(call: ir.Operation) -> ir.Operation:
    try:
        callee, packer = callee_of(call), producer(call.operands[0])
        signature = callee.attributes["function_type"].value
        is_packed = packer is not None and packer.name == PACK and _types(packer.operands) == list(signature.inputs)
        require(is_packed, f"needs its arguments packed by a {PACK}")
        is_unpacked = all(
            user.name == PACK and len(user.operands) == 1 and _types(user.results) == list(signature.results)
            for user in users(call.result)
        )
        require(is_unpacked, f"needs its results unpacked by a {PACK}")
    except RuleError as error:
        raise IRError.at(call, str(error)) from None
    return callee


def _types(values: ir.OpOperandList) -> list[ir.Type]:
    return [value.type for value in values]


def _inline(call: ir.Operation, callee: ir.Operation) -> None:
    packer, copy = producer(call.operands[0]), callee.clone(ip=ir.InsertionPoint(call)).operation
    assert packer is not None
    for parameter, argument in zip(body_of(copy).arguments, packer.operands, strict=True):
        parameter.replace_all_uses_with(argument)
    *body, end = ops_in(body_of(copy))
    for op in body:
        op.move_before(call)
    for unpacker in users(call.result):
        replace(unpacker, *end.operands)
    copy.erase()
    call.erase()
    if is_unused(packer):
        packer.erase()


def _drop_unused(module: ir.Module, called: dict[str, ir.Operation]) -> None:
    still_called = {op.attributes["callee"].value for op in find(module.operation, {"func.call"})}
    for name, function in called.items():
        is_private = (
            "sym_visibility" in function.attributes and function.attributes["sym_visibility"].value == "private"
        )
        if is_private and name not in still_called:
            function.erase()
