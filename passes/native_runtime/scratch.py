"""The allocator behind `reserve`: a table of blocks, one for each slot, that a context keeps from call to call."""

import enum

from ..abi import ContextField
from ..emit import Val, const, for_loop, if_else, integer, pointer, select
from ..lowlevel import at, call, define, load, null, store, word
from ..target import LINE_BYTES, PAGE_BYTES

_HUGE_PAGE_BYTES = 2 << 20
_MADV_HUGEPAGE = 14
# Bytes left free before each block, for the header that handover.py writes when an array takes the block over.
HEADROOM = LINE_BYTES
# Beyond any address space, and small enough that nothing below overflows. Negative numbers count as larger.
_MAX_REQUEST = 1 << 56


class Block(enum.IntEnum):
    START = 0
    CAPACITY = 1  # The block serves only requests smaller than this, so 0 serves none.
    ALLOCATION = 2
    WORDS = 3


def define_scratch() -> None:
    define("stepwell_reserve", "pii", _reserve)
    define("stepwell_free_scratch", "p", _free_scratch)


def block_of(context: Val, slot: Val) -> Val:
    return at(load(context, ContextField.SCRATCH_TABLE, "p"), slot * Block.WORDS)


def _reserve(context: Val, slot: Val, size: Val) -> Val:
    def from_table() -> list[Val]:
        block = block_of(context, slot)
        if_else(size >= load(block, Block.CAPACITY), lambda: _grow_block(context, block, slot, size))
        return [load(block, Block.START, "p")]

    def has_slot() -> Val:
        return slot < load(context, ContextField.SCRATCH_SLOTS)

    is_valid = (slot | size).compare("ult", _MAX_REQUEST)
    if_else(is_valid & ~has_slot(), lambda: _grow_table(context, 2 * slot + 16))
    return if_else(is_valid & has_slot(), from_table, lambda: [null()], [pointer()])[0]


def _grow_table(context: Val, slots: Val) -> None:
    old_slots = load(context, ContextField.SCRATCH_SLOTS)
    table = call("realloc", load(context, ContextField.SCRATCH_TABLE, "p"), slots * (8 * Block.WORDS), result="p")

    def adopt() -> None:
        added = (slots - old_slots) * (8 * Block.WORDS)
        call("memset", at(table, old_slots * Block.WORDS), const(integer(32), 0), added, result="p")
        store(table, context, ContextField.SCRATCH_TABLE)
        store(slots, context, ContextField.SCRATCH_SLOTS)

    if_else(table.convert("llvm.ptrtoint", integer(64)).ne(0), adopt)


def free_block(context: Val, block: Val) -> None:
    store(load(context, ContextField.SCRATCH_BYTES) - load(block, Block.CAPACITY), context, ContextField.SCRATCH_BYTES)
    call("free", load(block, Block.ALLOCATION, "p"))
    for field in (Block.START, Block.CAPACITY, Block.ALLOCATION):
        store(0, block, field)


def _grow_block(context: Val, block: Val, slot: Val, size: Val) -> None:
    free_block(context, block)
    # Blocks that all began at one offset in a page would compete for the same cache sets.
    stagger = (slot * (9 * LINE_BYTES) - HEADROOM & PAGE_BYTES - 1) + HEADROOM
    capacity, large = size + LINE_BYTES, size >= _HUGE_PAGE_BYTES
    alignment = select(large, word(_HUGE_PAGE_BYTES), PAGE_BYTES)
    status = call("posix_memalign", at(block, Block.ALLOCATION), alignment, stagger + capacity, result="w")

    def adopt() -> None:
        allocation = load(block, Block.ALLOCATION, "p")

        def advise() -> None:
            call("madvise", allocation, stagger + capacity, const(integer(32), _MADV_HUGEPAGE), result="w")

        if_else(large, advise)
        store(at(allocation, stagger >> 3), block, Block.START)
        store(capacity, block, Block.CAPACITY)
        store(load(context, ContextField.SCRATCH_BYTES) + capacity, context, ContextField.SCRATCH_BYTES)

    if_else(status.eq(0), adopt)


def _free_scratch(context: Val) -> None:
    def free(slot: Val) -> None:
        call("free", load(block_of(context, slot), Block.ALLOCATION, "p"))

    for_loop(0, load(context, ContextField.SCRATCH_SLOTS), 1, [], free)
    call("free", load(context, ContextField.SCRATCH_TABLE, "p"))
    for field in (ContextField.SCRATCH_TABLE, ContextField.SCRATCH_SLOTS, ContextField.SCRATCH_BYTES):
        store(0, context, field)
