"""A CUDA driver over the simulator, at the level of its C interface, so that the real cuda-bindings is tested too.

It is strict where the real one is. Calls need a current context, and a stream's work runs only once it is waited for,
by the host or by an event. So work that lacks an order runs in the wrong one. It has two devices.
"""

import collections
import ctypes
import functools
import re
import subprocess
import threading
import traceback
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint, c_uint64
from pathlib import Path

from mlir import ir
from mock_cublas import Cublas

from stepwell.passes.gpu import embed
from stepwell.passes.gpu.simulator import simulator_object
from stepwell.passes.target import find_target
from stepwell.runtime.cuda.abi import ALLOCATION_SHIFT
from stepwell.runtime.cuda.simulator import Simulator

# From cuda.h.
OUT_OF_MEMORY, NO_DEVICE, INVALID_CONTEXT, INVALID_PTX, ILLEGAL_ADDRESS, UNKNOWN = 2, 100, 201, 218, 700, 999
CAPABILITY_MAJOR, MEMORY_POOLS_SUPPORTED, RELEASE_THRESHOLD, ERROR_LOG, ERROR_LOG_SIZE = 75, 115, 4, 5, 6
DISABLE_TIMING = 2
CONTEXT, POOL, MEMORY = 0xC0, 0xB0, 1 << 30

Handle = c_uint64
SIGNATURES = {}


def built_in(folder):
    """The path of a new stand-in for the driver's library."""
    library, source = Path(folder, "libcuda.so.1"), Path(__file__).with_name("libcuda.c")
    subprocess.run(["gcc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", library, source], check=True)
    return str(library)


def takes(*parameters, needs_context=True):
    def register(method):
        SIGNATURES[method.__name__] = parameters, needs_context
        return method

    return register


