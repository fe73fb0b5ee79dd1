"""`linalg.generic`, on tensors and memrefs. Its meaning is that of loops which run in order.

If each output is elementwise or a reduction that may be reordered, it becomes whole-tensor ops. Otherwise the loops
along which an output is written more than once become `scf.for` loops, around whole-tensor ops for the others.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from mlir import ir

from ...dialects.attributes import ORDERED
from ..analysis.aliasing import is_buffer
from ..folding import splat_scalar
from ..sw.terms import Size, Term, apply, is_number, lift, product, repeat
from ..sw.views import View
from ..walk import body_of, is_tensor, is_used, nested_ops, ops_in, producer, terminator_of
from .elementwise import widened
from .reductions import accumulate, find_updates
from .spaces import Field, Space, can_run_at_once, evaluate, is_linear, loops_in
from .translator import Stored, Translated, Translator, are_equal, rule


class _Operand(NamedTuple):
    value: ir.Value
    exprs: list[ir.AffineExpr]
    argument: ir.Value

    @property
    def own_loops(self) -> set[int]:
        """The loops that an axis follows alone, so that no two of their iterations share an element."""
        return {k for expr in self.exprs if is_linear(expr) and len(loops := loops_in(expr)) == 1 for k in loops}


@rule("linalg.generic")
def _generic(t: Translator, op: ir.Operation) -> list[Translated]:
    generic = _Generic(t, op)
    made = {} if any(is_number(extent, 0) for extent in generic.extents) else generic.at_once()
    made = generic.in_loops() if made is None else made
    return [made[n] if n in made else t.term(generic.outputs[n].value) for n in range(len(op.results))]


class _Generic:
    def __init__(self, t: Translator, op: ir.Operation) -> None:
        self.t, self.op, self.body = t, op, body_of(op)
        maps = [list(attribute.value.results) for attribute in op.attributes["indexing_maps"]]
        operands = list(map(_Operand, op.operands, maps, self.body.arguments))
        count = op.attributes["operandSegmentSizes"][0]
        self.inputs, self.outputs = operands[:count], operands[count:]
        self.yielded = list(terminator_of(self.body).operands)
        axes = [pair for each in operands for pair in zip(each.exprs, t.shape(each.value), strict=True)]
        self.extents = tuple(
            t.same_size([size for expr, size in axes if isinstance(expr, ir.AffineDimExpr) and expr.position == k])
            for k in range(len(op.attributes["iterator_types"]))
        )
        for expr, size in axes:
            if is_linear(expr) and not isinstance(expr, ir.AffineDimExpr):
                self._require_inside(expr, size)
        self.windows = {k for expr, _ in axes if len(loops := loops_in(expr)) > 1 for k in loops}
        self.is_vectorizable = ORDERED not in op.attributes and can_run_at_once(self.body) and not self._has_overlap()
        self.live = self._live_outputs()

    def _require_inside(self, expr: ir.AffineExpr, size: Size) -> None:
        ends = {k: self.extents[k] + -1 for k in loops_in(expr)}
        falling = {k for k in ends if evaluate(expr, {k: 1}) < evaluate(expr, {})}
        first, last = (evaluate(expr, {k: ends[k] for k in loops}) for loops in (falling, ends.keys() - falling))
        self.t.require_inside(size, first, last, are_equal(product(self.extents), 0))

    def _has_overlap(self) -> bool:
        """Whether an iteration may use an element of a memref that another one writes through a different operand."""
        operands = [each for each in (*self.inputs, *self.outputs) if is_buffer(each.value)]
        for output, other in itertools.product(self.outputs, operands):
            if is_buffer(output.value) and other is not output and (other in self.outputs or is_used(other.argument)):
                a, b = (self.t.view(each.value).buffer for each in (output, other))
                is_same = (output.value, output.exprs) == (other.value, other.exprs) and not self._reduced_loops(output)
                if not is_same and (a == b or not (_is_own_memory(a) and _is_own_memory(b))):
                    return True
        return False

    def _dependents(self, numbers: Sequence[int]) -> tuple[set[ir.Value], set[ir.Operation]]:
        """The values and ops of the body that depend on the old elements of these outputs."""
        values, ops = {self.outputs[n].argument for n in numbers}, set()
        for op in ops_in(self.body)[:-1]:
            if any(operand in values for inner in nested_ops(op) for operand in inner.operands):
                values.update(op.results)
                ops.add(op)
        return values, ops

    def _live_outputs(self) -> list[int]:
        """Leaves out the results that nothing needs, such as the positions of the maxima in PyTorch's softmax."""
        live = list(range(len(self.outputs)))
        for n in (n for n, result in enumerate(self.op.results) if self.is_vectorizable and not is_used(result)):
            values, ops = self._dependents([n])
            if all(op.results and not op.regions for op in ops) and not any(
                self.yielded[k] in values for k in live if k != n
            ):
                live.remove(n)
        return live

    def _reduced_loops(self, output: _Operand) -> set[int]:
        return {k for k, extent in enumerate(self.extents) if k not in output.own_loops and not is_number(extent, 1)}

    def _space(self, fixed: dict[int, Size], channels: set[int]) -> Space:
        space = Space(self.t, self.extents, fixed)
        for value, exprs, argument in self.inputs:
            space.fields[argument] = space.read(self.t.source(value), exprs, channels)
        return space

    def at_once(self) -> dict[int, Translated] | None:
        """None if some iterations must run in order."""
        reduced = {n: loops for n in self.live if (loops := self._reduced_loops(self.outputs[n]))}
        dependent, skipped = self._dependents(
            [n for n in range(len(self.outputs)) if n in reduced or n not in self.live]
        )
        updates = {n: find_updates(self.yielded[n], self.outputs[n].argument, dependent) for n in reduced}
        if (
            not self.is_vectorizable
            or None in updates.values()
            or any(not op.results or op.regions for op in skipped)
            or any(self.yielded[n] in dependent for n in self.live if n not in reduced)
            or any(loops_in(expr) & loops for n, loops in reduced.items() for expr in self.outputs[n].exprs)
            or not all(is_linear(expr) for n in self.live for expr in self.outputs[n].exprs)
        ):
            return None
        space = self._space({}, {k for loops in reduced.values() for k in loops})
        for value, exprs, argument in (self.outputs[n] for n in self.live):
            space.fields[argument] = self._initial(space, value, exprs)
        space.run(self.body, skipped)
        results = {n: space.field(self.yielded[n]) for n in self.live if n not in reduced}
        for n, found in updates.items():
            start, kept = space.fields[self.outputs[n].argument], self.outputs[n].own_loops
            results[n] = accumulate(space, start, found or [], sorted(kept), self.windows)
        return {n: self._written(space, self.outputs[n], field) for n, field in results.items()}

    def _initial(self, space: Space, value: ir.Value, exprs: Sequence[ir.AffineExpr]) -> Field:
        """A filled tensor is read as its scalar."""
        source = self.t.source(value)
        scalar = splat_scalar(source.value) if isinstance(source, Term) else None
        return space.read(source, exprs) if scalar is None else Field(Term(scalar))

    def _written(self, space: Space, output: _Operand, field: Field) -> Translated:
        shape = self.t.shape(output.value)
        loops = [expr.position for expr in output.exprs if isinstance(expr, ir.AffineDimExpr)]
        others = [n for expr, n in zip(output.exprs, shape, strict=True) if not isinstance(expr, ir.AffineDimExpr)]
        if is_tensor(output.value) and len(set(loops)) == len(loops) and all(is_number(n, 1) for n in others):
            result = space.spread(field, loops)
            return result.reshape(shape) if others else result
        _write(space, view := self.t.destination(self.op, output.value), output, field)
        return Stored(view)

    def in_loops(self) -> dict[int, Translated]:
        outputs = {n: self.outputs[n] for n in self.live}
        views = {n: self.t.destination(self.op, output.value) for n, output in outputs.items()}
        crooked = {k for each in outputs.values() for e in each.exprs if not is_linear(e) for k in loops_in(e)}
        shared = [output.own_loops - crooked for output in outputs.values()] if self.is_vectorizable else []
        in_order = [k for k in range(len(self.extents)) if not shared or not all(k in loops for loops in shared)]
        _, skipped = self._dependents([n for n in range(len(self.outputs)) if n not in self.live])

        def point(fixed: dict[int, Size]) -> None:
            space = self._space(fixed, set())
            for n, output in outputs.items():
                for expr, size in zip(output.exprs, views[n].shape, strict=True):
                    if not is_linear(expr):
                        self.t.require_inside(size, index := evaluate(expr, fixed), index)
                space.fields[output.argument] = space.read(views[n], output.exprs)
            if self.is_vectorizable:
                space.run(self.body, skipped)
            else:
                run_one_point(space, self.body)
            for n, field in {n: space.field(self.yielded[n]) for n in outputs}.items():
                _write(space, views[n], outputs[n], field)

        for_each_point({k: self.extents[k] for k in in_order}, point)
        return {n: Stored(view) for n, view in views.items()}


