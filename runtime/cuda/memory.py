"""Arrays in a device's memory.

Their layout is kept as a ghost: an ndarray whose data pointer is a device address. NumPy can take views of a ghost and
compare its bounds, but must never read it, so ghosts do not leave this package.
"""

import weakref
from typing import Any, Self

import numpy as np
from numpy.lib.array_utils import byte_bounds

from .device import Device


class Allocation:
    """Bytes on a device, which are freed when no ghost refers to them. With an `owner`, they are another's to free."""

    def __init__(self, device: Device, size: int, address: int | None = None, owner: object = None) -> None:
        self.device, self.size = device, size
        self.address = device.allocate(size) if address is None else address
        # Set once another library may be using the bytes on a stream of its own.
        self._is_lent = [False]
        if address is None:
            weakref.finalize(self, _free, device, self.address, self._is_lent).atexit = False
        else:
            weakref.finalize(self, _give_back, device, owner).atexit = False

    def lend(self) -> None:
        self._is_lent[0] = True

    @property
    def __array_interface__(self) -> dict[str, Any]:
        return {"version": 3, "shape": (self.size,), "typestr": "|u1", "data": (self.address, False)}

    def ghost(
        self, dtype: np.dtype, shape: tuple[int, ...], strides: tuple[int, ...] | None, offset: int
    ) -> np.ndarray:
        return np.ndarray(shape, dtype, np.asarray(self), offset, strides)


def _free(device: Device, address: int, is_lent: list[bool]) -> None:
    with device.using():
        if is_lent[0]:
            device.wait(for_all_streams=True)
        device.free(address)


def _give_back(device: Device, owner: object) -> None:
    """`owner` is let go only once no kernel of ours is still to use its bytes."""
    with device.using():
        device.wait()


def allocation_of(array: object) -> Allocation | None:
    """None unless `array` is a ghost."""
    while array is not None and not isinstance(array, Allocation):
        array = getattr(array, "base", None)
    return array


def bounds(array: np.ndarray) -> tuple[int, int]:
    """Its lowest address, and the one after its highest."""
    return byte_bounds(array) if array.size else (0, 0)


def empty_ghost(device: Device, shape: tuple[int, ...], dtype: np.dtype, order: Any = "C") -> np.ndarray:
    """Takes what `np.empty` does."""
    size = dtype.itemsize
    for extent in shape:
        size *= extent
    return np.ndarray(shape, dtype, np.asarray(Allocation(device, size)), order=order)


def download(device: Device, address: int, target: np.ndarray) -> None:
    """Fill `target` from its twin on the device, which has the same strides and begins at `address`."""
    low, high = bounds(target)
    if target.size and target.transpose(np.argsort(target.strides)[::-1]).flags.c_contiguous:
        device.download(low, address, high - low)
    elif target.size:
        # What lies between its elements is not the array's to change.
        span = np.empty(high - low, np.uint8)
        device.download(span.ctypes.data, address, span.size)
        target[...] = np.ndarray(target.shape, target.dtype, span, target.ctypes.data - low, target.strides)


class Resident:
    """An array on a device, as a launcher takes and gives it."""

    __slots__ = ("__weakref__", "_ghost", "home")

    def __init__(self, device: Device, ghost: np.ndarray) -> None:
        self.home, self._ghost = device, ghost

    @classmethod
    def copy_of(cls, array: np.ndarray, device: Device) -> Self:
        if array.dtype.kind not in "biufc":
            raise TypeError(f"an array of {array.dtype} cannot be moved to {device.name}")
        dense = np.empty_like(array, array.dtype.newbyteorder("="), subok=False)
        dense[...] = array
        with device.using():
            memory = Allocation(device, dense.nbytes)
            if dense.size:
                device.upload(memory.address, dense.ctypes.data, dense.nbytes)
        return cls(device, memory.ghost(dense.dtype, dense.shape, dense.strides if dense.size else None, 0))

    def to_numpy(self) -> np.ndarray:
        """A copy in host memory."""
        ghost, (low, high) = self._ghost, bounds(self._ghost)
        if not ghost.size:
            return np.empty(ghost.shape, ghost.dtype)
        span = np.empty(high - low, np.uint8)
        with self.home.using():
            self.home.download(span.ctypes.data, low, span.size)
        return np.ndarray(ghost.shape, ghost.dtype, span, ghost.ctypes.data - low, ghost.strides)


def ghost_of(array: Resident) -> np.ndarray:
    return array._ghost
