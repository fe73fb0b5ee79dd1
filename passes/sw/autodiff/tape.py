"""Gives the backward sweep the values of the forward sweep.

A value defined inside control flow is recomputed if that is cheap, and otherwise saved on a tape of its own. If trip
counts and sizes are known up front, the tape is preallocated with an entry for every iteration. Otherwise it is a stack
that grows. checkpoints.py shortens the preallocated tapes of long loops.
"""

import math
from typing import NamedTuple

from mlir import ir

from ....dialects import PRIMITIVES, ArrayType
from ....dialects.builder import checked_type
from ....dialects.derivatives import ANNOTATIONS
from ....dialects.elementwise import TRANSCENDENTALS
from ...analysis.aliasing import Aliases, is_buffer
from ...folding import constant_of
from ...walk import block_of, nested_ops, producer, users
from ..terms import Shape, Size, Term, branch, greatest, lift, product, record, repeat
from ..views import View
from .activity import is_float
from .region import Region, after

_REARRANGING = {"sw.broadcast", "sw.reshape", "sw.transpose", "sw.slice", "sw.gather", "sw.iota", "sw.constant"}
_EXPENSIVE = {f"sw.{name}" for name in (*TRANSCENDENTALS, "pow", "atan2", "rem")}
_MAX_RECOMPUTED_OPS = 40
_LARGE_SAVING = 8
_TYPICAL_SIZE = 1000  # Assumed for a dynamic axis when memory use is compared.


def typical_bytes(value: ir.Value) -> int:
    type_ = checked_type(value)
    assert isinstance(type_, ArrayType)
    return math.prod(_TYPICAL_SIZE if size is None else size for size in type_.shape) * type_.dtype.itemsize


def _is_tensor(value: ir.Value) -> bool:
    return isinstance(value.type, ir.RankedTensorType)


def _is_costly(op: ir.Operation) -> bool:
    """An elementary function, or a sum along short axes, such as the three of a distance."""
    if op.name == "sw.reduce" and op.attributes["kind"].value == "add":
        return is_float(op.result) and typical_bytes(op.operands[0]) <= typical_bytes(op.result) * _LARGE_SAVING
    return op.name in _EXPENSIVE


def known(value: ir.Value) -> Size:
    constant = constant_of(value)
    return Term(value) if constant is None else int(constant)


def quotient(a: Size, b: Size) -> Size:
    if isinstance(b, int) and (b == 1 or isinstance(a, int)):
        return a if b == 1 else a // b  # type: ignore[operator]
    return lift(a) / b


def trip_count(start: Size, stop: Size, step: Size) -> Size:
    return quotient(greatest(stop - start + (step - 1), 0), step)


class Saved(NamedTuple):
    """A preallocated tape, with the forward sweep's write to it and the backward sweep's read."""

    allocation: ir.Operation
    write: ir.Operation
    read: ir.Operation


