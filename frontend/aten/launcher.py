"""Calls a graph's native code on torch's tensors, using torch's OpenMP threads.

It passes `data_ptr()` directly, because `Tensor.numpy()` is slower and permanently forbids resizing the tensor.
"""

import array
import ctypes
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch

from ...passes.abi import entry_name
from ...passes.target import find_target
from ...runtime import context
from ...runtime.launch import end_failed_call, formats
from ...runtime.loader import CodeObject
from ...runtime.plan import BUFFER, Slot
from ...runtime.threads import MAX_WORKERS
from .. import caching
from ..tracing import CapturedGraph
from ..tracing.exceptions import Check, raise_at
from ..tracing.finished.ir_text import COMMON_NAME
from .pickling import remade_on_load


@functools.cache
def _openmp() -> CodeObject:
    target = find_target()

    def compile_() -> bytes:
        from ...passes.native_runtime.openmp import openmp_object

        return openmp_object(target)

    key = caching.Key(target, {"support": "openmp"})
    code = CodeObject(caching.cached("the OpenMP support code", key, compile_).contents)
    library = ctypes.CDLL(torch._C.__file__)
    adopt = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(code.address("stepwell_adopt_openmp"))
    adopt(library.GOMP_parallel, library.omp_get_thread_num)
    return code


def argument_packer(slots: Sequence[Slot]) -> Callable[["array.array[int]", Sequence[Any]], bytes]:
    """Returns `pack(pointers, numbers)`, which builds the entry's argument block.

    A buffer's slot holds the address of its item in `pointers`, so that array must stay alive during the call.
    """
    pack_slots = formats(slot.type for slot in slots).pack
    buffers_first = sorted(range(len(slots)), key=lambda k: slots[k].type != BUFFER)
    order = sorted(range(len(slots)), key=buffers_first.__getitem__)
    reorder = operator.itemgetter(*order) if order != sorted(order) else None

    def pack(pointers: "array.array[int]", numbers: Sequence[Any]) -> bytes:
        first, count = pointers.buffer_info()
        values = (*range(first, first + 8 * count, 8), *numbers)
        return pack_slots(*(reorder(values) if reorder else values))

    return pack


def raise_failed_check(checks: Sequence[Check], status: int, call: context.Context) -> NoReturn:
    """Release `call`, and raise the error that its nonzero `status` stands for."""
    details, check = end_failed_call(status, call), checks[status - 1]
    assert check.error is not None
    raise_at(check.site, check.error(*details[: check.detail_count]))


@remade_on_load
def launcher(graph: CapturedGraph) -> Callable[[Sequence[torch.Tensor], Sequence[Any]], None]:
    """Returns `launch(tensors, numbers)` for a graph with no outputs. Both are in the order of the graph's inputs."""
    code, checks = graph.load(), graph.launch.checks
    entry = context.ENTRY(code.address(entry_name(COMMON_NAME)))
    parallel_for = _openmp().address("stepwell_parallel_for")
    pack, data_ptr = argument_packer(graph.launch.plan.slots), torch.Tensor.data_ptr

    # The default argument keeps the code mapped for as long as `launch` lives.
    def launch(tensors: Sequence[torch.Tensor], numbers: Sequence[Any], loaded: CodeObject = code) -> None:
        pointers = array.array("Q", [*map(data_ptr, tensors)])  # A list converts faster than an iterator.
        arguments = pack(pointers, numbers)
        call = context.acquire()
        fields = call.fields
        own = fields.parallel_for, fields.workers
        fields.parallel_for, fields.workers = parallel_for, min(torch.get_num_threads(), MAX_WORKERS)
        status = entry(call.address, arguments, call.results_address)
        fields.parallel_for, fields.workers = own
        if status:
            raise_failed_check(checks, status, call)
        context.release(call)

    return launch
