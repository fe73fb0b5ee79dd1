"""Helpers for passing NumPy arrays to compiled code, and for viewing its buffers as arrays."""

import ctypes
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

# The offset of the data pointer in an ndarray object. Compiled code takes the address of that pointer, which `id` gives
# in a tenth of the time that `array.ctypes.data` needs.
DATA_POINTER = object.__basicsize__


def data_address(array: np.ndarray) -> int:
    return ctypes.c_size_t.from_address(id(array) + DATA_POINTER).value


def leaf_fields(dtype: np.dtype, start: int = 0) -> Iterator[tuple[np.dtype, int, int]]:
    """The dtype, offset and size in bytes of each field that is no record itself. A subarray of them is one field."""
    if dtype.base.fields is None:
        yield dtype.base, start, dtype.itemsize
        return
    for position in range(math.prod(dtype.shape)):
        for name in dtype.base.names or ():
            field, offset = dtype.base.fields[name][:2]
            yield from leaf_fields(field, start + position * dtype.base.itemsize + offset)


@functools.lru_cache(maxsize=256)
def word_dtype(dtype: np.dtype) -> np.dtype:
    """The element type of the buffer that holds an array of `dtype`.

    A complex number is two words and a time is one. A record's word is the widest that divides all its fields, so a
    packed record needs no unaligned index.
    """
    if dtype.names is None:
        return np.dtype({"c": f"f{dtype.itemsize // 2}", "m": "i8", "M": "i8"}.get(dtype.kind, dtype))
    fields = [(word_dtype(field), offset) for field, offset, _ in leaf_fields(dtype)]
    size = math.gcd(8, dtype.itemsize, *(n for word, offset in fields for n in (word.itemsize, offset)))
    word, *others = {word for word, _ in fields} or {np.dtype("u1")}
    return (
        word if not others and word.kind in "iuf" and word.isnative and word.itemsize == size else np.dtype(f"u{size}")
    )


def scalar_maker(dtype: np.dtype) -> Callable[[Any], Any]:
    """The function that makes a NumPy scalar from a Python number. For a time, that is its count of units."""
    return (lambda count: np.int64(count).view(dtype)) if dtype.kind in "mM" else dtype.type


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
    """A view of `memory`. `steps` and `offset` count its words from its lowest address.

    A record of rank 0 is an `np.void`, which is a view too.
    """
    unit = word_dtype(memory.dtype).itemsize
    strides = [step * unit for step in steps]
    span, start = (memory, 0) if memory.flags.c_contiguous else _span(memory)
    is_alike = may_be_whole and writeable and (dtype, shape, offset * unit) == (memory.dtype, memory.shape, start)
    is_alike &= type(memory) is not np.memmap
    if is_alike and all(n < 2 or a == b for n, a, b in zip(shape, strides, memory.strides, strict=True)):
        return memory if shape or dtype.names is None else memory[()]
    result = np.ndarray(shape, dtype, span, 0 if 0 in shape else offset * unit, strides if 0 not in shape else None)
    if not writeable:
        result.flags.writeable = False
    return result if shape or dtype.names is None else result[()]