class Driver:
    """`failures` gives the status that a function is to return, by its name."""

    def __init__(self, library):
        self.simulator, self.failures, self.calls, self.mistakes = Simulator(), {}, collections.Counter(), []
        self.attributes = {CAPABILITY_MAJOR: 9, MEMORY_POOLS_SUPPORTED: 1}
        self.streams, self.launch_streams = collections.defaultdict(collections.deque), set()
        self.homes = {}
        self._contexts, self._twins, self._handles, self._kept = collections.defaultdict(list), {}, [None], []
        self._library = ctypes.CDLL(library)
        self._resolver = ctypes.CFUNCTYPE(c_uint64, c_char_p)(self._resolve)
        ctypes.c_void_p.in_dll(self._library, "resolve").value = ctypes.cast(self._resolver, ctypes.c_void_p).value
        self.blas = Cublas(self)
        embed.ptx = functools.partial(self._ptx_with_twin, embed.ptx)

    def _ptx_with_twin(self, make_ptx, kernels):
        """Nothing here can run PTX, so it is looked up to find the same kernels for the simulator."""
        twin, text = simulator_object(ir.Module.parse(str(kernels)), find_target()), make_ptx(kernels)
        self._twins[text] = twin
        return text

    def _resolve(self, name):
        if (name := name.decode()) not in SIGNATURES:
            return 0
        self._kept.append(ctypes.CFUNCTYPE(c_int, *SIGNATURES[name][0])(functools.partial(self._call, name)))
        return ctypes.cast(self._kept[-1], ctypes.c_void_p).value

    def stub(self, name):
        """The address of a function of libcuda.c."""
        return ctypes.cast(self._library[name], ctypes.c_void_p).value

    def _call(self, name, *arguments):
        self.calls[name] += 1
        if SIGNATURES[name][1] and not self._contexts[threading.get_ident()]:
            self.mistakes.append(f"{name} without a context")
            return INVALID_CONTEXT
        try:
            return self.failures.get(name) or getattr(self, name)(*arguments) or 0
        except Exception:
            self.mistakes.append(traceback.format_exc())
            return UNKNOWN

    @property
    def _device(self):
        return self._contexts[threading.get_ident()][-1]

    def queue(self, stream):
        """What 0 means depends on the bindings' settings."""
        assert stream
        return self.streams[self._device, stream]

    def _own(self, address):
        assert self.homes[address >> ALLOCATION_SHIFT] == self._device
        return address

    def _handle(self, thing):
        self._handles.append(thing)
        return len(self._handles) - 1

    @takes(c_char_p, POINTER(c_uint64), c_int, c_uint64, POINTER(c_int), needs_context=False)
    def cuGetProcAddress(self, name, function, version, flags, status):
        function[0], status[0] = self._resolve(name), 0

    @takes(c_uint, needs_context=False)
    def cuInit(self, flags):
        assert flags == 0

    @takes(POINTER(c_int), needs_context=False)
    def cuDeviceGetCount(self, count):
        count[0] = 2

    @takes(POINTER(c_int), c_int, needs_context=False)
    def cuDeviceGet(self, device, ordinal):
        device[0] = ordinal

    @takes(POINTER(c_int), c_int, c_int, needs_context=False)
    def cuDeviceGetAttribute(self, value, attribute, device):
        value[0] = self.attributes[attribute]

    @takes(c_uint64, c_int, c_int, needs_context=False)
    def cuDeviceGetName(self, name, length, device):
        ctypes.memmove(name, b"Mock\0", min(length, 5))

    @takes(POINTER(c_size_t), c_int, needs_context=False)
    def cuDeviceTotalMem(self, size, device):
        size[0] = MEMORY

    @takes(POINTER(Handle), c_int, needs_context=False)
    def cuDevicePrimaryCtxRetain(self, context, device):
        context[0] = CONTEXT + device

    @takes(Handle, needs_context=False)
    def cuCtxPushCurrent(self, context):
        assert context in (CONTEXT, CONTEXT + 1)
        self._contexts[threading.get_ident()].append(context - CONTEXT)

    @takes(POINTER(Handle))
    def cuCtxPopCurrent(self, context):
        popped = self._contexts[threading.get_ident()].pop()
        if context:
            context[0] = CONTEXT + popped

    @takes(POINTER(Handle), c_int)
    def cuDeviceGetMemPool(self, pool, device):
        pool[0] = POOL + device

    @takes(Handle, c_int, POINTER(c_uint64))
    def cuMemPoolGetAttribute(self, pool, attribute, value):
        """Another library has told the second device's pool to keep all."""
        value[0] = 0 if pool == POOL else 2**64 - 1

    @takes(Handle, c_int, POINTER(c_uint64))
    def cuMemPoolSetAttribute(self, pool, attribute, value):
        assert (attribute, value[0]) == (RELEASE_THRESHOLD, MEMORY // 4 if pool == POOL else 2**64 - 1)

    @takes(POINTER(c_uint64), c_size_t, Handle)
    def cuMemAllocAsync(self, address, size, stream):
        assert size
        if size > MEMORY:
            return OUT_OF_MEMORY
        address[0] = self.simulator.allocate(size)
        self.homes[address[0] >> ALLOCATION_SHIFT] = self._device

    @takes(c_uint64, Handle)
    def cuMemFreeAsync(self, address, stream):
        self.queue(stream).append(functools.partial(self.simulator.free, self._own(address)))

    @takes(c_uint64, c_uint64, c_size_t, Handle)
    def cuMemcpyHtoDAsync(self, address, source, size, stream):
        self.queue(stream).append(functools.partial(self.simulator.upload, self._own(address), source, size))

    @takes(c_uint64, c_uint64, c_size_t, Handle)
    def cuMemcpyDtoHAsync(self, target, address, size, stream):
        self.queue(stream).append(functools.partial(self.simulator.download, target, self._own(address), size))

    @takes(c_uint64, c_uint64, c_size_t, Handle)
    def cuMemcpyDtoDAsync(self, target, address, size, stream):
        self.queue(stream).append(functools.partial(self.simulator.copy, self._own(target), address, size))

    @takes(Handle)
    def cuStreamSynchronize(self, stream):
        queue = self.queue(stream)
        while queue:
            queue.popleft()()

    @takes()
    def cuCtxSynchronize(self):
        for device, stream in sorted(self.streams):
            if device == self._device:
                self.cuStreamSynchronize(stream)

    @takes(POINTER(Handle), c_uint)
    def cuEventCreate(self, event, flags):
        assert flags == DISABLE_TIMING
        event[0] = self._handle(lambda: None)

    @takes(Handle, Handle)
    def cuEventRecord(self, event, stream):
        queue, reached = self.queue(stream), []
        queue.append(lambda: reached.append(True))

        def wait():
            while not reached:
                queue.popleft()()

        self._handles[event] = wait

    @takes(Handle, Handle, c_uint)
    def cuStreamWaitEvent(self, stream, event, flags):
        assert self._handles[event] and not flags
        self.queue(stream).append(self._handles[event])

    @takes(Handle)
    def cuEventDestroy(self, event):
        self._handles[event] = None

    @takes(POINTER(Handle), c_char_p, c_uint, POINTER(c_int), POINTER(c_uint64))
    def cuModuleLoadDataEx(self, module, image, count, options, values):
        if (text := image.decode()) not in self._twins:
            log, message = dict(zip(options[:count], values[:count], strict=True)), b"ptxas fatal: unknown PTX\0"
            assert log[ERROR_LOG_SIZE] > len(message)
            ctypes.memmove(log[ERROR_LOG], message, len(message))
            return INVALID_PTX
        module[0] = self._handle((text, self._device))

    @takes(Handle)
    def cuModuleUnload(self, module):
        assert not any(queue for (device, _), queue in self.streams.items() if device == self._device)
        self._handles[module] = None

    @takes(POINTER(Handle), Handle, c_char_p)
    def cuModuleGetFunction(self, function, module, name):
        (text, device), name = self._handles[module], name.decode()
        parameters, threads = re.search(rf"\.entry {name}\((.*?)\)\s*\.maxntid (\d+)", text, re.DOTALL).groups()
        declared = re.findall(r"\.param .*?\.[a-z](\d+) .*?(?:\[(\d+)\])?,?$", parameters, re.MULTILINE)
        sizes = [int(bits) // 8 * int(count or 1) for bits, count in declared]
        function[0] = self._handle(
            (self.simulator.load(self._twins[text], [name])[0].launch, sizes, int(threads), device)
        )

    @takes(Handle, *[c_uint] * 7, Handle, POINTER(c_uint64), c_uint64)
    def cuLaunchKernel(self, function, blocks, by, bz, threads, ty, tz, shared, stream, parameters, extra):
        kernel, sizes, most_threads, device = self._handles[function]
        assert device == self._device
        assert blocks and 0 < threads <= most_threads and (by, bz, ty, tz, shared, extra) == (1, 1, 1, 1, 0, 0)
        slots = (c_uint64 * len(sizes))()
        for number, size in enumerate(sizes):
            ctypes.memmove(ctypes.addressof(slots) + 8 * number, parameters[number], size)
        self.launch_streams.add((device, stream))
        self.queue(stream).append(lambda: kernel(blocks, threads, ctypes.addressof(slots), len(sizes)))
