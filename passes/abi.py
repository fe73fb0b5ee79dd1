"""The calling convention of compiled code: `i32 entry(ptr context, ptr arguments, ptr results)`."""

import enum

# The statuses that an entry point returns. A status n > 0 means that the check at site n - 1 failed.
OK = 0
OUT_OF_MEMORY = -1
CALLBACK_RAISED = -2
CANCELLED = -3

# The callback number that asks the host only to run its signal handlers.
POLL_REQUEST = -1


class ContextField(enum.IntEnum):
    """The 8-byte fields of a context. Programs use the first four and POLL; the native runtime uses the rest."""

    PARALLEL_FOR = 0  # void (ptr context, ptr body, ptr captures, i64 tasks); void body(ptr captures, i64 task, worker)
    WORKERS = 1  # How many threads may run tasks.
    RESERVE = 2  # ptr (ptr context, i64 slot, i64 bytes)
    CALLBACK = 3  # i32 (ptr context, i64 number, ptr slots)
    SCRATCH_TABLE = 4
    SCRATCH_SLOTS = 5
    SCRATCH_BYTES = 6
    HOST = 7  # void (ptr context): serves the request in the next two fields, and clears REQUEST_FAILED on success.
    REQUEST_NUMBER = 8
    REQUEST_SLOTS = 9
    REQUEST_FAILED = 10
    POLL = 11  # i32 (ptr context): nonzero if the call must end.
    CANCEL = 12  # Set by any thread or signal handler, and cleared by the caller.
    SIGNAL_THREAD = 13  # The `pthread_self()` on which the host handles signals, or 0.
    NEXT_VISIT = 14
    DEVICE = 15  # During a call on a GPU, the state of `passes/gpu/serving.py`.


def entry_name(function: str) -> str:
    """The symbol of a public function's entry point. The prefix avoids clashes with the C library's symbols."""
    return f"stepwell_entry_{function}"


# Pseudo-functions: passes call them like external functions, and `sw-to-llvm` replaces each call by inline code.
FAIL = "stepwell_fail"  # (site, four details): ends the call.
RESERVE = "stepwell_scratch"  # (slot, bytes) -> the slot's memory; ends the call if allocation fails.
WORKERS = "stepwell_workers"  # () -> how many threads may run tasks.
POLL = "stepwell_poll_context"  # (): ends the call if it has been cancelled.
CONTEXT = "stepwell_context"  # () -> the context, so that code on other threads can poll it.
BUILT_IN = (FAIL, RESERVE, WORKERS, POLL, CONTEXT)
EXIT = "stepwell_exit"  # (status): returns this i32 from the function, even from inside a region.
