"""The undo log of a chunk: the old value of each element that it stores to, and of no other.

An entry is the old scalar or vector, a vector's mask, and last a key, which packs the address, the element's size and
the number of lanes. So the log can be read backwards. Where an iteration may store to an element again and again, a
hash table of keys keeps the repeats out.
"""

from mlir import ir

from ... import emit, lowlevel
from ...emit import Val
from ...vectors import as_bits
from .frame import LOG_FULL, Frame, Record, new_function, status
from .values import likely

ARRAY_LANES = 16  # The elements in each entry for a linalg op.

_UNDO = "stepwell_undo"
_FIELD_BITS = 3  # For each of the two logarithms in a key.
_SLOT_BYTES = 16  # A key, and the mask of its lanes that are in the log.
_GOLDEN_RATIO = 0x9E3779B97F4A7C15


def _element_bytes(element: ir.Type) -> int:
    return max(1, int(element.width) // 8)


def entry_bytes(element: ir.Type, lanes: int) -> int:
    return (_element_bytes(element) * lanes + 7 & -8) + 8 * (lanes > 1) + 8


def _pointer(address: Val) -> Val:
    return address.convert("llvm.inttoptr", emit.pointer())


def _address(pointer: Val) -> Val:
    return pointer.convert("llvm.ptrtoint", emit.integer(64))


def _address_of(buffer: Val) -> Val:
    return lowlevel.word(emit.op("memref.extract_aligned_pointer_as_index", [buffer], emit.index()))


def pointer_into(buffer: Val, offset: Val | int) -> Val:
    """`offset` is in bytes."""
    return _pointer(_address_of(buffer) + offset)


class UndoLog:
    """Emits the logging in a chunk's function. Each method comes just before the store that it describes.

    The entries follow `header` bytes of the chunk's record, and the hash table follows them.
    """

    def __init__(self, frame: Frame, header: int, buffers: dict[ir.Value, bool]) -> None:
        self.frame, self.header, self.buffers = frame, header, buffers
        self._smallest_entry = 0
        if buffers:
            self.capacity = lowlevel.load(frame.record, Record.CAPACITY)
            self.is_on = self.capacity.ne(0)
            self.end = frame.slot(emit.integer(64))
            self.end.set(begin := _address(frame.record) + header)
            self.limit = begin + self.capacity
            self._shift = frame.slot(emit.integer(64))
            frame.on_leaving = lambda: lowlevel.store(self.end.get() - begin, frame.record, Record.LOGGED_BYTES)

    def record_bytes(self, capacity: Val) -> Val:
        """The size of a chunk's record, with room for the hash table if there is one."""
        return capacity * 3 + self.header + 4 * _SLOT_BYTES if self._smallest_entry else capacity + self.header

    def finish(self) -> None:
        """Emits the clearing of the hash table, which has more slots than the log can have entries."""
        if self._smallest_entry:

            def clear() -> None:
                self._shift.set(shift := emit.op("math.ctlz", [self.capacity / self._smallest_entry + 2]))
                size = lowlevel.word(_SLOT_BYTES) << 64 - shift
                lowlevel.call("memset", _pointer(self.limit), emit.const(emit.integer(32), 0), size, result="p")

            with ir.InsertionPoint.after(self.limit.value.owner):
                emit.if_else(self.is_on, clear)

    def scalar(self, buffer: Val, position: Val) -> None:
        if buffer.value in self.buffers:
            self._add(buffer, position, None)

    def vector(self, buffer: Val, first: Val, mask: Val) -> None:
        if buffer.value in self.buffers:
            self._add(buffer, first, mask)

    def scattered(self, buffer: Val, positions: Val, mask: Val) -> None:
        def add(lanes: Val) -> list[Val]:
            self._add(buffer, lowlevel.load(slot.address, emit.op("math.cttz", [lanes])), None)
            return [lanes & lanes - 1]

        if buffer.value in self.buffers:
            (slot := self.frame.slot(positions.type)).set(positions)
            emit.while_loop([as_bits(mask)], lambda lanes: lanes.ne(0), add)

    def _add(self, buffer: Val, position: Val, mask: Val | None) -> None:
        element, lanes = buffer.type.element_type, 1 if mask is None else mask.type.shape[0]
        size, width = entry_bytes(element, lanes), _element_bytes(element)
        shape = width.bit_length() - 1 << _FIELD_BITS | lanes.bit_length() - 1
        key = ((_address_of(buffer) << 2 * _FIELD_BITS) + shape) + lowlevel.word(position) * (width << 2 * _FIELD_BITS)
        bits = lowlevel.word(1) if mask is None else as_bits(mask)

        def append() -> None:
            start, at = self.end.get(), emit.as_index(position)
            self.frame.leave_if((end := start + size).compare("ugt", self.limit), LOG_FULL)
            if mask is None:
                old = emit.op("memref.load", [buffer, at], element)
            else:
                type_ = emit.like(mask.type, element)
                old = emit.op("vector.maskedload", [buffer, at, mask, emit.const(type_, 0)], type_)
                lowlevel.store(bits, _pointer(start), size // 8 - 2)
            emit.create("llvm.store", [old, _pointer(start)], alignment=8)
            lowlevel.store(key, _pointer(start), size // 8 - 1)
            self.end.set(end)

        if not self.buffers[buffer.value]:
            append()
            return
        self._smallest_entry = min(size, self._smallest_entry or size)
        slot = self._find(key)

        def append_and_note() -> None:
            append()
            lowlevel.store(key, slot, 0)
            lowlevel.store(logged | bits, slot, 1)

        logged = lowlevel.load(slot, 1)
        emit.if_else((bits & ~logged).ne(0), append_and_note)

    def _find(self, key: Val) -> Val:
        """The slot that has `key`, or else the empty one that is to get it. Collisions probe linearly."""
        shift = self._shift.get()

        def slot(number: Val) -> Val:
            return _pointer(self.limit + number * _SLOT_BYTES)

        def is_taken(number: Val) -> Val:
            other = lowlevel.load(slot(number), 0)
            return likely(other.ne(key) & other.ne(0), truth=False)

        def following(number: Val) -> list[Val]:
            return [number + 1 & emit.op("arith.shrui", [lowlevel.word(-1), shift])]

        return slot(emit.while_loop([emit.op("arith.shrui", [key * _GOLDEN_RATIO, shift])], is_taken, following)[0])

    def undo(self, record: Val) -> None:
        """Emits a call that restores what the chunk with this record has stored to."""
        if _UNDO not in ir.SymbolTable(self.frame.module.operation):
            _define_undo(self.frame.module)
        begin = _address(record) + self.header
        emit.call(_UNDO, [begin, begin + lowlevel.load(record, Record.LOGGED_BYTES)], [emit.integer(32)])


def _define_undo(module: ir.Module) -> None:
    def restore(end: Val) -> list[Val]:
        key, one, field = lowlevel.load(_pointer(end), -1), lowlevel.word(1), 2**_FIELD_BITS - 1
        lanes, width = one << (key & field), one << (key >> _FIELD_BITS & field)
        address = emit.op("arith.shrui", [key, lowlevel.word(2 * _FIELD_BITS)])
        mask = emit.select(lanes > 1, lowlevel.load(_pointer(end), -2), 1)
        start = end - (lanes * width + 7 & -8) - emit.select(lanes > 1, lowlevel.word(16), 8)

        def restore_lane(left: Val) -> list[Val]:
            offset = emit.op("math.cttz", [left]) * width
            places = [_pointer(address + offset), _pointer(start + offset)]
            emit.create("llvm.intr.memcpy", [*places, width], isVolatile=False)
            return [left & left - 1]

        emit.while_loop([mask], lambda left: left.ne(0), restore_lane)
        return [start]

    block = new_function(module, _UNDO, [emit.integer(64)] * 2, passthrough=["cold", "noinline"])
    with ir.InsertionPoint(block):
        begin, end = map(Val, block.arguments)
        emit.while_loop([end], lambda end: end.ne(begin), restore)
        emit.create("func.return", [status(0)])
