"""The `sw` dialect: its types, primitives, builder and verifier."""

from . import batches, buffers, calls, derivatives, elementwise, structure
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
    "new_context",
    "structure",
    "verify",
]
