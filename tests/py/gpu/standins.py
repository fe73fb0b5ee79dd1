"""Stand-ins for CuPy and for PyTorch with CUDA: what Stepwell asks of them, over the simulator or the mock driver.

An eager operation copies its operands to the host, where NumPy or the real PyTorch does it, and writes them back.
"""

import contextlib
import operator
import sys
import types

import ml_dtypes
import numpy as np
import torch

import stepwell as sw
from stepwell.frontend.device_array import DeviceArray
from stepwell.runtime.cuda import dlpack, libraries
from stepwell.runtime.cuda.device import find_device
from stepwell.runtime.cuda.memory import bounds, empty_ghost, ghost_of

_OPERATORS = "add sub mul truediv floordiv mod pow matmul and or xor"
_OTHERS = "lt le gt ge eq ne neg abs invert getitem setitem len bool int float index"
_SPECIAL = [f"{prefix}{name}" for name in _OPERATORS.split() for prefix in ("", "r", "i")]
_SPECIAL += _OTHERS.split()


def _each(function, tree):
    if type(tree).__module__ == "torch.return_types":
        return type(tree)([_each(function, item) for item in tree])
    if type(tree) is dict:
        return {name: _each(function, item) for name, item in tree.items()}
    return type(tree)(_each(function, item) for item in tree) if type(tree) in (tuple, list) else function(tree)


class Library(types.ModuleType):
    """`streams` has the current one of each device. `eager_calls` counts the operations that were not compiled."""

    def __init__(self, name):
        super().__init__(name)
        self.device, self.streams, self.eager_calls = 0, {0: 0, 1: 0}, 0

    @contextlib.contextmanager
    def selecting(self, ordinal):
        outer, self.device = self.device, ordinal
        try:
            yield
        finally:
            self.device = outer

    def from_dlpack(self, producer):
        assert producer.__dlpack_device__()[1] == self.device
        stream = self.streams[self.device] or 1
        on_our_stream = types.SimpleNamespace(
            __dlpack_device__=producer.__dlpack_device__,
            __dlpack__=lambda **options: producer.__dlpack__(**{**options, "stream": stream}),
        )
        return self.array_type(type(producer)(*dlpack.imported(on_our_stream, is_brief=True)))

    def array(self, values, device="cuda-sim"):
        return self.array_type(sw.Tensor(values).to(device).data)

    def empty(self, shape, dtype, device=None):
        ordinal = self.device if device is None else device
        home = find_device(f"cuda:{ordinal}" if self.backend == "cuda" else self.backend)
        dtype = as_array(torch.empty(0, dtype=dtype)).dtype if isinstance(dtype, torch.dtype) else dtype
        with home.using(self.streams[ordinal]):
            ghost = empty_ghost(home, made := [], shape, dtype)
        made[0].is_lent = True
        return self.array_type(DeviceArray(home, ghost))


class Array:
    __hash__ = object.__hash__
    shape = property(operator.attrgetter("memory.shape"))

    def __init__(self, memory):
        self.memory = memory

    def __dlpack_device__(self):
        self.library.backend = self.memory.home.backend
        return self.memory.__dlpack_device__()

    def data_ptr(self):
        return ghost_of(self.memory).ctypes.data

    def __dlpack__(self, *, stream=None, max_version=None):
        assert self.__dlpack_device__()[1] == self.library.device and stream != 0
        return self.memory.__dlpack__(stream=-1, max_version=max_version)

    @sw.disable
    def get(self):
        """It waits for the library's current stream, and for no other."""
        (low, high), ghost, device = bounds(ghost_of(self.memory)), ghost_of(self.memory), self.memory.home
        if not ghost.size:
            return np.empty(ghost.shape, ghost.dtype)
        span = np.empty(high - low, np.uint8)
        with device.using(self.library.streams[device.ordinal]):
            device.download(span.ctypes.data, low, span.size)
        return np.ndarray(ghost.shape, ghost.dtype, span, ghost.ctypes.data - low, ghost.strides)

    def view_by(self, function):
        """The view that `function` takes of a NumPy array."""
        return type(self)(type(self.memory)(self.memory.home, function(ghost_of(self.memory))))

    def eager(self, function, *args, **kwargs):
        self.library.eager_calls += 1
        copies = {}

        def on_host(leaf):
            if isinstance(leaf, Array) and id(leaf) not in copies:
                copies[id(leaf)] = leaf, (values := leaf.get()), self.wrap(values)
            return copies[id(leaf)][2] if isinstance(leaf, Array) else leaf

        def on_device(leaf):
            same = next((array for array, _, wrapped in copies.values() if wrapped is leaf), None)
            is_array = isinstance(leaf, np.ndarray | np.generic | torch.Tensor)
            return self.library.array(self.unwrap(leaf), self.memory.device) if is_array and same is None else same

        result = function(*_each(on_host, args), **_each(on_host, kwargs))
        for array, values, _ in copies.values():
            (start, _), (low, high) = bounds(ghost_of(array.memory)), bounds(values)
            with array.memory.home.using():
                if values.size:
                    array.memory.home.upload(start, low, high - low)
        return _each(lambda leaf: leaf if (found := on_device(leaf)) is None else found, result)

    def __getattr__(self, name):
        if name.startswith("_") or not callable(found := getattr(self.wrap(self.get()), name)):
            return object.__getattribute__(self, name) if name.startswith("_") else self.eager(lambda: found)
        return lambda *args, **kwargs: self.eager(lambda x, *a, **k: getattr(x, name)(*a, **k), self, *args, **kwargs)


