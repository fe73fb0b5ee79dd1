"""Calls host code, and serves those of its requests that `passes/gpu/serving.py` passes on to Python.

On a GPU these are the first of each kind, and those that failed. On the simulator they are all of them.
"""

import ctypes
import struct
import weakref
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from .. import context
from ..errors import DeviceError
from ..launch import end_failed_call
from ..loader import CodeObject
from . import abi, cublas
from .abi import Field, Request
from .interface import Device

_MAX_BLOCKS = 2**31 - 1
_ENTER = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
_WORDS = {count: struct.Struct(f"={count}q") for count in range(5)}


class _State(ctypes.Structure):
    _fields_ = tuple((field.name, ctypes.c_uint64) for field in Field)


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
    """A program's kernels and constant tables on one device. See `Field` for `keeps_scratch`."""

    def __init__(self, code: CodeObject, symbol: str, device: Device, keeps_scratch: bool = False) -> None:
        self.code, self.device, self.enter = code, device, _ENTER(code.address(abi.ENTER))
        self.tables: dict[tuple[int, int], int] = {}
        self.idle: list[Call] = []
        names = embedded(code, abi.NAMES).decode().split()
        with device.using():
            self.kernels = device.load(embedded(code, abi.IMAGE), names) if names else []
        weakref.finalize(self, _free_tables, device, self.tables).atexit = False
        self._handles = np.array([kernel.handle for kernel in self.kernels], np.uint64)
        self.state = {field.name: address for field, address in device.functions.items()}
        self.state |= {"entry": code.address(symbol), "kernels": self._handles.ctypes.data}
        self.state["keeps_scratch"] = keeps_scratch

    def acquire(self) -> "Call":
        """A call to close when it is over."""
        try:
            call = self.idle.pop()
        except IndexError:
            call = Call(self)
        call.loaded = self
        return call


def _free_tables(device: Device, tables: dict[tuple[int, int], int]) -> None:
    if tables:
        with device.using():
            device.wait(for_all_streams=True)
            for address in tables.values():
                device.free(address)