class Tape:
    def __init__(self, region: Region, aliases: Aliases) -> None:
        self.region, self.aliases = region, aliases
        self.saved: list[Saved] = []
        self._values: dict[ir.Value, ir.Value] = {}
        self._iterations: dict[ir.Block, tuple[Size, Size] | None] = {}
        self._writers = [(op, written_by(op)) for op in region.ops] if region.outermost else []

    def provide(self, value: ir.Value, again: Term) -> None:
        self._values[value] = again.value

    def fetch(self, value: ir.Value) -> Term:
        """What `value` was in the iteration that is being reversed."""
        return Term(self._fetch(value), self.shape(value))

    def shape(self, value: ir.Value) -> Shape:
        return tuple(map(self.size, self.region.term(value).shape))

    def size(self, size: Size) -> Size:
        return size if isinstance(size, int) else self.fetch(size.value)

    def bounds(self, loop: ir.Operation) -> list[Size]:
        """The start, stop and step of an `scf.for`."""
        return [self.size(known(bound)) for bound in list(loop.operands)[:3]]

    def _fetch(self, value: ir.Value) -> ir.Value:
        if self.region.is_fixed(value):
            return value
        if not self.region.is_differentiated and (op := producer(value)) is not None and op.name in ANNOTATIONS:
            return self._fetch(op.operands[0])
        if value not in self._values:
            with self.region.reverse_of(block_of(value)), value.location:
                self._values[value] = (
                    self._recomputed(value) if self._is_worth_recomputing(value) else self._saved(value)
                )
        return self._values[value]

    def _is_available(self, value: ir.Value) -> bool:
        return value in self._values or self.region.is_fixed(value)

    def _is_worth_recomputing(self, value: ir.Value) -> bool:
        """Whether the values that would have to be saved in its place take no more memory than it does.

        Even expensive functions are recomputed if that saves most of the memory, as it does for pairs of a state.
        """
        is_cheap = self._bytes_in_its_place(value, takes_expensive=False) <= typical_bytes(value)
        return is_cheap or self._bytes_in_its_place(value, takes_expensive=True) * _LARGE_SAVING <= typical_bytes(value)

    def _bytes_in_its_place(self, value: ir.Value, takes_expensive: bool) -> float:
        pending, saved_bytes = [value], 0
        seen: set[ir.Value] = set()
        while pending and len(seen) <= _MAX_RECOMPUTED_OPS:
            if (needed := pending.pop()) in seen or self._is_available(needed):
                continue
            seen.add(needed)
            op, is_large = (
                producer(needed),
                _is_tensor(needed) and typical_bytes(needed) * _LARGE_SAVING > typical_bytes(value),
            )
            if op is not None and (self._can_recompute(op) or (takes_expensive and is_large and _is_costly(op))):
                is_bare = op.name in ANNOTATIONS and not self.region.is_differentiated
                pending += [op.operands[0]] if is_bare else op.operands
            elif needed == value:
                return math.inf
            elif _is_tensor(needed) or not _is_tensor(value):
                saved_bytes += typical_bytes(needed)
        return math.inf if pending else saved_bytes

    def _can_recompute(self, op: ir.Operation) -> bool:
        if op.name == "sw.read":
            return self.is_never_overwritten(op)
        if op.name in _EXPENSIVE:
            return _is_tensor(op.result) and all(map(self._is_available, op.operands))
        # Recomputed array code may fuse differently, and so round differently. No index or branch may depend on that.
        if op.name in ("sw.cast", "sw.bitcast") and _is_tensor(op.result):
            return checked_type(op.result).dtype.kind == "f"
        if op.name in _REARRANGING:
            return _is_tensor(op.result) or not op.operands or self._is_exact(op.operands[0])
        return op.name in PRIMITIVES and PRIMITIVES[op.name].elementwise

    def _is_exact(self, tensor: ir.Value) -> bool:
        """Whether it only rearranges existing elements, with no arithmetic that could round differently."""
        while not self.region.is_fixed(tensor) and (op := producer(tensor)) is not None and op.name != "sw.read":
            if op.name not in _REARRANGING or not op.operands:
                return False
            tensor = op.operands[0]
        return True

    def is_never_overwritten(self, read: ir.Operation) -> bool:
        buffer, outermost = read.operands[0], self.region.outermost[read.block]
        later = self._writers[[op for op, _ in self._writers].index(outermost) :]
        writes = (written for _, buffers in later for written in buffers)
        return self.region.is_fixed(buffer) and not any(self.aliases.may_alias(buffer, each) for each in writes)

    def _recomputed(self, value: ir.Value) -> ir.Value:
        op = producer(value)
        assert op is not None
        operands = [self._fetch(operand) for operand in op.operands]
        attributes = {name: op.attributes[name] for name in op.attributes}
        return ir.Operation.create(op.name, [value.type], operands, attributes).result

    def _saved(self, value: ir.Value) -> ir.Value:
        term, block = self.region.term(value), block_of(value)
        has_fixed_shape = all(isinstance(size, int) or self.region.is_fixed(size.value) for size in term.shape)
        if not has_fixed_shape or (iterations := self._iterations_of(block)) is None:
            return self._stacked(term)
        iteration, count = iterations
        with ir.InsertionPoint(self.region.outermost[block]):
            # The sizes were hoisted, perhaps from a branch that is taken only when they are valid.
            size = lift(greatest(product(term.shape), 0))
            tape = record("alloc", dtype=term.dtype, size=known(size.value) * count)
        with self._after(value):
            View.dense(tape, term.shape, size * iteration).write(term)
        (write,) = users(tape)
        again = View.dense(tape, term.shape, size * self.size(iteration)).read().value
        self.saved.append(Saved(tape.owner.operation, write, again.owner.operation))
        return again

    def _after(self, value: ir.Value) -> ir.InsertionPoint:
        """The first point at which both `value` and its iteration number are defined."""
        iteration = (self._iterations.get(block_of(value)) or (0, 0))[0]
        is_later = (
            isinstance(iteration, Term)
            and block_of(iteration.value) == block_of(value)
            and _precedes(value, iteration.value)
        )
        return after(iteration.value if isinstance(iteration, Term) and is_later else value)

    def _iterations_of(self, block: ir.Block) -> tuple[Size, Size] | None:
        """A distinct number for each execution of the block, and their upper bound. None if unknown up front."""
        if block not in self.region.outermost:
            return 0, 1
        if block not in self._iterations:
            holder = block.owner.operation
            iterations = self._iterations_of(holder.block)
            if iterations is not None and holder.name == "scf.for":
                iterations = self._iterations_of_loop(holder, block, *iterations)
            self._iterations[block] = None if holder.name == "scf.while" else iterations
        return self._iterations[block]

    def _iterations_of_loop(
        self, loop: ir.Operation, block: ir.Block, iteration: Size, count: Size
    ) -> tuple[Size, Size] | None:
        bounds = list(loop.operands)[:3]
        if not all(map(self.region.is_fixed, bounds)):
            return None
        start, stop, step = map(known, bounds)
        with ir.InsertionPoint(self.region.outermost[block]):
            trips = trip_count(start, stop, step)
            count = count * trips
        with ir.InsertionPoint.at_block_begin(block):
            return iteration * trips + quotient(Term(block.arguments[0]) - start, step), count

    def _stacked(self, term: Term) -> ir.Value:
        variables = self.region.variables
        with ir.InsertionPoint(self.region.outermost[block_of(term.value)]):
            stack = variables.new(record("alloc", dtype=term.dtype, size=0))
            top, capacity = variables.new(lift(0).value), variables.new(lift(0).value)

        def grow() -> None:
            old, length = stack.get(), end * 2
            new = record("alloc", dtype=term.dtype, size=length)
            repeat(start, lambda k: View(new, (), (), k).write(View(old, (), (), k).read()))
            stack.set(new)
            capacity.set(length.value)

        with after(term.value):
            start = Term(top.get())
            end = start + product(term.shape)
            branch(end > Term(capacity.get()), grow)
            View.dense(stack.get(), term.shape, start).write(term)
            top.set(end.value)
        shape = self.shape(term.value)
        popped = Term(top.get()) - product(shape)
        top.set(popped.value)
        return View.dense(stack.get(), shape, popped).read().value


def _precedes(a: ir.Value, b: ir.Value) -> bool:
    """Whether `a` is defined before `b`. Both must be in the same block."""
    first, second = producer(a), producer(b)
    return second is not None and (first is None or first.is_before_in_block(second))


def written_by(op: ir.Operation) -> set[ir.Value]:
    writers = (inner for inner in nested_ops(op) if inner.name != "sw.read" and not inner.name.startswith("scf."))
    return {operand for inner in writers for operand in inner.operands if is_buffer(operand)}
