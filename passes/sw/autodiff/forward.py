"""Forward mode: computes each active value's tangent right after the value, so nothing is saved.

An elementwise op scales a tangent by the same slope as a cotangent, so both modes take it from `rules.py`. A linear op
is applied to the tangent as it is, and each buffer has a twin that holds the tangents of its contents.
"""

import functools
import operator
from collections.abc import Sequence

from mlir import ir

from ....dialects import PRIMITIVES, IRError, decode
from ....dialects.builder import checked_type
from ....dialects.derivatives import EXTENT, PUSH, TRACK
from ...analysis.aliasing import is_buffer
from ...walk import blocks_of, ops_in, terminator_of
from ..terms import Term, apply, as_size, full, where
from ..views import View
from .activity import Activity, is_float, ports_of, refuse_overlaps
from .masks import Cotangent
from .region import Region, after
from .rules import Step, attaining, differentiable_operands, float_behind_bits, line_indices, no_rule, operand_cotangent


class ForwardSweep:
    def __init__(self, region: Region, activity: Activity) -> None:
        refuse_overlaps(activity)
        self.region, self.activity = region, activity
        self.tangents: dict[ir.Value, ir.Value] = {}
        lengths = {op.operands[0]: decode(op)[1]["size"] for op in region.ops if op.name == EXTENT}
        for buffer in filter(self._has_tangent, activity.outside):
            if buffer not in lengths:
                raise IRError((buffer.location, f"a buffer from outside that gets tangents needs a {EXTENT}"))
            with ir.InsertionPoint(region.ops[0]):
                self.tangents[buffer] = View.new([as_size(lengths[buffer])], checked_type(buffer).dtype, 0.0).buffer

    def _has_tangent(self, value: ir.Value) -> bool:
        return value in self.activity and is_float(value)

    def tangent(self, value: ir.Value) -> Term:
        like = self.region.term(value)
        return Term(self.tangents[value], like.shape) if value in self.tangents else full(like.shape, 0, like.dtype)

    def _twin(self, value: ir.Value) -> ir.Value:
        return self.tangents[value] if is_buffer(value) else self.tangent(value).value

    def run(self, ops: Sequence[ir.Operation]) -> None:
        for op in ops:
            with op.location:
                if op.name == PUSH:
                    self.tangents[op.operands[0]] = op.operands[1]
                elif op.name == TRACK or not self.activity.touches(op):
                    continue
                elif op.regions:
                    self._control_flow(op)
                elif op.name not in PRIMITIVES:
                    raise no_rule(op)
                elif op.name in ("sw.write", "sw.scatter"):
                    if is_float(op.operands[0]):
                        with ir.InsertionPoint.after(op):
                            self._repeated(op, [0, 1])
                elif op.results and self._has_tangent(op.result):
                    with ir.InsertionPoint.after(op):
                        self.tangents[op.result] = self._result(op)

    def _repeated(self, op: ir.Operation, positions: Sequence[int]) -> ir.Operation:
        """The same op on the tangents of the operands at `positions`."""
        operands = [self._twin(value) if k in positions else value for k, value in enumerate(op.operands)]
        attributes = {name: op.attributes[name] for name in op.attributes}
        return ir.Operation.create(op.name, [result.type for result in op.results], operands, attributes)

    def _result(self, op: ir.Operation) -> ir.Value:
        step = Step(op, self.region.term, lambda value: self.region.term(value).shape)
        active = [k for k in differentiable_operands(op) if op.operands[k] in self.activity]
        if op.name == "sw.bitcast":
            return self.tangent(float_behind_bits(op)).value
        if op.name == "sw.matmul":
            terms = [Term(self._repeated(op, [k]).result, step.out.shape) for k in active]
        elif PRIMITIVES[op.name].elementwise and op.name != "sw.cast":
            terms = [operand_cotangent(step, k, Cotangent(self.tangent(op.operands[k]))).term for k in active]
        elif op.name in ("sw.sort", "sw.partition"):
            terms = [self._reordered(step)]
        elif op.name == "sw.reduce" and step["kind"] != "add":
            attains, count = attaining(step)
            terms = [where(attains, self.tangent(op.operands[0]), 0).reduce("add", step["axes"]) / count]
        else:
            return self._repeated(op, differentiable_operands(op)).result
        total: Term = functools.reduce(operator.add, terms)
        return (total if total.value.type == op.result.type else total.reshape(step.out.shape)).value

    def _reordered(self, step: Step) -> Term:
        """A partition's order is unspecified, but it sorts to the same array as its operand, which pairs them up."""
        lines = line_indices(step.x)
        ordered = apply("gather", self.tangent(step.operands[0]), *lines, apply("argsort", step.x))
        if step.op.name == "sw.sort":
            return ordered
        return apply("gather", ordered, *lines, apply("argsort", apply("argsort", step.out)))

    def _control_flow(self, op: ir.Operation) -> None:
        ports = [port for port in ports_of(op) if any(map(self._has_tangent, port.targets))]
        bodies = {block: ops_in(block)[:-1] for block in blocks_of(op)}
        with ir.InsertionPoint(op):
            variables = [self.region.variables.new(self._first(port.initial, port.targets[0])) for port in ports]
        for port, variable in zip(ports, variables, strict=True):
            for target in port.targets:
                with after(target):
                    self.tangents[target] = variable.get()
        for block, ops in bodies.items():
            self.run(ops)
            with ir.InsertionPoint(terminator_of(block)):
                for port, variable in zip(ports, variables, strict=True):
                    if block in port.yielded:
                        variable.set(self._twin(port.yielded[block]))

    def _first(self, initial: ir.Value | None, like: ir.Value) -> ir.Value:
        """Without an `initial` value, the variable is set before it is read."""
        if initial is not None:
            return self._twin(initial)
        dtype = checked_type(like).dtype
        return View.new([0], dtype).buffer if is_buffer(like) else full((), 0, dtype).value
