"""The C functions of Python and of NumPy, by address."""

import ctypes
from typing import Any

from numpy._core._multiarray_umath import _ARRAY_API


def from_python(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def in_capsule(capsule: object, name: bytes | None) -> int:
    return int(from_python("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(capsule, name))


def from_numpy(place: int) -> int:
    """The address in entry `place` of NumPy's C API table. NumPy's ABI fixes the entries' numbers."""
    return ctypes.c_int64.from_address(in_capsule(_ARRAY_API, None) + 8 * place).value
