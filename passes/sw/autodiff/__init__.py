"""Reverse-mode differentiation of `sw`. The pass is here; read sweep.py next.

- prepare, products, kinks: rewrite the forward ops
- activity: finds the values that need a cotangent
- sweep, region, rules: build the backward sweep from each primitive's derivative
- tape: recomputes or saves the forward values that the backward sweep needs
- cotangents, shadows, masks: accumulate the cotangents of values and of buffers, and track which elements are used
- terms, views, variables: IR builders
"""

from dataclasses import dataclass

from mlir import ir

from ....dialects import PRIMITIVES, IRError
from ....dialects.derivatives import ANNOTATIONS, BEGIN, END, GRADIENT, MARKERS, SEED, TRACK
from ...base import Pass
from ...walk import ancestors, find, functions, nested_ops, ops_in, replace
from ..simplify import Simplify
from .activity import Activity
from .kinks import align_kinks
from .prepare import expand_recurrences, hoist_sizes
from .products import smooth_products
from .region import Region
from .sweep import Sweep
from .terms import full

_ALL_MARKERS = {name for name, primitive in PRIMITIVES.items() if "level" in primitive.params}


@dataclass(frozen=True)
class Grad(Pass):
    """Replace the markers of each innermost gradient with the ops of its backward sweep."""

    name = "sw-grad"

    def run(self, module: ir.Module) -> None:
        # After this, equal values share one tape, and no dead value is differentiated.
        Simplify().run(module)
        for begin, end in [pair for op in find(module.operation, {BEGIN}) if (pair := _innermost(op))]:
            _differentiate(begin, end)
        for function in (function for function in functions(module) if not find(function, {BEGIN})):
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
    gradients = [op for op in _between(begin, end) if op.name == GRADIENT]
    if gradients:
        _check_order(begin, gradients, end)
        _sweep(begin, gradients)
    for op in _between(begin, end):
        if op.name in (TRACK, SEED):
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


def _sweep(begin: ir.Operation, gradients: list[ir.Operation]) -> None:
    first, is_differentiated = gradients[0], _is_inside_gradient(begin)
    smooth_products(_between(begin, first))
    expand_recurrences(_between(begin, first))
    align_kinks(_between(begin, first), is_differentiated)
    hoist_sizes(_between(begin, first))
    ops = _between(begin, first)
    region = Region(ops, first, is_differentiated)
    with ir.InsertionPoint(first), first.location:
        sweep = Sweep(region, Activity(ops))
        sweep.reverse(ops)
        results = {}
        for tracked in dict.fromkeys(op.operands[0] for op in gradients):
            like, g = region.term(tracked), sweep.cotangents.take(tracked)
            term = full(like.shape, 0, like.dtype) if g is None else g.term
            results[tracked] = (term if term.value.type == tracked.type else term.reshape(like.shape)).value
    for op in gradients:
        replace(op, results[op.operands[0]])
    region.variables.resolve(begin.block)
