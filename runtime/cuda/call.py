"""Serves the requests that host code makes of its device during one call."""

import ctypes
import struct
import weakref
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from .. import context
from ..errors import DeviceError
from ..launch import end_failed_call
from ..loader import CodeObject
from . import abi
from .abi import Request
from .interface import Device

_MAX_BLOCKS = 2**31 - 1
# A device copy of host memory keeps its address modulo this many bytes.
_ALIGNMENT = 16
_WORDS = {count: struct.Struct(f"={count}q") for count in range(5)}


def _words(address: int, count: int) -> tuple[int, ...]:
    return _WORDS[count].unpack(ctypes.string_at(address, 8 * count))


def _answer(address: int, value: int) -> None:
    ctypes.c_uint64.from_address(address).value = value


def embedded(code: CodeObject, symbol: str) -> bytes:
    address = code.address(symbol)
    return ctypes.string_at(address + 8, *_words(address, 1))


def merged(spans: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """Sort the (start, end) ranges, merge those that overlap, and drop the empty ones."""
    joined: list[tuple[int, int]] = []
    for start, end in sorted(span for span in spans if span[0] < span[1]):
        if joined and start < joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return joined


class Loaded:
    """A program's kernels and constant tables on one device."""

    def __init__(self, code: CodeObject, device: Device) -> None:
        self.code, self.device = code, device
        self.tables: dict[tuple[int, int], int] = {}
        names = embedded(code, abi.NAMES).decode().split()
        with device.using():
            self.kernels = device.load(embedded(code, abi.IMAGE), names) if names else []
        weakref.finalize(self, _free_tables, device, self.tables).atexit = False


def _free_tables(device: Device, tables: dict[tuple[int, int], int]) -> None:
    if tables:
        with device.using():
            device.wait(for_all_streams=True)
            for address in tables.values():
                device.free(address)


class Call:
    """One call on a device, which takes the place of the context's list of callbacks.

    Negative callback numbers are `Request`s, and the others are the program's own callbacks. `spans` are the (start,
    end) addresses of the arguments on the device. `close` frees what the call has allocated.
    """

    def __init__(self, loaded: Loaded, callbacks: Sequence[Callable[[int], object]] = ()) -> None:
        self.loaded, self.device, self.callbacks = loaded, loaded.device, callbacks
        self.launches = 0
        self.spans: set[tuple[int, int]] = set()
        self._mirrors: list[tuple[int, int, int]] = []
        self._blocks: dict[int, int] = {}
        self._slots: dict[int, int] = {}
        self._borrowed: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def allocate(self, size: int) -> int:
        address = self.device.allocate(size)
        self._blocks[address] = size
        return address

    def mirror(self, spans: Iterable[tuple[int, int]], copies_in: bool = True) -> None:
        """Allocate a device copy of each range of host memory, for the duration of this call."""
        for start, end in merged(spans):
            address = self.allocate(end - start + start % _ALIGNMENT) + start % _ALIGNMENT
            self._mirrors.append((start, end, address))
            if copies_in:
                self.device.upload(address, start, end - start)

    def mirror_of(self, host_address: int) -> int:
        return next(
            mirror + host_address - start for start, end, mirror in self._mirrors if start <= host_address < end
        )

    def enter(self, entry: Callable[..., int], arguments: bytes) -> tuple[int, context.Context]:
        """Run the host code, and return its status and its context, which the caller must release.

        If a request failed, this releases the context and raises that error instead.
        """
        native = context.acquire()
        native.callbacks = self  # type: ignore[assignment]
        try:
            status = entry(native.address, arguments, native.results_address)
        finally:
            native.callbacks = self.callbacks
        if status == context.CALLBACK_RAISED and native.fields.request_number < 0 and (error := native.raised):
            end_failed_call(status, native)
            raise error
        return status, native

    def close(self) -> None:
        while self._blocks:
            self.device.free(self._blocks.popitem()[0])

    def __getitem__(self, number: int) -> Callable[[int], object]:
        return getattr(self, _HANDLERS[number]) if number < 0 else lambda slots: self._call_back(number, slots)

    def _launch(self, slots: int) -> None:
        kernel, blocks, threads, count = _words(slots, 4)
        if not 0 <= blocks <= _MAX_BLOCKS:
            raise DeviceError(f"a kernel needs {blocks} blocks, which is more than a launch can have")
        if blocks:
            self.launches += 1
            self.loaded.kernels[kernel](blocks, threads, slots + 32, count)

    def _reserve(self, slots: int) -> None:
        slot, size, answer = _words(slots, 3)
        if slot in self._slots and self._blocks[self._slots[slot]] < size:
            del self._blocks[outgrown := self._slots.pop(slot)]
            self.device.free(outgrown)
        if slot not in self._slots:
            self._slots[slot] = self.allocate(size)
        _answer(answer, self._slots[slot])

    def _read(self, slots: int) -> None:
        address, size, answer = _words(slots, 3)
        self.device.download(answer, address, size)

    def _write(self, slots: int) -> None:
        address, size = _words(slots, 2)
        self.device.upload(address, slots + 16, size)

    def constant(self, source: int, size: int) -> int:
        """The device address of a copy of constant host memory. The copy is kept for later calls."""
        tables = self.loaded.tables
        if (source, size) not in tables:
            address = self.device.allocate(size)
            self.device.upload(address, source, size)
            if tables.setdefault((source, size), address) != address:
                self.device.free(address)
        self.spans.add((tables[source, size], tables[source, size] + size))
        return tables[source, size]

    def _table(self, slots: int) -> None:
        source, size, answer = _words(slots, 3)
        _answer(answer, self.constant(source, size))

    def _borrow(self, slots: int) -> None:
        address, answer = _words(slots, 2)
        blocks = ((start, start + size) for start, size in self._blocks.items())
        spans = merged([*self.spans, *blocks])
        # An empty buffer is in no span, and is never read.
        start, end = next(((start, end) for start, end in spans if start <= address < end), (address, address))
        if start not in self._borrowed:
            copy = np.empty(end - start, np.uint8)
            if copy.size:
                self.device.download(copy.ctypes.data, start, copy.size)
            self._borrowed[start] = copy, copy.copy()
        _answer(answer, self._borrowed[start][0].ctypes.data + address - start)

    def _call_back(self, number: int, slots: int) -> None:
        try:
            self.callbacks[number](slots)
        finally:
            borrowed, self._borrowed = self._borrowed, {}
            for start, (copy, before) in borrowed.items():
                if not np.array_equal(copy, before):
                    self.device.upload(start, copy.ctypes.data, copy.size)


_HANDLERS = {request.value: f"_{request.name.lower()}" for request in Request}
