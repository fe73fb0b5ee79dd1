"""Rewrites of the forward ops that keep their values and make them simpler to differentiate."""

import math
from collections.abc import Callable, Sequence

from mlir import ir

from ....dialects import PRIMITIVES, decode
from ...walk import blocks_of, nested_ops, redirect_uses, replace, uses_of
from ..terms import Size, Term, apply, as_size, product, repeat
from ..views import View
from .activity import Activity, is_float

_IDENTITIES = {"mul": 1.0, "max": -math.inf, "min": math.inf}


def attach_formula(op: ir.Operation, formula: Callable[[], Term]) -> None:
    """Give the result of `op` the derivatives of `formula()`, which may use that result."""
    uses = uses_of(op.result)
    with ir.InsertionPoint.after(op), op.location:
        redirect_uses(uses, apply("surrogate", Term.of(op.result), formula()).value)


def hoist_sizes(ops: Sequence[ir.Operation]) -> None:
    """Hoist constants and invariant integer arithmetic out of control flow, so that tapes can be sized up front."""
    for outer in (op for op in ops if op.regions):
        inside: set[ir.Value] = set()
        for op in list(nested_ops(outer)):
            if _is_size_arithmetic(op) and not any(operand in inside for operand in op.operands):
                op.move_before(outer)
            else:
                inside.update(op.results, *(block.arguments for block in blocks_of(op)))


def _is_size_arithmetic(op: ir.Operation) -> bool:
    is_elementwise = op.name in PRIMITIVES and PRIMITIVES[op.name].elementwise
    return op.name == "sw.constant" or (is_elementwise and isinstance(op.result.type, ir.IntegerType))


def split_broadcast_reads(ops: Sequence[ir.Operation]) -> None:
    """Rewrite a read that repeats elements as a smaller read and a broadcast, so that a tape saves each only once."""
    for op in [inner for outer in ops if outer.regions for inner in nested_ops(outer) if inner.name == "sw.read"]:
        (buffer,), params = decode(op)
        shape, strides = (tuple(map(as_size, params[name])) for name in ("shape", "strides"))
        view = View(buffer, shape, strides, as_size(params["offset"]))
        if repeated := view.repeated_axes():
            kept = [axis for axis in range(len(shape)) if axis not in repeated]
            with ir.InsertionPoint(op), op.location:
                whole = view.without(repeated).read().broadcast(shape, kept)
            replace(op, whole.value)


def expand_recurrences(ops: Sequence[ir.Operation]) -> None:
    """Rewrite as loops the active reductions, scans and scatters whose derivative needs their partial results.

    The derivative of a product then needs no division, and is correct where factors are zero.
    """
    found = [inner for op in ops for inner in nested_ops(op) if _is_recurrence(inner) and is_float(inner.operands[0])]
    if not found:
        return
    for op in list(filter(Activity(ops).touches, found)):
        operands, params = decode(op)
        with ir.InsertionPoint(op), op.location:
            if op.name == "sw.scatter":
                _scatter_sequentially(operands[0], Term.of(operands[1]), Term.of(operands[2]), **params)
                results = []
            else:
                results = [(_scan if op.name == "sw.scan" else _reduce)(Term.of(operands[0]), **params).value]
        replace(op, *results)


def _is_recurrence(op: ir.Operation) -> bool:
    kinds = {"sw.reduce": ["mul"], "sw.scan": list(_IDENTITIES), "sw.scatter": list(_IDENTITIES)}.get(op.name)
    return kinds is not None and op.attributes["kind"].value in kinds


def _fold_along(x: Term, kind: str, axis: int, history: View | None = None) -> Term:
    others = [size for k, size in enumerate(x.shape) if k != axis]
    total = View.new(others, x.dtype, _IDENTITIES[kind])

    def combine(index: Term) -> None:
        shape: tuple[Size, ...] = tuple(1 if k == axis else size for k, size in enumerate(x.shape))
        starts: tuple[Size, ...] = tuple(index if k == axis else 0 for k in range(x.rank))
        steps = (1,) * x.rank
        combined = apply(kind, total.read(), apply("slice", x, shape=shape, starts=starts, steps=steps).reshape(others))
        total.write(combined)
        if history is not None:
            history.sliced(shape, starts, steps).without([axis]).write(combined)

    repeat(x.shape[axis], combine)
    return total.read()


def _reduce(x: Term, kind: str, axes: Sequence[int]) -> Term:
    for axis in reversed(axes):
        x = _fold_along(x, kind, axis)
    return x


def _scan(x: Term, kind: str, axis: int) -> Term:
    history = View.new(x.shape, x.dtype)
    _fold_along(x, kind, axis, history)
    return history.read()


def _scatter_sequentially(buffer: ir.Value, value: Term, positions: Term, kind: str) -> None:
    count = product(value.shape)
    value, positions = value.reshape([count]), positions.reshape([count])

    def combine(index: Term) -> None:
        place = View(buffer, (), (), apply("gather", positions, index))
        place.write(apply(kind, place.read(), apply("gather", value, index)))

    repeat(count, combine)
