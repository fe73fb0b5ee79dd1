"""Adapters for the libraries whose device arrays are used without a copy.

None of them is imported here: a library is found from the type of one of its arrays.
"""

import contextlib
import functools
import sys
from types import ModuleType
from typing import Any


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

    def require_plain(self, array: Any) -> None:
        """Raises `BufferError` if the array has state that DLPack cannot describe."""

    def note_write(self, array: Any) -> None:
        """Tell the library that the array's elements have been modified."""


class Torch(Library):
    @property
    def array_type(self) -> type:
        return self.module.Tensor

    def selecting(self, ordinal: int) -> contextlib.AbstractContextManager[object]:
        return self.module.cuda.device(ordinal)

    def current_stream(self, ordinal: int) -> int:
        return self.module.cuda.current_stream(ordinal).cuda_stream

    def require_plain(self, array: Any) -> None:
        if array.is_neg():
            raise BufferError("the tensor is a lazy negation: use tensor.resolve_neg()")

    def note_write(self, array: Any) -> None:
        # Autograd must notice if it has saved this tensor.
        self.module.autograd.graph.increment_version(array)


class Cupy(Library):
    @property
    def array_type(self) -> type:
        return self.module.ndarray

    def selecting(self, ordinal: int) -> contextlib.AbstractContextManager[object]:
        return self.module.cuda.Device(ordinal)

    def current_stream(self, ordinal: int) -> int:
        with self.selecting(ordinal):
            return self.module.cuda.get_current_stream().ptr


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
