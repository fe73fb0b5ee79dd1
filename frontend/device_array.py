"""The array inside a `Tensor` on a device. Outside compiled code, each operation on it is compiled separately."""

import functools
import operator
import threading
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ..runtime.cuda import dlpack
from ..runtime.cuda.device import find_device
from ..runtime.cuda.memory import Resident, ghost_of
from .controls import beyond_numpy, disable
from .errors import DeviceError

_LAYOUT_FUNCTIONS = (np.may_share_memory, np.shares_memory, np.shape, np.ndim, np.size, np.result_type)
_MAX_EAGER_OPERATIONS = 1024


class _Eager(threading.local):
    is_running = False


_eager = _Eager()
_compile: Callable[..., Any]


def compile_operations_with(compile: Callable[..., Any]) -> None:
    """Called by `api.py` with `compile`. This module cannot import it, because capture imports this module."""
    global _compile
    _compile = compile


def _each_array(convert: Callable[["DeviceArray"], Any], value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(_each_array(convert, item) for item in value)
    if type(value) is dict:
        return {name: _each_array(convert, item) for name, item in value.items()}
    return convert(value) if type(value) is DeviceArray else value


def _cache_key(value: Any) -> Any:
    """A cache key for arguments: those with equal keys share one compiled operation."""
    if type(value) in (tuple, list, dict):
        return tuple(map(_cache_key, value.items() if type(value) is dict else value))
    if isinstance(value, DeviceArray | np.ndarray):
        return value.dtype, value.device, value.shape, value.strides
    return type(value) if isinstance(value, float | complex | np.generic) else repr(value)


@functools.lru_cache(_MAX_EAGER_OPERATIONS)
def _compiled(function: Callable[..., Any], key: Any) -> Any:
    return beyond_numpy(_compile(function, fullgraph=True))


def _run(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if _eager.is_running:
        # The compiled operation fell back to Python, which it does so that NumPy raises its own error.
        function(*_each_array(DeviceArray.to_numpy, args), **_each_array(DeviceArray.to_numpy, kwargs))
        raise DeviceError("only NumPy can run this operation on these values: move them with Tensor.to('cpu')")
    _eager.is_running = True
    try:
        return _compiled(function, _cache_key((args, kwargs)))(*args, **kwargs)
    finally:
        _eager.is_running = False


def _call_method(array: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(array, name)(*args, **kwargs)


def _as_host_scalar(convert: Callable[[Any], Any]) -> Callable[["DeviceArray"], Any]:
    return lambda self: convert(self.to_numpy())


def _layout_property(name: str) -> Any:
    return property(operator.attrgetter(f"_ghost.{name}"))


class DeviceArray(Resident, NDArrayOperatorsMixin):
    """An array in device memory, which capture treats as an ndarray."""

    __slots__ = ()
    __bool__, __int__, __float__, __complex__ = map(_as_host_scalar, (bool, int, float, complex))
    __index__ = _as_host_scalar(operator.index)
    dtype, shape, strides, ndim = map(_layout_property, ("dtype", "shape", "strides", "ndim"))
    size, itemsize, nbytes, flags = map(_layout_property, ("size", "itemsize", "nbytes", "flags"))

    @property
    def device(self) -> str:
        return self.home.name

    def transpose(self, *axes: Any) -> "DeviceArray":
        return DeviceArray(self.home, ghost_of(self).transpose(*axes))

    def __getattr__(self, name: str) -> Any:
        if name in ("item", "tolist"):
            return getattr(self.to_numpy(), name)
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"an array on {self.device} has no attribute {name!r}")
        is_method = callable(getattr(np.ndarray, name))
        return functools.partial(_run, _call_method, self, name) if is_method else _run(getattr, self, name)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        raise TypeError(f"this array is on {self.device}: Tensor.numpy() copies it to the host")

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        if any(type(x) is not DeviceArray and isinstance(x, NDArrayOperatorsMixin) for x in args):
            return NotImplemented
        return _run(ufunc if method == "__call__" else getattr(ufunc, method), *args, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in _LAYOUT_FUNCTIONS:
            return function(*_each_array(ghost_of, args), **_each_array(ghost_of, kwargs))
        if not all(issubclass(type_, DeviceArray | np.ndarray) for type_ in types):
            return NotImplemented
        return _run(function, *args, **kwargs)

    def __getitem__(self, index: Any) -> Any:
        return _run(operator.getitem, self, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        _run(operator.setitem, self, index, value)

    def __len__(self) -> int:
        return len(ghost_of(self))

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __dlpack__(self, **options: Any) -> Any:
        return dlpack.exported(self, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.device_code(self.home)

    def __reduce__(self) -> tuple[Any, ...]:
        return moved, (self.to_numpy(), self.device)

    def __format__(self, spec: str) -> str:
        return format(self.to_numpy(), spec) if spec else repr(self)

    def __repr__(self) -> str:
        return f"{self.to_numpy()!r}, device={self.device!r}"


@disable
def moved(array: Any, device: str) -> Any:
    """A copy of `array` on `device`."""
    target = None if device == "cpu" else find_device(device)
    on_host = array.to_numpy() if type(array) is DeviceArray else np.asarray(array)
    return on_host if target is None else DeviceArray.copy_of(on_host, target)


def is_on_device(array: Any) -> bool:
    """Whether `array`, which may belong to another library, is in device memory."""
    return hasattr(type(array), "__dlpack_device__") and array.__dlpack_device__()[0] in dlpack.DEVICE_TYPES


@disable
def adopted(array: Any) -> DeviceArray:
    """A `DeviceArray` that shares the memory of another library's device array."""
    return DeviceArray(*dlpack.imported(array), array)
