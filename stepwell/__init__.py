"""Stepwell compiles ordinary NumPy functions to fused native code through MLIR."""

from .frontend.api import compile, reset
from .frontend.controls import disable, graph_break, nonstrict_trace
from .frontend.errors import ArtifactError, CompileError, GraphBreakError, ShapeError, StepwellError, StepwellWarning

__all__ = [
    "ArtifactError",
    "CompileError",
    "GraphBreakError",
    "ShapeError",
    "StepwellError",
    "StepwellWarning",
    "compile",
    "disable",
    "graph_break",
    "nonstrict_trace",
    "reset",
]
