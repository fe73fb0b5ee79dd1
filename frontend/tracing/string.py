"""A `str` or `bytes` whose characters are known only at run time, and its conversion from and to the real object."""

import ctypes
import types
from collections.abc import Sequence
from typing import Any, TypeGuard

import numpy as np

from .array import Array
from .either import Either
from .number import integer, relation
from .traced import Traced

# A longer ASCII string is read in place, since the program may look at only a little of it.
_MAX_COPIED_LENGTH = 2**14
_address_of_ascii = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(("PyUnicode_AsUTF8", ctypes.pythonapi))


class String(Traced):
    """`data` is a vector of code points, or for one character of a `str` its code point as a Python `int`."""

    __slots__ = ("data", "python_type")

    def __init__(self, python_type: type, data: Any) -> None:
        self.python_type, self.data = python_type, data

    @property
    def is_character(self) -> bool:
        return not isinstance(self.data, Array)

    def truth(self, guard: bool = True) -> Any:
        return self.is_character or relation("!=", self.data.extents[0], guard)


def may_be_string(value: object) -> TypeGuard[String | Either]:
    """Whether `value` is a `String`, on some paths at least."""
    return type(value) is String or (type(value) is Either and any(type(case) is String for case in value.cases))


def code_points(text: str | bytes) -> np.ndarray:
    """A read-only vector: of `uint8` for bytes and ASCII, and otherwise of `uint32`."""
    if isinstance(text, bytes):
        return np.frombuffer(text, np.uint8)
    if not text.isascii():
        return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)
    if len(text) <= _MAX_COPIED_LENGTH:
        return np.frombuffer(text.encode(), np.uint8)
    interface = {"data": (_address_of_ascii(text), True), "shape": (len(text),), "typestr": "|u1", "version": 3}
    return np.asarray(types.SimpleNamespace(__array_interface__=interface, owner=text))


def as_outputs(value: String | Either) -> tuple[Any, ...]:
    """The arguments from which `restored` makes the real value."""
    if isinstance(value, String):
        return (value.python_type,), 0, value.data
    classes = tuple(case.python_type if type(case) is String else None for case in value.cases)
    cases = [case.data if type(case) is String else case for case in value.cases]
    return classes, integer(value.tag), Either(value.tag, cases)


def restored(classes: Sequence[type | None], case: int, data: Any) -> object:
    if classes[case] is not str:
        return data if classes[case] is None else data.tobytes()
    if type(data) is int:
        return chr(data)
    return data.tobytes().decode("latin-1" if data.itemsize == 1 else "utf-32-le", "surrogatepass")
