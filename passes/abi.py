"""The calling convention of compiled code: `i32 entry(ptr context, ptr arguments, ptr results)`."""

import enum

# What an entry returns. A status n > 0 says that check site n - 1 failed.
OK = 0
OUT_OF_MEMORY = -1
CALLBACK_RAISED = -2
CANCELLED = -3

# The number of the request that asks the host only to run its signal handlers.
POLL_REQUEST = -1


class ContextField(enum.IntEnum):
    """The 8-byte fields of a context. Programs use the first four and POLL; the rest belong to the support code."""

    PARALLEL_FOR = 0  # void (ptr context, ptr body, ptr captures, i64 tasks); void body(ptr captures, i64 task, worker)
    WORKERS = 1  # How many threads may run tasks.
    RESERVE = 2  # ptr (ptr context, i64 slot, i64 bytes)
    CALLBACK = 3  # i32 (ptr context, i64 number, ptr slots)
    SCRATCH_TABLE = 4
    SCRATCH_SLOTS = 5
    SCRATCH_BYTES = 6
    HOST = 7  # void (ptr context): serves the request in the next two fields, and clears the third if that went well.
    REQUEST_NUMBER = 8
    REQUEST_SLOTS = 9
    REQUEST_FAILED = 10
    POLL = 11  # i32 (ptr context): nonzero if the call must end.
    CANCEL = 12  # Set by any thread or signal handler, and cleared by the caller.
    SIGNAL_THREAD = 13  # The `pthread_self()` on which the host handles signals, or 0.
    NEXT_VISIT = 14


def entry_name(function: str) -> str:
    """The symbol of a public function's entry. The prefix keeps it apart from the C library's."""
    return f"stepwell_entry_{function}"


# Functions that the passes call as if they existed, until `sw-to-llvm` gives them their meaning.
FAIL = "stepwell_fail"  # (site, four details): ends the call.
RESERVE = "stepwell_scratch"  # (slot, bytes) -> the slot's memory; ends the call if there is none.
WORKERS = "stepwell_workers"  # () -> how many threads may run tasks.
POLL = "stepwell_poll_context"  # (): ends the call if it has been cancelled.
CONTEXT = "stepwell_context"  # () -> the context, for code that other threads run to poll.
BUILT_IN = (FAIL, RESERVE, WORKERS, POLL, CONTEXT)
EXIT = "stepwell_exit"  # (status): returns from a function that gives an i32, also from inside a region.
