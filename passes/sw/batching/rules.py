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


def _typed(lanes: Batch, value: ir.Value, shape: Extents) -> ir.Value:
    """`value`, whose sizes are those of `shape`, with the same ones static."""
    is_same = [isinstance(n, int) for n in shape] == [isinstance(n, int) for n in lanes.shape(value)]
    return value if is_same else build("reshape", value, shape=shape)


@_rule
def unbatch(lanes: Batch, batch: ir.Value, level: int) -> ir.Value:
    return _typed(lanes, batch, (lanes.size, *lanes.shape(batch)[1:]))


@_rule
def rebatch(lanes: Batch, element: ir.Value, level: int, shape: Extents) -> ir.Value:
    return _typed(lanes, lanes.lift(element), shape)


@_rule
def broadcast(lanes: Batch, x: ir.Value, shape: Extents, axes: tuple[int, ...]) -> ir.Value:
    return build("broadcast", lanes.lift(x), shape=(lanes.size, *shape), axes=(0, *_shifted(axes)))


@_rule
def reshape(lanes: Batch, x: ir.Value, shape: Extents) -> ir.Value:
    return build("reshape", lanes.lift(x), shape=(lanes.size, *shape))


@_rule
def transpose(lanes: Batch, x: ir.Value, permutation: tuple[int, ...]) -> ir.Value:
    return build("transpose", lanes.lift(x), permutation=(0, *_shifted(permutation)))


@_rule
def slice_(lanes: Batch, x: ir.Value, shape: Extents, starts: Extents, steps: Extents) -> ir.Value:
    shape = (lanes.size, *shape)
    if not lanes.varies(*starts, *steps):
        return build("slice", lanes.lift(x), shape=shape, starts=(0, *starts), steps=(1, *steps))
    indices = [lanes.progression(shape, start, {axis: steps[axis]}) for axis, start in enumerate(starts)]
    return _gathered(lanes, x, [lanes.where_active(index, 0) for index in indices])


@_rule
def gather(lanes: Batch, x: ir.Value, *indices: ir.Value) -> ir.Value:
    if lanes.varies(*indices) or lanes.shape(indices[0]):
        lifted = [lanes.where_active(lanes.lift(i), 0) if lanes.varies(i) else lanes.lift(i) for i in indices]
        return _gathered(lanes, x, lifted)
    ones = (1,) * len(indices)
    return build("reshape", slice_(lanes, x, ones, indices, ones), shape=(lanes.size,))


def _gathered(lanes: Batch, x: ir.Value, indices: list[ir.Value]) -> ir.Value:
    if not lanes.varies(x):
        return build("gather", x, *indices)
    return build("gather", lanes.lift(x), lanes.count(lanes.shape(indices[0]), 0), *indices)


@_rule
def reduce(lanes: Batch, x: ir.Value, kind: str, axes: tuple[int, ...]) -> ir.Value:
    return build("reduce", lanes.operand(x), kind=kind, axes=_shifted(axes))


@_rule
def scan(lanes: Batch, x: ir.Value, kind: str, axis: int) -> ir.Value:
    return build("scan", lanes.operand(x), kind=kind, axis=axis + 1)


@_rule
def sort(lanes: Batch, x: ir.Value) -> ir.Value:
    return build("sort", lanes.lift(x))


@_rule
def argsort(lanes: Batch, x: ir.Value) -> ir.Value:
    return build("argsort", lanes.lift(x))


@_rule
def partition(lanes: Batch, x: ir.Value, ranks: ir.Value) -> ir.Value:
    return build("partition", lanes.lift(x), lanes.lift(ranks))


@_rule
def argpartition(lanes: Batch, x: ir.Value, ranks: ir.Value) -> ir.Value:
    return build("argpartition", lanes.lift(x), lanes.lift(ranks))


@_rule
def nonzero(lanes: Batch, mask: ir.Value, shape: Extents) -> ir.Value:
    order = build("argsort", lanes.negate(lanes.lift(mask)))
    return build("slice", order, shape=(lanes.size, *shape), starts=(0, 0), steps=(1, 1))


@_rule
def matmul(lanes: Batch, a: ir.Value, b: ir.Value) -> ir.Value:
    if not lanes.varies(b):
        return _with_more_rows(lanes, lanes.operand(a), b)
    if not lanes.varies(a):
        return _swapped(_with_more_rows(lanes, _swapped(lanes.operand(b)), _swapped(a)))
    return build("matmul", lanes.operand(a), lanes.operand(b))


def _swapped(matrices: ir.Value) -> ir.Value:
    *outer, rows, columns = range(matrices.type.rank)
    return build("transpose", matrices, permutation=(*outer, columns, rows))


def _with_more_rows(lanes: Batch, batched: ir.Value, shared: ir.Value) -> ir.Value:
    """One large product, in which the rows of all elements follow each other."""
    _, *outer, rows, depth = lanes.shape(batched)
    count = len(outer)
    moved = build("transpose", batched, permutation=(*range(1, count + 1), 0, count + 1, count + 2))
    tall = build("reshape", moved, shape=(*outer, combine("mul", lanes.size, rows), depth))
    product = build("reshape", build("matmul", tall, shared), shape=(*outer, lanes.size, rows, lanes.shape(shared)[-1]))
    return build("transpose", product, permutation=(count, *range(count), count + 1, count + 2))


@_rule
def overflows(lanes: Batch, x: ir.Value, y: ir.Value, of: str) -> ir.Value:
    """The primitive takes only scalars."""
    x, y = lanes.lift(x), lanes.lift(y)
    result = build(of, x, y)

    def holds(a: ir.Value, predicate: str, b: Any) -> ir.Value:
        return build("compare", a, b if isinstance(b, ir.Value) else lanes.full(a, b), predicate=predicate)

    if of != "mul":
        return holds(build("and", build("xor", result, x), build("xor", result if of == "add" else x, y)), "lt", 0)
    # Dividing back wraps too, in just this case.
    is_negated_least = build("and", holds(x, "eq", -1), holds(y, "eq", np.iinfo(np.int64).min))
    return build("or", is_negated_least, build("and", holds(x, "ne", 0), holds(build("div", result, x), "ne", y)))


@_rule
def check(lanes: Batch, condition: ir.Value, *details: ir.Value, site: int) -> None:
    fails = lanes.active_and(lanes.negate(lanes.lift(condition)))
    if not lanes.varies(*details):
        build("check", build("xor", lanes.any(fails), constant(True, BOOL)), *details, site=site)
        return

    def report_first() -> None:
        numbers = build("iota", shape=(lanes.size,))
        failing = build("select", fails, numbers, lanes.full(numbers, scalar(lanes.size)))
        first = build("reduce", failing, kind="min", axes=(0,))
        own = [build("gather", lanes.lift(detail), first) for detail in details]
        build("check", constant(False, BOOL), *own, site=site)

    emit.if_else(emit.Val(lanes.any(fails)), report_first)
