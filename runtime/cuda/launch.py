"""Runs a plan on a device. NumPy arrays are copied in and out, and arrays already on the device stay there."""

import ctypes
import functools
import math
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
from .libraries import Library, library_of
from .memory import Allocation, Loan, Resident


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
        constants = {f"x{number}" for number in numbers if number not in plan.written}
        self.variables = [k for k in range(plan.input_count) if f"x{k}" not in constants]
        buffers = {k: slot.source.partition("[")[0] for k, slot in enumerate(plan.slots) if slot.type == BUFFER}
        # The numbers of the slots that hold buffers.
        self.constants = [k for k, name in buffers.items() if name in constants]
        self.buffers = [k for k, name in buffers.items() if name not in constants]
        self.uploaded: dict[Loaded, list[tuple[int, int, object]]] = {}
        self.pack, self.unpack = formats(slot.type for slot in plan.slots).pack, formats(plan.results).unpack_from
        source = Source(plan)
        lines = [f"o{k} = {source.allocation(allocation)}" for k, allocation in enumerate(plan.allocations)]
        allocated = python_tuple(f"o{k}" for k in range(len(plan.allocations)))
        slots = python_tuple(source.array(slot) if slot.type == BUFFER else source.slot(slot) for slot in plan.slots)
        lines.append(f"{python_tuple(f'r{k}' for k in range(len(plan.results)))} = enter({allocated}, {slots})")
        lines += ["adopted = {}", *(f"v{k} = {source.output(output)}" for k, output in enumerate(plan.outputs))]
        lines.append(f"return {python_tuple(f'v{k}' for k in range(len(plan.outputs)))}")
        self.follow = source.function(["empty", "enter", "adopt", *source.inputs], lines, {"view": arrays.view})
        self.loaded = functools.cache(functools.partial(Loaded, code, symbol, keeps_scratch=source.adopts))

    def __call__(self, *inputs: Any, stream: int | None = None) -> tuple[Any, ...]:
        """By default it runs on the current stream of the inputs' library, if they have one."""
        arguments, used, given, is_on_host = [*inputs], [], {}, False
        first: Any = None
        for number in self.variables:
            if isinstance(each := inputs[number], Resident):
                first = each if first is None else first
                if each.home is not first.home or each.home.backend != self.backend:
                    wanted = first.home.name if first.home.backend == self.backend else self.backend
                    raise DeviceError(f"an array is on {each.home.name}, but the function runs on {wanted}")
                arguments[number] = ghost = each._ghost
                given[id(ghost)] = each
                used.append(each.memory)
            elif isinstance(each, np.ndarray):
                is_on_host = True
        device = find_device(self.backend) if first is None else first.home
        for number in self.plan.written:
            if isinstance(written := inputs[number], Resident) and (library := library_of(type(written.original))):
                library.note_write(written.original)
        with memory.InOrder(device, used, stream):
            call = self.loaded(device).acquire()
            try:
                if self.callbacks:
                    call.callbacks = self.callbacks(*inputs)
                run = (_RunOnCopies if is_on_host or first is None else _Run)(self, call, arguments, used)
                if first is not None and first.memory.loan and (lender := memory.lender_of(used)):
                    run.empty = functools.partial(_empty_of_lender, lender, first, used, given)
                outputs = self.follow(run.empty, run.enter, run.adopt, *arguments)
            finally:
                self.counts.launches += call.close()
        if first is None:
            return outputs
        results = []
        for output in outputs:
            if (result := given.get(id(output))) is None:
                result = given[id(output)] = type(first)(device, output) if _is_ghost(output) else output
            results.append(result)
        return tuple(results)


def _empty_of_lender(
    lender: Library,
    like: Resident,
    made: list[Allocation],
    known: dict[int, Any],
    shape: tuple[int, ...],
    dtype: np.dtype,
    order: str = "C",
) -> np.ndarray:
    """Has the arguments' own library allocate a result, which then needs no DLPack, and adds its array to `known`."""
    if order != "C" or 0 in shape:
        return memory.empty_ghost(like.home, made, shape, dtype, order)
    array, owner, address = lender.empty(like.home.ordinal, shape, dtype)
    made.append(Allocation(like.home, math.prod(shape) * dtype.itemsize, Loan(address, [owner], lender, is_brief=True)))
    ghost = made[-1].ghost(dtype, shape, None, 0)
    known[id(ghost)] = type(like)(like.home, ghost, array)
    return ghost


