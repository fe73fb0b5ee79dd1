"""The memory behind an array and its views.

It is a tensor, which fuses freely, until something writes to part of it or control flow carries it. From then on it
is a buffer. Offsets and strides count its words (`words.py`), so a complex element spans two.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence

import numpy as np
from mlir import ir

from ...dialects import BufferType, decode
from ...passes.analysis.polynomial import Size, product, tick
from ...passes.walk import producer
from ...runtime import overlap
from ..options import Options
from . import sizes, words
from .layout import dense_strides
from .recorder import Recorder, Scope, current
from .value import Value, part_count, real_dtype


class StorageRecorder(Recorder):
    """A recorder that also keeps track of the function's storages."""

    def __init__(self, name: str, options: Options) -> None:
        super().__init__(name, options)
        self.input_storages: list[InputStorage] = []
        self.input_bounds = overlap.Index[InputStorage]()
        # The length of each buffer that control flow carries.
        self.carried_lengths: dict[ir.Value, Size] = {}
        # The storages that are written, in order.
        self.written: dict[Storage, None] = {}
        # Vectors that callbacks fill when the graph begins, each with the function that records its callback.
        self.at_start: dict[Hashable, tuple[OwnStorage, Callable[[], None]]] = {}


def storage_recorder() -> StorageRecorder:
    """The current recorder, for code that needs its storages."""
    recorder = current()
    assert isinstance(recorder, StorageRecorder)
    return recorder


def length_of(buffer: ir.Value) -> Size:
    if (op := producer(buffer)) is not None and op.name == "sw.alloc":
        size = decode(op)[1]["size"]
        return size if isinstance(size, int) else sizes.unknown(size, 0)
    recorder = storage_recorder()
    inputs = {storage.buffer: storage.length for storage in recorder.input_storages if storage.tensor is None}
    return inputs[buffer] if buffer in inputs else recorder.carried_lengths[buffer]


