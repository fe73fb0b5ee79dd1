"""Calls a graph's GPU code on torch's tensors, on torch's current stream. CPU tensors are copied in and out."""

import array
import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import fx
from torch.utils._pytree import tree_leaves

from ...passes.abi import entry_name
from ...runtime import context
from ...runtime.cuda.abi import CUDA
from ...runtime.cuda.call import Call, Loaded
from ...runtime.cuda.device import find_device
from ...runtime.cuda.interface import DEFAULT_STREAM
from ...runtime.plan import BUFFER
from ..errors import DeviceError
from ..tracing import CapturedGraph
from ..tracing.finished.ir_text import COMMON_NAME
from .launcher import argument_packer, raise_failed_check
from .pickling import remade_on_load


def gpus_of(nodes: Iterable[fx.Node]) -> list[torch.device]:
    """The device of each CUDA tensor that these nodes produce."""
    values = tree_leaves([node.meta.get("val") for node in nodes])
    return [value.device for value in values if isinstance(value, torch.Tensor) and value.is_cuda]


def _span(tensor: torch.Tensor) -> tuple[int, int]:
    reach = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True)) + 1
    return tensor.data_ptr(), tensor.data_ptr() + reach * tensor.element_size() * bool(tensor.numel())


@remade_on_load
def device_launcher(graph: CapturedGraph) -> Callable[[Sequence[torch.Tensor], Sequence[Any]], None]:
    """The GPU counterpart of `launcher.launcher`. It counts kernel launches in `graph.stats`."""
    code, plan, checks = graph.load(), graph.launch.plan, graph.launch.checks
    pack, data_ptr = argument_packer(plan.slots), operator.methodcaller("data_ptr")
    buffers = [slot.source for slot in plan.slots if slot.type == BUFFER]
    written = [buffers.index(f"x{number}") for number in plan.written]

    @functools.cache
    def loaded(index: int) -> Loaded:
        return Loaded(code, entry_name(COMMON_NAME), find_device(graph.backend if index < 0 else f"{CUDA}:{index}"))

    def run(call: Call, pointers: "array.array[int]", numbers: Sequence[Any]) -> None:
        status, native = call.enter(pack(pointers, numbers))
        if status:
            raise_failed_check(checks, status, native)
        context.release(native)

    def run_on_copies(call: Call, tensors: Sequence[torch.Tensor], numbers: Sequence[Any]) -> None:
        spans = {k: _span(tensor) for k, tensor in enumerate(tensors) if not tensor.is_cuda}
        call.mirror([(*span, tensors[k].dtype.to_real().itemsize) for k, span in spans.items()])
        pointers = array.array("Q", [*map(data_ptr, tensors)])
        for k, (start, end) in spans.items():
            pointers[k] = call.mirror_of(start) if start < end else 0
        run(call, pointers, numbers)
        for k in (k for k in written if k in spans and pointers[k]):
            call.device.download(spans[k][0], pointers[k], spans[k][1] - spans[k][0])

    def launch(tensors: Sequence[torch.Tensor], numbers: Sequence[Any]) -> None:
        # The CPU's index is -1.
        indices = {tensor.get_device() for tensor in tensors} or {-1}
        index = max(indices)
        if len(indices) > 1 and (others := indices - {-1, index}):
            raise DeviceError(f"one kernel cannot use tensors on both cuda:{min(others)} and cuda:{index}")
        program = loaded(index)
        outer = program.device.enter((index >= 0 and torch._C._cuda_getCurrentRawStream(index)) or DEFAULT_STREAM)
        call = program.acquire()
        try:
            if -1 in indices:
                run_on_copies(call, tensors, numbers)
            else:
                run(call, array.array("Q", [*map(data_ptr, tensors)]), numbers)
        finally:
            try:
                graph.stats.launches += call.close()
            finally:
                program.device.leave(outer)

    return launch
