"""Checks every load and store, and translates its device address to a host address.

To detect races, each byte of shared memory is stamped with its last writer and last reader, and with the epoch (the
interval between two barriers) of those accesses.
"""

from ....runtime.cuda.abi import (
    ALLOCATION_SHIFT,
    ALLOCATION_START,
    FIRST_ALLOCATION,
    MAX_ALLOCATIONS,
    MAX_THREADS,
    SHARED_BYTES,
    Fault,
    Machine,
)
from ...emit import Val, for_loop, if_else, pointer, select
from ...lowlevel import define
from .state import State

GLOBAL, SHARED = "stepwell_global", "stepwell_shared"

# An address in shared memory holds its array's start and length, and then the offset from `_MIDDLE`.
_FIELD, _MIDDLE = 24, 1 << 23
# A stamp is an epoch, and then a thread or `_SEVERAL`.
_SEVERAL, _THREAD_BITS = MAX_THREADS, MAX_THREADS.bit_length()


def shared_address(start: int, length: int) -> int:
    return (start << 16 | length) << _FIELD | _MIDDLE


def define_checks() -> None:
    define(GLOBAL, "iii", _global, "internal")
    define(SHARED, "iiib", _shared, "internal")


def _check(state: State, fault: Fault, offset: Val, size: Val, alignment: Val, limit: Val) -> None:
    state.fail_if((offset < 0) | (offset + size > limit), fault, offset, limit)
    state.fail_if((offset & alignment - 1).ne(0), Fault.MISALIGNED, offset, alignment)


def _unless_faulty(state: State, address: Val) -> Val:
    return select(state.is_sound(), address, state.address(Machine.NOWHERE)).convert("llvm.inttoptr", pointer())


def _global(address: Val, size: Val, alignment: Val) -> Val:
    state, number = State(), (address >> ALLOCATION_SHIFT) - FIRST_ALLOCATION
    # Allocation 0 is never made, so its size is 0.
    entry = select(number.compare("ult", MAX_ALLOCATIONS), number, 0) * 2 + Machine.ALLOCATIONS
    offset = (address & (1 << ALLOCATION_SHIFT) - 1) - ALLOCATION_START
    _check(state, Fault.GLOBAL_OUT_OF_BOUNDS, offset, size, alignment, state[entry + 1])
    return _unless_faulty(state, state[entry] + offset)


def _shared(address: Val, size: Val, alignment: Val, writes: Val) -> Val:
    state, offset = State(), (address & (1 << _FIELD) - 1) - _MIDDLE
    start, length = address >> _FIELD + 16 & 0xFFFF, address >> _FIELD & 0xFFFF
    _check(state, Fault.SHARED_OUT_OF_BOUNDS, offset, size, alignment, length.min(SHARED_BYTES - start))
    epoch, first_epoch = state[Machine.EPOCH], state[Machine.BLOCK_EPOCH]
    own = epoch << _THREAD_BITS | state[Machine.THREAD]

    def is_another(stamp: Val) -> Val:
        return (stamp >> _THREAD_BITS).eq(epoch) & stamp.ne(own)

    def stamp(byte: Val) -> None:
        place = (byte.convert("arith.index_cast", own.type) + start + offset) * 2 + Machine.STAMPS
        written, read = state[place], state[place + 1]
        state.fail_if(is_another(written) | (writes & is_another(read)), Fault.RACE, offset)
        state.fail_if(~writes & ((written >> _THREAD_BITS) < first_epoch), Fault.UNWRITTEN, offset)
        state[place] = select(writes, own, written)
        state[place + 1] = select(writes, read, select(is_another(read), epoch << _THREAD_BITS | _SEVERAL, own))

    if_else(state.is_sound(), lambda: for_loop(0, size, 1, [], stamp))
    return _unless_faulty(state, state.address(Machine.SHARED) + start + offset)
