"""Calls a graph's GPU code on torch's tensors, on torch's current stream. CPU tensors are copied in and out."""

import array
import functools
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
from ...runtime.plan import BUFFER
from ..errors import DeviceError
from ..tracing import CapturedGraph
from ..tracing.finished.ir_text import COMMON_NAME
from .launcher import argument_packer, raise_failed_check


def gpus_of(nodes: Iterable[fx.Node]) -> list[torch.device]:
    """The device of each CUDA tensor that these nodes produce."""
    values = tree_leaves([node.meta.get("val") for node in nodes])
    return [value.device for value in values if isinstance(value, torch.Tensor) and value.is_cuda]


def _span(tensor: torch.Tensor) -> tuple[int, int]:
    reach = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True)) + 1
    return tensor.data_ptr(), tensor.data_ptr() + reach * tensor.element_size() * bool(tensor.numel())


def device_launcher(graph: CapturedGraph) -> Callable[[Sequence[torch.Tensor], Sequence[Any]], None]:
    """The GPU counterpart of `launcher.launcher`. It counts kernel launches in `graph.stats`."""
    code, plan, checks = graph.load(), graph.launch.plan, graph.launch.checks
    entry, pack = context.ENTRY(code.address(entry_name(COMMON_NAME))), argument_packer(plan.slots)
    buffers = [slot.source for slot in plan.slots if slot.type == BUFFER]
    written = [buffers.index(f"x{number}") for number in plan.written]
    loaded = functools.cache(lambda name: Loaded(code, find_device(name)))

    def run(call: Call, tensors: Sequence[torch.Tensor], numbers: Sequence[Any]) -> None:
        spans = {k: _span(tensor) for k, tensor in enumerate(tensors) if not tensor.is_cuda}
        call.mirror(spans.values())
        pointers = array.array("Q", [tensor.data_ptr() for tensor in tensors])
        for k, (start, end) in spans.items():
            pointers[k] = call.mirror_of(start) if start < end else 0
        status, native = call.enter(entry, pack(pointers, numbers))
        if status:
            raise_failed_check(checks, status, native)
        context.release(native)
        for k in (k for k in written if k in spans and pointers[k]):
            call.device.download(spans[k][0], pointers[k], spans[k][1] - spans[k][0])

    def launch(tensors: Sequence[torch.Tensor], numbers: Sequence[Any]) -> None:
        gpu, *others = {tensor.device for tensor in tensors if tensor.is_cuda} or [None]
        if others:
            raise DeviceError(f"one kernel cannot use tensors on both {gpu} and {others[0]}")
        call = Call(loaded(graph.backend if gpu is None else f"{CUDA}:{gpu.index}"))
        with call.device.using(0 if gpu is None else torch.cuda.current_stream(gpu).cuda_stream):
            try:
                run(call, tensors, numbers)
            finally:
                graph.stats.launches += call.launches
                call.close()

    return launch
