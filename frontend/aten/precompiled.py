"""What `aot_compile` saves of a graph: its ATen operators, so that a load skips Dynamo and AOTAutograd.

Native code is not saved. A load takes it from the disk cache, or compiles it for that machine.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from torch import fx
from torch._functorch._aot_autograd.schemas import SerializableAOTDispatchCompiler
from torch._inductor.output_code import OutputCode
from torch._subclasses import FakeTensorMode
from torch.fx._graph_pickler import GraphPickler, Options
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from ..errors import ExportError
from .updates import written_inputs

Compiler: TypeAlias = Callable[[fx.GraphModule, Sequence[Any]], Any]

_KEPT_METADATA = ("val", "stack_trace", "unbacked_bindings")


class SavedGraph(OutputCode):
    """It is pickled along with `compiler`."""

    def __init__(self, compiler: Compiler, module: fx.GraphModule, examples: Sequence[Any]) -> None:
        super().__init__()
        if written_inputs(module.graph):
            raise ExportError(
                "aot_compile cannot take a function that writes to an argument or a buffer, since a saved function"
                " has no guard on how they overlap: return the new value, or use torch.export and sw.from_torch"
            )
        self._boxed_call = True
        options = Options(ops_filter=None, node_metadata_key_filter=_KEPT_METADATA.__contains__)
        # Compiling changes the graph.
        self._compiler, self._pickled = compiler, GraphPickler.dumps(module, options)
        self._function = compiler(module, examples)

    def __call__(self, inputs: Sequence[Any]) -> Any:
        return self._function(inputs)

    def prepare_for_serialization(self) -> None:
        self._function = None

    def post_compile(self, *_: Any) -> None:
        if self._function is None:
            module = GraphPickler.loads(self._pickled, FakeTensorMode(shape_env=ShapeEnv()))
            self._function = self._compiler(module, ())


def saving(compiler: Compiler) -> Compiler:
    saved: Compiler = SerializableAOTDispatchCompiler(SavedGraph, lambda *args: SavedGraph(compiler, *args))
    return saved
