"""Runs the blocks of a launch one after another, and in each, one warp at a time up to the next barrier.

A suspended thread records where it waits in `WAITS_AT`: an odd number for a barrier, an even one for a warp operation,
and 0 once it is done. All threads of a warp, and all warps of a block, must wait at the same place.
"""

from ....runtime.cuda.abi import SIMULATE, Fault, Machine
from ... import emit, lowlevel
from ...emit import Val, for_loop, if_else
from ...lowlevel import word
from ..kernels import WARP
from .state import MACHINE, State

_DONE = 0


def define_scheduler() -> None:
    lowlevel.define_zeros(MACHINE, 1, 8)
    lowlevel.define(SIMULATE, "pppii", _simulate)


def _simulate(machine: Val, kernel: Val, arguments: Val, blocks: Val, threads: Val) -> None:
    lowlevel.store(machine, lowlevel.address_of(MACHINE), 0)
    state, yes, no = State(), emit.const(emit.integer(1), 1), emit.const(emit.integer(1), 0)

    def in_turn(number: Val, first: Val | int, last: Val) -> Val:
        return emit.select(state[Machine.IS_REVERSED].ne(0), last - number + first, number)

    def agree(first: Val, end: Val) -> Val:
        """Returns where these threads wait, and records a fault if they differ."""
        place = state[first + Machine.WAITS_AT]

        def compare(thread: Val) -> None:
            state[Machine.THREAD] = thread
            state.fail_if(state[thread + Machine.WAITS_AT].ne(place), Fault.DIVERGENCE)

        for_loop(first, end, 1, [], lambda thread: compare(word(thread)))
        return place

    def advance(thread: Val, is_new: Val) -> None:
        def start() -> None:
            state[thread + Machine.EXCHANGE_COUNTS] = 0
            lowlevel.call_address(kernel, arguments)

        def resume() -> None:
            emit.create("llvm.intr.coro.resume", [lowlevel.load(state.base, thread + Machine.FIBERS, "p")])

        state[Machine.THREAD], state[thread + Machine.WAITS_AT] = thread, _DONE
        if_else(is_new, start, resume)

    def run_warp(first: Val, is_new: Val) -> None:
        end = (first + WARP).min(threads)

        def step_warp(_: Val, is_new: Val) -> list[Val]:
            for_loop(first, end, 1, [], lambda thread: advance(in_turn(word(thread), first, end - 1), is_new))
            place = agree(first, end)
            return [place.ne(_DONE) & (place & 1).eq(0), no]

        emit.while_loop([yes, is_new], lambda goes_on, _: goes_on & state.is_sound(), step_warp)

    def to_barrier(_: Val, is_new: Val) -> list[Val]:
        for_loop(0, threads, WARP, [], lambda first: run_warp(in_turn(word(first), 0, threads - 1 & -WARP), is_new))
        state[Machine.EPOCH] += 1
        return [agree(word(0), threads).ne(_DONE), no]

    def run_block(block: Val) -> list[Val]:
        state[Machine.BLOCK] = in_turn(block, 0, blocks - 1)
        state[Machine.BLOCK_EPOCH] = state[Machine.EPOCH] = state[Machine.EPOCH] + 1
        emit.while_loop([yes, yes], lambda goes_on, _: goes_on & state.is_sound(), to_barrier)
        return [block + 1]

    emit.while_loop([word(0)], lambda block: (block < blocks) & state.is_sound(), run_block)
