"""Stepwell compiles ordinary NumPy functions to fused native code through MLIR."""

import sys

from .frontend import testing, tree
from .frontend.api import compile, reset
from .frontend.aten.api import from_torch
from .frontend.controls import disable, graph_break, nonstrict_trace
from .frontend.dispatch import KeySet, dispatch_keys, excluded_keys, included_keys
from .frontend.errors import ArtifactError, CompileError, DeviceError, ExportError, GraphBreakError, ShapeError, StepwellError, StepwellWarning, TransformError
from .frontend.explanation import explain
from .frontend.export.api import export, load, swap_modules
from .frontend.export.dims import Dim
from .frontend.module import Module
from .frontend.teaching import teach
from .frontend.tensor import Tensor
from .frontend.transforms.batching import vmap
from .frontend.transforms.custom_rules import checkpoint, custom_vjp
from .frontend.transforms.gradients import grad, value_and_grad, vjp
from .frontend.transforms.tangents import hessian, jacfwd, jacrev, jvp
from .frontend.transform_stack import current_transform
from .frontend.tree import flat_apply
from .runtime.threadpool_control import join_threadpoolctl as _join_threadpoolctl

__all__ = [
    "ArtifactError",
    "CompileError",
    "DeviceError",
    "Dim",
    "ExportError",
    "GraphBreakError",
    "KeySet",
    "Module",
    "ShapeError",
    "StepwellError",
    "StepwellWarning",
    "Tensor",
    "TransformError",
    "checkpoint",
    "compile",
    "current_transform",
    "custom_vjp",
    "disable",
    "dispatch_keys",
    "excluded_keys",
    "explain",
    "export",
    "flat_apply",
    "from_torch",
    "grad",
    "graph_break",
    "hessian",
    "included_keys",
    "jacfwd",
    "jacrev",
    "jvp",
    "load",
    "nonstrict_trace",
    "reset",
    "swap_modules",
    "teach",
    "testing",
    "tree",
    "value_and_grad",
    "vjp",
    "vmap",
]

# So that `import stepwell.tree` and `from stepwell.testing import ...` work.
sys.modules.update({f"{__name__}.testing": testing, f"{__name__}.tree": tree})

_join_threadpoolctl()
