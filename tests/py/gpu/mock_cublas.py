"""cuBLAS for the mock driver. It reads its arguments as NVIDIA's manual describes them, and NumPy multiplies."""

import ctypes
import types
from ctypes import POINTER, c_int, c_int64, c_uint64

import ml_dtypes
import numpy as np

from stepwell.runtime.cuda import cublas

HANDLE = 0xB1A5
DTYPES = {0: np.float32, 1: np.float64, 2: np.float16, 14: ml_dtypes.bfloat16}
# The supported combinations of the compute type, the operands' type and the result's.
SUPPORTED = {(68, 0, 0), (68, 2, 0), (68, 2, 2), (68, 14, 0), (68, 14, 14), (70, 1, 1)}
_MATRIX = c_uint64, c_int, c_int, c_int64
_GEMM = ctypes.CFUNCTYPE(c_int, c_uint64, *[c_int] * 5, c_uint64, *_MATRIX * 2, c_uint64, *_MATRIX, *[c_int] * 3)


class Cublas:
    def __init__(self, driver):
        self.driver, self.products, self.stream, self.status = driver, 0, None, 0
        library = types.SimpleNamespace(
            cublasCreate_v2=ctypes.CFUNCTYPE(c_int, POINTER(ctypes.c_void_p))(self._create),
            cublasSetMathMode=lambda handle, mode: 0,
            cublasSetStream_v2=ctypes.CFUNCTYPE(c_int, c_uint64, c_uint64)(self._set_stream),
            cublasGemmStridedBatchedEx=_GEMM(self._checked_gemm),
        )
        cublas._library = lambda: library

    def _create(self, handle):
        handle[0] = HANDLE
        return 0

    def _set_stream(self, handle, stream):
        self.stream = stream
        return int(handle != HANDLE)

    def _checked_gemm(self, *arguments):
        try:
            return self.status or self._gemm(*arguments)
        except AssertionError:
            self.driver.mistakes.append(f"cuBLAS would refuse {arguments}")
            return 7

    def _gemm(self, handle, a_is_transposed, b_is_transposed, m, n, k, alpha, *rest):
        a, b, beta, c, (batch, compute, algorithm) = rest[:4], rest[4:8], rest[8], rest[9:13], rest[13:]
        assert (handle, algorithm, a[1]) == (HANDLE, -1, b[1]) and (compute, a[1], c[1]) in SUPPORTED
        scalar = ctypes.c_float if compute == 68 else ctypes.c_double
        assert (scalar.from_address(alpha).value, scalar.from_address(beta).value) == (1, 0)

        def matrix(address, code, leading, stride, rows, columns, is_transposed):
            rows, columns = (columns, rows) if is_transposed else (rows, columns)
            assert leading >= max(1, rows) and min(rows, columns, batch) > 0 and is_transposed in (0, 1)
            size = np.dtype(DTYPES[code]).itemsize
            length = size * ((batch - 1) * stride + (columns - 1) * leading + rows)
            memory = (ctypes.c_char * length).from_address(self.driver.simulator._on_host(address, length))
            stored = np.ndarray((batch, rows, columns), DTYPES[code], memory, 0, (size * stride, size, size * leading))
            return stored.mT if is_transposed else stored

        a, b, c = matrix(*a, m, k, a_is_transposed), matrix(*b, k, n, b_is_transposed), matrix(*c, m, n, 0)
        self.driver.queue(self.stream).append(lambda: np.copyto(c, a.astype(float) @ b.astype(float), "unsafe"))
        self.products += 1
        return 0
