"""Help for testing what gets compiled."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .tracing import CapturedGraph


class CompileCounter:
    """A backend that really compiles, and keeps the graphs that it is given."""

    def __init__(self) -> None:
        self.graphs: list[CapturedGraph] = []

    def __call__(self, graph: "CapturedGraph", example_inputs: Sequence[Any]) -> Callable[..., tuple[Any, ...]]:
        self.graphs.append(graph)
        return graph.compiled()

    @property
    def frame_count(self) -> int:
        return len(self.graphs)

    @property
    def op_count(self) -> int:
        return sum(graph.op_count for graph in self.graphs)
