"""Reuses the memory of freed large results for new ones, because the kernel zeroes every fresh page.

The results are ordinary arrays that own their data. Only their NumPy allocator is ours.
"""

import contextvars
import ctypes
import enum
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy._core._multiarray_umath import get_handler_name

from .c_api import from_numpy, from_python, in_capsule
from .loader import CodeObject

MIN_BYTES = 1 << 20  # Smaller arrays use NumPy's own allocator.
MAX_RECYCLED_BYTES = 256 << 20  # Larger blocks are not kept for reuse.
MAX_KEPT_BLOCKS = 4

_SET_HANDLER, _DEFAULT_HANDLER = 304, 306  # Entries of NumPy's C API table.
_CAPSULE_NAME = b"mem_handler"


class Allocator(enum.IntEnum):
    """The fields of NumPy's `PyDataMemAllocator`, as offsets in 8-byte words."""

    CONTEXT = 0
    MALLOC = 1
    CALLOC = 2
    REALLOC = 3
    FREE = 4


class _Handler(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        ("allocator", ctypes.c_int64 * len(Allocator)),
    )


def recycling_empty(get_code: Callable[[], CodeObject]) -> Callable[..., np.ndarray]:
    """A replacement for `np.empty` that recycles memory. It calls `get_code` at the first large array."""
    with_handler = functools.cache(lambda: with_allocator(get_code(), "stepwell", _default_allocator()))

    def empty(shape: tuple[int, ...], dtype: np.dtype, order: Any = "C") -> np.ndarray:
        if math.prod(shape) * dtype.itemsize < MIN_BYTES or not has_default_allocator():
            return np.empty(shape, dtype, order)
        return with_handler().copy().run(np.empty, shape, dtype, order)

    return empty


def has_default_allocator() -> bool:
    return bool(get_handler_name() == "default_allocator")


def _default_allocator() -> int:
    default = ctypes.py_object.from_address(from_numpy(_DEFAULT_HANDLER)).value
    return in_capsule(default, _CAPSULE_NAME) + _Handler.allocator.offset


def with_allocator(code: CodeObject, prefix: str, first_argument: int) -> contextvars.Context:
    """A `contextvars` context in which NumPy allocates through `<prefix>_malloc` and its siblings in `code`."""
    handler = _Handler(b"stepwell", 1)
    handler.allocator[Allocator.CONTEXT] = first_argument
    for function in list(Allocator)[1:]:
        handler.allocator[function] = code.address(f"{prefix}_{function.name.lower()}")
    # Leaked on purpose: arrays are still being freed while the interpreter shuts down.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((handler, code, _CAPSULE_NAME)))
    new_capsule = from_python("PyCapsule_New", ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
    set_handler = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(from_numpy(_SET_HANDLER))
    variables = contextvars.Context()
    variables.run(set_handler, new_capsule(ctypes.addressof(handler), _CAPSULE_NAME, None))
    return variables
