"""What a GPU and the simulator have in common."""

import contextlib
import functools
import re
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import TypeAlias

from .abi import CUDA, SIMULATOR

# `kernel(blocks, threads, host address of the arguments' 8-byte slots, their count)`
Kernel: TypeAlias = Callable[[int, int, int, int], None]

# The driver and DLPack both call the legacy default stream 1. What 0 means depends on the bindings' settings.
DEFAULT_STREAM = 1

_NAME = re.compile(rf"{SIMULATOR}|{CUDA}(?::([0-9]+))?")
_opening = threading.Lock()


class Device:
    """Addresses are integers. The other methods are called inside `using`, and take effect in that order."""

    name: str
    backend: str
    ordinal = 0

    def using(self, stream: int = 0) -> contextlib.AbstractContextManager[object]:
        """Make this device, and one of its streams, the calling thread's. 0 is the default stream."""
        raise NotImplementedError

    def mark(self, stream: int) -> Hashable:
        """Stands for all the work that `stream` has been given so far. It outlives the stream."""
        raise NotImplementedError

    def follow(self, mark: Hashable) -> None:
        """The current stream does nothing more until that work is done. The host does not wait."""
        raise NotImplementedError

    def allocate(self, size: int) -> int:
        """At least one byte, aligned to 256. Raises `MemoryError`."""
        raise NotImplementedError

    def free(self, address: int) -> None:
        raise NotImplementedError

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
        """The image stays loaded for as long as a kernel of it is referred to."""
        raise NotImplementedError

    def wait(self, for_all_streams: bool = False) -> None:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<device {self.name}>"


def find_device(name: str) -> Device:
    """`cuda`, `cuda:N` or `cuda-sim`. Raises `DeviceError`, which says what is missing."""
    if (match := _NAME.fullmatch(name)) is None:
        raise ValueError(f'unknown device {name!r}: use "cpu", "{CUDA}", "{CUDA}:N" or "{SIMULATOR}"')
    with _opening:
        return _opened(None if name == SIMULATOR else int(match[1] or 0))


@functools.cache
def _opened(ordinal: int | None) -> Device:
    from .driver import Gpu
    from .simulator import Simulator

    return Simulator() if ordinal is None else Gpu(ordinal)
