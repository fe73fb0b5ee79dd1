"""Returns large results from scratch memory without a copy.

The array takes ownership of the scratch block, which goes back to a scratch slot when the array is freed.
"""

import ctypes
import tracemalloc
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .arrays import DATA_POINTER, data_address
from .c_api import from_python
from .context import Context
from .loader import CodeObject
from .recycler import MIN_BYTES, has_default_allocator, with_allocator


class Adopter:
    """Turns the buffers that one launcher's code returns into arrays. Without `get_blocks`, it copies them all."""

    def __init__(self, empty: Callable[..., np.ndarray], get_blocks: "Callable[[], Blocks] | None") -> None:
        self._empty, self._get_blocks = empty, get_blocks
        # Loaded at the first large result.
        self.blocks: Blocks | None = None

    def adopt(
        self,
        adopted: tuple[Context, dict[int, np.ndarray]],
        inputs: Sequence[Any],
        origin: int,
        address: int,
        length: int,
        dtype: np.dtype,
    ) -> np.ndarray:
        """The array for a returned buffer: input number `origin`, or if that is negative, scratch at `address`.

        `adopted` holds the call's context and the arrays already made for this call, by address.
        """
        if origin >= 0:
            result: np.ndarray = inputs[origin]
            return result
        call, arrays = adopted
        if address not in arrays:
            arrays[address] = self._take(call, arrays, address, length, dtype)
        return arrays[address]

    def _take(
        self, call: Context, arrays: dict[int, np.ndarray], address: int, length: int, dtype: np.dtype
    ) -> np.ndarray:
        size = length * dtype.itemsize
        if size >= MIN_BYTES and self._get_blocks and has_default_allocator():
            self.blocks = self._get_blocks()
            if found := self.blocks.find(call.address, address, size):
                # After an interrupt this runs again, and copies from the block, so its new owner must stay alive.
                owner = arrays[-address] = self.blocks.placeholder(length, dtype)
                return self.blocks.move_into(owner, call, found)
        copy = self._empty((length,), dtype)
        ctypes.memmove(data_address(copy), address, size)
        return copy


class Blocks:
    """Bindings for the functions that `passes/native_runtime/handover.py` generates."""

    def __init__(self, code: CodeObject) -> None:
        word = ctypes.c_int64
        self.variables = with_allocator(code, "stepwell_block", 0)
        self.find = ctypes.PYFUNCTYPE(word, word, word, word)(code.address("stepwell_find_block"))
        self.give = ctypes.PYFUNCTYPE(None, word, word, word)(code.address("stepwell_give_block"))
        self.reclaim = ctypes.PYFUNCTYPE(None, word)(code.address("stepwell_reclaim_blocks"))

    def placeholder(self, length: int, dtype: np.dtype) -> np.ndarray:
        """An empty array whose allocator can free a block."""
        return self.variables.copy().run(lambda: np.empty(length, dtype))

    def move_into(self, array: np.ndarray, call: Context, found: int) -> np.ndarray:
        """Make `array` own the block. NumPy has no API for that, so the block replaces the array's own data."""
        replaced = array.ctypes.data if tracemalloc.is_tracing() else None
        self.give(call.address, found, id(array) + DATA_POINTER)
        if replaced is not None:
            domain, types = np.lib.tracemalloc_domain, (ctypes.c_int, ctypes.c_uint, ctypes.c_size_t)
            from_python("PyTraceMalloc_Untrack", *types)(domain, replaced)
            from_python("PyTraceMalloc_Track", *types, ctypes.c_size_t)(domain, array.ctypes.data, array.nbytes)
        return array
