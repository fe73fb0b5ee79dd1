"""Adapters for the libraries whose device arrays are used without a copy.

None of them is imported here: a library is found from the type of one of its arrays.
"""

import contextlib
import functools
import re
import sys
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np


class Layout(NamedTuple):
    """Where an array's first element is, its strides in bytes, and what keeps its memory alive."""

    owner: object
    address: int
    dtype: np.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class Library:
    """Each has a `from_dlpack`, and a current stream for each device and thread."""

    def __init__(self, module: ModuleType) -> None:
        self.module = module

    @property
    def array_type(self) -> type:
        raise NotImplementedError

    def selecting(self, ordinal: int) -> contextlib.AbstractContextManager[object]:
        """Make a device current in the library, whose DLPack export refers to the current device."""
        raise NotImplementedError

    def current_stream(self, ordinal: int) -> int:
        raise NotImplementedError

    def layout(self, array: Any) -> Layout:
        """Several times as fast as DLPack. Raises `BufferError` if the array has state that this cannot describe."""
        raise NotImplementedError

    def empty(self, ordinal: int, shape: tuple[int, ...], dtype: np.dtype) -> tuple[Any, object, int]:
        """A new array in C order, for use on the current stream, with the owner and the address of its memory."""
        raise NotImplementedError

    def note_write(self, array: Any) -> None:
        """Tell the library that the array's elements have been modified."""


class Torch(Library):
    @property
    def array_type(self) -> type:
        return self.module.Tensor

    def selecting(self, ordinal: int) -> contextlib.AbstractContextManager[object]:
        return self.module.cuda.device(ordinal)

    def current_stream(self, ordinal: int) -> int:
        return self.module._C._cuda_getCurrentRawStream(ordinal)

    def layout(self, array: Any) -> Layout:
        if array.requires_grad:
            raise BufferError("it requires a gradient: use tensor.detach()")
        if array.is_neg() or array.is_conj():
            raise BufferError("it is a lazy negation or conjugate: use tensor.resolve_neg().resolve_conj()")
        if array.layout is not self.module.strided or array.is_nested:
            raise BufferError("it is sparse or nested")
        size = (dtype := _numpy_dtype(array.dtype)).itemsize
        strides = tuple([size * step for step in array.stride()])
        return Layout(array.untyped_storage(), array.data_ptr(), dtype, tuple(array.shape), strides)

    def empty(self, ordinal: int, shape: tuple[int, ...], dtype: np.dtype) -> tuple[Any, object, int]:
        made = self.module.empty(shape, dtype=_torch_dtype(self.module, dtype), device=ordinal)
        return made, made.untyped_storage(), made.data_ptr()

    def note_write(self, array: Any) -> None:
        # Autograd must notice if it has saved this tensor.
        self.module.autograd.graph.increment_version(array)


@functools.cache
def _torch_dtype(module: ModuleType, dtype: np.dtype) -> Any:
    return getattr(module, dtype.name)


@functools.cache
def _numpy_dtype(dtype: Any) -> np.dtype:
    import ml_dtypes

    name = str(dtype).removeprefix("torch.")
    if name == "bfloat16":
        return np.dtype(ml_dtypes.bfloat16)
    if not re.fullmatch(r"bool|u?int(8|16|32|64)|float(16|32|64)|complex(64|128)", name):
        raise BufferError(f"NumPy has no {name}")
    return np.dtype(name)


class Cupy(Library):
    @property
    def array_type(self) -> type:
        return self.module.ndarray

    def selecting(self, ordinal: int) -> contextlib.AbstractContextManager[object]:
        return self.module.cuda.Device(ordinal)

    def current_stream(self, ordinal: int) -> int:
        return self.module.cuda.get_current_stream(ordinal).ptr

    def layout(self, array: Any) -> Layout:
        if array.dtype.kind not in "biufc" and array.dtype.name != "bfloat16":
            raise BufferError(f"its dtype is {array.dtype}")
        return Layout(array.data, array.data.ptr, array.dtype, array.shape, array.strides)

    def empty(self, ordinal: int, shape: tuple[int, ...], dtype: np.dtype) -> tuple[Any, object, int]:
        with self.selecting(ordinal):
            return (made := self.module.empty(shape, dtype)), made.data, made.data.ptr


# By the name of the package.
KINDS: dict[str, type[Library]] = {"torch": Torch, "cupy": Cupy}


def library_of(cls: type) -> Library | None:
    """The library of which `cls` is the array type, or a subclass of that."""
    for base in cls.__mro__:
        name = str(base.__module__).partition(".")[0]
        if name in KINDS and base is (library := _made(name, sys.modules[name])).array_type:
            return library
    return None


@functools.cache
def _made(name: str, module: ModuleType) -> Library:
    return KINDS[name](module)
