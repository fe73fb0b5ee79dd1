"""The batched form of each primitive that touches no buffer. A rule takes the original operands and parameters."""

from collections.abc import Callable
from typing import Any

import numpy as np
from mlir import ir

from ....dialects import build
from ....dialects.types import BOOL
from ... import emit
from ...analysis.shapes import Extents
from .batch import Batch, combine, constant, scalar

RULES: dict[str, Callable[..., Any]] = {}


def _rule(function: Callable[..., Any]) -> Callable[..., Any]:
    RULES[f"sw.{function.__name__.rstrip('_')}"] = function
    return function


def _shifted(axes: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(axis + 1 for axis in axes)


def _typed(batch: Batch, value: ir.Value, shape: Extents) -> ir.Value:
    """`value`, reshaped if needed so that its type has the same static sizes as `shape`."""
    is_same = [isinstance(n, int) for n in shape] == [isinstance(n, int) for n in batch.shape(value)]
    return value if is_same else build("reshape", value, shape=shape)


@_rule
def unbatch(batch: Batch, stacked: ir.Value, level: int) -> ir.Value:
    return _typed(batch, stacked, (batch.size, *batch.shape(stacked)[1:]))


@_rule
def rebatch(batch: Batch, element: ir.Value, level: int, shape: Extents) -> ir.Value:
    return _typed(batch, batch.lift(element), shape)


@_rule
def broadcast(batch: Batch, x: ir.Value, shape: Extents, axes: tuple[int, ...]) -> ir.Value:
    return build("broadcast", batch.lift(x), shape=(batch.size, *shape), axes=(0, *_shifted(axes)))


@_rule
def reshape(batch: Batch, x: ir.Value, shape: Extents) -> ir.Value:
    return build("reshape", batch.lift(x), shape=(batch.size, *shape))


@_rule
def transpose(batch: Batch, x: ir.Value, permutation: tuple[int, ...]) -> ir.Value:
    return build("transpose", batch.lift(x), permutation=(0, *_shifted(permutation)))


@_rule
def slice_(batch: Batch, x: ir.Value, shape: Extents, starts: Extents, steps: Extents) -> ir.Value:
    shape = (batch.size, *shape)
    if not batch.varies(*starts, *steps):
        return build("slice", batch.lift(x), shape=shape, starts=(0, *starts), steps=(1, *steps))
    indices = [batch.progression(shape, start, {axis: steps[axis]}) for axis, start in enumerate(starts)]
    return _gathered(batch, x, [batch.where_active(index, 0) for index in indices])


@_rule
def gather(batch: Batch, x: ir.Value, *indices: ir.Value) -> ir.Value:
    if batch.varies(*indices) or batch.shape(indices[0]):
        lifted = [batch.where_active(batch.lift(i), 0) if batch.varies(i) else batch.lift(i) for i in indices]
        return _gathered(batch, x, lifted)
    ones = (1,) * len(indices)
    return build("reshape", slice_(batch, x, ones, indices, ones), shape=(batch.size,))


def _gathered(batch: Batch, x: ir.Value, indices: list[ir.Value]) -> ir.Value:
    if not batch.varies(x):
        return build("gather", x, *indices)
    return build("gather", batch.lift(x), batch.count(batch.shape(indices[0]), 0), *indices)


@_rule
def reduce(batch: Batch, x: ir.Value, kind: str, axes: tuple[int, ...]) -> ir.Value:
    return build("reduce", batch.operand(x), kind=kind, axes=_shifted(axes))


@_rule
def scan(batch: Batch, x: ir.Value, kind: str, axis: int) -> ir.Value:
    return build("scan", batch.operand(x), kind=kind, axis=axis + 1)


@_rule
def sort(batch: Batch, x: ir.Value) -> ir.Value:
    return build("sort", batch.lift(x))


@_rule
def argsort(batch: Batch, x: ir.Value) -> ir.Value:
    return build("argsort", batch.lift(x))


@_rule
def partition(batch: Batch, x: ir.Value, ranks: ir.Value) -> ir.Value:
    return build("partition", batch.lift(x), batch.lift(ranks))


@_rule
def argpartition(batch: Batch, x: ir.Value, ranks: ir.Value) -> ir.Value:
    return build("argpartition", batch.lift(x), batch.lift(ranks))


@_rule
def fft(batch: Batch, real: ir.Value, imag: ir.Value, axes: tuple[int, ...]) -> ir.Value:
    both = build("fft", batch.lift(real), batch.lift(imag), axes=_shifted(axes))
    return build("transpose", both, permutation=(1, 0, *range(2, both.type.rank)))


@_rule
def nonzero(batch: Batch, mask: ir.Value, shape: Extents) -> ir.Value:
    order = build("argsort", batch.negate(batch.lift(mask)))
    return build("slice", order, shape=(batch.size, *shape), starts=(0, 0), steps=(1, 1))


@_rule
def matmul(batch: Batch, a: ir.Value, b: ir.Value) -> ir.Value:
    if not batch.varies(b):
        return _with_more_rows(batch, batch.operand(a), b)
    if not batch.varies(a):
        return _transposed(_with_more_rows(batch, _transposed(batch.operand(b)), _transposed(a)))
    return build("matmul", batch.operand(a), batch.operand(b))


def _transposed(matrices: ir.Value) -> ir.Value:
    *outer, rows, columns = range(matrices.type.rank)
    return build("transpose", matrices, permutation=(*outer, columns, rows))


def _with_more_rows(batch: Batch, batched: ir.Value, shared: ir.Value) -> ir.Value:
    """One large matmul, in which the rows of all batch elements are concatenated."""
    _, *outer, rows, depth = batch.shape(batched)
    count = len(outer)
    moved = build("transpose", batched, permutation=(*range(1, count + 1), 0, count + 1, count + 2))
    tall = build("reshape", moved, shape=(*outer, combine("mul", batch.size, rows), depth))
    result = build("reshape", build("matmul", tall, shared), shape=(*outer, batch.size, rows, batch.shape(shared)[-1]))
    return build("transpose", result, permutation=(count, *range(count), count + 1, count + 2))


@_rule
def overflows(batch: Batch, x: ir.Value, y: ir.Value, of: str) -> ir.Value:
    """Spelled out with elementwise ops, since `sw.overflows` takes only scalars."""
    x, y = batch.lift(x), batch.lift(y)
    result = build(of, x, y)

    def holds(a: ir.Value, predicate: str, b: Any) -> ir.Value:
        return build("compare", a, b if isinstance(b, ir.Value) else batch.full(a, b), predicate=predicate)

    if of != "mul":
        return holds(build("and", build("xor", result, x), build("xor", result if of == "add" else x, y)), "lt", 0)
    # The check by division itself wraps for -1 * INT64_MIN, so that case is tested separately.
    is_negated_min = build("and", holds(x, "eq", -1), holds(y, "eq", np.iinfo(np.int64).min))
    return build("or", is_negated_min, build("and", holds(x, "ne", 0), holds(build("div", result, x), "ne", y)))


@_rule
def check(batch: Batch, condition: ir.Value, *details: ir.Value, site: int) -> None:
    fails = batch.active_and(batch.negate(batch.lift(condition)))
    if not batch.varies(*details):
        build("check", build("xor", batch.any(fails), constant(True, BOOL)), *details, site=site)
        return

    def report_first() -> None:
        numbers = build("iota", shape=(batch.size,))
        failing = build("select", fails, numbers, batch.full(numbers, scalar(batch.size)))
        first = build("reduce", failing, kind="min", axes=(0,))
        own = [build("gather", batch.lift(detail), first) for detail in details]
        build("check", constant(False, BOOL), *own, site=site)

    emit.if_else(emit.Val(batch.any(fails)), report_first)
