"""Finds cuBLAS, and makes the handle through which host code calls it."""

import ctypes

from ..errors import DeviceError
from .abi import Blas

# From cublas_api.h. With this mode, the parts of a long sum are never added in float16 or bfloat16.
_DISALLOW_REDUCED_PRECISION_REDUCTION = 16
_ALLOC_FAILED = 3


def _library() -> ctypes.CDLL | None:
    from cuda import pathfinder

    try:
        return ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cublas").abs_path)
    except (pathfinder.DynamicLibNotFoundError, OSError):
        return None


def open_cublas() -> "ctypes.Array[ctypes.c_uint64]":
    """The words of `Blas`, for the current context. The handle is 0 without a cuBLAS that this driver can run."""
    words, library, handle = (ctypes.c_uint64 * len(Blas))(), _library(), ctypes.c_void_p()
    if library is None or library.cublasCreate_v2(ctypes.byref(handle)):
        return words
    check("cublasSetMathMode", library.cublasSetMathMode(handle, _DISALLOW_REDUCED_PRECISION_REDUCTION))
    functions = {Blas.set_stream: library.cublasSetStream_v2, Blas.gemm: library.cublasGemmStridedBatchedEx}
    for field, pointer in {**functions, Blas.handle: handle}.items():
        words[field] = ctypes.cast(pointer, ctypes.c_void_p).value or 0
    return words


def check(name: str, status: int) -> None:
    if status:
        raise (MemoryError if status == _ALLOC_FAILED else DeviceError)(f"{name} failed with status {status}")
