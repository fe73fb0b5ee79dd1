"""Compiled graphs as torch saves them: in its AOTAutograd cache, in `save_cache_artifacts` and by `aot_compile`.

A load skips AOTAutograd and our translation. It offers the saved native code to the disk cache, whose key decides
whether that code suits this machine.
"""

import contextlib
import functools
import os
import pickle
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import torch
from torch import fx
from torch._functorch._aot_autograd.autograd_cache import BypassAOTAutogradCache
from torch._functorch._aot_autograd.schemas import SerializableAOTDispatchCompiler
from torch._inductor.output_code import OutputCode
from torch._inductor.runtime.cache_dir_utils import cache_dir

from ...passes.target import find_target
from ...runtime import signals
from ...runtime.cache import Cache, is_private
from .. import caching
from ..errors import ArtifactError
from ..log import log
from ..tracing import CapturedGraph
from .pickling import pickled

_PLAIN_INPUTS = (torch.Tensor, torch.nn.Parameter, torch.SymInt, torch.SymFloat, torch.SymBool, int, float, bool)


@dataclass
class Compiled:
    """`effects` are the calls, such as to add a guard, that compiling has made and that a load must make again."""

    function: Callable[..., Any] = tuple
    graphs: list[CapturedGraph] = field(default_factory=list)
    effects: list[Callable[[], object]] = field(default_factory=list)

    def do(self, function: Callable[..., object], *args: Any) -> None:
        function(*args)
        self.effects.append(functools.partial(function, *args))


Compiler: TypeAlias = Callable[[fx.GraphModule, Sequence[Any]], Compiled]


class SavedGraph(OutputCode):
    def __init__(self, compiled: Compiled, input_count: int, lacks_guards: bool) -> None:
        super().__init__()
        self._input_count, self._lacks_guards = input_count, lacks_guards
        self._boxed_call = True
        self._compiled: Compiled | None = compiled
        self._function: Any = compiled.function

    def __call__(self, inputs: Sequence[Any]) -> Any:
        # After a load, torch forgets the tokens that order effects. They come first among the inputs and the results.
        if tokens := self._input_count - len(inputs):
            return self._function(*[None] * tokens, *inputs)[tokens:]
        return self._function(*inputs)

    def prepare_for_serialization(self) -> None:
        if (compiled := self._compiled) is None:
            return
        if self._lacks_guards:
            raise BypassAOTAutogradCache("this graph depends on the value of a float")
        try:
            self._pickled = pickled(compiled)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise BypassAOTAutogradCache(f"Stepwell cannot save this graph: {error}") from error
        self._code = {graph.cache_key: Cache.of_user().load(graph.cache_key) for graph in compiled.graphs}
        self._translator, self._compiled, self._function = _translator(), None, None

    def post_compile(self, *_: Any) -> None:
        if self._compiled is not None:
            return
        if self._translator != _translator():
            raise ArtifactError("this function was saved by another version of Stepwell, or on another kind of CPU")
        cache = Cache.of_user()
        for key, code in self._code.items():
            if code is not None and cache.load(key) is None:
                with signals.suppress(OSError):
                    cache.store(key, code)
        self._compiled = compiled = pickle.loads(self._pickled)
        self._function = compiled.function
        for effect in compiled.effects:
            effect()


def for_aot_autograd(
    compiler: Compiler, can_be_saved: bool, lacks_guards: Callable[[], bool]
) -> Callable[..., SavedGraph]:
    def compile_(module: fx.GraphModule, examples: Sequence[Any]) -> SavedGraph:
        count = len(module.graph.find_nodes(op="placeholder"))
        return SavedGraph(compiler(module, examples), count, lacks_guards())

    saving: Callable[..., SavedGraph] = SerializableAOTDispatchCompiler(SavedGraph, compile_)
    return saving if can_be_saved else compile_


def can_be_cached(module: fx.GraphModule, inputs: Sequence[Any]) -> bool:
    """Torch's key has only the names of custom operators and tensor subclasses, whose code may change."""
    nodes = (node for each in module.modules() if isinstance(each, fx.GraphModule) for node in each.graph.nodes)
    operators = [
        node.target for node in nodes if isinstance(node.target, torch._ops.OpOverload | torch._ops.OpOverloadPacket)
    ]
    if any(not str(op).startswith("aten.") for op in operators) or any(type(x) not in _PLAIN_INPUTS for x in inputs):
        return False
    # An entry is a pickle, and by default lies in /tmp.
    if not is_private(os.stat(cache_dir())):
        log("cache", f"torch's cache is not used: other users can write to {cache_dir()}")
        return False
    return not Cache.is_read_only


def keyed_by(inputs: Sequence[Any], *options: object) -> contextlib.AbstractContextManager[object]:
    """Has torch keep whole graphs in its cache, and adds to its key what else our translation depends on."""
    tensors = [x for x in inputs if isinstance(x, torch.Tensor) and x.layout == torch.strided]
    first: dict[int, int] = {}
    parts = {
        "tag": torch.compiler.config.cache_key_tag,
        "options": options,
        "translator": _translator(),
        "state": (torch.get_default_dtype(), torch.is_inference_mode_enabled()),
        "overlaps": [
            (first.setdefault(torch._C._storage_address(x), k), x.storage_offset()) for k, x in enumerate(tensors)
        ],
    }
    stack = contextlib.ExitStack()
    stack.enter_context(torch.compiler.config.patch(cache_key_tag=caching.Key(find_target(), parts).digest))
    stack.enter_context(torch._functorch.config.patch(bundled_autograd_cache=True))
    return stack


def _translator() -> tuple[str, str]:
    """What a translation depends on. The layout of torch's packed weights follows its kernels for this CPU."""
    package = sys.modules[caching.__package__]
    return caching.source_digest(package, *caching.BACK_END), torch.backends.cpu.get_cpu_capability()
