"""Differentiation of `sw`, in reverse and forward mode. The pass is here; read sweep.py next.

- prepare, products, kinks: rewrite the forward ops
- activity: finds the values that need a cotangent
- sweep, region, rules: build the backward sweep from each primitive's derivative
- forward: builds tangents from the same derivatives
- custom_rules: puts a rule of the user's, or of a checkpoint, into the backward sweep
- tape: recomputes or saves the forward values that the backward sweep needs
- checkpoints: shortens the tapes of long loops, by running them again in segments
- cotangents, shadows, masks: accumulate the cotangents of values and of buffers, and track which elements are used
- updates: merges the additions that reverse a stencil
- variables: mutable scalars, which become loop-carried values
"""

from dataclasses import dataclass

from mlir import ir

from ....dialects import PRIMITIVES, IRError
from ....dialects.derivatives import (
    ANNOTATIONS,
    BEGIN,
    END,
    EXTENT,
    FORWARD_MARKERS,
    GRADIENT,
    LEAVE,
    MARKERS,
    PUSH,
    REVERSE_MARKERS,
    RULE,
    SEED,
    TANGENT,
    TRACK,
)
from ...base import Pass
from ...walk import ancestors, find, functions, nested_ops, ops_in, replace
from ..simplify import Simplify
from ..terms import full
from .activity import Activity
from .checkpoints import checkpoint_long_loops
from .custom_rules import dissolve, is_checkpoint, rules_in
from .forward import ForwardSweep
from .kinks import align_kinks
from .prepare import expand_recurrences, hoist_sizes, split_broadcast_reads
from .products import smooth_products
from .region import Region
from .sweep import Sweep

_ALL_MARKERS = {name for name, primitive in PRIMITIVES.items() if "level" in primitive.params}


@dataclass(frozen=True)
class Grad(Pass):
    """Replace the markers of each innermost derivative with the ops of its backward or forward sweep."""

    name = "sw-grad"

    def run(self, module: ir.Module) -> None:
        # After this, equal values share one tape, and no dead value is differentiated.
        Simplify().run(module)
        for begin, end in [pair for op in find(module.operation, {BEGIN}) if (pair := _innermost(op))]:
            _differentiate(begin, end)
        for function in (function for function in functions(module) if not find(function, {BEGIN})):
            for rule in rules_in([function]):
                dissolve(rule)
            for op in find(function, ANNOTATIONS):
                replace(op, op.operands[0])


def _between(begin: ir.Operation, end: ir.Operation | None = None) -> list[ir.Operation]:
    ops = ops_in(begin.block)
    return ops[ops.index(begin) + 1 : None if end is None else ops.index(end)]


def _innermost(begin: ir.Operation) -> tuple[ir.Operation, ir.Operation] | None:
    """`begin` and its end, unless another transform lies between them."""
    level = begin.attributes["level"]
    for op in _between(begin):
        for marker in (inner for inner in nested_ops(op) if inner.name in _ALL_MARKERS):
            if marker.attributes["level"] != level:
                return None
            if marker != op or marker.name not in MARKERS or marker.name == BEGIN:
                raise IRError.at(marker, "has the level of the gradient around it")
            if marker.name == END:
                return begin, marker
    raise IRError.at(begin, f"needs a matching {END} in its block")


def _differentiate(begin: ir.Operation, end: ir.Operation) -> None:
    markers = [op for op in _between(begin, end) if op.name in (*REVERSE_MARKERS, *FORWARD_MARKERS)]
    for op in (op for op in markers if (op.name in FORWARD_MARKERS) != (markers[0].name in FORWARD_MARKERS)):
        raise IRError.at(op, f"is of another mode than the {markers[0].name} before it")
    if gradients := [op for op in markers if op.name == GRADIENT]:
        _check_order(begin, gradients, end)
        _sweep(begin, gradients)
    elif any(op.name == TANGENT for op in markers):
        _sweep_forward(begin, end)
    for op in _between(begin, end):
        if op.name in (TRACK, SEED, PUSH, EXTENT):
            replace(op, *list(op.operands)[: len(op.results)])
    begin.erase()
    end.erase()


def _check_order(begin: ir.Operation, gradients: list[ir.Operation], end: ir.Operation) -> None:
    tracked = {op.result for op in _between(begin, gradients[0]) if op.name == TRACK}
    for op in _between(gradients[0], end):
        if op.name in (TRACK, SEED):
            raise IRError.at(op, f"must come before the first {GRADIENT}")
    for op in gradients:
        if op.operands[0] not in tracked:
            raise IRError.at(op, f"takes the result of a {TRACK} of its own level")


def _is_inside_gradient(begin: ir.Operation) -> bool:
    inside = [op for op in (begin, *ancestors(begin)) if op.name not in ("func.func", "builtin.module")]
    earlier = [other.name for op in inside for other in ops_in(op.block) if other.is_before_in_block(op)]
    return earlier.count(BEGIN) > earlier.count(END)


def _prepared(begin: ir.Operation, end: ir.Operation) -> Region:
    is_differentiated = _is_inside_gradient(begin)
    smooth_products(_between(begin, end))
    expand_recurrences(_between(begin, end))
    align_kinks(_between(begin, end), is_differentiated)
    split_broadcast_reads(_between(begin, end))
    hoist_sizes(_between(begin, end))
    return Region(_between(begin, end), end, is_differentiated)


def _sweep_forward(begin: ir.Operation, end: ir.Operation) -> None:
    for rule in filter(is_checkpoint, rules_in(_between(begin, end))):
        dissolve(rule)
    region = _prepared(begin, end)
    activity = Activity(region.ops)
    for rule in _engaged_rules(activity):
        raise IRError((rule.location, "a custom_vjp function has no derivative in forward mode"))
    with end.location:
        sweep = ForwardSweep(region, activity)
    sweep.run([op for op in region.ops if op.name not in (TANGENT, EXTENT)])
    for op in (op for op in _between(begin, end) if op.name == TANGENT):
        with ir.InsertionPoint(op), op.location:
            tangent = sweep.tangent(op.operands[0])
        replace(op, tangent.value)
    region.variables.resolve(begin.block)


def _sweep(begin: ir.Operation, gradients: list[ir.Operation]) -> None:
    region = _prepared(begin, first := gradients[0])
    ops, activity = region.ops, Activity(region.ops)
    rules = _engaged_rules(activity)
    with ir.InsertionPoint(first), first.location:
        sweep = Sweep(region, activity)
        sweep.reverse(ops)
        results = {}
        for tracked in dict.fromkeys(op.operands[0] for op in gradients):
            like, g = region.term(tracked), sweep.cotangents.take(tracked)
            term = full(like.shape, 0, like.dtype) if g is None else g.term
            results[tracked] = (term if term.value.type == tracked.type else term.reshape(like.shape)).value
    for op in gradients:
        replace(op, results[op.operands[0]])
    region.variables.resolve(begin.block)
    for rule in rules:
        dissolve(rule)
    if not region.is_differentiated:
        checkpoint_long_loops(region, begin.block, sweep.tape.saved)


def _engaged_rules(activity: Activity) -> list[ir.Operation]:
    """The backward rules that this derivative passes through."""
    for op in (op for op in activity.ops if op.name == LEAVE and not is_checkpoint(op.operands[1].owner)):
        if op.operands[0] in activity.varied and op.result in activity.useful:
            raise IRError((op.location, "a custom_vjp function uses a differentiated value that is not its argument"))
    return [op for op in activity.ops if op.name == RULE and op.result in activity]
