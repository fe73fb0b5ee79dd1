"""Finds a device by its name, and opens it once for the process."""

import functools
import re
import threading

from .abi import CUDA, SIMULATOR
from .interface import Device

__all__ = ["Device", "find_device"]

_NAME = re.compile(rf"{SIMULATOR}|{CUDA}(?::([0-9]+))?")
_opening = threading.Lock()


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
