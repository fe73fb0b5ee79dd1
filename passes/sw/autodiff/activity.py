"""Activity analysis: a value needs a cotangent if it depends on a tracked value and a seeded result depends on it."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from mlir import ir

from ....dialects import PRIMITIVES, IRError
from ....dialects.builder import checked_type
from ....dialects.derivatives import ENTER, LEAVE, SEED, TANGENT, TRACK
from ...analysis.aliasing import Aliases, is_buffer
from ...walk import ancestors, blocks_of, nested_ops, terminator_of
from .rules import differentiable_operands

_TERMINATORS = ("scf.yield", "scf.condition")


class Port(NamedTuple):
    """One value that an `scf` op carries: its initial value, what each block yields, and the SSA values it becomes."""

    initial: ir.Value | None
    yielded: dict[ir.Block, ir.Value]
    arguments: list[ir.Value]
    results: list[ir.Value]

    @property
    def sources(self) -> list[ir.Value]:
        return [*([] if self.initial is None else [self.initial]), *self.yielded.values()]

    @property
    def targets(self) -> list[ir.Value]:
        return self.arguments + self.results


def ports_of(op: ir.Operation) -> list[Port]:
    blocks, operands = blocks_of(op), list(op.operands)
    yields = [list(terminator_of(block).operands) for block in blocks]
    if op.name == "scf.if":
        rows = zip(op.results, *yields, strict=True) if op.results else ()
        return [Port(None, dict(zip(blocks, values, strict=True)), [], [result]) for result, *values in rows]
    first, last = blocks[0], blocks[-1]
    if op.name == "scf.for":
        rows = zip(operands[3:], yields[0], list(first.arguments)[1:], op.results, strict=True)
        return [Port(initial, {first: value}, [argument], [result]) for initial, value, argument, result in rows]
    before = zip(operands, yields[1], first.arguments, strict=True)
    after = zip(yields[0][1:], last.arguments, op.results, strict=True)
    return [
        *(Port(initial, {last: value}, [argument], []) for initial, value, argument in before),
        *(Port(None, {first: value}, [argument], [result]) for value, argument, result in after),
    ]


def is_float(value: ir.Value) -> bool:
    return checked_type(value).dtype.kind == "f"


def _reachable(starts: Iterable[ir.Value], edges: Mapping[ir.Value, Sequence[ir.Value]]) -> set[ir.Value]:
    found, pending = set(), list(starts)
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            pending += edges.get(value, ())
    return found


class Activity:
    """The set of active values. A buffer is active as a whole, with all that control flow may exchange for it.

    Integers are active only if they hold the bits of an active float. `buffers` are all buffers that the ops use,
    `outside` are those defined outside the ops, and `overlaps` are the pairs of outside buffers that may alias.
    """

    def __init__(self, ops: Sequence[ir.Operation]) -> None:
        self.ops = [inner for op in ops for inner in nested_ops(op)]
        self._connected: dict[ir.Value, list[ir.Value]] = defaultdict(list)
        self.aliases = Aliases(next(op for op in ancestors(ops[0]) if op.name == "func.func"))
        defined = {value for op in self.ops for value in op.results}
        defined.update(argument for op in self.ops for block in blocks_of(op) for argument in block.arguments)
        self.buffers = list(dict.fromkeys(operand for op in self.ops for operand in op.operands if is_buffer(operand)))
        self.outside = [buffer for buffer in self.buffers if buffer not in defined]
        self.overlaps = [pair for pair in itertools.permutations(self.outside, 2) if self.aliases.may_alias(*pair)]
        self._forward: dict[ir.Value, list[ir.Value]] = defaultdict(list)
        backward = defaultdict(list)
        for source, target in (*self.overlaps, *(edge for op in self.ops for edge in self._edges(op))):
            self._forward[source].append(target)
            backward[target].append(source)
        self.varied = self.varying_with(op.result for op in ops if op.name == TRACK)
        self.useful = _reachable((op.operands[0] for op in ops if op.name in (SEED, TANGENT)), backward)
        self._active = self.varied & self.useful

    def __contains__(self, value: ir.Value) -> bool:
        return value in self._active

    def varying_with(self, values: Iterable[ir.Value]) -> set[ir.Value]:
        """`values`, and all that have a derivative with respect to one of them."""
        return _reachable(values, self._forward)

    def touches(self, op: ir.Operation) -> bool:
        """Whether the backward sweep has anything to do for `op`."""
        return any(
            value in self._active
            for inner in nested_ops(op)
            for value in (*inner.results, *filter(is_buffer, inner.operands))
        )

    def family(self, buffer: ir.Value) -> frozenset[ir.Value]:
        """The SSA values that control flow connects to this buffer, and which may therefore be the same memory."""
        return frozenset(_reachable([buffer], self._connected))

    def _edges(self, op: ir.Operation) -> Iterator[tuple[ir.Value, ir.Value]]:
        operands = list(op.operands)
        if op.name in ("scf.if", "scf.for", "scf.while"):
            for source, target in ((s, t) for port in ports_of(op) for s in port.sources for t in port.targets):
                yield source, target
                if is_buffer(source):
                    self._connected[source].append(target)
                    self._connected[target].append(source)
                    yield target, source
        elif op.name in ("sw.write", "sw.scatter"):
            yield operands[1], operands[0]
        elif op.name in (ENTER, LEAVE):
            yield (operands[0], operands[1]) if op.name == ENTER else (operands[1], op.result)
        elif op.name in PRIMITIVES and op.results:
            yield from ((operands[position], op.result) for position in differentiable_operands(op))
        elif op.name not in PRIMITIVES and op.name not in _TERMINATORS:
            # An op of another dialect may make any result or buffer depend on any operand.
            if op.regions:
                raise IRError.at(op, "cannot be differentiated")
            yield from (
                (source, target) for source in operands for target in (*op.results, *filter(is_buffer, operands))
            )


def refuse_overlaps(activity: Activity) -> None:
    shared = {name for buffer, _ in activity.overlaps if buffer in activity for name in activity.family(buffer)}
    for op in activity.ops:
        if op.name in ("sw.write", "sw.scatter") and op.operands[0] in shared and op.operands[1] in activity:
            raise IRError((op.location, "a differentiated value is written to an array that may overlap another"))
