"""Runs a plan on a device. NumPy arrays are copied in and out, and arrays already on the device stay there."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import arrays, context
from ..errors import DeviceError
from ..launch import Fail, Source, formats, python_tuple
from ..loader import CodeObject
from ..plan import BUFFER, Plan
from . import memory
from .call import Call, Loaded
from .device import find_device
from .libraries import library_of
from .memory import Allocation, Resident


@dataclass
class Counts:
    launches: int = 0


class DeviceLauncher:
    """The device counterpart of `runtime.launch.launcher`. If any input is on the device, the results stay there.

    It counts kernel launches in `counts.launches`. The last `weights` inputs are the same arrays in each call, so they
    are uploaded only once, unless the program writes to them.
    """

    def __init__(
        self,
        plan: Plan,
        code: CodeObject,
        symbol: str,
        backend: str,
        fail: Fail,
        callbacks: Callable[..., Sequence[Callable[[int], object]]] | None = None,
        counts: Any = None,
        weights: int = 0,
    ) -> None:
        self.plan, self.backend, self.fail, self.callbacks = plan, backend, fail, callbacks
        self.counts = counts or Counts()
        numbers = range(plan.input_count - weights, plan.input_count)
        self.constants = {f"x{number}" for number in numbers if number not in plan.written}
        self.entry = context.ENTRY(code.address(symbol))
        self.pack, self.unpack = formats(slot.type for slot in plan.slots).pack, formats(plan.results).unpack_from
        self.loaded = functools.cache(functools.partial(Loaded, code))
        source = Source(plan)
        lines = [f"o{k} = {source.allocation(allocation)}" for k, allocation in enumerate(plan.allocations)]
        allocated = python_tuple(f"o{k}" for k in range(len(plan.allocations)))
        slots = python_tuple(source.array(slot) if slot.type == BUFFER else source.slot(slot) for slot in plan.slots)
        lines.append(f"{python_tuple(f'r{k}' for k in range(len(plan.results)))} = enter({allocated}, {slots})")
        lines += ["adopted = {}", *(f"v{k} = {source.output(output)}" for k, output in enumerate(plan.outputs))]
        lines.append(f"return {python_tuple(f'v{k}' for k in range(len(plan.outputs)))}")
        self.follow = source.function(["empty", "enter", "adopt", *source.inputs], lines, {"view": arrays.view})

    def __call__(self, *inputs: Any, stream: int | None = None) -> tuple[Any, ...]:
        """By default it runs on the current stream of the inputs' library, if they have one."""
        residents = [each for each in inputs if isinstance(each, Resident)]
        device = residents[0].home if residents else find_device(self.backend)
        for resident in residents:
            if resident.home is not device or device.backend != self.backend:
                wanted = device.name if device.backend == self.backend else self.backend
                raise DeviceError(f"an array is on {resident.home.name}, but the function runs on {wanted}")
        call = Call(self.loaded(device), self.callbacks(*inputs) if self.callbacks else ())
        arguments = [memory.ghost_of(each) if isinstance(each, Resident) else each for each in inputs]
        used = memory.allocations_of(residents)
        run = _Run(self, call, arguments, used)
        for written in (inputs[number] for number in self.plan.written):
            if isinstance(written, Resident) and (library := library_of(type(written.original))):
                library.note_write(written.original)
        with memory.in_order(device, used, stream):
            try:
                outputs = self.follow(run.empty, run.enter, run.adopt, *arguments)
            finally:
                self.counts.launches += call.launches
                call.close()
        if not residents:
            return outputs
        known = {id(argument): given for argument, given in zip(arguments, inputs, strict=True)}
        for output in (each for each in outputs if id(each) not in known and _is_ghost(each)):
            known[id(output)] = type(residents[0])(device, output)
        return tuple(known.get(id(output), output) for output in outputs)


def _is_ghost(value: Any) -> bool:
    return isinstance(value, np.ndarray) and memory.allocation_of(value) is not None


class _Run:
    def __init__(self, launcher: DeviceLauncher, call: Call, inputs: Sequence[Any], used: list[Allocation]) -> None:
        self.launcher, self.call, self.device, self.inputs, self.stays = launcher, call, call.device, inputs, bool(used)
        self.empty: Any = functools.partial(memory.empty_ghost, self.device, used) if used else np.empty

    def _address(self, array: np.ndarray, is_constant: bool = False) -> int:
        low, high = memory.bounds(array)
        if low == high or _is_ghost(array):
            return low
        return self.call.constant(low, high - low) if is_constant else self.call.mirror_of(low)

    def _copy_out(self, written: Sequence[np.ndarray]) -> None:
        for array in (each for each in written if not _is_ghost(each)):
            memory.download(self.device, self._address(array), array)

    def enter(self, allocated: Sequence[np.ndarray], slots: Sequence[Any]) -> tuple[Any, ...]:
        launcher, plan = self.launcher, self.launcher.plan
        buffers = {k: slots[k] for k, slot in enumerate(plan.slots) if slot.type == BUFFER}
        constant = {k for k in buffers if plan.slots[k].source.partition("[")[0] in launcher.constants}
        on_host = {k: array for k, array in buffers.items() if k not in constant and not _is_ghost(array)}
        self.call.mirror(memory.bounds(array) for k, array in on_host.items() if plan.slots[k].source[0] == "x")
        self.call.mirror(map(memory.bounds, () if self.stays else allocated), copies_in=False)
        self.call.spans.update(memory.bounds(array) for array in buffers.values() if _is_ghost(array))
        # A buffer's slot holds the address of its address.
        addresses, values = (ctypes.c_uint64 * len(slots))(), list(slots)
        for k, array in buffers.items():
            addresses[k], values[k] = self._address(array, k in constant), ctypes.addressof(addresses) + 8 * k
        status, native = self.call.enter(launcher.entry, launcher.pack(*values))
        self._copy_out([self.inputs[number] for number in plan.written])
        if status:
            launcher.fail(status, native)
        results = launcher.unpack(native.results)
        native.callbacks = ()
        context.release(native)
        self._copy_out(allocated)
        return results

    def adopt(
        self, adopted: dict[int, Any], inputs: Sequence[Any], origin: int, address: int, length: int, dtype: np.dtype
    ) -> Any:
        """The device counterpart of `Adopter.adopt`."""
        if origin >= 0:
            return inputs[origin]
        if address not in adopted:
            array = adopted[address] = self.empty((length,), dtype)
            if length:
                (self.device.copy if self.stays else self.device.download)(array.ctypes.data, address, array.nbytes)
        return adopted[address]
