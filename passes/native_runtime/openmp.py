"""A `parallel_for` on the threads of the host's OpenMP runtime, so that two pools do not fight for the cores.

The runtime's functions are not linked: the host passes their addresses to `stepwell_adopt_openmp`.
"""

import enum

from ..abi import ContextField
from ..emit import Val, const, if_else, integer
from ..llvm.codegen import llvm_ir, object_code
from ..lowlevel import address_of, call, call_address, define, define_zeros, load, new_module, store
from ..target import Target
from .pool import define_seats, share_tasks


class _Word(enum.IntEnum):
    PARALLEL = 0  # GOMP_parallel
    THREAD_NUMBER = 1  # omp_get_thread_num
    TEAM = 2


def openmp_object(target: Target) -> bytes:
    def define_all() -> None:
        define_seats()
        define_zeros("openmp", len(_Word), alignment=8)
        define("stepwell_adopt_openmp", "pp", _adopt)
        define("take_seat", "p", _take_seat, "internal")
        define("stepwell_parallel_for", "pppi", _parallel_for)

    return object_code(llvm_ir(new_module(define_all)), target, optimise=False)


def _adopt(parallel: Val, thread_number: Val) -> None:
    store(parallel, address_of("openmp"), _Word.PARALLEL)
    store(thread_number, address_of("openmp"), _Word.THREAD_NUMBER)


def _take_seat(words: Val) -> None:
    (number,) = call_address(load(words, _Word.THREAD_NUMBER, "p"), result="w")
    worker = number.convert("arith.extsi", integer(64))

    def work() -> None:
        call("run_tasks", worker)

    if_else(worker < load(words, _Word.TEAM), work)


def _parallel_for(context: Val, body: Val, captures: Val, tasks: Val) -> None:
    def run_team(team: Val) -> None:
        words = address_of("openmp")
        store(team, words, _Word.TEAM)
        # Always request all threads: libgomp ends those that a smaller team leaves out, and must then restart them.
        threads = load(context, ContextField.WORKERS).convert("arith.trunci", integer(32))
        call_address(load(words, _Word.PARALLEL, "p"), address_of("take_seat"), words, threads, const(integer(32), 0))

    share_tasks(context, body, captures, tasks, run_team)
