"""Splits a loop body into a part that all lanes run at once, and a tail that then runs one lane at a time.

A histogram of distances, for example, takes its square roots in vectors and updates its counts in order.
"""

from collections.abc import Iterable
from dataclasses import replace

from mlir import ir

from ...analysis.aliasing import Aliases
from . import tree
from .lanes import LanePlan


def split(lanes: LanePlan, in_order: Iterable[ir.Value], aliases: Aliases) -> LanePlan:
    """The tail gets the accesses to the buffers `in_order`, the recurrences, and all that depends on either."""
    loop, kinds, buffers = lanes.loop, dict(lanes.kinds), set(in_order)
    stores = [each for each in tree.accesses(loop.body) if isinstance(each, tree.Store)]
    uses = {each: tree.mask_of(tree.operands([each])) for each in loop.body if not isinstance(each, tree.Compute)}
    tail: set[tree.Statement] = set()
    serial, used, before = 0, 0, (-1, -1)
    while before != (serial, len(tail)):
        before = serial, len(tail)
        for carried, reduction in kinds.items():
            if reduction is None or carried.next.dims & serial or carried.variable.dims & used:
                kinds[carried], serial = None, serial | carried.variable.dims
        for statement in (each for each in uses if each not in tail):
            touched = {each.buffer for each in tree.accesses([statement])}
            if uses[statement] & serial or any(aliases.may_alias(a, b) for a in touched for b in buffers):
                tail.add(statement)
                serial, used = serial | _defines(statement), used | uses[statement]
                # Within an iteration, the accesses to a written buffer keep their order.
                buffers.update(a for a in touched if any(aliases.may_alias(a, each.buffer) for each in stores))
    ahead: list[tree.Statement] = []
    for each in loop.body:
        if each in tail or isinstance(each, tree.Compute):
            ahead += [inner for inner in tree.walk([each]) if _is_free(inner, serial)]
        else:
            ahead.append(each)
    behind = [
        each for each in loop.body if each in tail or (isinstance(each, tree.Compute) and each.value.dims & serial)
    ]
    return replace(lanes, kinds=kinds, body=ahead, tail=behind, serial=serial)


def _is_free(statement: tree.Statement, serial: int) -> bool:
    return isinstance(statement, tree.Compute) and not statement.value.dims & serial


def _defines(statement: tree.Statement) -> int:
    mask = 0
    for each in tree.walk([statement]):
        mask |= tree.mask_of(variable for variable, _ in tree.flows(each))
        mask |= (
            each.result.dims if isinstance(each, tree.Load) else each.variables if isinstance(each, tree.Loop) else 0
        )
    return mask
