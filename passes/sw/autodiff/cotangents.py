"""Accumulates the cotangents of scalars and tensors.

Contributions from the value's own block are added as SSA values, so they can fuse. Those from nested control flow are
added to a variable (for a scalar) or to a buffer. Slices and gathers also add to a buffer, so that they cost only the
elements that they touch.
"""

from mlir import ir

from ....dialects.builder import checked_type
from ...walk import producer
from .region import Region
from .rules import Step
from .tape import Tape
from .terms import Term, lift
from .variables import Variable
from .views import View


class Cotangents:
    def __init__(self, region: Region, tape: Tape) -> None:
        self.region, self.tape = region, tape
        self._sums: dict[ir.Value, Term] = {}
        self._variables: dict[ir.Value, Variable] = {}
        self._buffers: dict[ir.Value, View] = {}

    def add(self, value: ir.Value, term: Term, block: ir.Block) -> None:
        """Add to the cotangent of `value`, from the reverse of `block`."""
        if self.region.home(value) == block:
            self._sums[value] = self._sums[value] + term if value in self._sums else term
        elif term.rank:
            self.memory(value).add(term)
        else:
            if value not in self._variables:
                with self.region.reverse_of(self.region.home(value)):
                    self._variables[value] = self.region.variables.new(lift(0, term.dtype).value)
            variable = self._variables[value]
            variable.set((Term(variable.get()) + term).value)

    def is_partial(self, value: ir.Value) -> bool:
        """Whether some elements of `value`, or some paths through control flow, may have received no contribution."""
        return value in self._variables or value in self._buffers

    def take(self, value: ir.Value) -> Term | None:
        """The whole cotangent, once the sweep has passed every use. None stands for zero."""
        total = self._sums.pop(value, None)
        if value in self._variables:
            stored = Term(self._variables.pop(value).get())
        elif value in self._buffers:
            stored = self._buffers.pop(value).read()
        else:
            return total
        return stored if total is None else total + stored

    def memory(self, tensor: ir.Value) -> View:
        """The memory that accumulates a tensor's cotangent. A view of another tensor gets a view of its memory."""
        if tensor not in self._buffers:
            if (view := self._memory_of_view(producer(tensor))) is not None:
                return view
            with self.region.reverse_of(self.region.home(tensor)):
                self._buffers[tensor] = View.new(self.tape.shape(tensor), checked_type(tensor).dtype, 0)
        return self._buffers[tensor]

    def slice_memory(self, step: Step) -> View:
        return self.memory(step.operands[0]).sliced(step["shape"], step["starts"], step["steps"])

    def _memory_of_view(self, op: ir.Operation | None) -> View | None:
        if op is None or op.name not in ("sw.slice", "sw.transpose", "sw.reshape"):
            return None
        step = Step(op, self.tape.fetch, self.tape.shape)
        if op.name == "sw.slice":
            return self.slice_memory(step)
        if op.name == "sw.transpose":
            return self.memory(step.operands[0]).transposed(step["permutation"])
        return self.memory(step.operands[0]).reshaped(step["shape"]) if step.x_shape else None
