"""An NVIDIA GPU, through the driver's API. It shares the primary context with PyTorch and CuPy."""

import ctypes
import functools
import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from ..errors import DeviceError
from .abi import CUDA, Field
from .cublas import open_cublas
from .interface import DEFAULT_STREAM, Device, Kernel

_MIN_CAPABILITY = 8
_LOG_BYTES = 8192
_NAME_BYTES = 256
# The memory pool keeps up to a quarter of the device's memory.
_KEPT_MEMORY_DIVISOR = 4
# Retired memory is freed in batches, after one device-wide wait, when it reaches either of these limits.
_RETIRED_MEMORY_DIVISOR = 32  # A 32nd of the device's memory.
_MAX_RETIRED_BLOCKS = 256
# A small block is cheaper to keep than to free and allocate again.
_MAX_SPARE_BYTES = 1 << 20
_MAX_SPARE_BLOCKS = 16
_API_VERSION = 12000
_FUNCTIONS = {
    Field.launch: "cuLaunchKernel",
    Field.allocate: "cuMemAllocAsync",
    Field.free: "cuMemFreeAsync",
    Field.download: "cuMemcpyDtoHAsync",
    Field.synchronize: "cuStreamSynchronize",
}
_Address = ctypes.c_uint64 * 1


def _function(address: int, parameters: int) -> Callable[..., int]:
    return ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * parameters)(address)


def _bindings() -> Any:
    try:
        from cuda.bindings import driver
    except ImportError as error:
        raise DeviceError("the package cuda-bindings is missing: pip install cuda-bindings") from error
    return driver


