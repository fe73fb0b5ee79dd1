"""A NumPy allocator that keeps a few freed blocks for later requests of the same size, which avoids page faults.

Each function's first argument is the allocator that it wraps. A kept block starts with the words of `Kept`.
"""

import enum
from collections.abc import Callable

from ...runtime.recycler import MAX_KEPT_BLOCKS, MAX_RECYCLED_BYTES, MIN_BYTES, Allocator
from ..emit import Val, const, for_loop, if_else, integer, pointer
from ..lowlevel import address_of, at, call, call_address, define, define_zeros, load, store, update, word

_HUGE_PAGE = 2 << 20
# From this size on, malloc would return a freed block to the system. So a kept block gets MADV_FREE, which lets the
# system take its pages if memory runs short.
_MIN_RECLAIMABLE_BYTES = 32 << 20
_MADV_FREE = 8


class Kept(enum.IntEnum):
    SIZE = 0
    # How many requests no kept block could meet since this one was freed. The second miss releases it.
    MISSES = 1


def define_recycler() -> None:
    define_zeros("kept", MAX_KEPT_BLOCKS, alignment=8)
    define("stepwell_malloc", "pi", _malloc)
    define("stepwell_calloc", "pii", lambda inner, *sizes: _wrapped(inner, Allocator.CALLOC, *sizes)[0])
    define("stepwell_realloc", "pii", lambda inner, *request: _wrapped(inner, Allocator.REALLOC, *request)[0])
    define("stepwell_free", "pii", _free)


def _wrapped(inner: Val, function: Allocator, *arguments: Val) -> list[Val]:
    result = "" if function is Allocator.FREE else "i"
    return call_address(load(inner, function, "p"), load(inner, Allocator.CONTEXT, "p"), *arguments, result=result)


def _header(block: Val) -> Val:
    return block.convert("llvm.inttoptr", pointer())


def _swap(slot: Val, block: Val) -> Val:
    return update("exchange", at(address_of("kept"), slot), 0, block)


def _release(inner: Val, block: Val) -> None:
    def release() -> None:
        _wrapped(inner, Allocator.FREE, block, load(_header(block), Kept.SIZE))

    if_else(block.ne(0), release)


def _inspect(inner: Val, slot: Val, should_take: Callable[[Val], Val]) -> Val:
    """Take the slot's block if `should_take(header)`, or else return 0. Other threads cannot take it meanwhile."""
    block = _swap(slot, word(0))

    def put_back() -> list[Val]:
        _release(inner, _swap(slot, block))
        return [word(0)]

    def decide() -> list[Val]:
        return if_else(should_take(_header(block)), lambda: [block], put_back, [integer(64)])

    return if_else(block.ne(0), decide, lambda: [block], [integer(64)])[0]


def _malloc(inner: Val, size: Val) -> Val:
    def look(slot: Val, found: Val) -> list[Val]:
        return [found | _inspect(inner, slot, lambda header: found.eq(0) & load(header, Kept.SIZE).eq(size))]

    def allocate_new() -> list[Val]:
        def age(slot: Val) -> None:
            _release(inner, _inspect(inner, slot, lambda header: update("add", header, Kept.MISSES, 1) > 0))

        for_loop(0, MAX_KEPT_BLOCKS, 1, [], age)
        return _wrapped(inner, Allocator.MALLOC, size)

    (found,) = for_loop(0, MAX_KEPT_BLOCKS, 1, [word(0)], look)
    return if_else(found.ne(0), lambda: [found], allocate_new, [integer(64)])[0]


def offer_pages(block: Val, size: Val) -> None:
    def advise() -> None:
        first, end = (block + _HUGE_PAGE + 8 * len(Kept)) & -_HUGE_PAGE, (block + size) & -_HUGE_PAGE
        call("madvise", _header(first), end - first, const(integer(32), _MADV_FREE), result="w")

    if_else(size >= _MIN_RECLAIMABLE_BYTES, advise)


def _free(inner: Val, block: Val, size: Val) -> None:
    def keep() -> None:
        store(size, _header(block), Kept.SIZE)
        store(0, _header(block), Kept.MISSES)
        offer_pages(block, size)
        # Shift the blocks by one slot, and release the oldest.
        _release(inner, for_loop(0, MAX_KEPT_BLOCKS, 1, [block], lambda slot, newer: [_swap(slot, newer)])[0])

    def give_back() -> None:
        _wrapped(inner, Allocator.FREE, block, size)

    if_else(block.ne(0) & (size >= MIN_BYTES) & (size <= MAX_RECYCLED_BYTES), keep, give_back)
