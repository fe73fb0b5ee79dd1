"""In-place bufferization: stores a result in an operand's buffer.

That is done when the nest is the operand's last reader, and reads it only at the element being written.
"""

from collections.abc import Iterator

from mlir import ir

from ..analysis.aliasing import users_through_views
from ..analysis.polynomial import Size, dot, product
from ..nests import expr as ex
from ..nests import memories
from ..nests.expr import Memory
from ..nests.nest import Nest, Store, dense_strides, position
from ..nests.reader import GENERIC, nests_in_order, read_nest
from ..walk import find, holder_in, ops_in, producer


class BufferReuse:
    """Finds the tensors of a block that can share a buffer.

    `buffers` maps tensors to their buffers. It starts with the function's results, and grows as the block is scanned
    backwards.
    """

    def __init__(self, block: ir.Block, results: dict[Memory, Memory]) -> None:
        self.buffers = dict(results)
        # For each tensor that is computed in place, the buffer that it overwrites.
        self.overwritten: dict[Memory, Memory] = {}
        extracted = {memories.memory_of(op.operands[0]) for op in find(block.owner, ["tensor.extract"])}
        self.read_later = set(extracted)
        for op in reversed(ops_in(block)):
            for nest in map(read_nest, [op] if op.name == GENERIC else nests_in_order(op)):
                for store in (store for store in nest.stores if not store.combine):
                    if store.memory in self.buffers and self._share_with_operand(nest, store):
                        continue
                    # Other tensors are better left to tiling, which may shrink them.
                    if op.name == GENERIC and (store.memory in self.buffers or store.memory in extracted):
                        self._overwrite_a_buffer(op, nest, store)
                self.read_later.update(load.payload for load in nest.loads)

    def _share_with_operand(self, nest: Nest, store: Store) -> bool:
        free = [each for each in _overwritable(nest, store) if each not in self.read_later and each not in self.buffers]
        self.buffers.update(dict.fromkeys(free[:1], self.buffers[store.memory]))
        return bool(free)

    def _overwrite_a_buffer(self, op: ir.Operation, nest: Nest, store: Store) -> None:
        assert store.memory.shape is not None
        length, stored_at = product(store.memory.shape), dot(store.indices, dense_strides(store.memory.shape))
        for buffer in _dying_buffers(op, nest, store.memory.element, length, stored_at):
            if buffer not in self.overwritten.values():
                self.overwritten[store.memory] = buffer
                self.buffers.setdefault(store.memory, buffer)
                return


def reuse_call_outputs(block: ir.Block) -> None:
    """Computes a new buffer in place, in a buffer that a call has filled, such as the positions of a mask."""
    called = {value for op in ops_in(block) if op.name == "func.call" for value in op.operands if _is_allocated(value)}
    readers = {holder_in(user, block) for buffer in called for user in users_through_views(buffer)}
    for op in [op for op in ops_in(block) if op in readers and op.name == GENERIC]:
        with ex.rewriting():
            nest = read_nest(op)
            if pair := next((pair for store in nest.stores for pair in _replacements(op, nest, store, called)), None):
                replace_buffer(*pair)


def _replacements(op: ir.Operation, nest: Nest, store: Store, among: set[ir.Value]) -> Iterator[tuple[Memory, Memory]]:
    """If `store` is the first use of a new buffer, yields (that buffer, one of `among` that can replace it) pairs."""
    new = store.memory.root
    if not _is_allocated(new.value) or _allocation(new).block != op.block or nest.ordered or nest.reduced:
        return
    is_first = not any(holder_in(user, op.block).is_before_in_block(op) for user in users_through_views(new.value))
    if is_first and sum(access.payload.root is new for access in nest.accesses) == 1:
        for old in _dying_buffers(op, nest, new.element, _length(new), position(store.place)):
            if old.value in among and _allocation(old).is_before_in_block(_allocation(new)):
                yield new, old


def _dying_buffers(op: ir.Operation, nest: Nest, element: str, length: Size, stored_at: Size) -> Iterator[Memory]:
    """The local buffers of this `element` and `length` that `nest` reads for the last time, and only at `stored_at`."""
    written = {place.payload.root for place in nest.places}
    for buffer in dict.fromkeys(load.payload.root for load in nest.loads):
        if (
            _is_allocated(buffer.value)
            and buffer not in written
            and (buffer.element, _length(buffer)) == (element, length)
        ):
            reads = (load for load in nest.loads if load.payload.root is buffer)
            if all(position(read) == stored_at for read in reads) and _is_dead_after(buffer, op):
                yield buffer


def _is_dead_after(buffer: Memory, last: ir.Operation) -> bool:
    """Whether `buffer` is dead after `last`: neither control flow nor any later op uses it."""
    users = (op.parent.operation if op.parent.name == GENERIC else op for op in users_through_views(buffer.value))
    is_local = _allocation(buffer).block == last.block
    for user in users:
        # A nest in an earlier loop counts as that loop.
        place = holder_in(user, last.block) if is_local and user.name == GENERIC else user
        if place.block != last.block or user.name.startswith("scf.") or last.is_before_in_block(place):
            return False
    return True


def _is_allocated(value: ir.Value) -> bool:
    return getattr(producer(value), "name", "") == "memref.alloc"


def _allocation(buffer: Memory) -> ir.Operation:
    return buffer.value.owner.operation


def _length(buffer: Memory) -> Size:
    return ex.size_of(_allocation(buffer).operands[0])


def replace_buffer(old: Memory, new: Memory) -> None:
    """Nests that are read from now on use `new`, also through the views of `old`."""
    known = ex.workspace().memories
    for value in [value for value, memory in known.items() if memory.root is old]:
        del known[value]
    old.value.replace_all_uses_with(new.value)


def _overwritable(nest: Nest, store: Store) -> list[Memory]:
    """The computed tensors with the stored tensor's type and shape that `nest` reads only at the stored indices."""
    elsewhere = {load.payload for load in nest.loads if load.sizes != store.indices}
    return [
        memory
        for memory in (load.payload for load in nest.loads if load.payload.is_tensor and load.payload not in elsewhere)
        if (memory.element, memory.shape) == (store.memory.element, store.memory.shape)
        and getattr(producer(memory.value), "name", "") == GENERIC
    ]
