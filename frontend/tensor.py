"""An array that can carry attributes. Capture inlines these methods, so they use only what it understands."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from .device_array import DeviceArray, adopted, is_on_device, moved


def _forwarded_property(name: str) -> property:
    """A property for an attribute that NumPy allows assigning. The assignment goes to the wrapped array."""
    return property(
        lambda self: _wrapped(getattr(self._data, name)),
        lambda self, value: setattr(self._data, name, _unwrapped(value)),
    )


class Tensor(NDArrayOperatorsMixin):
    """Wraps an array without copying it. NumPy's functions, operators and methods take it, and give a `Tensor`."""

    _data: Any
    shape, real, imag, flat = map(_forwarded_property, ("shape", "real", "imag", "flat"))

    def __init__(self, array: Any) -> None:
        self.data = array

    @property
    def data(self) -> Any:
        """The array. Assigning one may change the tensor's shape and dtype."""
        return self._data

    @data.setter
    def data(self, array: Any) -> None:
        if isinstance(array, Tensor):
            array = array._data
        elif isinstance(array, np.generic) or not _is_array(array):
            array = np.asarray(array)
        elif not isinstance(array, (np.ndarray, DeviceArray)) and is_on_device(array):
            array = adopted(array)
        self._data = array

    @property
    def device(self) -> str:
        return self._data.device if isinstance(self._data, (np.ndarray, DeviceArray)) else "cpu"

    def to(self, device: str) -> "Tensor":
        """This tensor, if it is on "cpu", "cuda", "cuda:N" or "cuda-sim" already, and otherwise a copy that is."""
        return self if self.device == ("cuda" if device == "cuda:0" else device) else Tensor(moved(self._data, device))

    def numpy(self) -> Any:
        """The array, or a copy in host memory of one on a device."""
        return self._data if self.device == "cpu" else moved(self._data, "cpu")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self._data, dtype=dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self._data.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._data.__dlpack_device__()

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        return _call(ufunc if method == "__call__" else getattr(ufunc, method), args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return _call(function, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        found = getattr(self._data, name)
        return (lambda *args, **kwargs: _call(found, args, kwargs)) if callable(found) else _wrapped(found)

    def __getitem__(self, index: Any) -> Any:
        return _wrapped(self._data[_unwrapped(index)])

    def __setitem__(self, index: Any, value: Any) -> None:
        self._data[_unwrapped(index)] = _unwrapped(value)

    def __len__(self) -> int:
        return len(self._data)

    def __iter__(self) -> Iterator[Any]:
        return map(_wrapped, self._data)

    def __contains__(self, item: Any) -> bool:
        return _unwrapped(item) in self._data

    def __round__(self, digits: int | None = None) -> Any:
        return _wrapped(round(self._data[()], digits))

    def __format__(self, spec: str) -> str:
        return format(self._data, spec) if spec else str(self)

    def __bool__(self) -> bool:
        return bool(self._data)

    def __int__(self) -> int:
        return int(self._data)

    def __float__(self) -> float:
        return float(self._data)

    def __complex__(self) -> complex:
        return complex(self._data)

    def __index__(self) -> int:
        return self._data.__index__()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._data!r})"


def _is_array(value: Any) -> bool:
    # Duck typing, so that the stand-ins that `nonstrict_trace` passes to a function count as arrays too.
    return not isinstance(value, type) and hasattr(value, "dtype") and hasattr(value, "shape")


def _call(function: Any, args: Any, kwargs: Any) -> Any:
    result = function(*_unwrapped(args), **{name: _unwrapped(value) for name, value in kwargs.items()})
    out = kwargs.get("out")
    if out is None:
        return _wrapped(result)
    if not isinstance(out, tuple):
        return out
    if len(out) == 1:
        return out[0]
    return tuple([_wrapped(new) if given is None else given for given, new in zip(out, result, strict=True)])


def _unwrapped(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value._data
    return type(value)([_unwrapped(item) for item in value]) if type(value) in (tuple, list) else value


def _wrapped(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return getattr(type(value), "_make", type(value))([_wrapped(item) for item in value])
    return Tensor(value) if _is_array(value) else value
