"""Generates the native support code that compiled graphs call. It is compiled once per process, like any kernel.

`support_object`, here, builds the functions that a context points to. Read scratch.py or pool.py next.

- pool, openmp: `parallel_for`, on our own threads or on the host's OpenMP threads
- scratch, poll: `reserve` and `poll`
- recycler, handover: NumPy allocators that reuse memory
- shortcut: the native fast path for calling a graph from Python
- ufunc_call: one element of a ufunc of SciPy's
- draws, mersenne_twister: random numbers from NumPy's and Python's generators
"""

from collections.abc import Callable

from ..abi import ContextField
from ..emit import Val, integer
from ..llvm.codegen import llvm_ir, object_code
from ..lowlevel import call_address, define, load, new_module, store
from ..target import Target
from .poll import define_poll
from .pool import define_pool
from .scratch import define_scratch


def support_object(target: Target) -> bytes:
    def define_all() -> None:
        define_pool(target)
        define_scratch()
        define_poll()
        define("stepwell_callback", "pip", _callback)

    # Not optimised: the first call waits for this compile, and cache misses dominate this code's run time.
    return object_code(llvm_ir(new_module(define_all)), target, optimise=False)


def helper_object(define_all: Callable[[], None], target: Target) -> bytes:
    """Compile support code that only the Python side of a call needs, and only for some graphs."""
    return object_code(llvm_ir(new_module(define_all)), target)


def _callback(context: Val, number: Val, slots: Val) -> Val:
    """Call the host. The request is marked failed first, in case the host cannot even start to serve it."""
    store(number, context, ContextField.REQUEST_NUMBER)
    store(slots, context, ContextField.REQUEST_SLOTS)
    store(1, context, ContextField.REQUEST_FAILED)
    call_address(load(context, ContextField.HOST, "p"), context)
    failed = load(context, ContextField.REQUEST_FAILED)
    store(0, context, ContextField.REQUEST_FAILED)
    return failed.convert("arith.trunci", integer(32))
