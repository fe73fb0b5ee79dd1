"""Arrays in a device's memory.

An array's layout is kept as a "ghost": an ndarray whose data pointer is a device address. NumPy can take views of a
ghost and compare its bounds, but must never read its elements, so ghosts do not leave this package.
"""

import contextlib
import weakref
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.lib.array_utils import byte_bounds

from .interface import DEFAULT_STREAM, Device
from .libraries import Library


class Loan(NamedTuple):
    """Another library's memory, which `owner` keeps alive. `is_brief` if it is borrowed for one call."""

    address: int
    owner: object
    library: Library | None
    is_brief: bool


@dataclass
class Uses:
    """What may still be using an allocation: our own work up to the events in `marks`, and any stream if `is_lent`."""

    marks: set[Hashable] = field(default_factory=set)
    is_lent: bool = False


class Allocation:
    """Device memory that is freed, or returned to its owner, when no ghost refers to it. Allocate inside `in_order`."""

    def __init__(self, device: Device, size: int, loan: Loan | None = None) -> None:
        self.device, self.size, self.loan, self.uses = device, size, loan, Uses()
        self.address = device.allocate(size) if loan is None else loan.address
        if loan is None:
            weakref.finalize(self, _free, device, self.address, size, self.uses).atexit = False
        elif not loan.is_brief:
            weakref.finalize(self, _give_back, device, loan, self.uses).atexit = False

    @property
    def __array_interface__(self) -> dict[str, Any]:
        return {"version": 3, "shape": (self.size,), "typestr": "|u1", "data": (self.address, False)}

    def ghost(
        self, dtype: np.dtype, shape: tuple[int, ...], strides: tuple[int, ...] | None, offset: int
    ) -> np.ndarray:
        return np.ndarray(shape, dtype, np.asarray(self), offset, strides)


def _free(device: Device, address: int, size: int, uses: Uses) -> None:
    with device.using():
        if uses.is_lent:
            return device.retire(address, size)
        for mark in uses.marks:
            device.follow(mark)
        device.free(address)


def _give_back(device: Device, loan: Loan, uses: Uses) -> None:
    """Wait for all work on borrowed memory. Holding `loan` keeps its owner alive until then."""
    with device.using():
        for mark in uses.marks:
            device.follow(mark)
        device.wait(for_all_streams=uses.is_lent)


@contextlib.contextmanager
def in_order(device: Device, allocations: list[Allocation], stream: int | None = None) -> Iterator[None]:
    """Order the block's work after all earlier uses of `allocations` and before later ones, on any stream.

    Append to the list any allocation that the block makes. For borrowed memory, the work is also ordered with its
    library's current stream. The work runs on the first such stream, unless `stream` is given.
    """
    libraries = dict.fromkeys(each.loan.library for each in allocations if each.loan)
    theirs = [library.current_stream(device.ordinal) or DEFAULT_STREAM for library in libraries if library]
    stream = stream or next(iter(theirs), DEFAULT_STREAM)
    others, earlier = {*theirs} - {stream}, set().union(*(each.uses.marks for each in allocations))
    with device.using(stream):
        for mark in (*earlier, *map(device.mark, others)):
            device.follow(mark)
        try:
            yield
        finally:
            mark = device.mark(stream)
            for each in allocations:
                each.uses.marks.add(mark)
                each.uses.marks -= earlier - {mark}
            for other in others:
                with device.using(other):
                    device.follow(mark)


def allocations_of(arrays: Sequence["Resident"]) -> list[Allocation]:
    return [found for array in arrays if (found := allocation_of(array._ghost)) is not None]


def allocation_of(array: object) -> Allocation | None:
    """None unless `array` is a ghost."""
    while array is not None and not isinstance(array, Allocation):
        array = getattr(array, "base", None)
    return array


def bounds(array: np.ndarray) -> tuple[int, int]:
    """Its lowest address, and the one after its highest."""
    return byte_bounds(array) if array.size else (0, 0)


def empty_ghost(
    device: Device, made: list[Allocation], shape: tuple[int, ...], dtype: np.dtype, order: Any = "C"
) -> np.ndarray:
    """Takes what `np.empty` does, and adds its allocation to `made`."""
    size = dtype.itemsize
    for extent in shape:
        size *= extent
    made.append(Allocation(device, size))
    return np.ndarray(shape, dtype, np.asarray(made[-1]), order=order)


def download(device: Device, address: int, target: np.ndarray) -> None:
    """Fill `target` from its copy on the device, which has the same strides and begins at `address`."""
    low, high = bounds(target)
    if target.size and target.transpose(np.argsort(target.strides)[::-1]).flags.c_contiguous:
        device.download(low, address, high - low)
    elif target.size:
        # The bytes between a strided array's elements must not be overwritten.
        span = np.empty(high - low, np.uint8)
        device.download(span.ctypes.data, address, span.size)
        target[...] = np.ndarray(target.shape, target.dtype, span, target.ctypes.data - low, target.strides)


class Resident:
    """An array on a device, as a launcher takes and returns it. `original` is the foreign array it wraps, if any."""

    __slots__ = ("__weakref__", "_ghost", "home", "original")

    def __init__(self, device: Device, ghost: np.ndarray, original: Any = None) -> None:
        self.home, self._ghost, self.original = device, ghost, original

    @classmethod
    def copy_of(cls, array: np.ndarray, device: Device) -> Self:
        if array.dtype.kind not in "biufc" and array.dtype.name != "bfloat16":
            raise TypeError(f"an array of {array.dtype} cannot be moved to {device.name}")
        dense = np.empty_like(array, array.dtype.newbyteorder("="), subok=False)
        dense[...] = array
        made: list[Allocation] = []
        with in_order(device, made):
            made.append(memory := Allocation(device, dense.nbytes))
            if dense.size:
                device.upload(memory.address, dense.ctypes.data, dense.nbytes)
        return cls(device, memory.ghost(dense.dtype, dense.shape, dense.strides if dense.size else None, 0))

    def to_numpy(self) -> np.ndarray:
        """A copy in host memory."""
        ghost, (low, high) = self._ghost, bounds(self._ghost)
        if not ghost.size:
            return np.empty(ghost.shape, ghost.dtype)
        span = np.empty(high - low, np.uint8)
        with in_order(self.home, allocations_of([self])):
            self.home.download(span.ctypes.data, low, span.size)
        return np.ndarray(ghost.shape, ghost.dtype, span, ghost.ctypes.data - low, ghost.strides)


def ghost_of(array: Resident) -> np.ndarray:
    return array._ghost