def _is_own_memory(buffer: ir.Value) -> bool:
    """Unlike a buffer that control flow has carried, an allocation or an argument is no other."""
    op = producer(buffer)
    return op.name == "sw.alloc" if op is not None else buffer.owner.owner.operation.name == "func.func"


def _write(space: Space, view: View, output: _Operand, field: Field) -> None:
    target, loops = space.strided(view, [index for index in map(space.linear, output.exprs) if index is not None])
    target.write(space.spread(field, loops))


def for_each_point(extents: dict[int, Size], body: Any, fixed: dict[int, Size] | None = None) -> None:
    """Builds `scf.for` loops, and calls `body` in them with each loop's index."""
    fixed = fixed or {}
    if (loop := next((k for k in extents if k not in fixed), None)) is None:
        body(fixed)
    else:
        repeat(extents[loop], lambda index: for_each_point(extents, body, {**fixed, loop: index}))


def run_one_point(space: Space, body: ir.Block) -> None:
    """Translates a region as ordinary code, which may have loops and effects. All loops of `space` must be fixed."""
    outer, space.t.point = space.t.point, space.fixed
    space.t.block(body, [space.fields[argument].term for argument in body.arguments])
    space.t.point = outer


@rule("linalg.index")
def _index(t: Translator, op: ir.Operation) -> Term:
    return lift(t.point[op.attributes["dim"].value])


@rule("linalg.softmax")
def _softmax(t: Translator, op: ir.Operation) -> Term | None:
    source, axis = t.term(op.operands[0]), op.attributes["dimension"].value
    x, others = widened(source), [k for k in range(source.rank) if k != axis]
    powers = apply("exp", x - x.reduce("max", [axis]).broadcast(x.shape, others))
    result = (powers / powers.reduce("add", [axis]).broadcast(x.shape, others)).cast(source.dtype)
    for sizes in zip(x.shape, t.shape(op.operands[1]), strict=True):
        t.same_size(sizes)
    if not op.results:
        t.view(op.operands[1]).write(result)
    return result
