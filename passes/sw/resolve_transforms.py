"""Runs the passes of nested transforms, innermost first."""

import importlib
from collections.abc import Iterable
from dataclasses import dataclass

from mlir import ir

from ...dialects import IRError, batches, derivatives
from ..base import Pass
from ..walk import find

# For each transform's dispatch key: its marker ops, and the package with its pass, which is imported only on use.
TRANSFORMS = {"Grad": (derivatives.MARKERS, "autodiff"), "Vmap": (batches.MARKERS, "batching")}


@dataclass(frozen=True)
class ResolveTransforms(Pass):
    """Run sw-vmap and sw-grad in turn, from the innermost level outward."""

    name = "sw-resolve-transforms"

    def run(self, module: ir.Module) -> None:
        resolve_transforms(module, TRANSFORMS)


def resolve_transforms(module: ir.Module, keys: Iterable[str]) -> None:
    owners = {marker: key for key in keys for marker in TRANSFORMS[key][0]}
    markers = find(module.operation, owners)
    while markers:
        key, count = owners[max(markers, key=lambda marker: marker.attributes["level"].value).name], len(markers)
        getattr(importlib.import_module(f".{TRANSFORMS[key][1]}", __package__), key)().run(module)
        if len(markers := find(module.operation, owners)) >= count:
            raise IRError.at(markers[0], "belongs to no transform")
