"""The code behind a context's function pointers. It is compiled once for a process, like any kernel."""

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

    # The first call waits for this compile, and the time of this code goes on cache misses, not instructions.
    return object_code(llvm_ir(new_module(define_all)), target, optimise=False)


def helper_object(define_all: Callable[[], None], target: Target) -> bytes:
    """Code that only Python's side of a call needs, and only for some graphs."""
    return object_code(llvm_ir(new_module(define_all)), target)


def _callback(context: Val, number: Val, slots: Val) -> Val:
    """Failure is the default, so a host that could not even start the request is not taken to have served it."""
    store(number, context, ContextField.REQUEST_NUMBER)
    store(slots, context, ContextField.REQUEST_SLOTS)
    store(1, context, ContextField.REQUEST_FAILED)
    call_address(load(context, ContextField.HOST, "p"), context)
    failed = load(context, ContextField.REQUEST_FAILED)
    store(0, context, ContextField.REQUEST_FAILED)
    return failed.convert("arith.trunci", integer(32))
