"""The `sw` dialect, which every front end emits. Start at primitive.py, which shows how an op is declared.

- The ops: elementwise.py, structure.py (shapes, reductions, matmul, sorting), fourier.py, buffers.py, calls.py, and
  the markers of `grad` and `vmap` in derivatives.py and batches.py.
- types.py and attributes.py declare the types and the discardable attributes.
- builder.py makes ops and reads their parameters back; registration.py loads the dialect into a context.
- verifier.py and attribute_checks.py check a module; limits.py bounds the size of untrusted text.
"""

from . import batches, buffers, calls, derivatives, elementwise, fourier, structure
from .builder import build, decode
from .primitive import PRIMITIVES, Effect, Primitive, RuleError
from .registration import new_context
from .types import ArrayType, BufferType
from .verifier import IRError, verify

__all__ = [
    "PRIMITIVES",
    "ArrayType",
    "BufferType",
    "Effect",
    "IRError",
    "Primitive",
    "RuleError",
    "batches",
    "buffers",
    "build",
    "calls",
    "decode",
    "derivatives",
    "elementwise",
    "fourier",
    "new_context",
    "structure",
    "verify",
]
