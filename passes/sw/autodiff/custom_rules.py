"""Finds, replays and removes the backward rules of `custom_vjp` and `checkpoint`. See `dialects/derivatives.py`."""

from collections.abc import Callable, Iterable

from mlir import ir

from ....dialects import IRError
from ....dialects.derivatives import COTANGENT, ENTER, LEAVE, PULL, RULE
from ....dialects.types import BOOL
from ...analysis.aliasing import is_buffer
from ...walk import body_of, captured_values, find, nested_ops, ops_in, producer, remap_operands, replace, users
from ..terms import Term, lift
from .tape import Tape


def is_rule_body(op: ir.Operation) -> bool:
    return op.name == "scf.if" and (condition := producer(op.operands[0])) is not None and condition.name == RULE


def rules_in(ops: Iterable[ir.Operation]) -> list[ir.Operation]:
    return [inner for op in ops for inner in nested_ops(op) if inner.name == RULE]


def is_checkpoint(rule: ir.Operation) -> bool:
    return "checkpoint" in rule.attributes


def replay(
    body: ir.Operation, tape: Tape, cotangent: Callable[[ir.Value], Term], pull: Callable[[ir.Value, Term], None]
) -> None:
    """Copies a rule's ops to the backward sweep, where they get what they use of the forward one from the `tape`."""
    copies: dict[ir.Value, ir.Value] = {}

    def copy_of(value: ir.Value, user: ir.Operation) -> ir.Value:
        if value not in copies and is_buffer(value):
            if not tape.region.is_fixed(value) or not all(map(tape.is_never_overwritten, _reads(user, value))):
                raise IRError((user.location, "a backward rule uses an array that changes; pass it as a residual"))
            return value
        return copies[value] if value in copies else tape.fetch(value).value

    for op in ops_in(body_of(body))[:-1]:
        if op.name == COTANGENT:
            copies[op.result] = cotangent(op.operands[0]).value
        elif op.name == PULL:
            pull(op.operands[0].owner.operands[0], Term.of(copy_of(op.operands[1], op)))
        else:
            operands = {value: copy_of(value, op) for value in captured_values(op)}
            remap_operands(copy := op.clone(ip=ir.InsertionPoint.current).operation, operands)
            copies |= zip(op.results, copy.results, strict=True)


def _reads(op: ir.Operation, buffer: ir.Value) -> list[ir.Operation]:
    return [inner for inner in nested_ops(op) if inner.name == "sw.read" and inner.operands[0] == buffer]


def dissolve(rule: ir.Operation) -> None:
    """Leaves the forward ops as if there had been no rule, and its body in a branch that is never taken."""
    for user in users(rule.result):
        for marker in find(user, {COTANGENT, PULL}):
            if marker.block == body_of(user):
                replace(marker, *list(marker.operands)[: len(marker.results)])
    for user in (user for user in users(rule.result) if user.name in (ENTER, LEAVE)):
        replace(user, user.operands[0])
    with ir.InsertionPoint(rule), rule.location:
        never = lift(False, BOOL).value
    replace(rule, never)
