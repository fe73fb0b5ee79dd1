"""Accumulates the cotangents of scalars and tensors.

Contributions from the value's own block are added as SSA values, so they can fuse. Those from nested control flow are
added to a variable (for a scalar) or to a buffer. Slices and gathers also add to a buffer, so that they cost only the
elements that they touch.
"""

from collections.abc import Container

import numpy as np
from mlir import ir

from ....dialects.builder import checked_type
from ....dialects.types import BOOL
from ...walk import producer
from ..terms import Term, lift
from ..views import View
from .masks import Cotangent, unused
from .region import Region
from .rules import Step
from .tape import Tape
from .updates import Updates
from .variables import Variables


class Running:
    """A scalar's cotangent in a variable. Its mask has another, which keeps it off a recurrence's critical path."""

    def __init__(self, variables: Variables, dtype: np.dtype, is_masked: bool, first: Cotangent | None = None) -> None:
        self._dtype, self._is_masked = dtype, is_masked
        self._variables = [variables.new(part.value) for part in self._parts(first)]

    def _parts(self, g: Cotangent | None) -> list[Term]:
        used = lift(g is not None, BOOL) if g is None or g.used is None else g.used
        return [lift(0, self._dtype) if g is None else g.term, *[used] * self._is_masked]

    def get(self) -> Cotangent:
        term, *used = (Term(variable.get()) for variable in self._variables)
        return Cotangent(term, used[0] if used else None)

    def set(self, g: Cotangent | None) -> None:
        for variable, part in zip(self._variables, self._parts(g), strict=True):
            variable.set(part.value)


class Cotangents:
    """`masked` are the values whose cotangents need their masks."""

    def __init__(self, region: Region, tape: Tape, masked: Container[ir.Value], updates: Updates) -> None:
        self.region, self.tape, self.masked, self.updates = region, tape, masked, updates
        self._sums: dict[ir.Value, Cotangent] = {}
        self._variables: dict[ir.Value, Running] = {}
        self._buffers: dict[ir.Value, View] = {}

    def add(self, value: ir.Value, g: Cotangent, block: ir.Block) -> None:
        """Add to the cotangent of `value`, from the reverse of `block`."""
        is_masked = value in self.masked
        if self.region.home(value) == block:
            g = g if is_masked else Cotangent(g.term)
            self._sums[value] = self._sums[value] + g if value in self._sums else g
        elif g.raw.rank:
            self.memory(value).add(g.stored(is_masked))
        else:
            if value not in self._variables:
                with self.region.reverse_of(self.region.home(value)):
                    self._variables[value] = Running(self.region.variables, g.raw.dtype, is_masked)
            self._variables[value].set(self._variables[value].get() + g)

    def take(self, value: ir.Value) -> Cotangent | None:
        """The whole cotangent, once the sweep has passed every use. None if there is no use."""
        total = self._sums.pop(value, None)
        if value in self._variables:
            g = self._variables.pop(value).get()
        elif value in self._buffers:
            self.updates.flush(self._buffers[value].buffer)
            g = Cotangent.loaded(self._buffers.pop(value).read(), value in self.masked)
        else:
            return total
        return g if total is None else total + g

    def memory(self, tensor: ir.Value) -> View:
        """The memory that accumulates a tensor's cotangent. A view of another tensor gets a view of its memory."""
        if tensor not in self._buffers:
            if (view := self._memory_of_view(producer(tensor))) is not None:
                return view
            with self.region.reverse_of(self.region.home(tensor)):
                blank = unused(tensor in self.masked)
                self._buffers[tensor] = View.new(self.tape.shape(tensor), checked_type(tensor).dtype, blank)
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
