"""Shares device memory with other libraries.

NumPy makes and takes the capsules, and sees to their lifetimes. It only knows the CPU, so the device is changed on
the way.
"""

import ctypes
from typing import Any

import numpy as np

from .abi import CUDA, SIMULATOR
from .device import Device, find_device
from .memory import Allocation, Resident, allocation_of, bounds, ghost_of

# DLPack's numbers. The simulator takes the one that is kept for experiments.
_CPU, _CODES = 1, {CUDA: 2, SIMULATOR: 12}
DEVICE_TYPES = {code: backend for backend, code in _CODES.items()}
_LEGACY_DEFAULT_STREAM = 1
# Where a `DLDevice` lies in each kind of capsule.
_DEVICE_OFFSETS = {b"dltensor": 8, b"dltensor_versioned": 40}

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def device_code(device: Device) -> tuple[int, int]:
    return _CODES[device.backend], device.ordinal


def _device_field(capsule: Any) -> Any:
    name = _name_of(capsule)
    return (ctypes.c_int32 * 2).from_address(_pointer_of(capsule, name) + _DEVICE_OFFSETS[name])


def exported(
    array: Resident, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
) -> Any:
    """Its contents are ready on every stream by the time that this returns."""
    device, ghost = array.home, ghost_of(array)
    if dl_device is not None and tuple(dl_device) == (_CPU, 0) and copy is not False:
        return array.to_numpy().__dlpack__(max_version=max_version)
    if copy or (dl_device is not None and tuple(dl_device) != device_code(device)):
        raise BufferError(f"an array on {device.name} is shared where it lies, or copied to the CPU")
    with device.using():
        device.wait()
    if (allocation := allocation_of(ghost)) is not None:
        allocation.lend()
    capsule = ghost.__dlpack__(max_version=max_version)
    _device_field(capsule)[:] = device_code(device)
    return capsule


class _AsIfOnHost:
    def __init__(self, array: Any) -> None:
        self._array = array

    def __dlpack__(self, *, max_version: Any = None, **_: Any) -> Any:
        try:
            capsule = self._array.__dlpack__(stream=_LEGACY_DEFAULT_STREAM, max_version=max_version)
        except TypeError:
            capsule = self._array.__dlpack__(stream=_LEGACY_DEFAULT_STREAM)
        self.field = _device_field(capsule)
        self.field[:] = _CPU, 0
        return capsule


def imported(array: Any) -> tuple[Device, np.ndarray]:
    """The device and the ghost of another library's array. The default stream waits for its pending work."""
    code, ordinal = array.__dlpack_device__()
    device = find_device(SIMULATOR if DEVICE_TYPES[code] == SIMULATOR else f"{CUDA}:{ordinal}")
    layout = np.from_dlpack(producer := _AsIfOnHost(array))
    producer.field[:] = code, ordinal
    if not layout.size:
        with device.using():
            return device, Allocation(device, 0).ghost(layout.dtype, layout.shape, None, 0)
    low, high = bounds(layout)
    memory = Allocation(device, high - low, low, owner=layout.base)
    ghost = memory.ghost(layout.dtype, layout.shape, layout.strides, layout.ctypes.data - low)
    ghost.flags.writeable = layout.flags.writeable
    return device, ghost
