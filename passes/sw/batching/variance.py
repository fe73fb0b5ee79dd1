"""Divergence analysis: finds the values, buffer contents and control flow that differ between batch elements."""

from collections.abc import Iterable, Sequence

from mlir import ir

from ....dialects import IRError, batches
from ...analysis.aliasing import is_buffer, merge_point
from ...walk import blocks_of, body_of, is_used, nested_ops, producer, terminator_of, users

CONTROL = ("scf.if", "scf.for", "scf.while")
WRITES = ("sw.write", "sw.scatter")

_WRITES_OUTSIDE = "vmap cannot write to an array from outside the mapped function: pass it in, and return it"
LEAKS = "a value that differs by element leaves vmap: only a result with an out_axes other than None can"
SIZE_VARIES = "vmap stacks the results of all elements, but this makes a result's size depend on the element"


def _deciding_values(op: ir.Operation) -> list[ir.Value]:
    if op.name == "scf.while":
        return [terminator_of(body_of(op)).operands[0]]
    return list(op.operands)[: 3 if op.name == "scf.for" else 1]


def _merged_values(op: ir.Operation) -> list[ir.Value]:
    arguments = [argument for block in blocks_of(op) for argument in block.arguments]
    return [*arguments[op.name == "scf.for" :], *op.results]


class Variance:
    """`varying` holds the values that differ between elements, and `divergent` the control-flow ops that do.

    `arrivals` maps each block argument or result of control flow to the values that may flow into it. Buffers that
    control flow may exchange for one another form a *family*. Either all members of a family have twins, or none does.
    """

    def __init__(self, top_ops: Sequence[ir.Operation]) -> None:
        self.ops = [inner for op in top_ops for inner in nested_ops(op)]
        self.places = {op: place for place, op in enumerate(self.ops)}
        self.varying: set[ir.Value] = set()
        self.divergent: set[ir.Operation] = set()
        self.arrivals: dict[ir.Value, list[ir.Value]] = {}
        self._families: dict[ir.Value, list[ir.Value]] = {}
        for op in self.ops:
            if op.name in CONTROL:
                self._link(op)
        self._propagate()
        # The ops that must be rebuilt.
        self.touched: set[ir.Operation] = set()
        for op in reversed(self.ops):
            if op in self.touched or op.name in batches.MARKERS or self._varies([*op.operands, *op.results]):
                self.touched.update((op, op.parent.operation))
        self._require_contained(top_ops)

    def is_inside(self, value: ir.Value) -> bool:
        return definer(value) in self.places

    def family(self, buffer: ir.Value) -> list[ir.Value]:
        return self._families.setdefault(buffer, [buffer])

    def sources(self, buffers: Iterable[ir.Value]) -> list[ir.Value]:
        """The allocations and the buffers from outside that these may be."""
        found = list(dict.fromkeys(buffers))
        for buffer in found:
            found += [each for each in dict.fromkeys(self.arrivals.get(buffer, ())) if each not in found]
        return [buffer for buffer in found if buffer not in self.arrivals]

    def enclosing(self, op: ir.Operation) -> list[ir.Operation]:
        """The control flow around `op`, from the inside out."""
        parent = op.parent.operation
        return [parent, *self.enclosing(parent)] if parent in self.places else []

    def _link(self, op: ir.Operation) -> None:
        for value in _merged_values(op):
            if isinstance(value.type, ir.RankedTensorType):
                raise IRError.at(op, "cannot carry tensors under vmap; pass scalars and buffers")
            point = merge_point(value)
            assert point is not None
            self.arrivals[value] = point[1]
        for value in filter(is_buffer, _merged_values(op)):
            for arrival in filter(self.is_inside, self.arrivals[value]):
                self._join(value, arrival)
        if op.name != "scf.if":
            last_arguments = list(blocks_of(op)[-1].arguments)[op.name == "scf.for" :]
            for argument, result in zip(last_arguments, op.results, strict=True):
                if is_buffer(result):
                    self._join(argument, result)

    def _join(self, a: ir.Value, b: ir.Value) -> None:
        if (family := self.family(a)) is not (other := self.family(b)):
            family += other
            self._families.update(dict.fromkeys(other, family))

    def _propagate(self) -> None:
        while True:
            known = len(self.varying), len(self.divergent)
            for op in self.ops:
                self._visit(op)
            if known == (len(self.varying), len(self.divergent)):
                return

    def _varies(self, values: Iterable[ir.Value]) -> bool:
        return not self.varying.isdisjoint(values)

    def _mark(self, value: ir.Value) -> None:
        if value not in self.varying:
            self.varying.update(self.family(value) if is_buffer(value) else [value])

    def _visit(self, op: ir.Operation) -> None:
        if op.name in CONTROL:
            self._visit_control(op)
        elif op.name in WRITES:
            if not all(map(self.is_inside, self.sources([op.operands[0]]))):
                raise IRError((op.location, _WRITES_OUTSIDE))
            if self._varies(op.operands) or self._is_partial(op, op.operands[0]):
                self._mark(op.operands[0])
        elif op.name == "func.call":
            for buffer in filter(is_buffer, op.operands):
                if self.is_inside(buffer) and self._is_partial(op, buffer):
                    self._mark(buffer)
        elif op.name == batches.UNBATCH or (op.name != batches.REBATCH and self._varies(op.operands)):
            for result in op.results:
                self._mark(result)

    def _visit_control(self, op: ir.Operation) -> None:
        if self._varies(_deciding_values(op)):
            self.divergent.add(op)
            for result in filter(is_used, op.results):
                self._mark(result)
        if op.name == "scf.for" and self._varies([op.operands[0], op.operands[2]]):
            self._mark(body_of(op).arguments[0])
        for value in _merged_values(op):
            if self._varies(self.arrivals[value]):
                self._mark(value)

    def _is_partial(self, write: ir.Operation, buffer: ir.Value) -> bool:
        """Whether only some of the elements that have the buffer may run the write."""
        innermost = next((op for op in self.enclosing(write) if op in self.divergent), None)
        if innermost is None:
            return False
        return not all(
            self.is_inside(source) and innermost in self.enclosing(definer(source)) for source in self.sources([buffer])
        )

    def _require_contained(self, top_ops: Sequence[ir.Operation]) -> None:
        for size in (size for op in self.ops if op.name == batches.REBATCH for size in op.operands[1:]):
            if size in self.varying:
                raise IRError((size.location, SIZE_VARIES))
        for op in top_ops:
            for result in op.results:
                if result in self.varying and any(user not in self.places for user in users(result)):
                    raise IRError((op.location, LEAKS))


def definer(value: ir.Value) -> ir.Operation:
    """The op that defines `value`, as a result or as an argument of one of its blocks."""
    op = producer(value)
    return value.owner.owner.operation if op is None else op