def _is_ghost(value: Any) -> bool:
    memory = value if isinstance(value, np.ndarray) else None
    while memory is not None and type(memory) is not Allocation:
        memory = getattr(memory, "base", None)
    return memory is not None


class _Run:
    """A call whose arguments are all on the device."""

    def __init__(self, launcher: DeviceLauncher, call: Call, inputs: Sequence[Any], used: list[Allocation]) -> None:
        self.launcher, self.call, self.device, self.inputs, self.stays = launcher, call, call.device, inputs, bool(used)
        self.empty: Any = functools.partial(memory.empty_ghost, self.device, used) if used else np.empty

    def enter(self, allocated: Sequence[np.ndarray], slots: Sequence[Any]) -> tuple[Any, ...]:
        # A buffer's slot holds the address of its address.
        values = [*slots]
        for k in self.launcher.buffers:
            values[k] = id(slots[k]) + arrays.DATA_POINTER
        return self._results(*self._call(slots, values))

    def _call(self, slots: Sequence[Any], values: list[Any]) -> tuple[int, context.Context]:
        launcher = self.launcher
        if launcher.constants:
            for k, place, _ in launcher.uploaded.get(self.call.loaded) or self._upload(slots):
                values[k] = place
        if launcher.callbacks:
            self.call.spans = [memory.bounds(slots[k]) for k in launcher.buffers if _is_ghost(slots[k])]
        return self.call.enter(launcher.pack(*values))

    def _upload(self, slots: Sequence[Any]) -> list[tuple[int, int, object]]:
        """For each constant: its slot, the address of its address on the device, and the object that holds that."""
        spans = {k: memory.bounds(slots[k]) for k in self.launcher.constants}
        words = {k: ctypes.c_uint64(high and self.call.constant(low, high - low)) for k, (low, high) in spans.items()}
        uploaded = [(k, ctypes.addressof(word), word) for k, word in words.items()]
        return self.launcher.uploaded.setdefault(self.call.loaded, [*uploaded])

    def _results(self, status: int, native: context.Context) -> tuple[Any, ...]:
        if status:
            self.launcher.fail(status, native)
        results = self.launcher.unpack(native.results)
        native.callbacks = ()
        context.release(native)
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


def _span(array: np.ndarray) -> tuple[int, int, int]:
    return *memory.bounds(array), arrays.word_dtype(array.dtype).itemsize


class _RunOnCopies(_Run):
    """A call with NumPy arrays among its arguments or its results."""

    def _address(self, array: np.ndarray) -> int:
        low, high = memory.bounds(array)
        return low if low == high or _is_ghost(array) else self.call.mirror_of(low)

    def _copy_out(self, written: Sequence[np.ndarray]) -> None:
        for array in (each for each in written if not _is_ghost(each)):
            memory.download(self.device, self._address(array), array)

    def enter(self, allocated: Sequence[np.ndarray], slots: Sequence[Any]) -> tuple[Any, ...]:
        plan, buffers = self.launcher.plan, self.launcher.buffers
        arguments = (slots[k] for k in buffers if plan.slots[k].source[0] == "x")
        self.call.mirror([_span(array) for array in arguments if not _is_ghost(array)])
        self.call.mirror([] if self.stays else [*map(_span, allocated)], copies_in=False)
        addresses, values = (ctypes.c_uint64 * len(slots))(), [*slots]
        for k in buffers:
            addresses[k], values[k] = self._address(slots[k]), ctypes.addressof(addresses) + 8 * k
        status, native = self._call(slots, values)
        self._copy_out([self.inputs[number] for number in plan.written])
        results = self._results(status, native)
        self._copy_out(allocated)
        return results
