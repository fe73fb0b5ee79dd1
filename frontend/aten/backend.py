"""`torch.compile(backend="stepwell")`. AOTAutograd gives functional graphs of ATen operators, forward and backward."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from functorch.compile import min_cut_rematerialization_partition
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.exc import BackendCompilerFailed
from torch._functorch._aot_autograd.descriptors import PlainAOTInput

from ...passes.interrupts import interruptible
from ...passes.target import find_target
from ...runtime.cuda.abi import CPU, CUDA
from ...runtime.signals import raised_by_signal_handler
from ..backends import require_known
from ..errors import DeviceError, ExportError, GraphBreakError
from ..execution.stats import Stats, describe
from ..log import log
from ..options import Options
from ..tracing import CapturedGraph, Site
from ..tracing.layout import inverse
from . import encoder_layer, resizing
from .device_launcher import gpus_of
from .floats import SymbolicFloats
from .freezing import frozen, untrackable_inputs
from .overlap import guard_overlaps
from .overlapping_writes import has_refused_write
from .precompiled import Compiled, can_be_cached, for_aot_autograd, keyed_by
from .replacements import replace_functions
from .schedule import Schedule
from .translation import site_of
from .updates import write_in_place, written_inputs

aten = torch.ops.aten

# Totals over every graph that `torch.compile` has passed to this backend in this process.
stats = Stats()

_DEFAULTS: dict[str, Any] = {"fallback": True, "freeze": False, "backend": None}


def _dropout(x: torch.Tensor, p: float, train: bool | None) -> Any:
    """Decompose dropout so that ATen draws the same mask as in eager mode, and only the arithmetic is compiled."""
    if train is False or x.device.type != "cpu" or not 0 < p < 1:
        return NotImplemented
    order = torch.empty_like(x).dim_order()  # Eager mode draws in memory order.
    kept = aten.bernoulli.p(x.permute(order), 1 - p).permute(inverse(order))
    return x * (kept / (1 - p)), kept != 0


# Other operators are decomposed during translation. That keeps eager's strides, and a fallback stays one ATen call.
_DECOMPOSITIONS = {
    aten.native_dropout.default: _dropout,
    aten.as_strided_copy.default: lambda *args: aten.as_strided(*args).clone(memory_format=torch.contiguous_format),
    aten._transformer_encoder_layer_fwd.default: encoder_layer.decomposed,
}


class _HandlerRaised(BackendCompilerFailed):
    """Carries a signal handler's error through Dynamo, which would report it as a failure of the backend."""

    def remove_dynamo_frames(self) -> Exception:
        """Dynamo raises what this returns."""
        error: Exception = self.inner_exception
        return error


def compile_graph(
    module: fx.GraphModule, example_inputs: Sequence[Any], *, options: Mapping[str, Any] | None = None, mode: Any = None
) -> Callable[..., Any]:
    """The entry point for `torch.compile`. `mode` is an option for Inductor, and is ignored."""
    settings = {**_DEFAULTS, **(options or {})}
    if unknown := sorted(settings.keys() - _DEFAULTS.keys()):
        raise ValueError(f"the stepwell backend has no option {unknown[0]!r}: it takes {', '.join(_DEFAULTS)}")
    if settings["backend"] is not None:
        require_known(settings["backend"])
    chosen = Options(fullgraph=not settings["fallback"], freeze=bool(settings["freeze"]), backend=settings["backend"])
    if has_refused_write(module):
        return module.forward  # Eager raises the error, after the writes that come before it.
    for node, is_wrong in resizing.wrong_resizes(module):
        if is_wrong:  # A symbolic condition becomes a guard.
            message = describe(f"the graph of a resize runs in ATen, as a fallback: {resizing.REASON}", site_of(node))
            if chosen.fullgraph:
                raise GraphBreakError(message)
            _count_fallback(message)
            return module.forward
    is_precompiled = torch._functorch.config.bypass_autograd_cache_key  # Only `aot_compile` sets this.
    # Which weights can be frozen shows only in the real tensors. They are here, but not where a saved graph is loaded.
    chosen = replace(chosen, freeze=False) if is_precompiled else chosen
    untrackable = untrackable_inputs(example_inputs) if chosen.freeze else {}
    is_saved = is_precompiled or can_be_cached(module, example_inputs)
    floats = SymbolicFloats(module)
    # `aot_compile` saves all of Dynamo's guards.
    lacks_guards = bool if is_precompiled else floats.have_new_guards
    forward, backward = (
        for_aot_autograd(functools.partial(_compile_aten, name, chosen, untrackable), is_saved, lacks_guards)
        for name in ("forward", "backward")
    )
    backend = aot_autograd(
        fw_compiler=forward,
        bw_compiler=backward,
        partition_fn=min_cut_rematerialization_partition,
        decompositions=_DECOMPOSITIONS,
    )
    replace_functions(module)
    try:
        key = keyed_by(example_inputs, chosen, untrackable, floats.guarded) if is_saved else contextlib.nullcontext()
        with key, floats.without_needless_restart():
            compiled: Callable[..., Any] = interruptible(backend)(module, example_inputs)
    except Exception as error:
        if raised_by_signal_handler(error):
            raise _HandlerRaised(compile_graph, error, None) from None
        raise
    return compiled


def _compile_aten(
    name: str,
    options: Options,
    untrackable: Mapping[PlainAOTInput, int],
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
) -> Compiled:
    if gpus := gpus_of(module.graph.nodes):
        if options.backend not in (None, CUDA):
            raise DeviceError(f"a tensor is on {gpus[0]}, but the option 'backend' is {options.backend!r}")
        options = replace(options, backend=CUDA)

    def on_fallback(operator: str, reason: str, site: Site) -> None:
        message = describe(f"{operator} runs in ATen, as a fallback: {reason}", site)
        if options.fullgraph:
            raise GraphBreakError(message)
        compiled.do(_count_fallback, message)

    @interruptible
    def compile_(module: fx.GraphModule) -> Callable[..., Any]:
        schedule = Schedule(module, name, options, on_fallback, is_guarded=name == "forward")
        function = schedule.run()
        compiled.graphs = schedule.graphs
        compiled.do(_count_graphs, schedule.graphs)
        return function

    compiled, target = Compiled(), find_target() if options.backend in (None, CPU) else None
    if name == "forward":
        if torch._functorch.config.bypass_autograd_cache_key and written_inputs(module.graph):
            raise ExportError(
                "aot_compile cannot take a function that writes to an argument or a buffer, since a saved function"
                " has no guard on how they overlap: return the new value, or use torch.export and sw.from_torch"
            )
        write_in_place(module.graph, functools.partial(compiled.do, guard_overlaps))
    if options.freeze and name == "forward":
        static = torch._guards.TracingContext.get().fw_metadata.static_input_indices
        compiled.function = frozen(module, static, untrackable, target, compile_)
    else:
        compiled.function = compile_(module)
    return compiled


def _count_fallback(message: str) -> None:
    stats.fallbacks += 1
    log("fallbacks", message)


def _count_graphs(graphs: Sequence[CapturedGraph]) -> None:
    for graph in graphs:
        graph.stats = stats
    stats.graphs += len(graphs)
    stats.cache_hits += sum(graph.is_from_disk for graph in graphs)
