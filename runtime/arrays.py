"""Helpers for passing NumPy arrays to compiled code, and for viewing its buffers as arrays."""

from collections.abc import Sequence

import numpy as np

# The offset of the data pointer in an ndarray object. Compiled code takes the address of that pointer, which `id` gives
# in a tenth of the time that `array.ctypes.data` needs.
DATA_POINTER = object.__basicsize__


def overlaps_itself(array: np.ndarray) -> bool:
    if array.flags.forc:
        return False
    reach = array.itemsize
    for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if size > 1 and stride < reach:
            return True
        reach += stride * (size - 1)
    return False


def _span(array: np.ndarray) -> tuple[np.ndarray, int]:
    """The bytes from the array's lowest address to its highest, and where in them its first element lies."""
    if not array.size:
        return np.empty(0, np.uint8), 0
    reaches = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
    lowest = array[(*(slice(-1, None) if reach < 0 else slice(1) for reach in reaches), ...)].reshape(1)
    length = sum(map(abs, reaches)) + array.itemsize
    return np.lib.stride_tricks.as_strided(lowest.view(np.uint8), (length,), (1,)), -sum(min(r, 0) for r in reaches)


def view(
    memory: np.ndarray,
    dtype: np.dtype,
    shape: tuple[int, ...],
    steps: Sequence[int],
    offset: int,
    writeable: bool,
    may_be_whole: bool,
) -> np.ndarray:
    """A view of `memory`. `steps` and `offset` are in elements (real parts, if complex) from its lowest address."""
    unit = dtype.itemsize // 2 if dtype.kind == "c" else dtype.itemsize
    strides = tuple(step * unit for step in steps)
    span, start = (memory, 0) if memory.flags.c_contiguous else _span(memory)
    is_alike = may_be_whole and writeable and (dtype, shape, offset * unit) == (memory.dtype, memory.shape, start)
    is_alike &= type(memory) is not np.memmap
    if is_alike and all(n < 2 or a == b for n, a, b in zip(shape, strides, memory.strides, strict=True)):
        return memory
    result = np.ndarray(shape, dtype, span, 0 if 0 in shape else offset * unit, strides if 0 not in shape else None)
    if not writeable:
        result.flags.writeable = False
    return result
