"""Which values a buffer may become through control flow, and when each is live.

A time is an op's number in a pre-order walk of its function.
"""

from collections.abc import Iterable

from mlir import ir

from .. import walk
from ..analysis.aliasing import VIEWS, is_buffer, users_through_views


def _receivers(op: ir.Operation, number: int) -> list[ir.Value]:
    """The results and block arguments that operand `number` of `op` may be passed to."""
    holder = op.parent.operation if op.name in ("scf.yield", "scf.condition") else op
    # Counted from the end, a carried value has the same number among operands, block arguments and results.
    position = number - len(op.operands)
    match holder.name:
        case "scf.if":
            return [holder.results[position]]
        case "scf.for":
            return [holder.results[position], walk.body_of(holder).arguments[position]]
        case "scf.while" if op.name == "scf.condition":
            return [holder.results[position], walk.body_of(holder, 1).arguments[position]]
        case "scf.while":
            return [walk.body_of(holder).arguments[position]]
    arguments = (each for block in walk.blocks_of(holder) for each in block.arguments)
    return list(filter(is_buffer, [*holder.results, *arguments]))


def may_become(buffer: ir.Value) -> list[ir.Value]:
    """`buffer`, and every value that may be the same memory because of it: views, and what control flow passes on."""
    found, pending = {buffer: None}, [buffer]
    while pending:
        for op, number in walk.uses_of(pending.pop()):
            new = [value for value in _receivers(op, number) if value not in found]
            found.update(dict.fromkeys(new))
            pending += new
    return list(found)


class Timeline:
    def __init__(self, function: ir.Operation) -> None:
        self.times = {op: time for time, op in enumerate(walk.nested_ops(function))}
        self._ends: dict[ir.Operation, int] = {}

    def end(self, ops: Iterable[ir.Operation], block: ir.Block) -> int:
        """The time at which the last op of `block` that is or contains one of `ops` ends."""
        last = max((walk.holder_in(op, block) for op in ops), key=self.times.__getitem__)
        if last not in self._ends:
            self._ends[last] = self.times[walk.nested_ops(last)[-1]]
        return self._ends[last]

    def live_times(self, value: ir.Value) -> range:
        """The times of the ops before which `value` is defined, and it or a view of it is still to be used."""
        block, op = walk.block_of(value), walk.producer(value)
        start = self.times[block.operations[0].operation] if op is None else self.end([op], block) + 1
        uses = list(users_through_views(value, VIEWS, include_views=True))
        return range(start, self.end(uses, block) + 1 if uses else start)
