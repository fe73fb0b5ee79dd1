"""The `Device` interface, which a GPU and the simulator both implement."""

import contextlib
import ctypes
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from .abi import Blas, Field

# The driver and DLPack both call the legacy default stream 1. What 0 means depends on the bindings' settings.
DEFAULT_STREAM = 1


class Kernel(NamedTuple):
    """`launch` takes blocks, threads, the host address of the arguments' 8-byte slots, and their count."""

    launch: Callable[[int, int, int, int], None]
    handle: int = 0


class _Current(threading.local):
    stream = DEFAULT_STREAM


class Device:
    """A device. Addresses are integers. Call the other methods inside `using`; they take effect in stream order."""

    name: str
    backend: str
    model: str
    ordinal = 0
    # The addresses of the driver's functions that host code calls.
    functions: Mapping[Field, int] = {}

    def __init__(self) -> None:
        self.current = _Current()

    def enter(self, stream: int = DEFAULT_STREAM) -> int:
        """Make this device and `stream` current for the calling thread, until `leave` is given the result."""
        current = self.current
        outer, current.stream = current.stream, stream
        return outer

    def leave(self, outer: int) -> None:
        self.current.stream = outer

    @contextlib.contextmanager
    def using(self, stream: int = 0) -> Iterator[None]:
        """0 is the default stream."""
        outer = self.enter(stream or DEFAULT_STREAM)
        try:
            yield
        finally:
            self.leave(outer)

    def cublas(self) -> "ctypes.Array[ctypes.c_uint64]":
        """The words of `Blas`."""
        return (ctypes.c_uint64 * len(Blas))()

    def mark(self, stream: int) -> Hashable:
        """Record an event after all the work queued on `stream` so far. The event outlives the stream."""
        raise NotImplementedError

    def follow(self, mark: Hashable) -> None:
        """Make the current stream wait for an event from `mark`. The host does not wait."""
        raise NotImplementedError

    def allocate(self, size: int) -> int:
        """At least one byte, aligned to 256. Raises `MemoryError`."""
        raise NotImplementedError

    def free(self, address: int) -> None:
        raise NotImplementedError

    def recycle(self, address: int, size: int) -> bool:
        """Keep memory that only the default stream has used, if that is worth it. It needs no `using`."""
        return False

    def retire(self, address: int, size: int) -> None:
        """Free memory that any stream may still be using."""
        raise NotImplementedError

    def upload(self, address: int, source: int, size: int) -> None:
        """The source may change as soon as this returns."""
        raise NotImplementedError

    def download(self, target: int, address: int, size: int) -> None:
        raise NotImplementedError

    def copy(self, target: int, address: int, size: int) -> None:
        raise NotImplementedError

    def load(self, image: bytes, names: Sequence[str]) -> list[Kernel]:
        """Load the named kernels. The image stays loaded while any of them is alive."""
        raise NotImplementedError

    def wait(self, for_all_streams: bool = False) -> None:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<device {self.name}>"
