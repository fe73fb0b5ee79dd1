"""Makes the kinks at one point take their derivatives from the same side of it.

Kinks may cancel: `maximum(x, 0) + log1p(exp(-abs(x)))` is smooth. If `maximum` shared its tie while `abs` took the
slope on the right, the derivative at 0 would be wrong. With all slopes from one side it is right, to any order.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

from mlir import ir

from ....dialects import PRIMITIVES
from ....dialects.derivatives import SURROGATE
from ...folding import constant_of
from ...walk import nested_ops, producer, users, uses_of
from .activity import Activity, is_float
from .prepare import attach_formula
from .terms import Term, lift, where

_Side: TypeAlias = ir.Value | float

# At a tie, each comparison acts as if its first operand were the greater (True) or the lesser.
_FAVOURS_FIRST = {"ge": True, "lt": True, "gt": False, "le": False}
_PASSING_CONDITIONS = ("sw.cast", "sw.broadcast", "sw.and", "sw.or", "sw.xor")


class _Switch(NamedTuple):
    """An op that changes its behaviour where `first` passes `second`."""

    op: ir.Operation
    first: _Side
    second: _Side


def align_kinks(ops: Sequence[ir.Operation], is_differentiated: bool) -> None:
    inner = [op for outer in ops for op in nested_ops(outer)]
    by_point: dict[frozenset[_Side], list[_Switch]] = defaultdict(list)
    for switch in filter(None, map(_switch, inner)):
        by_point[frozenset(switch[1:])].append(switch)
    groups = [group for group in by_point.values() if len(group) > 1 and any(map(_is_kink, group))]
    if not groups:
        return
    activity, hidden = Activity(ops), _only_in_formulas(inner)
    chosen = [found for group in groups for found in _aligned(group, activity, hidden, is_differentiated)]
    for op, favours_first in chosen:
        attach_formula(op, partial(_one_sided, op, favours_first))


def _is_kink(switch: _Switch) -> bool:
    return switch.op.name in ("sw.abs", "sw.max", "sw.min")


def _switch(op: ir.Operation) -> _Switch | None:
    if op.name in ("sw.abs", "sw.copysign") and is_float(op.result):
        return _Switch(op, *_sides(op.operands[op.name == "sw.copysign"], 0.0))
    is_order = op.name == "sw.compare" and op.attributes["predicate"].value in _FAVOURS_FIRST
    if (is_order or op.name in ("sw.max", "sw.min")) and is_float(op.operands[0]):
        return _Switch(op, *_sides(*op.operands))
    return None


def _sides(first: _Side, second: _Side) -> tuple[_Side, _Side]:
    """A normal form of `first > second`, in which `a - b > 0` is `a > b`."""
    first, second = (x if isinstance(x, float) or (c := constant_of(x)) is None else float(c) for x in (first, second))
    for order, (x, zero) in ((1, (first, second)), (-1, (second, first))):
        op = None if isinstance(x, float) or not isinstance(zero, float) or zero else producer(x)
        if op is not None and op.name in ("sw.sub", "sw.neg"):
            return _sides(*([0.0, *op.operands][-2:])[::order])
    return first, second


def _only_in_formulas(ops: Sequence[ir.Operation]) -> set[ir.Value]:
    """The values inside surrogates' formulas. Those are smooth by themselves."""
    hidden: set[ir.Value] = set()
    for op in (op for op in reversed(ops) if op.name in PRIMITIVES and op.results):
        if all(
            (user.name, number) == (SURROGATE, 1)
            or (user.name in PRIMITIVES and user.results and user.result in hidden)
            for user, number in uses_of(op.result)
        ):
            hidden.add(op.result)
    return hidden


def _steers(condition: ir.Value, activity: Activity) -> bool:
    return any(
        activity.touches(user) or (user.name in _PASSING_CONDITIONS and _steers(user.result, activity))
        for user in users(condition)
    )


def _aligned(
    group: Sequence[_Switch], activity: Activity, hidden: set[ir.Value], is_differentiated: bool
) -> list[tuple[ir.Operation, bool]]:
    """The kinks to rewrite, each with whether its `first` counts as the greater at a tie."""
    shown = [each for each in group if each.op.result not in hidden]
    kinks = [each for each in shown if _is_kink(each) and each.op.result in activity]
    tests = [each for each in shown if each.op.name == "sw.compare" and _steers(each.op.result, activity)]
    greater = {each.first if _FAVOURS_FIRST[each.op.attributes["predicate"].value] else each.second for each in tests}
    absolute = [each for each in kinks if each.op.name == "sw.abs"]
    if len(greater) != 1:
        # Ties that are all shared give the mean of the two sides, which is right for a first derivative.
        if len(kinks) < 2 or not (absolute or is_differentiated):
            return []
        greater = {(absolute or kinks)[0].first}
    # `abs` already agrees with `copysign`, which goes by the sign of a zero.
    has_sign = any(each.op.name == "sw.copysign" for each in group)
    return [(each.op, each.first in greater) for each in kinks if not (has_sign and each.op.name == "sw.abs")]


def _one_sided(op: ir.Operation, favours_first: bool) -> Term:
    x = Term.of(op.operands[0])
    y = lift(0, x.dtype) if op.name == "sw.abs" else Term.of(op.operands[1])
    is_greater = x >= y if favours_first else x > y
    return where(is_greater, *{"sw.abs": (x, -x), "sw.max": (x, y), "sw.min": (y, x)}[op.name])
