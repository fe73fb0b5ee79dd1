"""The types of `sw` values, and how MLIR writes them.

A value of rank 0 is a plain scalar (`f32`), and any other is a ranked tensor. A buffer is a flat `memref<?xT>`.
Signless integers are signed; unsigned ones are spelled `ui8` and so on.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from mlir import ir

DYNAMIC = -(2**63)

# The size of an axis: an `int` if it is static. A dynamic size is None in a type that was read from IR, and a
# polynomial during capture and lowering.
Extent = Any

_SPELLING = {
    np.dtype(np.bool_): "i1",
    **{np.dtype(f"int{bits}"): f"i{bits}" for bits in (8, 16, 32, 64)},
    **{np.dtype(f"uint{bits}"): f"ui{bits}" for bits in (8, 16, 32, 64)},
    **{np.dtype(f"float{bits}"): f"f{bits}" for bits in (16, 32, 64)},
}
_DTYPES = {spelling: dtype for dtype, spelling in _SPELLING.items()}
DTYPE_NAMES = frozenset({*(dtype.name for dtype in _SPELLING), "bfloat16"})

BOOL = np.dtype(np.bool_)
INT64 = np.dtype(np.int64)


def bfloat16() -> np.dtype:
    """Ops only move and cast bfloat16. `ml_dtypes` is imported lazily, since that takes longer than a compile."""
    import ml_dtypes

    return np.dtype(ml_dtypes.bfloat16)


def is_bfloat16(dtype: np.dtype) -> bool:
    return dtype.type.__name__ == "bfloat16"


def _spelled(dtype: np.dtype) -> str:
    return "bf16" if is_bfloat16(dtype) else _SPELLING[dtype]


def _dtype_of(element: ir.Type) -> np.dtype | None:
    return bfloat16() if (spelling := str(element)) == "bf16" else _DTYPES.get(spelling)


@dataclass(frozen=True)
class ArrayType:
    shape: tuple[Extent, ...]
    dtype: np.dtype

    @property
    def rank(self) -> int:
        return len(self.shape)

    def to_mlir(self) -> ir.Type:
        element = element_type(self.dtype)
        return ir.RankedTensorType.get(static_shape(self.shape), element) if self.shape else element

    def __str__(self) -> str:
        sizes = "".join(f"{n}x" if isinstance(n, int) else "?x" for n in self.shape)
        return f"tensor<{sizes}{_spelled(self.dtype)}>" if sizes else _spelled(self.dtype)


@dataclass(frozen=True)
class BufferType:
    dtype: np.dtype

    def to_mlir(self) -> ir.Type:
        return ir.MemRefType.get([DYNAMIC], element_type(self.dtype))

    def __str__(self) -> str:
        return f"memref<?x{_spelled(self.dtype)}>"


def static_shape(shape: tuple[Extent, ...]) -> list[int]:
    return [n if isinstance(n, int) else DYNAMIC for n in shape]


def is_element(dtype: np.dtype) -> bool:
    return dtype in _SPELLING or is_bfloat16(dtype)


def element_type(dtype: np.dtype) -> ir.Type:
    if is_bfloat16(dtype):
        return ir.BF16Type.get()
    if dtype.kind == "f":
        return {2: ir.F16Type, 4: ir.F32Type, 8: ir.F64Type}[dtype.itemsize].get()
    if dtype.kind == "u":
        return ir.IntegerType.get_unsigned(8 * dtype.itemsize)
    return ir.IntegerType.get_signless(1 if dtype.kind == "b" else 8 * dtype.itemsize)


def from_mlir(type_: ir.Type) -> ArrayType | BufferType | None:
    """The `sw` type for an MLIR type, or None if `sw` ops do not take it."""
    if isinstance(type_, ir.RankedTensorType):
        dtype = _dtype_of(type_.element_type)
        if dtype is None or not type_.rank or type_.encoding is not None:
            return None
        return ArrayType(tuple(None if n == DYNAMIC else n for n in type_.shape), dtype)
    if isinstance(type_, ir.MemRefType):
        dtype = _dtype_of(type_.element_type)
        return BufferType(dtype) if dtype is not None and type_ == BufferType(dtype).to_mlir() else None
    dtype = _dtype_of(type_)
    return None if dtype is None else ArrayType((), dtype)
