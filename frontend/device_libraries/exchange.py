"""Converts arrays around each call of a graph: borrows the library's arguments, and returns results in its type."""

from typing import Any

import numpy as np

from ...dialects.types import bfloat16, is_bfloat16
from ...runtime.cuda import dlpack
from ...runtime.cuda.device import Device
from ...runtime.cuda.libraries import Library, Torch, library_of
from ...runtime.cuda.memory import ghost_of
from ..device_array import DeviceArray
from ..errors import DeviceError


def borrowed(array: Any) -> DeviceArray | str | None:
    """A view of the array's memory, with bfloat16 as uint16.

    Returns a string with the reason if the memory cannot be borrowed, and None if it is not on a CUDA device.
    """
    try:
        if (device := dlpack.device_of(array)) is None:
            return None
        _, ghost = dlpack.imported(array, True, device)
    except ValueError:
        # PyTorch has devices that DLPack has no number for.
        return None
    except (BufferError, RuntimeError, DeviceError) as error:
        return str(error)
    if not is_bfloat16(ghost.dtype):
        return DeviceArray(device, ghost, array)
    is_torch = isinstance(library_of(type(array)), Torch)
    return DeviceArray(device, ghost.view(np.uint16), array) if is_torch else "only PyTorch's bfloat16 is compiled"


def to_library(array: Any, library: Library, device: Device, holds_bfloat16: bool) -> Any:
    """A result as an array of `library`. A value that is not an array marks an unbound variable, and is unchanged."""
    if type(array) is np.ndarray:
        array = DeviceArray.copy_of(array, device)
    if type(array) is not DeviceArray:
        return array
    if array.original is not None:
        is_bits = holds_bfloat16 and array.original.dtype is not library.module.bfloat16
        return array.original.view(library.module.bfloat16) if is_bits else array.original
    ghost = ghost_of(array)
    # Neither library has read-only arrays, and the stride of a single element means nothing.
    strides = tuple(abs(stride) if n < 2 else stride for n, stride in zip(ghost.shape, ghost.strides, strict=True))
    if isinstance(library, Torch) and min(strides, default=0) < 0:
        raise ValueError("a PyTorch tensor cannot have a negative step: copy the reversed view")
    memory = array.memory
    dtype = bfloat16() if holds_bfloat16 else ghost.dtype
    offset = ghost.ctypes.data - memory.address if ghost.size else 0
    with library.selecting(device.ordinal):
        return library.module.from_dlpack(DeviceArray(device, memory.ghost(dtype, ghost.shape, strides, offset)))


def on_host(value: Any, copies: dict[Any, np.ndarray]) -> Any:
    """Copy a result to the host, where plain Python would give a NumPy array.

    `copies` has one copy of each allocation, so results that alias on the device also alias on the host.
    """
    if type(value) is not DeviceArray or not value.size:
        return value.to_numpy() if type(value) is DeviceArray else value
    ghost, memory = ghost_of(value), value.memory
    if memory not in copies:
        copies[memory] = DeviceArray(value.home, np.asarray(memory)).to_numpy()
    result = np.ndarray(ghost.shape, ghost.dtype, copies[memory], ghost.ctypes.data - memory.address, ghost.strides)
    result.flags.writeable = ghost.flags.writeable
    return result
