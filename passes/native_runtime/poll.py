"""Implements `poll`, which long loops call to learn whether they must stop.

Python runs signal handlers only in the interpreter, and only on its main thread. So on that thread, `poll` calls back
into the host (a "visit") at intervals. No handler is installed or replaced, and other threads never wait for the GIL.
"""

from ..abi import POLL_REQUEST, ContextField
from ..emit import Val, const, if_else, integer
from ..lowlevel import call, call_address, define, load, stack, store, word

# The interval between visits, each of which can wait 5 ms for the GIL.
VISIT_NANOSECONDS = 100_000_000
_CLOCK_MONOTONIC_COARSE = 6


def define_poll() -> None:
    define("stepwell_poll", "p", _poll)


def _poll(context: Val) -> Val:
    reading, go_on = stack(2), const(integer(32), 0)

    def visit_if_due() -> list[Val]:
        call("clock_gettime", const(integer(32), _CLOCK_MONOTONIC_COARSE), reading, result="w")
        now = load(reading, 0) * 10**9 + load(reading, 1)

        def visit() -> list[Val]:
            store(now + VISIT_NANOSECONDS, context, ContextField.NEXT_VISIT)
            return call_address(load(context, ContextField.CALLBACK, "p"), context, POLL_REQUEST, context, result="w")

        return if_else(now >= load(context, ContextField.NEXT_VISIT), visit, lambda: [go_on], [integer(32)])

    has_signals = call("pthread_self", result="i").eq(load(context, ContextField.SIGNAL_THREAD))
    (raised,) = if_else(has_signals, visit_if_due, lambda: [go_on], [integer(32)])
    is_cancelled = load(context, ContextField.CANCEL, ordering="relaxed").ne(word(0))
    return raised | is_cancelled.convert("arith.extui", integer(32))
