"""Array attributes such as `strides`, `real` and `flat`, and the methods `view` and `tolist`."""

import math
import operator
from typing import NoReturn

import numpy as np

from ...passes.analysis.polynomial import product
from ..tracing import Array, Unsupported, checks, sizes
from ..tracing.number import integer
from ..tracing.recorder import current
from ..tracing.storage import InputStorage
from ..tracing.value import part_count, real_dtype
from .argument_types import ArrayLike, DTypeLike, PyInt, PyNumber, Subscript
from .conversion import as_array, is_scalar
from .index.indexing import Accessor
from .index.subscripts import is_integer
from .orders import is_contiguous, order_like
from .shape.reshaping import reshaped
from .table import attribute, implements

# `tolist` makes an op for each element.
_MAX_TOLIST_ELEMENTS = 256


@attribute("device")
def _device(array: Array) -> str:
    """Arrays that a graph creates are on the device of its inputs."""
    if isinstance(array.storage, InputStorage):
        return array.storage.example.device
    return "cpu" if (device := current().device) is None else device.name


@attribute("itemsize")
def _itemsize(array: Array) -> int:
    return array.dtype.itemsize


@attribute("nbytes")
def _nbytes(array: Array) -> PyInt:
    return array.size * array.dtype.itemsize


@attribute("strides")
def _strides(array: Array) -> tuple[PyInt, ...]:
    return tuple(integer(step * array.storage.dtype.itemsize) for step in array.steps)


def _part(array: Array, imaginary: bool) -> Array:
    if array.is_scalar:
        value = array.read_value()
        return Array.result(value.imag if imaginary else value.real)
    if array.dtype.kind == "c":
        return array.part_view(imaginary)
    if not imaginary:
        return array
    zeros = Array.of(array.read_value().imag, order_like(array, "A"))
    zeros.writeable = False
    return zeros


attribute("real")(lambda array: _part(array, imaginary=False))
attribute("imag")(lambda array: _part(array, imaginary=True))


@attribute("flags")
class Flags(Accessor):
    """`x.flags`, read-only, and limited to the flags that are known during capture."""

    __slots__ = ()
    python_type = type(np.empty(0).flags)

    def __getattr__(self, name: str) -> bool:
        array = self._array
        if name in ("c_contiguous", "contiguous", "f_contiguous", "fortran"):
            return is_contiguous(array, name[0].upper())
        is_own = not any(isinstance(memory, InputStorage) for memory in array.storage.possible_memories())
        if name == "writeable" and is_own:
            return array.writeable and not array.is_scalar
        if name.startswith("__"):
            raise AttributeError(name)
        raise Unsupported(f"flags.{name} is not compiled")

    def __getitem__(self, key: str) -> bool:
        if key not in ("C", "F", "C_CONTIGUOUS", "F_CONTIGUOUS"):
            raise Unsupported(f"flags[{key!r}] is not compiled")
        return is_contiguous(self._array, key[0])


@attribute("flat")
class Flat(Accessor):
    """`x.flat`, for integer and slice subscripts."""

    __slots__ = ()
    python_type = np.flatiter

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        raise Unsupported(f"flat.{name} is not compiled")

    def _flattened(self, key: Subscript) -> Array:
        if not is_integer(key) and not isinstance(key, slice):
            raise Unsupported("this subscript of `flat` is not compiled")
        return reshaped(self._array, [product(self._array.extents)])

    def __getitem__(self, key: Subscript) -> Array:
        item: Array = self._flattened(key)[key]
        return item if item.is_scalar else Array.of(item.read_value())

    def __setitem__(self, key: Subscript, value: ArrayLike) -> None:
        flattened = self._flattened(key)
        if flattened.storage is not self._array.storage:
            raise Unsupported("writing through `flat` to an array that cannot be viewed as flat")
        flattened[key] = value if is_integer(key) else as_array(value, flattened.dtype)


@implements(method="view")
def _view(array: Array, /, dtype: DTypeLike | None = None) -> Array:
    if isinstance(dtype, type) and issubclass(dtype, np.ndarray):
        raise Unsupported("a view of another class")
    dtype = array.dtype if dtype is None else np.dtype(dtype)
    if dtype == array.dtype:
        return array if array.is_scalar else array[...]
    if is_scalar(array) and dtype.itemsize == array.dtype.itemsize:
        return Array.result(array.read_value().bitcast(dtype))
    word, part = array.storage.dtype, real_dtype(dtype)
    is_possible = part == word or (part.itemsize % word.itemsize == 0 and current().can_hand_over)
    # A bool must be 0 or 1, and a time without a unit would take that of the array.
    is_possible &= "b" not in (word.kind, part.kind) and dtype not in (np.dtype("m8"), np.dtype("M8"))
    unit = dtype.itemsize // word.itemsize
    if is_possible and unit == array.unit and not array.is_scalar:
        is_one_part = part_count(dtype) == part_count(array.dtype) == 1 and dtype.names is None
        view = array.strided_view(array.extents, array.steps, 0, (lambda x: x.bitcast(dtype)) if is_one_part else None)
    elif is_possible and array.ndim and array.steps[-1] == array.unit:
        length = array.extents[-1] * array.unit
        message = "When changing to a larger dtype, its size must be a divisor of the total size of the last axis"
        if array.unit % unit and unit < array.unit:
            raise ValueError(
                "When changing to a smaller dtype, its size must be a divisor of the size of original dtype"
            )
        checks.require_equal(sizes.modulo(length, unit), 0, lambda: ValueError(message))
        view = array.strided_view([*array.extents[:-1], sizes.floor_divide(length, unit)], [*array.steps[:-1], unit])
    else:
        raise Unsupported(f"a view of {array.dtype} elements as {dtype}")
    view.dtype = dtype
    return view


@implements(method="tolist")
def _tolist(array: Array, /) -> list[object] | PyNumber:
    if math.prod(max(operator.index(size), 1) for size in array.shape) > _MAX_TOLIST_ELEMENTS:
        raise Unsupported(f"tolist of more than {_MAX_TOLIST_ELEMENTS} elements")
    return [_tolist(row) for row in array] if array.ndim else array.item()
