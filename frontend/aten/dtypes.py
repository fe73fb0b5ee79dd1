"""Maps torch's dtypes to the dialect's element types."""

from typing import Any

import numpy as np
import torch

from ...dialects.types import bfloat16, is_bfloat16
from ..tracing import Unsupported
from ..tracing.value import Value

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)

_NAMES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128"
_ELEMENTS = {getattr(torch, name): np.dtype(name) for name in _NAMES.split()}


def element_of(dtype: torch.dtype) -> np.dtype:
    if dtype == torch.bfloat16:
        return bfloat16()
    if dtype not in _ELEMENTS:
        raise Unsupported(f"tensors of {dtype} are not compiled")
    return _ELEMENTS[dtype]


def promoted(*operands: Any) -> np.dtype:
    """The common type of two tensors or numbers, by torch's rules."""
    typical = {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}
    return element_of(torch.result_type(*(typical.get(type(x), x) for x in operands)))


def is_narrow_float(dtype: np.dtype) -> bool:
    return dtype == np.float16 or is_bfloat16(dtype)


def widened(dtype: np.dtype) -> np.dtype:
    """The type in which ATen computes: float32 for the 16-bit floats."""
    return FLOAT32 if is_narrow_float(dtype) else dtype


def stored_as(dtype: np.dtype) -> np.dtype:
    """The type of an array in memory. A graph's arrays cannot be bfloat16, so those are passed as uint16 bits."""
    return np.dtype(np.uint16) if is_bfloat16(dtype) else dtype


def as_stored(value: Value) -> Value:
    return from_stored(value, stored_as(value.dtype))


def from_stored(value: Value, dtype: np.dtype) -> Value:
    return value if value.dtype == dtype else value.bitcast(dtype)


def require_plain(example: torch.Tensor, is_in_memory: bool = True) -> None:
    """Raise `Unsupported` unless this is an ordinary strided CPU or CUDA tensor of a supported dtype.

    A lazy conjugate's memory does not hold its values, so it can only be a view that the graph itself takes.
    """
    if is_in_memory and example.is_conj():
        raise Unsupported("it is given a lazy conjugate")
    if example.device.type not in ("cpu", "cuda"):
        raise Unsupported(f"tensors on {example.device.type} are not compiled")
    if example.layout != torch.strided or example.is_nested or example.is_neg() or example._is_zerotensor():
        raise Unsupported("only dense tensors are compiled")
    element_of(example.dtype)