class Gpu(Device):
    backend = CUDA

    def __init__(self, ordinal: int) -> None:
        super().__init__()
        self.ordinal, self.name = ordinal, f"{CUDA}:{ordinal}" if ordinal else CUDA
        self._api = _bindings()
        api, handle = self._api, self._open()
        self._context = int(self._call("cuDevicePrimaryCtxRetain", handle))
        self.functions = {field: self._address_of(name) for field, name in _FUNCTIONS.items()}
        # Each call uses these, and the bindings take several times as long over them as ctypes does.
        self._push, self._pop = (_function(self._address_of(f"cuCtx{verb}Current"), 1) for verb in ("Push", "Pop"))
        self._allocate = _function(self.functions[Field.allocate], 3)
        self._free = _function(self.functions[Field.free], 2)
        self._opening, self._cublas = threading.Lock(), functools.cache(open_cublas)
        self.model = self._call("cuDeviceGetName", _NAME_BYTES, handle).partition(b"\0")[0].decode()
        self._memory = self._call("cuDeviceTotalMem", handle)
        self._retired: dict[int, int] = {}
        # The address and size of each, the newest last.
        self._spares: list[tuple[int, int]] = []
        with self.using():
            # Left alone, the pool gives all its free memory back to the system at every synchronisation.
            pool = self._call("cuDeviceGetMemPool", handle)
            threshold = api.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
            # Other libraries share the pool, and may have asked it to keep more.
            kept = max(self._memory // _KEPT_MEMORY_DIVISOR, int(self._call("cuMemPoolGetAttribute", pool, threshold)))
            self._call("cuMemPoolSetAttribute", pool, threshold, api.cuuint64_t(kept))

    def _open(self) -> Any:
        api, attributes = self._api, self._api.CUdevice_attribute
        try:
            (status,) = api.cuInit(0)
        except (RuntimeError, OSError) as error:
            # The bindings look up every function through an entry point that was added in CUDA 12.
            raise DeviceError(f"the NVIDIA driver is missing, or older than CUDA 12: {error}") from error
        if status == api.CUresult.CUDA_ERROR_NO_DEVICE:
            raise DeviceError("the NVIDIA driver is installed, but a CUDA device is missing")
        self._check("cuInit", status)
        if self.ordinal >= (count := self._call("cuDeviceGetCount")):
            raise DeviceError(f"the CUDA device number {self.ordinal} is missing: this machine has {count}")
        handle = self._call("cuDeviceGet", self.ordinal)
        major = self._call("cuDeviceGetAttribute", attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, handle)
        if major < _MIN_CAPABILITY:
            raise DeviceError(f"{self.name} has compute capability {major}.x, and kernels need 8.0 or newer")
        if not self._call("cuDeviceGetAttribute", attributes.CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, handle):
            raise DeviceError(f"{self.name} does not support memory pools")
        return handle

    def _check(self, name: str, status: Any, detail: str = "") -> None:
        if status != self._api.CUresult.CUDA_SUCCESS:
            error = MemoryError if status == self._api.CUresult.CUDA_ERROR_OUT_OF_MEMORY else DeviceError
            raise error(f"{name} failed on {self.name}: {self._api.CUresult(status).name}{detail}")

    def _call(self, name: str, *arguments: Any) -> Any:
        """Each function of the bindings returns a status, and then its result if it has one."""
        status, *results = getattr(self._api, name)(*arguments)
        self._check(name, status)
        return results[0] if results else None

    def _address_of(self, name: str) -> int:
        return int(self._call("cuGetProcAddress", name.encode(), _API_VERSION, 0))

    def enter(self, stream: int = DEFAULT_STREAM) -> int:
        if status := self._push(self._context):
            self._check("cuCtxPushCurrent", status)
        return Device.enter(self, stream)

    def leave(self, outer: int) -> None:
        self.current.stream = outer
        if status := self._pop(None):
            self._check("cuCtxPopCurrent", status)

    def cublas(self) -> "ctypes.Array[ctypes.c_uint64]":
        with self._opening:
            return self._cublas()

    def mark(self, stream: int) -> Hashable:
        # The default stream is never destroyed, so its event can be recorded later, when another stream needs one.
        return None if stream in (0, DEFAULT_STREAM) else self._recorded(stream)

    def _recorded(self, stream: int) -> "_Event":
        event = _Event(self._call("cuEventCreate", self._api.CUevent_flags.CU_EVENT_DISABLE_TIMING.value))
        weakref.finalize(event, self._destroy, event.handle).atexit = False
        self._call("cuEventRecord", event.handle, stream)
        return event

    def _destroy(self, event: Any) -> None:
        """Safe while streams still wait for the event: the driver keeps it until they are done."""
        with self.using():
            self._call("cuEventDestroy", event)

    def follow(self, mark: Any) -> None:
        if mark is not None or self.current.stream != DEFAULT_STREAM:
            event = mark or self._recorded(DEFAULT_STREAM)
            self._call("cuStreamWaitEvent", self.current.stream, event.handle, 0)

    def allocate(self, size: int) -> int:
        if not 0 <= size < 2**62:
            raise MemoryError(f"unable to allocate {size} bytes on {self.name}")
        stream, spares = self.current.stream, self._spares
        # Only `pop` is atomic, among threads and finalizers.
        while spares and stream == DEFAULT_STREAM and size <= _MAX_SPARE_BYTES:
            try:
                spare, spare_size = spares.pop()
            except IndexError:
                break
            if spare_size == size:
                return spare
            self.free(spare)
        address = _Address()
        if status := self._allocate(address, size or 1, stream):
            if status == self._api.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
                # Freed memory returns to the pool only when its stream reaches the free.
                self._free_retired()
                self.wait(for_all_streams=True)
                status = self._allocate(address, size or 1, stream)
            self._check("cuMemAllocAsync", status)
        return address[0]

    def free(self, address: int) -> None:
        if status := self._free(address, self.current.stream):
            self._check("cuMemFreeAsync", status)

    def recycle(self, address: int, size: int) -> bool:
        if is_kept := size <= _MAX_SPARE_BYTES and len(self._spares) < _MAX_SPARE_BLOCKS:
            self._spares.append((address, size))
        return is_kept

    def retire(self, address: int, size: int) -> None:
        self._retired[address] = size
        sizes = [*self._retired.values()]
        if len(sizes) >= _MAX_RETIRED_BLOCKS or sum(sizes) >= self._memory // _RETIRED_MEMORY_DIVISOR:
            self._free_retired()

    def _free_retired(self) -> None:
        # What a finalizer or another thread retires from here on is not covered by the wait.
        addresses = [address for address in [*self._retired] if self._retired.pop(address, None) is not None]
        self.wait(for_all_streams=True)
        for address in addresses:
            self.free(address)

    def upload(self, address: int, source: int, size: int) -> None:
        self._call("cuMemcpyHtoDAsync", address, source, size, self.current.stream)
        # The copy may read its source later, as it does from pinned memory.
        self.wait()

    def download(self, target: int, address: int, size: int) -> None:
        self._call("cuMemcpyDtoHAsync", target, address, size, self.current.stream)
        self.wait()

    def copy(self, target: int, address: int, size: int) -> None:
        self._call("cuMemcpyDtoDAsync", target, address, size, self.current.stream)

    def wait(self, for_all_streams: bool = False) -> None:
        if for_all_streams:
            self._call("cuCtxSynchronize")
        else:
            self._call("cuStreamSynchronize", self.current.stream)

    def load(self, image: bytes, names: Sequence[str]) -> list[Kernel]:
        options, log = self._api.CUjit_option, bytearray(_LOG_BYTES)
        keys = [options.CU_JIT_ERROR_LOG_BUFFER, options.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
        status, handle = self._api.cuModuleLoadDataEx(image + b"\0", len(keys), keys, [log, len(log)])
        self._check("cuModuleLoadDataEx", status, "\n" + log.partition(b"\0")[0].decode(errors="replace"))
        module = _Module()
        weakref.finalize(module, self._unload, handle).atexit = False
        functions = [self._call("cuModuleGetFunction", handle, name.encode()) for name in names]
        return [Kernel(functools.partial(self._launch, module, each), int(each)) for each in functions]

    def _unload(self, handle: Any) -> None:
        with self.using():
            self.wait(for_all_streams=True)
            self._call("cuModuleUnload", handle)

    def _launch(self, module: "_Module", function: Any, blocks: int, threads: int, slots: int, count: int) -> None:
        # The driver takes the address of each argument, and copies as many bytes as the kernel declares.
        pointers = (ctypes.c_uint64 * count)(*range(slots, slots + 8 * count, 8))
        shape = blocks, 1, 1, threads, 1, 1
        self._call("cuLaunchKernel", function, *shape, 0, self.current.stream, ctypes.addressof(pointers), 0)


class _Event:
    def __init__(self, handle: Any) -> None:
        self.handle = handle


class _Module:
    """The lifetime of a loaded module: its kernels hold this object, and it is unloaded when the last one dies."""
