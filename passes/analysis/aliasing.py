"""Alias analysis for buffers, and the memory effects of ops.

A buffer's root is the value that remains when all views of it are stripped.
"""

from collections.abc import Container, Iterator
from dataclasses import dataclass, field

from mlir import ir

from ...dialects.attributes import OVERLAPS
from ...dialects.verifier import argument_attribute
from ..walk import blocks_of, body_of, nested_ops, ops_in, producer, terminator_of, users

_CASTS = ("memref.reinterpret_cast",)
VIEWS = (*_CASTS, "memref.view")


def root_of(value: ir.Value, views: Container[str] = VIEWS) -> ir.Value:
    while (op := producer(value)) is not None and op.name in views:
        value = op.operands[0]
    return value


def users_through_views(
    buffer: ir.Value, views: Container[str] = _CASTS, include_views: bool = False
) -> Iterator[ir.Operation]:
    """The ops that use a buffer or a view of it. The ops named in `views` count only with `include_views`."""
    for user in users(buffer):
        if include_views or user.name not in views:
            yield user
        if user.name in views:
            yield from users_through_views(user.result, views, include_views)


def is_buffer(value: ir.Value) -> bool:
    return isinstance(value.type, ir.MemRefType)


def merge_point(value: ir.Value) -> tuple[object, list[ir.Value]] | None:
    """If `value` is a block argument or result of an `scf` op: a key for that merge point, and its incoming values."""
    op = producer(value)
    holder = value.owner.owner.operation if op is None else op
    number = value.arg_number if op is None else value.result_number
    if holder.name == "scf.if":
        return holder, [terminator_of(arm).operands[number] for arm in blocks_of(holder)]
    if holder.name == "scf.for":
        number -= op is None
        return (holder, op is None), [holder.operands[3 + number], terminator_of(body_of(holder)).operands[number]]
    if holder.name != "scf.while":
        return None
    if op is None and value.owner == body_of(holder):
        return (holder, "before"), [holder.operands[number], terminator_of(body_of(holder, 1)).operands[number]]
    return (holder, op is None), [terminator_of(body_of(holder)).operands[1 + number]]


def origins(buffer: ir.Value, views: Container[str] = ()) -> Iterator[ir.Value]:
    """The values that a buffer may be, traced back through control flow and through the ops named in `views`."""
    pending, seen = [buffer], set()
    while pending:
        if (value := root_of(pending.pop(), views)) not in seen:
            seen.add(value)
            if (merge := merge_point(value)) is None:
                yield value
            else:
                pending += reversed(merge[1])


class Aliases:
    def __init__(self, function: ir.Operation) -> None:
        self._function = function
        self._definition_order: dict[ir.Value, int] = {}
        self._known: dict[frozenset[ir.Value], bool] = {}
        self._number(function)

    def _number(self, op: ir.Operation) -> None:
        for block in blocks_of(op):
            self._definition_order.update(
                dict.fromkeys(filter(is_buffer, block.arguments), len(self._definition_order))
            )
            for inner in ops_in(block):
                if not inner.name.startswith("linalg."):
                    self._number(inner)
        self._definition_order.update(dict.fromkeys(filter(is_buffer, op.results), len(self._definition_order)))

    def may_alias(self, a: ir.Value, b: ir.Value) -> bool:
        """Whether two roots that are live at the same time may be the same memory."""
        if (pair := frozenset((a, b))) not in self._known:
            self._known[pair] = self._search(a, b)
        return self._known[pair]

    def _search(self, first: ir.Value, second: ir.Value) -> bool:
        """Traces the later-defined value of each pair back through control flow, until the two meet or differ."""
        pending, seen = [(first, second)], set()
        while pending:
            a, b = sorted(
                map(root_of, pending.pop()),
                key=lambda value: self._definition_order.get(value, len(self._definition_order)),
            )
            if a == b:
                return True
            if (a, b) in seen:
                continue
            seen.add((a, b))
            if (later := merge_point(b)) is None:
                if self._overlap_group(b) is not None and self._overlap_group(a) == self._overlap_group(b):
                    return True
            elif (earlier := merge_point(a)) is not None and earlier[0] == later[0]:
                pending += zip(earlier[1], later[1], strict=True)
            else:
                pending += [(a, incoming) for incoming in later[1]]
        return False

    def _overlap_group(self, value: ir.Value) -> int | None:
        is_argument = producer(value) is None and value.owner == body_of(self._function)
        group = argument_attribute(self._function, value.arg_number, OVERLAPS) if is_argument else None
        return None if group is None else int(group.value)

    def conflict(self, a: "Effects", b: "Effects") -> bool:
        """Whether ops with these effects must stay in order."""
        for first, second in ((a, b), (b, a)):
            if second.stops and any(map(_outlives_the_call, first.writes)):
                return True
            if any(self.may_alias(x, y) for x in first.writes for y in second.reads | second.writes):
                return True
        return False


def _outlives_the_call(root: ir.Value) -> bool:
    op = producer(root)
    return op is None or op.name != "memref.alloc"


@dataclass
class Effects:
    """The roots of the buffers that are read and written. `stops` means that the compiled call may end here."""

    reads: set[ir.Value] = field(default_factory=set)
    writes: set[ir.Value] = field(default_factory=set)
    stops: bool = False

    def __bool__(self) -> bool:
        return bool(self.reads or self.writes or self.stops)

    def __or__(self, other: "Effects") -> "Effects":
        return Effects(self.reads | other.reads, self.writes | other.writes, self.stops or other.stops)


def effects_of(op: ir.Operation) -> Effects:
    effects = Effects()
    for inner in nested_ops(op):
        name = inner.name
        if name.startswith(("arith.", "math.", "scf.", "tensor.")) or name in VIEWS:
            continue
        operands = list(inner.operands)
        first_written = len(operands) if name in ("memref.load", "func.return") else 0
        if name.startswith("linalg.") and "operandSegmentSizes" in inner.attributes:
            first_written = inner.attributes["operandSegmentSizes"][0]
        for number, operand in enumerate(operands):
            if is_buffer(operand):
                (effects.writes if number >= first_written else effects.reads).add(root_of(operand))
        # A failed check ends the call, and so does a call back into Python that raises.
        effects.stops |= name == "func.call"
    return effects
