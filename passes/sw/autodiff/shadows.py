"""Shadow memory, which holds the cotangents of the contents of buffers.

A family of buffers, which control flow may exchange for one another, shares one shadow that is divided into equal
slots. The forward sweep carries each buffer's slot number beside it, since a tape can save a number but not a buffer.
The reverse of a write clears the cotangent of the elements written, so a slot is zero again once the backward sweep has
passed its buffer.
"""

import functools
from collections.abc import Container
from dataclasses import dataclass

from mlir import ir

from ....dialects import decode
from ....dialects.builder import checked_type
from ...walk import ancestors
from ..terms import Size, Term, apply, as_size, greatest, lift, where
from ..views import View
from .activity import Activity, is_float, ports_of, refuse_overlaps
from .masks import unused
from .region import Region, after
from .tape import Tape
from .variables import Variable

_ACCESSES = ("sw.read", "sw.write", "sw.scatter")


@dataclass
class _Family:
    members: frozenset[ir.Value]
    slot_count: int = 0
    # The length of a slot, or the variable in which the forward sweep finds it.
    length: "Size | Variable" = 0
    shadow: ir.Value | None = None


class Shadows:
    """The constructor adds ops to the forward sweep that track each buffer's slot and each family's slot length."""

    def __init__(self, region: Region, activity: Activity, tape: Tape, masked: Container[ir.Value]) -> None:
        refuse_overlaps(activity)
        self.region, self.tape, self.masked = region, tape, masked
        self._families: dict[ir.Value, _Family] = {}
        self._slots: dict[ir.Value, Size] = {}
        # For each block, the slot variables to set before its terminator, each with the buffer that it yields there.
        self._pending: dict[ir.Block, list[tuple[Variable, ir.Value]]] = {}
        for buffer in (buffer for buffer in activity.buffers if buffer in activity and is_float(buffer)):
            if buffer not in self._families:
                self._add_family(_Family(activity.family(buffer)), activity)
        for buffer in (buffer for buffer in activity.outside if buffer in self._families):
            self._slots[buffer] = self._new_slot(buffer)
        for op in activity.ops:
            with ir.InsertionPoint(op), op.location:
                self._instrument(op)

    def whole(self, buffer: ir.Value) -> View:
        """The shadow of `buffer`, in the iteration that is being reversed."""
        family = self._families[buffer]
        if family.shadow is None:
            with self.region.reverse_of(self.region.end.block):
                if isinstance(family.length, Variable):
                    family.length = Term(family.length.get())
                size, blank = family.length * family.slot_count, unused(buffer in self.masked)
                family.shadow = View.new([size], checked_type(buffer).dtype, blank).buffer
        assert not isinstance(family.length, Variable)
        slot = self.tape.size(self._slots[buffer])
        return View.dense(family.shadow, [family.length], 0 if slot == 0 else slot * family.length)

    def _add_family(self, family: _Family, activity: Activity) -> None:
        self._families |= dict.fromkeys(family.members, family)
        allocations = [op for op in activity.ops if op.name == "sw.alloc" and op.result in family.members]
        sizes = [decode(op)[1]["size"] for op in allocations]
        is_known = all(isinstance(size, int) or self.region.is_fixed(size) for size in sizes)
        if is_known and family.members.isdisjoint(activity.outside):
            with ir.InsertionPoint(self.region.end):
                family.length = functools.reduce(greatest, map(as_size, dict.fromkeys(sizes)))
        else:
            with ir.InsertionPoint(self.region.ops[0]):
                family.length = self.region.variables.new(lift(0).value)

    def _new_slot(self, buffer: ir.Value) -> int:
        self._families[buffer].slot_count += 1
        return self._families[buffer].slot_count - 1

    def _instrument(self, op: ir.Operation) -> None:
        if op.name == "sw.alloc" and op.result in self._families:
            self._slots[op.result] = self._free_slot(op)
        elif op.regions:
            self._carry_slots(op)
        elif op.name.startswith("scf."):
            self._yield_slots(op)
        elif op.name in _ACCESSES and op.operands[0] in self._families:
            length = self._families[op.operands[0]].length
            if isinstance(length, Variable):
                length.set(apply("max", Term(length.get()), self._required_length(op)).value)

    def _free_slot(self, allocation: ir.Operation) -> Size:
        """Choose an allocation's slot. Loops may still carry N of its earlier buffers, so pick a free one of N + 1."""
        blocks = [op.block for op in (allocation, *ancestors(allocation)) if op.parent is not None]
        arguments = [value for block in blocks if block in self.region.outermost for value in block.arguments]
        carried_slots = [
            lift(self._slots[value]) for value in arguments if value in self._families[allocation.result].members
        ]
        slot: Size = self._new_slot(allocation.result)
        for _ in carried_slots:
            spare = self._new_slot(allocation.result)
            is_free = carried_slots[0].ne(spare)
            for carried_slot in carried_slots[1:]:
                is_free &= carried_slot.ne(spare)
            slot = where(is_free, spare, slot)
        return slot

    def _carry_slots(self, op: ir.Operation) -> None:
        for port in (port for port in ports_of(op) if port.targets[0] in self._families):
            slot = self.region.variables.new(lift(0 if port.initial is None else self._slots[port.initial]).value)
            for target in port.targets:
                with after(target):
                    self._slots[target] = Term(slot.get())
            for block, source in port.yielded.items():
                self._pending.setdefault(block, []).append((slot, source))

    def _yield_slots(self, terminator: ir.Operation) -> None:
        for slot, source in self._pending.get(terminator.block, ()):
            slot.set(lift(self._slots[source]).value)

    def _required_length(self, access: ir.Operation) -> Term:
        """The minimum length of a buffer for this access to be in bounds."""
        operands, params = decode(access)
        if access.name == "sw.scatter":
            positions = self.region.term(operands[2])
            return positions.reduce("max", range(positions.rank)) + 1
        shape = self.region.term(access.result if access.name == "sw.read" else operands[1]).shape
        return View(operands[0], shape, tuple(map(as_size, params["strides"])), as_size(params["offset"])).end()
