"""Makes the kinks at one point take their derivatives from the same side of it.

Kinks may cancel: `maximum(x, 0) + log1p(exp(-abs(x)))` is smooth. If `maximum` shared its tie while `abs` took the
slope on the right, the derivative at 0 would be wrong. With all slopes from one side it is right, to any order.

Where the gradient is differentiated again, even a lone tie takes a side. Sharing it would give `maximum(x, -x)` a slope
of 0, and so its square a curvature of 0.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

from mlir import ir

from ....dialects import PRIMITIVES, decode
from ....dialects.derivatives import SURROGATE
from ...folding import constant_of
from ...walk import nested_ops, producer, users, uses_of
from ..terms import Size, Term, coordinates, lift, where
from .activity import Activity, is_float
from .prepare import attach_formula

# A sum of multiples of values. The key None stands for the constant 1.
_Linear: TypeAlias = Mapping[ir.Value | None, float]

# At a tie, each comparison acts as if its first operand were the greater (True) or the lesser.
_FAVOURS_FIRST = {"ge": True, "lt": True, "gt": False, "le": False}
_PASSING_CONDITIONS = ("sw.cast", "sw.broadcast", "sw.and", "sw.or", "sw.xor")
_SIGNS_OF_OPERANDS = {"sw.add": (1, 1), "sw.sub": (1, -1), "sw.neg": (-1,)}
_MAX_LINEAR_TERMS = 8
_LAST_RANK = -(2**63)


class _Switch(NamedTuple):
    """An op that changes its behaviour where the sum `point` passes 0.

    `is_rising` says that the op's first operand is the greater one where that sum is positive.
    """

    op: ir.Operation
    point: frozenset[tuple[ir.Value | None, float]]
    is_rising: bool


def align_kinks(ops: Sequence[ir.Operation], is_differentiated: bool) -> None:
    inner = [op for outer in ops for op in nested_ops(outer)]
    by_point: dict[object, list[_Switch]] = defaultdict(list)
    for switch in _switches(inner):
        by_point[switch.point].append(switch)
    groups = [each for each in by_point.values() if (len(each) > 1 or is_differentiated) and any(map(_is_kink, each))]
    extrema = [op for op in inner if is_differentiated and _is_extremum(op)]
    if not groups and not extrema:
        return
    activity, hidden = Activity(ops), _only_in_formulas(inner)
    chosen = [found for group in groups for found in _aligned(group, activity, hidden, is_differentiated)]
    for op, favours_first in chosen:
        attach_formula(op, partial(_one_sided, op, favours_first))
    for op in (op for op in extrema if op.result in activity and op.result not in hidden):
        attach_formula(op, partial(_one_element, op))


def _is_kink(switch: _Switch) -> bool:
    return switch.op.name in ("sw.abs", "sw.max", "sw.min")


def _is_extremum(op: ir.Operation) -> bool:
    return op.name == "sw.reduce" and op.attributes["kind"].value in ("max", "min") and is_float(op.result)


def _switches(ops: Sequence[ir.Operation]) -> Iterator[_Switch]:
    """Differences are scaled to one normal form, so `x > -x`, `2 * x > 0` and `0 > x` switch at the same point."""
    sums: dict[ir.Value, _Linear] = {}
    leaves: dict[ir.Value, int] = {}

    def combined(parts: Iterable[tuple[ir.Value, float]]) -> _Linear:
        total: dict[ir.Value | None, float] = defaultdict(float)
        for value, factor in parts:
            if value not in sums:
                constant = _finite_constant(value)
                sums[value], leaves[value] = {value: 1} if constant is None else {None: constant}, len(leaves)
            for leaf, multiple in sums[value].items():
                total[leaf] += multiple * factor
        return {leaf: multiple for leaf, multiple in total.items() if multiple}

    for op in (op for op in ops if op.name in PRIMITIVES and op.operands and is_float(op.operands[0])):
        if (parts := _linear_parts(op)) and len(total := combined(parts)) <= _MAX_LINEAR_TERMS:
            sums[op.result] = total
        elif sides := _compared(op):
            gap = combined(zip(sides, (1, -1), strict=False))
            lead = gap.get(min((leaf for leaf in gap if leaf is not None), key=leaves.__getitem__, default=None), 1)
            yield _Switch(op, frozenset((leaf, multiple / lead) for leaf, multiple in gap.items()), lead > 0)


def _finite_constant(value: ir.Value) -> float | None:
    constant = constant_of(value)
    return float(constant) if constant is not None and math.isfinite(constant) else None


def _linear_parts(op: ir.Operation) -> list[tuple[ir.Value, float]]:
    """The result of `op` as a sum of multiples of its operands, or nothing if it is not one."""
    if op.name in _SIGNS_OF_OPERANDS:
        return [*zip(op.operands, _SIGNS_OF_OPERANDS[op.name], strict=True)]
    if op.name in ("sw.mul", "sw.div"):
        x, y = op.operands
        if factor := _finite_constant(y):
            return [(x, factor if op.name == "sw.mul" else 1 / factor)]
        if op.name == "sw.mul" and (factor := _finite_constant(x)):
            return [(y, factor)]
    return []


def _compared(op: ir.Operation) -> list[ir.Value]:
    """The two values whose order `op` depends on, or the one whose sign it depends on."""
    if op.name in ("sw.abs", "sw.copysign"):
        return [op.operands[op.name == "sw.copysign"]]
    is_order = op.name == "sw.compare" and op.attributes["predicate"].value in _FAVOURS_FIRST
    return [*op.operands] if is_order or op.name in ("sw.max", "sw.min") else []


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
    """The kinks to rewrite, each with whether its first operand counts as the greater at a tie."""
    shown = [each for each in group if each.op.result not in hidden]
    kinks = [each for each in shown if _is_kink(each) and each.op.result in activity]
    tests = [each for each in shown if each.op.name == "sw.compare" and _steers(each.op.result, activity)]
    sides = {each.is_rising == _FAVOURS_FIRST[each.op.attributes["predicate"].value] for each in tests}
    absolute = [each for each in kinks if each.op.name == "sw.abs"]
    if len(sides) != 1:
        # Ties that are all shared give the mean of the two sides, which is right for a first derivative.
        if len(kinks) < 2:
            is_shared = not is_differentiated or bool(absolute) or all(_is_rectifier(each, activity) for each in kinks)
        else:
            is_shared = not (absolute or is_differentiated)
        if is_shared:
            return []
        sides = {(absolute or kinks)[0].is_rising}
    # `abs` already agrees with `copysign`, which goes by the sign of a zero.
    has_sign = any(each.op.name == "sw.copysign" for each in group)
    return [(each.op, each.is_rising in sides) for each in kinks if not (has_sign and each.op.name == "sw.abs")]


def _is_rectifier(kink: _Switch, activity: Activity) -> bool:
    """Whether the function is flat on one side of the kink. If it is smooth, a shared tie is right to any order."""
    varying = [leaf for leaf, _ in kink.point if leaf is not None and leaf in activity]
    return not all(x in activity for x in kink.op.operands) and all(len(users(leaf)) == 1 for leaf in varying)


def _one_sided(op: ir.Operation, favours_first: bool) -> Term:
    x = Term.of(op.operands[0])
    y = lift(0, x.dtype) if op.name == "sw.abs" else Term.of(op.operands[1])
    is_greater = x >= y if favours_first else x > y
    return where(is_greater, *{"sw.abs": (x, -x), "sw.max": (x, y), "sw.min": (y, x)}[op.name])


def _one_element(op: ir.Operation) -> Term:
    """Breaks the ties of a reduction as if each element were slightly greater than those after it."""
    (operand,), params = decode(op)
    x, result, axes = Term.of(operand), Term.of(op.result), params["axes"]
    kept = [axis for axis in range(x.rank) if axis not in axes]
    position: Size = 0
    for axis in axes:
        position = coordinates(x.shape, axis) + (position * x.shape[axis] if isinstance(position, Term) else 0)
    if not isinstance(position, Term):
        return result
    is_negated = (source := producer(operand)) is not None and source.name == "sw.neg"
    rank = position if (params["kind"] == "min") != is_negated else -position
    attains = x.eq(result.broadcast(x.shape, kept))
    best = where(attains, rank, _LAST_RANK).reduce("max", axes)
    chosen = where(rank.eq(best.broadcast(x.shape, kept)), x, 0).reduce("add", axes)
    return where(best.eq(_LAST_RANK), result, chosen)