def read_buffer(
    buffer: ir.Value, dtype: np.dtype, shape: Sequence[Size], offset: Size, strides: Sequence[Size]
) -> Value:
    view = {"shape": sizes.operands(shape), "strides": sizes.operands(strides)}
    build = current().build
    word = words.word_of(buffer)
    offsets = [sizes.operand(offset + k) for k in range(dtype.itemsize // word.itemsize)]
    return words.joined([Value([build("read", buffer, offset=each, **view)], shape, word) for each in offsets], dtype)


def write_buffer(buffer: ir.Value, value: Value, offset: Size, strides: Sequence[Size]) -> None:
    for k, part in words.to_store(value, words.word_of(buffer)):
        current().build("write", buffer, part, offset=sizes.operand(offset + k), strides=sizes.operands(strides))


class Storage:
    def __init__(self, dtype: np.dtype, length: Size) -> None:
        self.dtype = real_dtype(dtype)
        self.length = length
        self.born = tick()
        self.scope = current().scope
        self.tensor: Value | None = None
        self.tensor_used = 0
        self.buffer: ir.Value | None = None
        # The number of the input that this memory belongs to, or -1.
        self.origin: Size = -1
        # Control flow may carry this memory, and so alias it with another buffer value.
        self.escapes = False
        # A list holds a copy that stands for this memory, so it must not be written. See `growable_array.py`.
        self.is_copied_to_list = False
        # `as_strided` has made a view of it, whose elements may share memory.
        self.has_arbitrary_views = False
        # Only with declared sizes. This storage is a copy, or has one, where NumPy would make a view if one of these
        # sizes were zero. The difference matters only once it is written to.
        self.assumed_nonzero, current().assumed_nonzero = current().assumed_nonzero, []

    def tensor_value(self) -> Value | None:
        self.tensor_used = tick()
        return self.tensor

    def as_buffer(self) -> ir.Value:
        if self.buffer is None:
            for scope in current().scope.outward():
                scope.stale |= scope.is_loop and self.born < scope.opened < self.tensor_used
            self._promote()
            self.tensor = None
        return self.buffer

    def for_writing(self) -> ir.Value:
        recorder = storage_recorder()
        recorder.written[self] = None
        if self.origin != -1:
            recorder.note_effect()
        elif (point := recorder.resume_point) and point.born > (0 if isinstance(self, CarriedStorage) else self.born):
            # The point may hold this memory. What a carried buffer can be is known only once its loop is traced.
            recorder.drop_resume_point()
        return self.as_buffer()

    def possible_memories(self) -> Iterator["Storage"]:
        yield self

    def _promote(self) -> None:
        raise NotImplementedError


class OwnStorage(Storage):
    """Memory that the graph allocates. It is dense in `order`, and holds `tensor` if that is given."""

    def __init__(self, shape: Sequence[Size], dtype: np.dtype, order: Sequence[int], tensor: Value | None) -> None:
        super().__init__(dtype, product(shape) * part_count(dtype))
        self.shape, self.order, self.array_dtype = tuple(shape), tuple(order), dtype
        self.strides = dense_strides(shape, order, part_count(dtype))
        self.tensor = tensor
        # A field is a view of some of the words, so records are never a tensor.
        if tensor is None or dtype.names is not None:
            self._promote()
            self.tensor = None

    def _promote(self) -> None:
        recorder = current()
        with recorder.inside(self.scope):
            self.buffer = recorder.build("alloc", dtype=self.dtype, size=sizes.operand(self.length))
            if self.tensor is not None:
                write_buffer(self.buffer, self.tensor, 0, self.strides)


class InputStorage(Storage):
    """The memory of an argument. Its `example` is the real array of the call being captured."""

    def __init__(self, example: np.ndarray, number: int, length: Size, argument: ir.Value) -> None:
        super().__init__(example.dtype, length)
        self.born = 0
        self.example, self.argument = example, argument
        self.number = self.origin = number
        self._overlapping = sorted(storage_recorder().input_bounds.add(example, self), key=lambda other: other.number)
        for other in self._overlapping:
            other._overlapping.append(self)

    def overlapping(self) -> list["InputStorage"]:
        return self._overlapping

    def as_buffer(self) -> ir.Value:
        buffer = super().as_buffer()
        for other in self.overlapping():
            if other.buffer is None:
                other.as_buffer()
        return buffer

    def _promote(self) -> None:
        """Turn the tensor argument into a buffer. Its earlier uses get a read of that buffer at function entry."""
        assert self.tensor is not None
        recorder, shape = current(), self.tensor.shape
        uses = [(use.owner, use.operand_number) for use in self.argument.uses]
        self.argument.set_type(BufferType(self.dtype).to_mlir())
        self.buffer = recorder.top.block.arguments[self.argument.arg_number]
        if not uses:
            return
        entry = Scope(recorder.top.block, open_op=recorder.top.block.operations[0].operation)
        with recorder.inside(entry):
            on_entry = read_buffer(self.buffer, self.dtype, shape, 0, dense_strides(shape, range(len(shape)))).parts[0]
        for user, position in uses:
            user.operands[position] = on_entry


class CarriedStorage(Storage):
    """A buffer that control flow carries. At run time it is one of `sources`."""

    def __init__(self, dtype: np.dtype, buffer: ir.Value, length: Size, origin: Size, sources: set[Storage]) -> None:
        super().__init__(dtype, length)
        self.buffer, self.origin, self.sources = buffer, origin, sources
        storage_recorder().carried_lengths[buffer] = length

    def possible_memories(self) -> Iterator[Storage]:
        seen: set[Storage] = {self}
        pending = list(self.sources)
        while pending:
            if (storage := pending.pop()) not in seen:
                seen.add(storage)
                if isinstance(storage, CarriedStorage):
                    pending += storage.sources
                else:
                    yield storage
