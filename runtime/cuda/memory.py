"""Arrays in a device's memory.

An array's layout is kept as a "ghost": an ndarray whose data pointer is a device address. NumPy can take views of a
ghost and compare its bounds, but must never read its elements, so ghosts do not leave this package.
"""

import math
import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.lib.array_utils import byte_bounds

from .interface import DEFAULT_STREAM, Device
from .libraries import Library

# The marks of memory that only the default stream has used. That stream need not wait for them.
_DEFAULT_MARKS = frozenset([None])


class Loan(NamedTuple):
    """Another library's memory, which `owner` keeps alive. `is_brief` if it is borrowed for one call."""

    address: int
    owner: object
    library: Library | None
    is_brief: bool


class Allocation:
    """Device memory that is freed, or returned to its owner, when no ghost refers to it. Allocate inside `InOrder`.

    It may still be in use by our own work up to the events in `marks`, and by any stream if it `is_lent`.
    """

    __slots__ = ("__array_interface__", "__weakref__", "address", "device", "is_lent", "loan", "marks", "size")

    def __init__(self, device: Device, size: int, loan: Loan | None = None) -> None:
        self.device, self.size, self.loan, self.is_lent = device, size, loan, False
        self.marks: set[Hashable] = set()
        self.address = address = device.allocate(size) if loan is None else loan.address
        self.__array_interface__ = {"version": 3, "shape": (size,), "typestr": "|u1", "data": (address, False)}

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if is_finalizing() or not hasattr(self, "address") or (self.loan and self.loan.is_brief):
            return
        device, is_plain = self.device, self.marks == _DEFAULT_MARKS and not (self.loan or self.is_lent)
        if is_plain and device.recycle(self.address, self.size):
            return
        outer = device.enter()
        try:
            for mark in self.marks:
                device.follow(mark)
            if self.loan:
                # The owner lives until this returns.
                device.wait(for_all_streams=self.is_lent)
            elif self.is_lent:
                device.retire(self.address, self.size)
            else:
                device.free(self.address)
        finally:
            device.leave(outer)

    def ghost(
        self, dtype: np.dtype, shape: tuple[int, ...], strides: tuple[int, ...] | None, offset: int
    ) -> np.ndarray:
        return np.ndarray(shape, dtype, np.asarray(self), offset, strides)


class InOrder:
    """Orders a block's work after all earlier uses of `allocations` and before later ones, on any stream.

    Append to the list any allocation that the block makes. For borrowed memory, the work is also ordered with its
    library's current stream. The work runs on the first such stream, unless `stream` is given.
    """

    __slots__ = ("_allocations", "_device", "_earlier", "_others", "_outer", "_stream")

    def __init__(self, device: Device, allocations: list[Allocation], stream: int | None = None) -> None:
        self._device, self._allocations = device, allocations
        theirs: dict[Library, int] = {}
        self._earlier: set[Hashable] = set()
        for each in allocations:
            self._earlier |= each.marks
            if each.loan and (library := each.loan.library) and library not in theirs:
                theirs[library] = library.current_stream(device.ordinal) or DEFAULT_STREAM
        self._stream = stream or (next(iter(theirs.values())) if theirs else DEFAULT_STREAM)
        self._others = {*theirs.values()} - {self._stream} if theirs else ()

    def __enter__(self) -> None:
        device = self._device
        self._outer = device.enter(self._stream)
        if self._others or self._stream != DEFAULT_STREAM or self._earlier != _DEFAULT_MARKS:
            try:
                for mark in (*self._earlier, *map(device.mark, self._others)):
                    device.follow(mark)
            except BaseException:
                device.leave(self._outer)
                raise

    def __exit__(self, *_: object) -> None:
        device = self._device
        try:
            # Nothing will wait for memory that is borrowed only for this call.
            is_marked = self._stream != DEFAULT_STREAM and (self._others or not lender_of(self._allocations))
            mark = device.mark(self._stream) if is_marked else None
            (earlier := self._earlier).discard(mark)
            for each in self._allocations:
                each.marks.add(mark)
                if earlier:
                    each.marks -= earlier
            for other in self._others:
                with device.using(other):
                    device.follow(mark)
        finally:
            device.leave(self._outer)


def lender_of(allocations: Sequence[Allocation]) -> Library | None:
    """The library that has lent all of these, for one call."""
    lender, *others = {each.loan and each.loan.is_brief and each.loan.library for each in allocations} or [None]
    return lender if lender and not others else None


def bounds(array: np.ndarray) -> tuple[int, int]:
    """Its lowest address, and the one after its highest."""
    return byte_bounds(array) if array.size else (0, 0)


def empty_ghost(
    device: Device, made: list[Allocation], shape: tuple[int, ...], dtype: np.dtype, order: Any = "C"
) -> np.ndarray:
    """Takes what `np.empty` does, and adds its allocation to `made`."""
    made.append(memory := Allocation(device, math.prod(shape) * dtype.itemsize))
    return np.ndarray(shape, dtype, np.asarray(memory), 0, None, order)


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

    __slots__ = ("__weakref__", "_ghost", "home", "memory", "original")

    def __init__(self, device: Device, ghost: np.ndarray, original: Any = None) -> None:
        self.home, self._ghost, self.original = device, ghost, original
        memory: Any = ghost.base
        while type(memory) is not Allocation:
            memory = memory.base
        self.memory: Allocation = memory

    @classmethod
    def copy_of(cls, array: np.ndarray, device: Device) -> Self:
        if array.dtype.kind not in "biufc" and array.dtype.name != "bfloat16":
            raise TypeError(f"an array of {array.dtype} cannot be moved to {device.name}")
        dense = np.empty_like(array, array.dtype.newbyteorder("="), subok=False)
        dense[...] = array
        made: list[Allocation] = []
        with InOrder(device, made):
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
        with InOrder(self.home, [self.memory]):
            self.home.download(span.ctypes.data, low, span.size)
        return np.ndarray(ghost.shape, ghost.dtype, span, ghost.ctypes.data - low, ghost.strides)


def ghost_of(array: Resident) -> np.ndarray:
    return array._ghost
