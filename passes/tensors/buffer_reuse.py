"""Which tensors and buffers can live in memory that is there anyway, since a nest overwrites it as it reads it."""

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


class Lending:
    """`homes` starts with the buffer of each result, and gains the tensors and buffers that can share one."""

    def __init__(self, block: ir.Block, results: dict[Memory, Memory]) -> None:
        self.homes = dict(results)
        # For a tensor, the buffer that it overwrites.
        self.overwritten: dict[Memory, Memory] = {}
        extracted = {memories.memory_of(op.operands[0]) for op in find(block.owner, ["tensor.extract"])}
        self.read_later = set(extracted)
        for op in reversed(ops_in(block)):
            for nest in map(read_nest, [op] if op.name == GENERIC else nests_in_order(op)):
                for store in (store for store in nest.stores if not store.combine):
                    if store.memory in self.homes and self._lend_to_a_tensor(nest, store):
                        continue
                    # Other tensors are better left to tiling, which may shrink them.
                    if op.name == GENERIC and (store.memory in self.homes or store.memory in extracted):
                        self._overwrite_a_buffer(op, nest, store)
                self.read_later.update(load.payload for load in nest.loads)

    def _lend_to_a_tensor(self, nest: Nest, store: Store) -> bool:
        free = [each for each in _overwritable(nest, store) if each not in self.read_later and each not in self.homes]
        self.homes.update(dict.fromkeys(free[:1], self.homes[store.memory]))
        return bool(free)

    def _overwrite_a_buffer(self, op: ir.Operation, nest: Nest, store: Store) -> None:
        assert store.memory.shape is not None
        length, stored_at = product(store.memory.shape), dot(store.indices, dense_strides(store.memory.shape))
        for buffer in _spent_buffers(op, nest, store.memory.element, length, stored_at):
            if buffer not in self.overwritten.values():
                self.overwritten[store.memory] = buffer
                self.homes.setdefault(store.memory, buffer)
                return


def reuse_what_calls_fill(block: ir.Block) -> None:
    """A new buffer that is computed from one which a call has filled, as from a mask's positions, takes its place."""
    called = {value for op in ops_in(block) if op.name == "func.call" for value in op.operands if _is_allocated(value)}
    readers = {holder_in(user, block) for buffer in called for user in users_through_views(buffer)}
    for op in [op for op in ops_in(block) if op in readers and op.name == GENERIC]:
        with ex.rewriting():
            nest = read_nest(op)
            if pair := next((pair for store in nest.stores for pair in _successions(op, nest, store, called)), None):
                replace_buffer(*pair)


def _successions(op: ir.Operation, nest: Nest, store: Store, among: set[ir.Value]) -> Iterator[tuple[Memory, Memory]]:
    """The buffer that `store` is the first to use, with each that could serve instead."""
    new = store.memory.root
    if not _is_allocated(new.value) or _allocation(new).block != op.block or nest.ordered or nest.reduced:
        return
    is_first = not any(holder_in(user, op.block).is_before_in_block(op) for user in users_through_views(new.value))
    if is_first and sum(access.payload.root is new for access in nest.accesses) == 1:
        for old in _spent_buffers(op, nest, new.element, _length(new), position(store.place)):
            if old.value in among and _allocation(old).is_before_in_block(_allocation(new)):
                yield new, old


def _spent_buffers(op: ir.Operation, nest: Nest, element: str, length: Size, stored_at: Size) -> Iterator[Memory]:
    """The function's own such buffers that `nest` reads for the last time, and only at `stored_at`."""
    written = {place.payload.root for place in nest.places}
    for buffer in dict.fromkeys(load.payload.root for load in nest.loads):
        if (
            _is_allocated(buffer.value)
            and buffer not in written
            and (buffer.element, _length(buffer)) == (element, length)
        ):
            reads = (load for load in nest.loads if load.payload.root is buffer)
            if all(position(read) == stored_at for read in reads) and _ends_at(buffer, op):
                yield buffer


def _ends_at(buffer: Memory, last: ir.Operation) -> bool:
    """Whether neither control flow nor anything after `last` uses it."""
    users = (op.parent.operation if op.parent.name == GENERIC else op for op in users_through_views(buffer.value))
    return all(
        user.block == last.block and not user.name.startswith("scf.") and not last.is_before_in_block(user)
        for user in users
    )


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
    """The computed tensors like the stored one that `nest` reads only where it stores."""
    elsewhere = {load.payload for load in nest.loads if load.sizes != store.indices}
    return [
        memory
        for memory in (load.payload for load in nest.loads if load.payload.is_tensor and load.payload not in elsewhere)
        if (memory.element, memory.shape) == (store.memory.element, store.memory.shape)
        and getattr(producer(memory.value), "name", "") == GENERIC
    ]
