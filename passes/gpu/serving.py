"""Native code that serves the host code's requests by calling the driver, so that a launch runs no Python.

It takes the place of the context's `callback`. A request that it cannot serve goes on to Python
(`runtime/cuda/call.py`), which fills the tables read here, and turns a failure of the driver into an error.
"""

import functools
from collections.abc import Callable

from ...runtime.cuda.abi import ENTER, GEMM_ARGUMENTS, Blas, Field, Request
from ..abi import ContextField
from ..emit import Val, const, for_loop, if_else, integer, pointer, while_loop
from ..lowlevel import address_of, at, call, call_address, compare_and_swap, define, load, stack, store, word

_SERVE = "stepwell_serve_device"
# More than a grid can have, so the driver refuses it.
_TOO_MANY_BLOCKS = 1 << 31


def define_server() -> None:
    define(_SERVE, "pip", _serve, linkage="internal")
    define(ENTER, "pppp", _enter)


def _int(value: Val | int) -> Val:
    return word(value).convert("arith.trunci", integer(32))


def _succeeds(function: Val, *arguments: Val | int) -> Val:
    return call_address(function, *arguments, result="w")[0].eq(0)


def _and_then(condition: Val, following: Callable[[], Val]) -> Val:
    return if_else(condition, lambda: [following()], lambda: [condition], [integer(1)])[0]


def _enter(state: Val, context: Val, arguments: Val, results: Val) -> Val:
    host = load(context, ContextField.CALLBACK)
    store(host, state, Field.host)
    store(state, context, ContextField.DEVICE)
    store(address_of(_SERVE), context, ContextField.CALLBACK)
    (status,) = call_address(load(state, Field.entry, "p"), context, arguments, results, result="w")
    store(host, context, ContextField.CALLBACK)
    if_else(load(state, Field.free).ne(0) & load(state, Field.keeps_scratch).eq(0), _Server(state).free_scratch)
    return status


def _serve(context: Val, number: Val, slots: Val) -> Val:
    state = load(context, ContextField.DEVICE, "p")
    server, is_served = _Server(state), const(integer(1), 0)
    has_driver = load(state, Field.launch).ne(0)
    for request in (each for each in Request if each is not Request.BORROW):
        handler = functools.partial(getattr(server, request.name.lower()), slots)
        is_served |= _and_then(has_driver & number.eq(request.value), handler)

    def in_python() -> list[Val]:
        return call_address(load(state, Field.host, "p"), context, number, slots, result="w")

    return if_else(is_served, lambda: [_int(0)], in_python, [integer(32)])[0]


class _Server:
    """Each method with a request's name takes its slots, and returns whether it has served it."""

    def __init__(self, state: Val) -> None:
        self._state, self._stream = state, load(state, Field.stream)

    def _driver(self, function: Field, *arguments: Val | int) -> Val:
        return _succeeds(load(self._state, function, "p"), *arguments)

    def _count(self, field: Field, change: Val | int) -> None:
        store(load(self._state, field) + change, self._state, field)

    def launch(self, slots: Val) -> Val:
        number, blocks, threads, count = (load(slots, k) for k in range(4))

        def launch() -> Val:
            # The driver takes the address of each argument, and copies as many bytes as the kernel declares.
            addresses, one = stack(count), _int(1)
            for_loop(0, count, 1, [], lambda k: store(at(slots, k + 4), addresses, k))
            kernel, grid = load(load(self._state, Field.kernels, "p"), number), _int(blocks.min(_TOO_MANY_BLOCKS))
            shape = grid, one, one, _int(threads), one, one
            is_launched = self._driver(Field.launch, kernel, *shape, _int(0), self._stream, addresses, 0)
            self._count(Field.launches, is_launched.convert("arith.extui", integer(64)))
            return is_launched

        return blocks.eq(0) | _and_then(blocks > 0, launch)

    def reserve(self, slots: Val) -> Val:
        number, size = load(slots, 0), load(slots, 1).max(1)

        def from_table() -> Val:
            block = at(load(self._state, Field.scratch, "p"), 2 * number)

            def grow() -> list[Val]:
                self._free(block)
                is_allocated = self._driver(Field.allocate, block, size, self._stream)
                if_else(is_allocated, lambda: store(size, block, 1))
                self._count(Field.scratch_in_use, is_allocated.convert("arith.extui", integer(64)))
                return [is_allocated]

            fits = load(block, 1) >= size
            (is_there,) = if_else(fits, lambda: [fits], grow, [integer(1)])
            store(load(block, 0), load(slots, 2, "p"), 0)
            return is_there

        return _and_then((number < load(self._state, Field.scratch_count)) & (load(slots, 1) >= 0), from_table)

    def _free(self, block: Val) -> None:
        def free() -> None:
            # It fails only after an error that every later call of the driver reports too.
            self._driver(Field.free, load(block, 0), self._stream)
            store(0, block, 1)
            self._count(Field.scratch_in_use, -1)

        if_else(load(block, 1).ne(0), free)

    def free_scratch(self) -> None:
        table = load(self._state, Field.scratch, "p")
        for_loop(0, load(self._state, Field.scratch_count), 1, [], lambda k: self._free(at(table, 2 * k)))

    def read(self, slots: Val) -> Val:
        address, size, answer = (load(slots, k) for k in range(3))
        is_queued = self._driver(Field.download, answer, address, size, self._stream)
        return _and_then(is_queued, lambda: self._driver(Field.synchronize, self._stream))

    def table(self, slots: Val) -> Val:
        rows, count = load(self._state, Field.tables, "p"), load(self._state, Field.table_count)

        def is_other(k: Val) -> Val:
            return _and_then(k < count, lambda: load(rows, 2 * k).ne(load(slots, 0)))

        (row,) = while_loop([word(0)], is_other, lambda k: [k + 1])
        if_else(row < count, lambda: store(load(rows, 2 * row + 1), load(slots, 2, "p"), 0))
        return row < count

    def has_cublas(self, slots: Val) -> Val:
        blas = load(self._state, Field.blas)

        def answer() -> None:
            store(load(blas.convert("llvm.inttoptr", pointer()), Blas.handle), load(slots, 0, "p"), 0)

        if_else(blas.ne(0), answer)
        return blas.ne(0)

    def gemm(self, slots: Val) -> Val:
        blas = load(self._state, Field.blas, "p")
        handle, read = load(blas, Blas.handle), {"w": _int, "i": word}
        arguments = [
            read[kind](load(slots, k)) if kind in read else at(slots, k) for k, kind in enumerate(GEMM_ARGUMENTS)
        ]

        def wait() -> list[Val]:
            call("sched_yield", result="w")
            return []

        # The stream is a state of the handle, which threads share.
        while_loop([], lambda: ~compare_and_swap(blas, Blas.lock, 0, 1), wait)
        (status,) = call_address(load(blas, Blas.set_stream, "p"), handle, self._stream, result="w")
        (status,) = if_else(
            status.eq(0),
            lambda: call_address(load(blas, Blas.gemm, "p"), handle, *arguments, result="w"),
            lambda: [status],
            [integer(32)],
        )
        store(0, blas, Blas.lock, ordering="release")
        store(status.convert("arith.extui", integer(64)), slots, 0)
        self._count(Field.launches, 1)
        return status.eq(0)