def _special(name):
    return lambda *args: args[0].eager(lambda x, *others: getattr(x, name)(*others), *args)


for _name in _SPECIAL:
    setattr(Array, f"__{_name}__", _special(f"__{_name}__"))


cupy, cuda_torch = Library("standin_cupy"), Library("standin_torch")


class CupyArray(Array):
    __module__, library = cupy.__name__, cupy
    wrap = unwrap = staticmethod(np.asarray)
    dtype, strides = (property(operator.attrgetter(f"memory.{name}")) for name in ("dtype", "strides"))
    data = property(lambda self: types.SimpleNamespace(ptr=self.data_ptr(), mem=self.memory))

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        return self.eager(getattr(ufunc, method), *args, **kwargs)

    def __array_function__(self, function, types, args, kwargs):
        return self.eager(function, *args, **kwargs)


def as_tensor(values):
    if values.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(values.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(values)


def as_array(tensor):
    return (
        tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16) if tensor.dtype == torch.bfloat16 else tensor.numpy()
    )


class TorchTensor(Array):
    __module__, library = cuda_torch.__name__, cuda_torch
    wrap, unwrap = staticmethod(as_tensor), staticmethod(as_array)
    __array_priority__, requires_grad, version = 1000, False, 0

    @property
    def dtype(self):
        return as_tensor(np.empty(0, self.memory.dtype)).dtype

    layout, is_nested = torch.strided, False

    def is_neg(self):
        return False

    is_conj = is_neg

    def untyped_storage(self):
        return self.memory

    def stride(self):
        return tuple(stride // self.memory.itemsize for stride in self.memory.strides)

    def view(self, dtype):
        return self.view_by(lambda ghost: ghost.view(as_array(torch.empty(0, dtype=dtype)).dtype))

    def __array__(self, *args, **kwargs):
        raise TypeError("can't convert a CUDA tensor to NumPy")

    def __dlpack__(self, **options):
        if self.requires_grad:
            raise BufferError("it requires a gradient")
        return super().__dlpack__(**options)


def _increment_version(tensor):
    tensor.version += 1


cupy.array_type = cupy.ndarray = CupyArray
cupy.cuda = types.SimpleNamespace(
    Device=cupy.selecting, get_current_stream=lambda k: types.SimpleNamespace(ptr=cupy.streams[k])
)
cuda_torch.array_type = cuda_torch.Tensor = TorchTensor
vars(cuda_torch).update(
    {name: each for name, each in vars(torch).items() if isinstance(each, torch.dtype | torch.layout)}
)
cuda_torch._C = types.SimpleNamespace(_cuda_getCurrentRawStream=cuda_torch.streams.get)
cuda_torch.autograd = types.SimpleNamespace(graph=types.SimpleNamespace(increment_version=_increment_version))
cuda_torch.cuda = types.SimpleNamespace(device=cuda_torch.selecting)

sys.modules |= {cupy.__name__: cupy, cuda_torch.__name__: cuda_torch}
libraries.KINDS |= {cupy.__name__: libraries.Cupy, cuda_torch.__name__: libraries.Torch}