class Call:
    """The state of one call at a time, which takes the place of the context's list of callbacks.

    Negative callback numbers are `Request`s, and the others index `callbacks`. `spans` are the (start, end) addresses
    of the arguments on the device, which only those callbacks need.
    """

    def __init__(self, loaded: Loaded) -> None:
        self.loaded, self.device, self._enter = loaded, loaded.device, loaded.enter
        self.state = _State(**loaded.state)
        self._address = ctypes.addressof(self.state)
        self.callbacks: Sequence[Callable[[int], object]] = ()
        self.spans: Sequence[tuple[int, int]] = ()
        self._mirrors: list[tuple[int, int, int]] = []
        self._blocks: dict[int, int] = {}
        self._scratch = np.zeros((0, 2), np.uint64)
        self._tables = np.zeros((0, 2), np.uint64)
        self._borrowed: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def allocate(self, size: int) -> int:
        address = self.device.allocate(size)
        self._blocks[address] = size
        return address

    def mirror(self, spans: Sequence[tuple[int, int, int]], copies_in: bool = True) -> None:
        """Allocate a device copy of each range of host memory, for the duration of this call.

        A range is its start, its end and the alignment that its start needs. A host's array may lack that.
        """
        for start, end in merged(span[:2] for span in spans):
            inside = [(unit, low) for low, high, unit in spans if start <= low < high <= end]
            unit, widest = max(inside)
            if any((low - widest) % unit for unit, low in inside):
                raise DeviceError("arrays overlap at a distance that is no multiple of their elements' size: copy one")
            padding = (start - widest) % unit
            address = self.allocate(end - start + padding) + padding
            self._mirrors.append((start, end, address))
            if copies_in:
                self.device.upload(address, start, end - start)

    def mirror_of(self, host_address: int) -> int:
        return next(
            mirror + host_address - start for start, end, mirror in self._mirrors if start <= host_address < end
        )

    def enter(self, arguments: bytes) -> tuple[int, context.Context]:
        """Run the host code, and return its status and its context, which the caller must release.

        If a request failed, this releases the context and raises that error instead.
        """
        native = context.acquire()
        native.callbacks, self.state.stream = self, self.device.current.stream  # type: ignore[assignment]
        try:
            status = self._enter(self._address, native.address, arguments, native.results_address)
        finally:
            native.callbacks = self.callbacks
        if status == context.CALLBACK_RAISED and native.fields.request_number < 0 and (error := native.raised):
            end_failed_call(status, native)
            raise error
        return status, native

    def close(self) -> int:
        """Free what the call has allocated. Returns how many kernels it launched."""
        state = self.state
        launches, state.launches, self.callbacks, self.spans = state.launches, 0, (), ()
        if state.scratch_in_use:
            for slot in range(len(self._scratch)):
                self._free_slot(slot)
        if self._blocks:
            self._mirrors.clear()
            while self._blocks:
                self.device.free(self._blocks.popitem()[0])
        # A cycle would keep the program's module and tables on the device.
        idle = self.loaded.idle
        del self.loaded
        idle.append(self)
        return launches

    def __getitem__(self, number: int) -> Callable[[int], object]:
        return getattr(self, _HANDLERS[number]) if number < 0 else lambda slots: self._call_back(number, slots)

    def _launch(self, slots: int) -> None:
        kernel, blocks, threads, count = _words(slots, 4)
        if not 0 <= blocks <= _MAX_BLOCKS:
            raise DeviceError(f"a kernel needs {blocks} blocks, which is more than a launch can have")
        if blocks:
            self.state.launches += 1
            self.loaded.kernels[kernel].launch(blocks, threads, slots + 32, count)

    def _reserve(self, slots: int) -> None:
        slot, size, answer = _words(slots, 3)
        if slot >= len(self._scratch):
            self._scratch = np.pad(self._scratch, [(0, slot + 1 - len(self._scratch)), (0, 0)])
            self.state.scratch, self.state.scratch_count = self._scratch.ctypes.data, len(self._scratch)
        if not 0 <= (size or 1) <= int(self._scratch[slot, 1]):
            self._free_slot(slot)
            self._scratch[slot] = self.device.allocate(size or 1), size or 1
            self.state.scratch_in_use += 1
        _answer(answer, int(self._scratch[slot, 0]))

    def _free_slot(self, slot: int) -> None:
        address, size = self._scratch[slot].tolist()
        if size:
            self._scratch[slot], self.state.scratch_in_use = 0, self.state.scratch_in_use - 1
            self.device.free(address)

    def _read(self, slots: int) -> None:
        address, size, answer = _words(slots, 3)
        self.device.download(answer, address, size)

    def constant(self, source: int, size: int) -> int:
        """The device address of a copy of constant host memory. The copy is kept for later calls."""
        tables = self.loaded.tables
        if (source, size) not in tables:
            address = self.device.allocate(size)
            self.device.upload(address, source, size)
            if tables.setdefault((source, size), address) != address:
                self.device.free(address)
        return tables[source, size]

    def _table(self, slots: int) -> None:
        source, size, answer = _words(slots, 3)
        _answer(answer, address := self.constant(source, size))
        if size and source not in self._tables[:, 0]:
            self._tables = np.append(self._tables, np.array([[source, address]], np.uint64), axis=0)
            self.state.tables, self.state.table_count = self._tables.ctypes.data, len(self._tables)

    def _has_cublas(self, slots: int) -> None:
        self._blas = self.device.cublas()
        self.state.blas = ctypes.addressof(self._blas)
        _answer(_words(slots, 1)[0], self._blas[abi.Blas.handle])

    def _gemm(self, slots: int) -> None:
        cublas.check("cublasGemmStridedBatchedEx", *_words(slots, 1))

    def _borrow(self, slots: int) -> None:
        address, answer = _words(slots, 2)
        tables = [(start, size) for (_, size), start in self.loaded.tables.items()]
        blocks = [*self._blocks.items(), *self._scratch.tolist(), *tables]
        spans = [*merged(self.spans), *((start, start + size) for start, size in blocks)]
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
