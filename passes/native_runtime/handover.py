"""Transfers scratch blocks from a context's slots to NumPy arrays and back, and is the allocator of those arrays.

A `Header` precedes each array's data. Freed blocks are queued until a context reclaims them for their original slots.
"""

import enum

from ...runtime.recycler import MAX_KEPT_BLOCKS, MAX_RECYCLED_BYTES
from ..abi import ContextField
from ..emit import Val, const, for_loop, if_else, integer, pointer, select
from ..lowlevel import address_of, at, call, define, define_zeros, load, null, stack, store, update, word
from .recycler import offer_pages
from .scratch import HEADROOM, Block, block_of, free_block

# An array may take a block that is larger than it needs by at most 1 / this of its size.
_MAX_WASTE_DIVISOR = 4


class Header(enum.IntEnum):
    OFFSET = -1  # Of the data, in bytes from the start of the allocation.
    CAPACITY = -2  # As in `Block`; 0 if the memory is not fit for a slot.
    SLOT = -3


def define_handover() -> None:
    define_zeros("waiting", MAX_KEPT_BLOCKS, alignment=8)
    define("stepwell_block_malloc", "pi", lambda _, size: _allocate(size))
    define("stepwell_block_calloc", "pii", lambda _, count, size: _allocate_zeros(count * size))
    define("stepwell_block_realloc", "ppi", lambda _, data, size: _resize(data, size))
    define("stepwell_block_free", "ppi", lambda _, data, __: _retire(data))
    define("stepwell_find_block", "pii", _find)
    define("stepwell_give_block", "pip", _give)
    define("stepwell_reclaim_blocks", "p", _reclaim)


def _number(address: Val) -> Val:
    return address.convert("llvm.ptrtoint", integer(64))


def _allocation(data: Val) -> Val:
    return at(data, -load(data, Header.OFFSET), bits=8)


def _data_in(allocation: Val, offset: Val) -> Val:
    def data() -> list[Val]:
        start = at(allocation, offset, bits=8)
        store(offset, start, Header.OFFSET)
        store(0, start, Header.CAPACITY)
        return [start]

    return if_else(_number(allocation).ne(0), data, lambda: [allocation], [pointer()])[0]


def _allocate(size: Val) -> Val:
    place = stack(1)
    status = call("posix_memalign", place, HEADROOM, HEADROOM + size, result="w")
    return _data_in(select(status.eq(0), load(place, 0, "p"), null()), word(HEADROOM))


def _allocate_zeros(size: Val) -> Val:
    def clear() -> None:
        call("memset", data, const(integer(32), 0), size, result="p")

    data = _allocate(size)
    if_else(_number(data).ne(0), clear)
    return data


def _resize(data: Val, size: Val) -> Val:
    def move() -> list[Val]:
        offset = load(data, Header.OFFSET)
        return [_data_in(call("realloc", _allocation(data), offset + size, result="p"), offset)]

    return if_else(_number(data).ne(0), move, lambda: [_allocate(size)], [pointer()])[0]


def _free(data: Val) -> None:
    def free() -> None:
        call("free", _allocation(data))

    if_else(_number(data).ne(0), free)


def _swap(place: Val, data: Val) -> Val:
    return update("exchange", at(address_of("waiting"), place), 0, _number(data)).convert("llvm.inttoptr", pointer())


def _retire(data: Val) -> None:
    def keep() -> None:
        offer_pages(_number(data), load(data, Header.CAPACITY))
        # Shift the queue by one place, and free the oldest block.
        _free(for_loop(0, MAX_KEPT_BLOCKS, 1, [data], lambda place, newer: [_swap(place, newer)])[0])

    def decide() -> None:
        capacity = load(data, Header.CAPACITY)
        if_else((capacity > 0) & (capacity <= MAX_RECYCLED_BYTES), keep, lambda: _free(data))

    if_else(_number(data).ne(0), decide)


def _find(context: Val, address: Val, size: Val) -> Val:
    """1 + the slot whose block starts at `address`, or 0 if there is none that suits an array of `size` bytes."""

    def look(slot: Val, found: Val) -> list[Val]:
        block = block_of(context, word(slot))
        # The support code of a program that an earlier version saved may leave no room for the header.
        has_room = address - load(block, Block.ALLOCATION) >= HEADROOM
        is_close_fit = load(block, Block.CAPACITY) <= size + size / _MAX_WASTE_DIVISOR
        return [select(load(block, Block.START).eq(address) & has_room & is_close_fit, word(slot) + 1, found)]

    return for_loop(0, load(context, ContextField.SCRATCH_SLOTS), 1, [word(0)], look)[0]


def _give(context: Val, found: Val, data_pointer: Val) -> None:
    block = block_of(context, found - 1)
    data = load(block, Block.START, "p")
    store(_number(data) - load(block, Block.ALLOCATION), data, Header.OFFSET)
    store(load(block, Block.CAPACITY), data, Header.CAPACITY)
    store(found - 1, data, Header.SLOT)
    store(0, block, Block.ALLOCATION)
    free_block(context, block)
    _free(load(data_pointer, 0, "p"))
    store(data, data_pointer, 0)


def _reclaim(context: Val) -> None:
    def visit(place: Val) -> None:
        data = _swap(place, null())
        if_else(_number(data).ne(0), lambda: _put_back(context, place, data))

    for_loop(0, MAX_KEPT_BLOCKS, 1, [], visit)


def _put_back(context: Val, place: Val, data: Val) -> None:
    """Return a block to its slot. If the slot now has a block at least as large, requeue it."""
    slot, capacity = load(data, Header.SLOT), load(data, Header.CAPACITY)

    def is_larger() -> list[Val]:
        return [capacity > load(block_of(context, slot), Block.CAPACITY)]

    def install() -> None:
        block = block_of(context, slot)
        free_block(context, block)
        store(data, block, Block.START)
        store(capacity, block, Block.CAPACITY)
        store(_allocation(data), block, Block.ALLOCATION)
        store(load(context, ContextField.SCRATCH_BYTES) + capacity, context, ContextField.SCRATCH_BYTES)

    has_slot = slot < load(context, ContextField.SCRATCH_SLOTS)
    (is_wanted,) = if_else(has_slot, is_larger, lambda: [has_slot], [has_slot.type])
    if_else(is_wanted, install, lambda: _free(_swap(place, data)))
