"""Distributes a loop's chunks among threads.

The pool's own balancing would leave the calling thread waiting where it cannot see Ctrl-C. So each thread gets one
task, in which it runs its own share of the chunks, steals from the other shares, and then polls until all are done.
"""

from collections.abc import Callable

from mlir import ir

from ... import abi, emit, lowlevel
from ...emit import Val
from ...walk import body_of
from .frame import GAVE_UP, LOG_FULL, Team, poll_status, status

_MAX_SHARES = 32
_WORDS_PER_LINE = 8
TEAM_WORDS = Team.NEXT + _MAX_SHARES * _WORDS_PER_LINE
_SPINS_BEFORE_YIELDING = 1 << 14


def share(module: ir.Module, team: Val, context: Val, tasks: Val, count: Val, run: Callable[..., Val]) -> Val:
    """Calls `run(chunk, task, may_run)`, which returns a status, for each of `count` chunks.

    Returns the overall status. `may_run` is false once any chunk has stopped.
    """
    zero, one, shares = lowlevel.word(0), lowlevel.word(1), tasks.min(_MAX_SHARES)

    def counter(number: Val) -> Val:
        return lowlevel.at(team, number * _WORDS_PER_LINE + Team.NEXT)

    def deal(number: Val) -> list[Val]:
        lowlevel.store(count * number / shares, counter(number), 0)
        return []

    def record_status(found: Val) -> None:
        def stop() -> None:
            emit.if_else(found.eq(abi.CANCELLED), lambda: lowlevel.store(1, team, Team.IS_CANCELLED, "relaxed"))
            emit.if_else(found.eq(LOG_FULL), lambda: lowlevel.store(1, team, Team.IS_LOG_FULL, "relaxed"))
            lowlevel.store(1, team, Team.MUST_STOP, "relaxed")

        emit.if_else(found.ne(abi.OK), stop)

    def may_go_on() -> Val:
        return lowlevel.load(team, Team.MUST_STOP, ordering="relaxed").eq(0)

    def drain(task: Val, number: Val, finished: Val) -> list[Val]:
        end = count * (number + 1) / shares

        def take(finished: Val) -> tuple[Val, list[Val]]:
            def work() -> None:
                record_status(run(chunk, task, is_running := may_go_on()))
                # A chunk may be too short to poll, and yet there may be hundreds of them.
                is_due = is_running & (finished & 7).eq(7)
                emit.if_else(is_due, lambda: record_status(poll_status(module, team, context)))

            chunk = lowlevel.update("add", counter(number), 0, 1)
            emit.if_else(is_taken := chunk < end, work)
            return is_taken, [emit.select(is_taken, finished + 1, finished)]

        return emit.do_while([finished], take)

    def wait(spins: Val) -> tuple[Val, list[Val]]:
        def rest() -> None:
            lowlevel.call("sched_yield", result="w")
            record_status(poll_status(module, team, context))

        emit.if_else(spins > _SPINS_BEFORE_YIELDING, rest)
        return (lowlevel.load(team, Team.FINISHED, ordering="relaxed") < count) & may_go_on(), [spins + 1]

    for word in (Team.IS_CANCELLED, Team.IS_LOG_FULL, Team.FINISHED):
        lowlevel.store(0, team, word)
    emit.for_loop(zero, shares, one, [], deal, keep_type=True)
    with ir.InsertionPoint.at_block_terminator(block := body_of(emit.forall(emit.as_index(tasks), min_shared=2))):
        task = lowlevel.word(Val(block.arguments[0]))
        ran = emit.for_loop(zero, shares, one, [zero], lambda k, n: drain(task, (task + k) % shares, n), keep_type=True)
        lowlevel.update("add", team, Team.FINISHED, ran[0])
        emit.do_while([zero], wait)
    stopped = emit.select(may_go_on(), status(abi.OK), GAVE_UP)
    stopped = emit.select(lowlevel.load(team, Team.IS_LOG_FULL).ne(0), LOG_FULL, stopped)
    return emit.select(lowlevel.load(team, Team.IS_CANCELLED).ne(0), abi.CANCELLED, stopped)
