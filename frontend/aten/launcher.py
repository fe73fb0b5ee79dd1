"""Calls a graph's native code on torch's tensors, and on torch's threads.

It passes `data_ptr()` itself: `Tensor.numpy()` is slower, and forbids resizing that tensor ever after.
"""

import array
import ctypes
import functools
import operator
import struct
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ...passes.abi import entry_name
from ...passes.target import find_target
from ...runtime import context
from ...runtime.launch import end_failed_call
from ...runtime.loader import CodeObject
from ...runtime.plan import BUFFER
from ...runtime.threads import MAX_WORKERS
from .. import caching
from ..tracing import CapturedGraph
from ..tracing.exceptions import raise_at
from ..tracing.finished.ir_text import COMMON_NAME

_FORMATS = {BUFFER: "q", "i64": "q", "f64": "d", "i1": "?7x"}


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


def launcher(graph: CapturedGraph) -> Callable[[Sequence[torch.Tensor], Sequence[Any]], None]:
    """For a graph with no outputs. The function takes its array inputs, and then its numbers, each in their order."""
    code, slots, checks = graph.load(), graph.launch.plan.slots, graph.launch.checks
    entry = context.ENTRY(code.address(entry_name(COMMON_NAME)))
    parallel_for = _openmp().address("stepwell_parallel_for")
    pack = struct.Struct("=" + "".join(_FORMATS[slot.type] for slot in slots)).pack
    given = sorted(range(len(slots)), key=lambda k: slots[k].type != BUFFER)
    order = sorted(range(len(slots)), key=given.__getitem__)
    in_order: Any = operator.itemgetter(*order) if order != sorted(order) else tuple

    def launch(tensors: Sequence[torch.Tensor], numbers: Sequence[Any], loaded: CodeObject = code) -> None:
        # A buffer's slot holds the address of its pointer.
        pointers = array.array("Q", map(torch.Tensor.data_ptr, tensors))
        first, count = pointers.buffer_info()
        arguments = pack(*in_order((*range(first, first + 8 * count, 8), *numbers)))
        call = context.acquire()
        fields = call.fields
        own = fields.parallel_for, fields.workers
        fields.parallel_for, fields.workers = parallel_for, min(torch.get_num_threads(), MAX_WORKERS)
        status = entry(call.address, arguments, call.results_address)
        fields.parallel_for, fields.workers = own
        if status:
            details, check = end_failed_call(status, call), checks[status - 1]
            assert check.error is not None
            raise_at(check.site, check.error(*details[: check.detail_count]))
        context.release(call)

    return launch
