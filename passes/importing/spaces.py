"""Evaluates a region for all points of an iteration space at once.

Each scalar of the region becomes a `Field`: a tensor with an axis for each loop that the scalar depends on.
"""

import functools
import operator
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from mlir import ir

from ...dialects import IRError, RuleError
from ...dialects.types import BOOL
from ..sw.natural_layout import natural_order
from ..sw.terms import Shape, Size, Term, apply, full, is_number, lift, product, where
from ..sw.views import View
from ..walk import blocks_of, nested_ops, ops_in, producer
from . import elementwise
from .translator import Translator, are_equal, declared_shape, is_within, sliced, spilled, transposed

_AT_ONCE = {*elementwise.NAMES, "linalg.index", "tensor.extract", "tensor.dim", "cf.assert", "scf.if"}
_AT_ONCE |= {"arith.constant", "index.constant", "linalg.yield", "tensor.yield", "scf.yield"}


class Field(NamedTuple):
    term: Term
    loops: tuple[int, ...] = ()


class Linear(NamedTuple):
    """An index: `offset`, plus each loop's index times its step."""

    offset: Size
    steps: dict[int, int]


def can_run_at_once(block: ir.Block) -> bool:
    ops = [inner for op in ops_in(block) for inner in nested_ops(op)]
    return all(op.name in _AT_ONCE and not any(declared_shape(each.type) for each in op.results) for op in ops)


def loops_in(expr: ir.AffineExpr) -> set[int]:
    if isinstance(expr, ir.AffineBinaryExpr):
        return loops_in(expr.lhs) | loops_in(expr.rhs)
    return {expr.position} if isinstance(expr, ir.AffineDimExpr) else set()


def is_linear(expr: ir.AffineExpr) -> bool:
    if isinstance(expr, ir.AffineAddExpr | ir.AffineMulExpr):
        return is_linear(expr.lhs) and is_linear(expr.rhs)
    return not isinstance(expr, ir.AffineBinaryExpr)


def evaluate(expr: ir.AffineExpr, indices: Mapping[int, Any]) -> Any:
    """A loop that `indices` leaves out is at 0."""
    if not isinstance(expr, ir.AffineBinaryExpr):
        return indices.get(expr.position, 0) if isinstance(expr, ir.AffineDimExpr) else expr.value
    a, b = evaluate(expr.lhs, indices), evaluate(expr.rhs, indices)
    if isinstance(expr, ir.AffineAddExpr | ir.AffineMulExpr):
        return a + b if isinstance(expr, ir.AffineAddExpr) else a * b
    divide = operator.floordiv if isinstance(a, int) else elementwise.floor_divide
    if isinstance(expr, ir.AffineCeilDivExpr):
        return divide(a + (b - 1), b)
    return divide(a, b) if isinstance(expr, ir.AffineFloorDivExpr) else a - divide(a, b) * b


