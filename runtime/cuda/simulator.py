"""The simulated device. Its addresses are invalid on the host, so code that confuses the two fails."""

import collections
import ctypes
import functools
import mmap
import threading
from collections.abc import Hashable, Sequence

import numpy as np

from ..errors import DeviceError
from ..loader import CodeObject
from . import abi
from .abi import Fault, Machine
from .interface import Device, Kernel

_SIMULATE = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 5)
_ALIGNMENT = 256

_MESSAGES = {
    Fault.GLOBAL_OUT_OF_BOUNDS: "an access out of bounds, at byte {offset} of a buffer of {limit} bytes",
    Fault.SHARED_OUT_OF_BOUNDS: "an access out of bounds, at byte {offset} of a shared array of {limit} bytes",
    Fault.MISALIGNED: "a misaligned access, at byte {offset}",
    Fault.DIVERGENCE: "a divergent barrier or warp operation, which only some threads reach",
    Fault.RACE: "a race on byte {offset} of a shared array, with no barrier since another thread used it",
    Fault.UNWRITTEN: "a read of byte {offset} of a shared array, with no write and barrier before it",
}


class Simulator(Device):
    name = backend = abi.SIMULATOR
    model = "The simulator, whose times say nothing of a GPU's"
    # Whether blocks, warps and lanes run from the last to the first. Trying both shows races in global memory.
    is_reversed = False

    def __init__(self) -> None:
        super().__init__()
        self._machine = np.frombuffer(mmap.mmap(-1, 8 * Machine.WORDS, flags=mmap.MAP_PRIVATE), np.int64)
        self._table = self._machine[Machine.ALLOCATIONS : Machine.FRAMES].reshape(-1, 2)
        self._memory: dict[int, np.ndarray] = {}
        self._numbers = iter(range(1, abi.MAX_ALLOCATIONS))
        # Allocation numbers are reused as late as possible, so that a use after free is detected.
        self._freed: collections.deque[int] = collections.deque()
        self._running = threading.Lock()

    @property
    def allocations(self) -> int:
        """How many are live."""
        return len(self._memory)

    def mark(self, stream: int) -> Hashable:
        return None

    def follow(self, mark: Hashable) -> None:
        """Nothing is ever pending."""

    def allocate(self, size: int) -> int:
        if not 0 <= size < abi.ALLOCATION_START:
            raise MemoryError(f"unable to allocate {size} bytes on {self.name}")
        # Unwritten floats are NaN.
        memory = np.full(size + _ALIGNMENT, 0xFF, np.uint8)
        number = next(self._numbers, None) or self._freed.popleft()
        self._memory[number], self._table[number] = (
            memory,
            (memory.ctypes.data + -memory.ctypes.data % _ALIGNMENT, size),
        )
        return (abi.FIRST_ALLOCATION + number << abi.ALLOCATION_SHIFT) + abi.ALLOCATION_START

    def _find(self, address: int) -> tuple[int, int]:
        number, offset = divmod(address, 1 << abi.ALLOCATION_SHIFT)
        if number - abi.FIRST_ALLOCATION not in self._memory:
            raise DeviceError(f"{address:#x} is no address on {self.name}")
        return number - abi.FIRST_ALLOCATION, offset - abi.ALLOCATION_START

    def free(self, address: int) -> None:
        number, _ = self._find(address)
        self._table[number] = 0
        del self._memory[number]
        self._freed.append(number)

    def retire(self, address: int, size: int) -> None:
        self.free(address)

    def _on_host(self, address: int, size: int) -> int:
        number, offset = self._find(address)
        start, limit = self._table[number].tolist()
        if not 0 <= offset <= limit - size:
            raise DeviceError(f"a copy is out of bounds: {size} bytes at byte {offset} of a buffer of {limit} bytes")
        return int(start + offset)

    def upload(self, address: int, source: int, size: int) -> None:
        ctypes.memmove(self._on_host(address, size), source, size)

    def download(self, target: int, address: int, size: int) -> None:
        ctypes.memmove(target, self._on_host(address, size), size)

    def copy(self, target: int, address: int, size: int) -> None:
        self.download(self._on_host(target, size), address, size)

    def load(self, image: bytes, names: Sequence[str]) -> list[Kernel]:
        code = CodeObject(image)
        return [Kernel(functools.partial(self._launch, code, name)) for name in names]

    def _launch(self, code: CodeObject, name: str, blocks: int, threads: int, slots: int, count: int) -> None:
        if not 0 < threads <= abi.MAX_THREADS:
            raise DeviceError(f"kernel {name} cannot have {threads} threads in a block")
        machine, simulate = self._machine, _SIMULATE(code.address(abi.SIMULATE))
        with self._running:
            machine[Machine.FAULT], machine[Machine.IS_REVERSED] = Fault.NONE, self.is_reversed
            simulate(machine.ctypes.data, code.address(name), slots, blocks, threads)
            fault, block, thread, offset, limit = machine[: Machine.FAULT_LIMIT + 1].tolist()
        if fault:
            what = _MESSAGES[fault].format(offset=offset, limit=limit)
            raise DeviceError(f"kernel {name}, block {block}, thread {thread}: {what}")

    def wait(self, for_all_streams: bool = False) -> None:
        """Nothing is ever pending."""
