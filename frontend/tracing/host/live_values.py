"""Passes traced values to Python at a side exit.

An array becomes a view of the argument that it belongs to, or of a copy of the graph's own memory. Each buffer is
copied once, so arrays that shared memory still do.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....runtime import arrays
from ....runtime.cuda.memory import ghost_of
from ...device_array import DeviceArray
from ..array import Array
from ..either import Either
from ..exceptions import Unsupported
from ..number import Number
from ..recorder import current
from ..storage import InputStorage, OwnStorage, Storage
from ..traced import Traced
from ..value import Value
from .call_state import Calls
from .callbacks import Source


class LiveValues:
    """Values as they are now. No op is recorded until an exit needs them, and no buffer may change before that."""

    def __init__(self, values: Sequence[Traced]) -> None:
        self._values = values
        # A later assignment to all of a storage replaces its tensor, so the present one is kept here.
        self._tensors: dict[Storage, Value | None] = {}
        for value in values:
            for case in value.cases if isinstance(value, Either) else [value]:
                if isinstance(case, Array) and not case.is_scalar and not isinstance(case.storage, InputStorage):
                    self._tensors[case.storage] = case.storage.tensor_value()
                elif isinstance(case, Traced) and not isinstance(case, Array | Number):
                    raise Unsupported("an array's `flat` or `flags` outlives the graph")

    def hand_over(self, purpose: str) -> int:
        """Record the callback that takes the values, and return its number."""
        source, number = Source(), len(current().callbacks)
        buffers = {storage: _in_a_buffer(storage, tensor) for storage, tensor in self._tensors.items()}
        values = ", ".join(_expression(source, value, buffers) for value in self._values)
        source.lines += ["calls.copies = {}", f"calls.exit = {number}, [{values}]"]
        source.call(purpose)
        return number


def _in_a_buffer(storage: Storage, tensor: Value | None) -> Storage:
    if tensor is None:
        return storage
    assert isinstance(storage, OwnStorage)
    return OwnStorage(storage.shape, storage.array_dtype, storage.order, tensor)


def _expression(source: Source, value: object, buffers: dict[Storage, Storage]) -> str:
    if isinstance(value, Either):
        return source.choice(value, lambda case: _expression(source, case, buffers))
    if not isinstance(value, Array) or value.is_scalar:
        return source.argument(value)
    storage = buffers.get(value.storage, value.storage)
    shape, steps = ("".join(f"{source.size(size)}, " for size in sizes) for sizes in (value.extents, value.steps))
    layout = f"{source.constant(value.dtype)}, ({shape}), ({steps}), {source.size(value.offset)}, {value.writeable}"
    may_be_whole = value.owns_data is not False
    return f"{source.constant(_view)}({_memory(source, storage)}, {layout}, {may_be_whole})"


def _memory(source: Source, storage: Storage) -> str:
    if isinstance(storage, InputStorage):
        return f"inputs[{storage.number}]"
    if isinstance(storage, OwnStorage):
        whole = Array.owning(storage)
    else:
        whole = Array(storage, storage.dtype, [storage.length], [1])
    copy = f"{source.constant(_copy)}(calls, {source.array(whole)})"
    return f"(inputs[origin] if (origin := {source.size(storage.origin)}) >= 0 else {copy})"


def _copy(calls: Calls, memory: np.ndarray) -> np.ndarray | DeviceArray:
    """Control flow can hand on one buffer under several names, so it is known by its address."""
    address = memory.ctypes.data
    if address not in calls.copies or not memory.size:
        device = next((each.home for each in calls.inputs if type(each) is DeviceArray), None)
        calls.copies[address] = memory.copy("K") if device is None else DeviceArray.copy_of(memory, device)
    return calls.copies[address]


def _view(memory: np.ndarray | DeviceArray, *layout: Any) -> np.ndarray | DeviceArray:
    if not isinstance(memory, DeviceArray):
        return arrays.view(memory, *layout)
    ghost = arrays.view(whole := ghost_of(memory), *layout)
    return memory if ghost is whole else DeviceArray(memory.home, ghost)