class Space:
    """Loops of these `extents`. Those in `fixed` have one index for now, since an `scf.for` runs them."""

    def __init__(self, t: Translator, extents: Shape, fixed: Mapping[int, Size]) -> None:
        self.t, self.extents, self.fixed = t, extents, fixed
        self.fields: dict[ir.Value, Field] = {}

    def shape(self, loops: Sequence[int]) -> Shape:
        return tuple(self.extents[k] for k in loops)

    def index(self, loop: int) -> Field:
        if loop in self.fixed:
            return Field(lift(self.fixed[loop]))
        return Field(apply("iota", shape=(self.extents[loop],)), (loop,))

    def spread(self, field: Field, loops: Sequence[int]) -> Term:
        """The field with an axis for each of `loops`, in that order. Any other loop of its own must run once."""
        term, own = field.term, [k for k in field.loops if k in loops]
        term = term if len(own) == term.rank else term.reshape(self.shape(own))
        term = transposed(term, [own.index(k) for k in loops if k in own])
        return term.broadcast(self.shape(loops), [axis for axis, k in enumerate(loops) if k in own])

    def aligned(self, *fields: Field) -> tuple[list[Term], tuple[int, ...]]:
        loops = tuple(sorted({k for field in fields for k in field.loops}))
        return [self.spread(field, loops) for field in fields], loops

    def linear(self, expr: ir.AffineExpr) -> Linear | None:
        moving = loops_in(expr) - self.fixed.keys()
        if moving and not is_linear(expr):
            return None
        if not isinstance(expr, ir.AffineDimExpr):
            moving = {k for k in moving if not is_number(self.extents[k], 1)}
        steps = {k: evaluate(expr, {k: 1}) - evaluate(expr, {}) for k in sorted(moving)}
        return Linear(evaluate(expr, self.fixed), steps)

    def strided(self, view: View, indices: Sequence[Linear]) -> tuple[View, tuple[int, ...]]:
        loops, axes = tuple(sorted({k for index in indices for k in index.steps})), [*zip(view.strides, indices)]  # noqa: B905
        strides = tuple(sum(stride * index.steps[k] for stride, index in axes if k in index.steps) for k in loops)
        offset = sum((stride * index.offset for stride, index in axes), view.offset)
        return View(view.buffer, self.shape(loops), strides, offset), loops

    def read(self, source: Term | View, exprs: Sequence[ir.AffineExpr], channels: Collection[int] = ()) -> Field:
        """An operand through its indexing map. For sliding windows, the axes of `channels` are made contiguous."""
        indices = [index for index in map(self.linear, exprs) if index is not None]
        if len(indices) < len(exprs):
            return self._gathered(source, list(map(self._index_field, exprs)), None)
        loops = [k for index in indices for k in index.steps]
        is_window = any(len(index.steps) > 1 for index in indices)
        last = [
            axis
            for axis, index in enumerate(indices)
            if is_window and len(index.steps) == 1 and index.steps.keys() <= {*channels}
        ]
        if isinstance(source, View) and (not last or any(is_number(source.strides[axis], 1) for axis in last)):
            view = source
        elif isinstance(source, View) or is_window or len(set(loops)) < len(loops):
            x = source if isinstance(source, Term) else source.read()
            view = spilled(x, sorted(natural_order(x.value), key=lambda axis: axis in last))
        else:
            shape = [product(self.shape(list(index.steps))) for index in indices]
            x = sliced(source, shape, [i.offset for i in indices], [sum(i.steps.values()) or 1 for i in indices])
            x = x if x.rank == len(loops) else x.reshape(self.shape(loops))
            return Field(transposed(x, [loops.index(k) for k in sorted(loops)]), tuple(sorted(loops)))
        view, moving = self.strided(view, indices)
        return Field(view.read(), moving)

    def _index_field(self, expr: ir.AffineExpr) -> Field:
        used = sorted(loops_in(expr))
        indices, loops = self.aligned(*map(self.index, used))
        return Field(lift(evaluate(expr, dict(zip(used, indices, strict=True)))), loops)

    def field(self, value: ir.Value) -> Field:
        return self.fields.get(value) or Field(self.t.term(value))

    def run(self, block: ir.Block, skipped: Collection[ir.Operation] = (), mask: Field | None = None) -> ir.Operation:
        """Evaluates the ops of `block`, whose arguments must be in `fields`, and returns its terminator.

        Both arms of an `scf.if` are evaluated. `mask` holds at the points that really run the block.
        """
        *body, terminator = ops_in(block)
        for op in (op for op in body if op not in skipped):
            with op.location:
                try:
                    self.fields.update(zip(op.results, self._results(op, mask), strict=True))
                except RuleError as error:
                    raise IRError.at(op, str(error)) from None
        return terminator

    def _results(self, op: ir.Operation, mask: Field | None) -> list[Field]:
        if op.name in elementwise.NAMES:
            operands, loops = self.aligned(*map(self.field, op.operands))
            return [Field(result, loops) for result in elementwise.translate(op, operands)]
        if op.name == "linalg.index":
            return [self.index(op.attributes["dim"].value)]
        if op.name == "tensor.extract":
            tensor, *indices = op.operands
            shape = self.t.shape(tensor)
            safe = [axis for axis, index in enumerate(indices) if self._stays_below(index, shape[axis])]
            return [self._gathered(self.t.source(tensor), list(map(self.field, indices)), mask, safe)]
        if op.name == "cf.assert":
            self._require(self.field(op.operands[0]), mask, op.attributes["msg"].value)
            return []
        if op.name == "scf.if":
            return self._branch(op, mask)
        for operand in op.operands:
            if operand in self.fields:
                if self.fields[operand].loops:
                    raise RuleError("needs the same operands in all iterations")
                self.t.values[operand] = self.fields[operand].term
        self.t.op(op)
        return [Field(self.t.term(op.result))]

    def _stays_below(self, index: ir.Value, limit: Size) -> bool:
        if (op := producer(index)) is None or op.name != "linalg.index" or index not in self.fields:
            return False
        extent = self.extents[op.attributes["dim"].value]
        return extent <= limit if isinstance(extent, int) and isinstance(limit, int) else extent is limit

    def _branch(self, op: ir.Operation, mask: Field | None) -> list[Field]:
        condition, arms = self.field(op.operands[0]), []
        for block, taken in zip(blocks_of(op), (condition, Field(~condition.term, condition.loops)), strict=False):
            masks, loops = self.aligned(taken, *([mask] if mask else []))
            terminator = self.run(block, mask=Field(functools.reduce(operator.and_, masks), loops))
            arms.append(list(map(self.field, terminator.operands)))
        chosen = (self.aligned(condition, *pair) for pair in zip(*arms, strict=True))
        return [Field(apply("select", *terms), loops) for terms, loops in chosen]

    def _is_empty(self) -> Any:
        return are_equal(product([n for k, n in enumerate(self.extents) if k not in self.fixed]), 0)

    def _require(self, holds: Field, mask: Field | None, message: str) -> None:
        (condition, *masks), _ = self.aligned(holds, *([mask] if mask else []))
        condition = condition | ~masks[0] if masks else condition
        is_empty = self._is_empty()
        self.t.require(condition if is_empty is False else condition | is_empty, message)

    def _gathered(
        self, source: Term | View, indices: list[Field], mask: Field | None, safe: Collection[int] = ()
    ) -> Field:
        for axis in (axis for axis in range(len(indices)) if axis not in safe):
            index, loops = indices[axis]
            is_inside = lift(is_within(index, source.shape[axis]), BOOL)
            self._require(Field(is_inside, loops), mask, "an index is out of range")
            # These points are evaluated although they do not run.
            if mask or self._is_empty() is not False:
                indices[axis] = Field(where(is_inside, index, 0), loops)
        terms, loops = self.aligned(*indices)
        if isinstance(source, View) and not loops:
            return Field(
                source.sliced((1,) * len(terms), tuple(terms), (1,) * len(terms)).without(range(len(terms))).read()
            )
        x = source if isinstance(source, Term) else source.read()
        if any(is_number(size, 0) for size in x.shape):
            return Field(full((), 0, x.dtype))
        return Field(apply("gather", x, *terms) if terms else x, loops)
