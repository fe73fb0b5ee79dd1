"""The work-stealing thread pool behind `parallel_for`.

Each worker has a record, its *seat*, and the caller uses seat 0. The caller assigns a contiguous share of the tasks to
each seat and offers the job. A worker that accepts runs its own share from the front, then steals from the back of the
others' shares. When no task is left, the caller withdraws the offers that were not accepted, and waits only for the
workers that accepted. Zeroed memory is a valid pool with no threads, which is what a forked child needs.
"""

import enum
import signal
import time
from collections.abc import Callable

from ..abi import ContextField
from ..emit import Operand, Val, const, for_loop, if_else, integer, select, while_loop
from ..lowlevel import (
    address_of,
    at,
    call,
    call_address,
    compare_and_swap,
    define,
    define_zeros,
    intrinsic,
    load,
    null,
    stack,
    store,
    update,
    word,
)
from ..target import Target

MAX_WORKERS = 1024
SPIN_NANOSECONDS = 150_000
_POLLS_PER_CLOCK_READING = 32
_SIGNAL_SET_WORDS = 16


class Seat(enum.IntEnum):
    """Word offsets in a seat. All fields that a dispatch touches share one cache line."""

    STATE = 0
    UNCLAIMED = 1  # Tasks left in the share. Whoever takes one off this count owns a task at the front or the back.
    FRONT = 2
    BACK = 3
    BODY = 4
    CAPTURES = 5
    TEAM = 6  # How many seats the job uses.
    SEMAPHORE = 8
    WORDS = 16


class State(enum.IntEnum):
    IDLE = 0
    OFFERED = 1
    RUNNING = 2
    ASLEEP = 3


# Word offsets in the pool's header, which the seats follow.
_BUSY, _THREADS = 0, 1


def define_seats() -> None:
    """The seats, and `run_tasks(worker)`."""
    define_zeros("pool", (1 + MAX_WORKERS) * Seat.WORDS, alignment=8 * Seat.WORDS)
    define("run_tasks", "i", _run_tasks, "internal")


def define_pool(target: Target) -> None:
    define_seats()
    define("spin_while", "pi", lambda seat, state: _spin_while(seat, state, target), "internal")
    define("serve", "i", _serve, "internal")
    define("stepwell_parallel_for", "pppi", _parallel_for)
    define("stepwell_forget_pool", "", _forget_pool)


def _seat(number: Operand) -> Val:
    return at(address_of("pool"), (number + 1) * Seat.WORDS)


def _repeat(step: Callable[[], Val]) -> None:
    """Runs `step` until it returns false."""
    while_loop([], step, lambda: [])


def _run_if(condition: Val, then: Callable[[], object]) -> Val:
    """Runs `then` if the condition holds, and returns the condition."""

    def arm() -> None:
        then()

    if_else(condition, arm)
    return condition


def _spin_while(seat: Val, state: Val, target: Target) -> Val:
    """Spins for a short while. Returns whether the seat is still in `state`."""
    reading = stack(2)

    def now() -> Val:
        call("clock_gettime", const(integer(32), time.CLOCK_MONOTONIC), reading, result="w")
        return load(reading, 0) * 10**9 + load(reading, 1)

    def unchanged() -> Val:
        return load(seat, Seat.STATE, ordering="acquire").eq(state)

    def pause(polls: Val) -> list[Val]:
        if target.architecture == "x86_64":
            intrinsic("llvm.x86.sse2.pause")
        else:
            intrinsic("llvm.aarch64.isb", const(integer(32), 15))
        return [polls + 1]

    def poll() -> Val:
        (polls,) = while_loop([word(0)], lambda polls: unchanged() & (polls < _POLLS_PER_CLOCK_READING), pause)
        return polls.eq(_POLLS_PER_CLOCK_READING)

    def poll_until_deadline() -> None:
        deadline = now() + SPIN_NANOSECONDS
        _repeat(lambda: if_else(poll(), lambda: [now() < deadline], lambda: [const(integer(1), 0)], [integer(1)])[0])

    if_else(poll(), poll_until_deadline)
    return unchanged()


def _run_tasks(worker: Val) -> None:
    own = _seat(worker)
    body, captures, team = load(own, Seat.BODY, "p"), load(own, Seat.CAPTURES, "p"), load(own, Seat.TEAM)

    def drain(distance: Val) -> None:
        number = worker + word(distance)
        seat = _seat(select(number < team, number, number - team))

        def run_one() -> None:
            stealing = distance.ne(0)
            end = at(seat, select(stealing, word(Seat.BACK), Seat.FRONT))
            call_address(body, captures, update("add", end, 0, select(stealing, word(-1), 1)), worker)

        def claim() -> list[Val]:
            return [_run_if(update("add", seat, Seat.UNCLAIMED, -1) > 0, run_one)]

        def step() -> Val:
            # A plain load first avoids contention on the cache line when no task is left.
            any_left = load(seat, Seat.UNCLAIMED, ordering="relaxed") > 0
            return if_else(any_left, claim, lambda: [any_left], [integer(1)])[0]

        _repeat(step)

    for_loop(0, team, 1, [], drain)


