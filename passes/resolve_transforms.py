"""Runs the passes of nested transforms, innermost first."""

from dataclasses import dataclass

from mlir import ir

from ..dialects import PRIMITIVES, IRError, batches
from .base import Pass
from .walk import find


def _pass_for(marker: str) -> Pass:
    # Graphs without transforms do not pay for these imports.
    if marker in batches.MARKERS:
        from .batching import Vmap

        return Vmap()
    raise NotImplementedError(marker)


@dataclass(frozen=True)
class ResolveTransforms(Pass):
    """Run sw-vmap and sw-grad in turn, from the innermost level outward."""

    name = "sw-resolve-transforms"

    def run(self, module: ir.Module) -> None:
        names = {name for name, primitive in PRIMITIVES.items() if "level" in primitive.params}
        markers = find(module.operation, names)
        while markers:
            innermost = max(markers, key=lambda marker: marker.attributes["level"].value)
            count = len(markers)
            _pass_for(innermost.name).run(module)
            if len(markers := find(module.operation, names)) >= count:
                raise IRError.at(markers[0], "belongs to no transform")
