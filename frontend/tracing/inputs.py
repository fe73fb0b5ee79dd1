"""Real values as the graph's inputs: their stand-ins, their arguments, and the guards that they need."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...dialects import ArrayType, BufferType
from ...passes.analysis.polynomial import Size, dot, lone_atom, product
from ..device_array import DeviceArray
from . import layout, sizes
from .array import Array
from .exceptions import Unsupported
from .number import DTYPES, Number, fits_int64, integer
from .recorder import current
from .storage import InputStorage, storage_recorder
from .traced import Traced
from .value import UnsupportedDtype, Value, apply, is_nonnumeric, part_count, real_dtype


@dataclass
class Input:
    """`name` is a placeholder for it in Python source. Each guard is a (condition, reason) pair."""

    number: int
    description: str = ""
    traced: Any = None
    guards: list[tuple[str, str]] = field(default_factory=list)

    @property
    def name(self) -> str:
        return f"{{{self.number}}}"

    def __repr__(self) -> str:
        return self.description


def trace_input(entry: Input, value: Any, dynamic: tuple[int, ...], extents: Sequence[Size]) -> Traced:
    recorder = storage_recorder()
    entry.description = type(value).__name__
    entry.guards.append((f"type({entry.name}) is {recorder.constant_name(type(value))}", f"is {entry.description}"))
    if type(value) is DeviceArray:
        if recorder.at_start:
            raise Unsupported("an array on a device is first used after a loop that only the CPU can run")
        recorder.device = value.home
        entry.guards.append((f"{entry.name}.home is {recorder.constant_name(value.home)}", f"is on {value.device}"))
    if type(value) in (np.ndarray, np.memmap, DeviceArray):
        with recorder.inside(recorder.top):
            array = _array(entry, value, dynamic, extents)
        if type(value) is np.memmap:
            recorder.has_memmaps, array.classes = True, (np.memmap,)
            relation = "is" if vars(value)["_mmap"] is None else "is not"
            entry.guards.append((f"{entry.name}._mmap {relation} None", "has a file, or has none"))
        # Not in the top scope: an enclosing loop that has read an overlapping input as a tensor must be marked stale.
        if any(memory.buffer is not None for memory in [array.storage, *recorder.input_storages[-1].overlapping()]):
            array.storage.as_buffer()
        return array
    with recorder.inside(recorder.top):
        if type(value) is int:
            if not fits_int64(value):
                raise Unsupported("an int of more than 64 bits")
            return integer(sizes.backed_symbol(entry.name, value, signed=True))
        if type(value) in DTYPES:
            return Number.of(_scalar(entry, DTYPES[type(value)]))
        if isinstance(value, np.number | np.bool_) and type(value) is value.dtype.type:
            return Array.result(_scalar(entry, value.dtype))
    raise Unsupported(f"a value of type {entry.description} cannot be a graph's input")


def _scalar(entry: Input, dtype: np.dtype) -> Value:
    type_ = ArrayType((), real_dtype(dtype)).to_mlir()
    sources = [".real", ".imag"] if dtype.kind == "c" else [""]
    return Value([current().add_argument(type_, entry.name + source) for source in sources], (), dtype)


def _array(entry: Input, example: np.ndarray, dynamic: tuple[int, ...], extents: Sequence[Size]) -> Array:
    recorder, name, dtype = storage_recorder(), entry.name, example.dtype
    part = real_dtype(dtype)
    if is_nonnumeric(dtype) and (type(example) is not np.ndarray or (dtype.names and not example.ndim)):
        raise UnsupportedDtype(dtype)
    if recorder.has_declared_sizes and not (example.flags.forc and example.flags.aligned):
        # An exported program has a dense copy of each weight.
        example = np.array(example, order="K")
    # Alignment of the address matters only on a device. No CPU requires it, and no pass relies on it.
    is_misplaced = type(example) is DeviceArray and not example.flags.aligned
    if is_misplaced or any(stride % part.itemsize for stride in example.strides):
        raise Unsupported("an array whose elements are not aligned")
    known_dtype = recorder.constant_name(dtype)
    entry.guards.append((f"({name}.dtype is {known_dtype} or {name}.dtype == {known_dtype})", f"has dtype {dtype}"))
    extents = extents or _extents(entry, example.shape, dynamic)
    entry.description = f"{dtype}[{', '.join(str(n) if isinstance(n, int) else '?' for n in extents)}]"
    order = tuple(range(example.ndim)) if example.flags.c_contiguous else layout.order_by_strides(example.strides)
    is_dense = example.transpose(order).flags.c_contiguous
    if is_dense:
        in_order = name if order == tuple(range(example.ndim)) else f"{name}.transpose({order})"
        if dynamic or 0 in example.shape:
            entry.guards.append((f"{in_order}.flags.c_contiguous", "keeps its memory order"))
        else:
            entry.guards.append((f"{name}.strides == {example.strides}", f"has strides {example.strides}"))
        steps, start = layout.dense_strides(extents, order, part_count(dtype)), name
        offset: Size = 0
        length = product(extents) * part_count(dtype)
    else:
        steps = _steps(entry, example, part.itemsize, bool(dynamic))
        # A buffer begins at its lowest address.
        signs = [-1 if stride < 0 else 1 for stride in example.strides]
        start = f"{name}[{', '.join(f'::{sign}' for sign in signs)}]" if -1 in signs else name
        offset = dot([(1 - n) * (sign < 0) for n, sign in zip(extents, signs, strict=True)], steps)
        length = dot([(n - 1) * sign for n, sign in zip(extents, signs, strict=True)], steps) + part_count(dtype)
    shape = tuple(extents[axis] for axis in order)
    is_tensor = is_dense and example.ndim > 0 and dtype.kind != "c" and dtype.names is None
    # A tensor's type can name a size that is an argument, but not one such as `2 * n`.
    is_tensor &= all(isinstance(size, int) or lone_atom(size) is not None for size in shape)
    argument = recorder.add_argument((ArrayType(shape, part) if is_tensor else BufferType(part)).to_mlir(), start)
    storage = InputStorage(example, entry.number, length, argument)
    if is_tensor:
        # The argument may become a buffer later, so its uses go through an identity transpose, which folds away.
        tensor = apply("transpose", Value([argument], shape, part), permutation=tuple(range(example.ndim)))
        storage.tensor = Value.from_words([tensor], dtype)
    else:
        storage.buffer = argument
    recorder.input_storages.append(storage)
    array = Array(storage, dtype, extents, steps, offset, lambda root: root.transpose(layout.inverse(order)))
    array.owns_data = None
    return array


def _extents(entry: Input, shape: tuple[int, ...], dynamic: tuple[int, ...]) -> list[Size]:
    if not dynamic:
        entry.guards.append((f"{entry.name}.shape == {shape}", f"has shape {shape}"))
        return list(shape)
    entry.guards.append((f"{entry.name}.ndim == {len(shape)}", f"has {len(shape)} axes"))
    known = current().symbols
    extents: list[Size] = []
    for axis, size in enumerate(shape):
        source = f"{entry.name}.shape[{axis}]"
        # Sizes that are equal now share a symbol, which lets their loops fuse. 0 and 1 are equal only by chance.
        key = ("size", size if size > 1 else source)
        if axis in dynamic and key not in known:
            known[key] = sizes.backed_symbol(source, size, signed=False)
        extents.append(known[key] if axis in dynamic else size)
        if (expected := sizes.source(extents[-1])) != source:
            entry.guards.append((f"{source} == {expected}", f"keeps the size of axis {axis}"))
    return extents


def _steps(entry: Input, example: np.ndarray, unit: int, dynamic: bool) -> tuple[Size, ...]:
    name = entry.name
    if not dynamic:
        entry.guards.append((f"{name}.strides == {example.strides}", f"has strides {example.strides}"))
        return tuple(stride // unit for stride in example.strides)
    entry.guards.append((f"{name}.size", "is not empty"))
    steps: list[Size] = []
    for axis, stride in enumerate(example.strides):
        source, sign = f"{name}.strides[{axis}]", -1 if stride < 0 else 1
        if abs(stride) <= 2 * example.itemsize:
            entry.guards.append((f"{source} == {stride}", f"has stride {stride} on axis {axis}"))
            steps.append(stride // unit)
        else:
            entry.guards.append((f"{sign}*{source} > 0 == {source} % {unit}", f"keeps the direction of axis {axis}"))
            steps.append(sign * sizes.backed_symbol(f"({sign}*{source} // {unit})", abs(stride) // unit, signed=False))
    for slow, fast in itertools.pairwise(layout.order_by_strides(example.strides)):
        sign_of_order = ">=" if slow < fast else ">"
        condition = f"abs({name}.strides[{slow}]) {sign_of_order} abs({name}.strides[{fast}])"
        entry.guards.append((condition, "keeps its memory order"))
    return tuple(steps)