def _serve(worker: Val) -> Val:
    """A worker thread's main loop. Its number is passed as the thread's pointer argument."""
    seat = _seat(worker)

    def work() -> None:
        call("run_tasks", worker)
        store(State.IDLE, seat, Seat.STATE, "release")

    def sleep() -> None:
        _repeat(lambda: call("sem_wait", at(seat, Seat.SEMAPHORE), result="w").ne(0))

    def serve_once() -> Val:
        if_else(
            call("spin_while", seat, State.IDLE, result="b"),
            lambda: if_else(compare_and_swap(seat, Seat.STATE, State.IDLE, State.ASLEEP), sleep),
            lambda: if_else(compare_and_swap(seat, Seat.STATE, State.OFFERED, State.RUNNING), work),
        )
        return const(integer(1), 1)

    _repeat(serve_once)
    return null()


def _parallel_for(context: Val, body: Val, captures: Val, tasks: Val) -> None:
    temporaries = stack(2 * _SIGNAL_SET_WORDS + 1)

    def run_team(team: Val) -> None:
        if_else(load(address_of("pool"), _THREADS) < team - 1, lambda: _start_threads(team, temporaries))
        for_loop(1, team, 1, [], lambda number: _offer(_seat(number)))
        call("run_tasks", 0)
        for_loop(1, team, 1, [], lambda number: _withdraw_or_wait(_seat(number)))

    share_tasks(context, body, captures, tasks, run_team)


def share_tasks(context: Val, body: Val, captures: Val, tasks: Val, run_team: Callable[[Val], None]) -> None:
    """Assign tasks to seats, then call `run_team(seats)`, which must make each thread call `run_tasks`.

    If the team would be one thread, or the pool is busy, the caller runs all tasks itself.
    """
    pool = address_of("pool")
    team = load(context, ContextField.WORKERS).min(tasks).min(MAX_WORKERS)

    def alone() -> None:
        for_loop(0, tasks, 1, [], lambda task: call_address(body, captures, task, 0))

    def together() -> None:
        _assign_tasks(body, captures, tasks, team)
        run_team(team)
        store(0, pool, _BUSY, "release")

    wanted = team > 1
    (acquired,) = if_else(wanted, lambda: [compare_and_swap(pool, _BUSY, 0, 1)], lambda: [wanted], [integer(1)])
    if_else(acquired, together, alone)


def _start_threads(team: Val, temporaries: Val) -> None:
    """If a thread cannot be started, the other workers steal its share."""
    pool, set_mask = address_of("pool"), const(integer(32), signal.SIG_SETMASK)
    every_signal, old_mask, thread = (at(temporaries, n * _SIGNAL_SET_WORDS) for n in range(3))

    def start(number: Val) -> None:
        zero = const(integer(32), 0)
        call("sem_init", at(_seat(number), Seat.SEMAPHORE), zero, zero, result="w")
        status = call("pthread_create", thread, null(), address_of("serve"), number, result="w")
        _run_if(status.eq(0), lambda: call("pthread_detach", load(thread, 0), result="w"))

    started = load(pool, _THREADS)
    store(team - 1, pool, _THREADS)  # First, so that a fork in between forgets these seats too.
    # Threads inherit the mask, so no signal meant for the interpreter goes to a worker.
    call("sigfillset", every_signal, result="w")
    call("pthread_sigmask", set_mask, every_signal, old_mask, result="w")
    for_loop(started + 1, team, 1, [], start)
    call("pthread_sigmask", set_mask, old_mask, null(), result="w")


def _assign_tasks(body: Val, captures: Val, tasks: Val, team: Val) -> None:
    least, extra = tasks / team, tasks % team

    def assign_share(number: Val, front: Val) -> list[Val]:
        size = select(word(number) < extra, least + 1, least)
        share = {Seat.UNCLAIMED: size, Seat.FRONT: front, Seat.BACK: front + size - 1}
        seat = _seat(number)
        for field, value in {**share, Seat.BODY: body, Seat.CAPTURES: captures, Seat.TEAM: team}.items():
            store(value, seat, field)
        return [front + size]

    for_loop(0, team, 1, [word(0)], assign_share)


def _offer(seat: Val) -> None:
    asleep = update("exchange", seat, Seat.STATE, State.OFFERED).eq(State.ASLEEP)
    _run_if(asleep, lambda: call("sem_post", at(seat, Seat.SEMAPHORE), result="w"))


def _withdraw_or_wait(seat: Val) -> None:
    def still_running() -> Val:
        # A worker that is this late may be waiting for our core.
        late = call("spin_while", seat, State.RUNNING, result="b")
        return _run_if(late, lambda: call("sched_yield", result="w"))

    if_else(~compare_and_swap(seat, Seat.STATE, State.OFFERED, State.IDLE), lambda: _repeat(still_running))


def _forget_pool() -> None:
    pool = address_of("pool")
    call("memset", pool, const(integer(32), 0), (load(pool, _THREADS) + 2) * (8 * Seat.WORDS), result="p")
