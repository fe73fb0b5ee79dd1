"""Shares device memory with other libraries through DLPack.

NumPy creates and consumes the capsules, and manages their lifetimes. It supports neither devices nor bfloat16, so those
fields of a capsule are patched on the way in and out.
"""

import contextlib
import ctypes
import functools
import weakref
from typing import Any

import numpy as np

from .abi import CUDA, SIMULATOR
from .device import find_device
from .interface import DEFAULT_STREAM, Device
from .libraries import library_of
from .memory import Allocation, InOrder, Loan, Resident, empty_ghost, ghost_of

# DLPack's device types. The simulator uses the one that is reserved for extensions.
_CPU, _CODES = 1, {CUDA: 2, SIMULATOR: 12}
DEVICE_TYPES = {code: backend for backend, code in _CODES.items()}
_UNSIGNED, _BFLOAT = 1, 4
_NO_STREAM = -1
# Where a `DLTensor` lies in each kind of capsule.
_TENSOR_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)

# Imported allocations that have been exported again, by their `id`.
_passed_on: "weakref.WeakValueDictionary[int, Allocation]" = weakref.WeakValueDictionary()


class _Header(ctypes.Structure):
    """The start of a `DLTensor`."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("rank", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
    )


def _header_of(capsule: Any) -> _Header:
    name = _name_of(capsule)
    return _Header.from_address(_pointer_of(capsule, name) + _TENSOR_OFFSETS[name])


def device_code(device: Device) -> tuple[int, int]:
    return _CODES[device.backend], device.ordinal


def _capsule(array: np.ndarray, place: tuple[int, int], max_version: Any) -> Any:
    is_bfloat16 = array.dtype.type.__name__ == "bfloat16"
    capsule = (array.view(np.uint16) if is_bfloat16 else array).__dlpack__(max_version=max_version)
    header = _header_of(capsule)
    header.device[:] = place
    if is_bfloat16:
        header.type_code = _BFLOAT
    return capsule


def exported(
    array: Resident, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
) -> Any:
    """The consumer's `stream` waits for the array's contents, and the host does not."""
    device = array.home
    if dl_device is not None and tuple(dl_device) == (_CPU, 0) and copy is not False:
        return _capsule(array.to_numpy(), (_CPU, 0), max_version)
    if copy or (dl_device is not None and tuple(dl_device) != device_code(device)):
        raise BufferError(f"an array on {device.name} is shared where it lies, or copied to the CPU")
    if stream is not None and (not isinstance(stream, int) or stream < _NO_STREAM):
        raise ValueError(f"stream must be None, -1 or the handle of a CUDA stream, not {stream!r}")
    allocation = array.memory
    allocation.is_lent = True
    if allocation.loan is not None:
        _passed_on[id(allocation)] = allocation
    with contextlib.nullcontext() if stream == _NO_STREAM else InOrder(device, [allocation], stream or DEFAULT_STREAM):
        return _capsule(ghost_of(array), device_code(device), max_version)


class _AsIfOnHost:
    def __init__(self, array: Any) -> None:
        self._array = array

    def __dlpack__(self, *, max_version: Any = None, **_: Any) -> Any:
        try:
            capsule = self._array.__dlpack__(stream=DEFAULT_STREAM, max_version=max_version)
        except TypeError:
            capsule = self._array.__dlpack__(stream=DEFAULT_STREAM)
        header = self._header = _header_of(capsule)
        self._fields = header.device[:], header.type_code
        header.device[:], header.type_code = (_CPU, 0), _UNSIGNED if header.type_code == _BFLOAT else header.type_code
        return capsule

    def layout(self) -> np.ndarray:
        layout = np.from_dlpack(self)
        self._header.device[:], self._header.type_code = self._fields
        if self._header.type_code != _BFLOAT:
            return layout
        import ml_dtypes

        return layout.view(ml_dtypes.bfloat16)


def device_of(array: Any) -> Device | None:
    """None if another library's array is not on a CUDA device."""
    return _device_at(*array.__dlpack_device__())


@functools.cache
def _device_at(code: int, ordinal: int) -> Device | None:
    if code not in DEVICE_TYPES:
        return None
    return find_device(SIMULATOR if DEVICE_TYPES[code] == SIMULATOR else f"{CUDA}:{ordinal}")


def imported(array: Any, is_brief: bool = False, device: Device | None = None) -> tuple[Device, np.ndarray]:
    """The device and the ghost (see `memory.py`) of another library's array. See `Loan` for `is_brief`."""
    device = device or device_of(array)
    assert device is not None
    if library := library_of(type(array)):
        (owner, address, dtype, shape, strides), is_writeable = library.layout(array), True
    else:
        owner = view = _AsIfOnHost(array).layout()
        address, dtype, shape, strides = view.ctypes.data, view.dtype, view.shape, view.strides
        is_writeable = view.flags.writeable
    if 0 in shape:
        made: list[Allocation] = []
        with InOrder(device, made):
            return device, empty_ghost(device, made, shape, dtype)
    low, high = address, address + dtype.itemsize
    for size, stride in zip(shape, strides, strict=True):
        low, high = (low, high + (size - 1) * stride) if stride > 0 else (low + (size - 1) * stride, high)
    owner = (_passed_on and _first_owner(device, low, high)) or [owner]
    memory = Allocation(device, high - low, Loan(low, owner, library, is_brief))
    if library is None:
        memory.marks.add(device.mark(DEFAULT_STREAM))
    ghost = memory.ghost(dtype, shape, strides, address - low)
    if not is_writeable:
        ghost.flags.writeable = False
    return device, ghost


def _first_owner(device: Device, low: int, high: int) -> object:
    """The original owner of memory that we imported, exported and now import again, or None.

    Without this, a view that is passed back and forth would keep a growing chain of capsules alive.
    """
    for each in (reference() for reference in _passed_on.valuerefs()):
        if each and each.loan and each.device is device and each.address <= low and high <= each.address + each.size:
            return each.loan.owner
    return None
