"""Ends a graph's function, and plans how its results become the objects that the plain function returns."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from mlir import ir

from ....dialects.attributes import FRESH, OVERLAPS, SIZES
from ....passes import emit
from ....passes.analysis.polynomial import Size, lone_atom
from ....passes.walk import set_signature
from ....runtime import plan
from .. import sizes
from ..array import Array
from ..either import Either
from ..exceptions import Unsupported
from ..inputs import Input
from ..number import Number
from ..recorder import current
from ..storage import InputStorage, OwnStorage, Storage, StorageRecorder, storage_recorder
from ..traced import Traced
from ..value import Value


def _in_plan(source: str) -> str:
    """Rename the placeholders `{0}`, `{1}`, ... in a Python expression to the plan's variables `x0`, `x1`, ..."""
    return re.sub(r"\{([0-9]+)\}", r"x\1", source)


def slot_type(type_: ir.Type) -> str:
    return plan.BUFFER if isinstance(type_, ir.ShapedType) else str(type_)


class _Planner:
    def __init__(self, inputs: Sequence[Input], outputs: Sequence[Any]) -> None:
        cases = (case for output in outputs for case in (output.cases if isinstance(output, Either) else [output]))
        storages = (case.storage for case in cases if isinstance(case, Array))
        self.array_counts = Counter(each for storage in storages for each in storage.possible_memories())
        self.allocations: list[plan.Allocation] = []
        # The allocations that take the function's tensor results, in order.
        self.tensor_results: list[str] = []
        self.results: list[str] = []
        self.returned: list[ir.Value] = []
        self.fresh: list[Storage] = []
        self.memories: dict[Storage, plan.Named | plan.Returned] = {}
        self.objects = {id(entry.traced): plan.Named(f"x{entry.number}") for entry in inputs}

    def output(self, value: Any) -> plan.Output:
        if isinstance(value, Either):
            cases = tuple(map(self.output, value.cases))
            return plan.Choice(self.size(value.tag), cases)
        if id(value) in self.objects:
            return self.objects[id(value)]
        if isinstance(value, Number):
            if value.python_type is int:
                return plan.Integer(self.size(value.polynomial))
            return self.scalar(value.value, value.value.dtype, is_python=True)
        if not isinstance(value, Array):
            if isinstance(value, Traced):
                raise Unsupported("an array's `flat` or `flags` outlives the graph")
            return plan.Constant(value)
        return self.scalar(value.read_value(), value.dtype, is_python=False) if value.is_scalar else self.array(value)

    def result(self, value: ir.Value) -> int:
        self.returned.append(value)
        self.results.append(slot_type(value.type))
        return len(self.results) - 1

    def size(self, size: Size) -> str:
        return backed_size(size) if sizes.is_backed(size) else f"r{self.result(sizes.materialise(size))}"

    def all_sizes(self, all_sizes: Sequence[Size]) -> tuple[str, ...]:
        return tuple(map(self.size, all_sizes))

    def scalar(self, value: Value, dtype: np.dtype, is_python: bool) -> plan.Scalar:
        return plan.Scalar(dtype, is_python, tuple(map(self.result, value.parts)))

    def array(self, array: Array) -> plan.Output:
        storage = array.storage
        if storage not in self.memories:
            self.memories[storage] = self.memory(storage)
        memory = self.memories[storage]
        # A view that is the only output of its storage may as well be the array itself.
        is_distinct = array.owns_data is False and any(
            self.array_counts[each] > 1 for each in storage.possible_memories()
        )
        if isinstance(storage, OwnStorage) and isinstance(memory, plan.Named) and array.writeable and not is_distinct:
            layout_of_whole = (storage.array_dtype, storage.shape, storage.strides, 0)
            if (array.dtype, array.extents, array.steps, array.offset) == layout_of_whole:
                return memory
        shape, steps, offset = self.all_sizes(array.extents), self.all_sizes(array.steps), self.size(array.offset)
        # Control flow may pass on the original array object, whereas a view is always a new object.
        may_be_whole = array.owns_data is None if isinstance(storage, InputStorage) else not is_distinct
        return plan.View(memory, array.dtype, shape, steps, offset, array.writeable, may_be_whole)

    def memory(self, storage: Storage) -> plan.Named | plan.Returned:
        """An array that spans the storage."""
        if isinstance(storage, InputStorage):
            return plan.Named(f"x{storage.number}")
        if isinstance(storage, OwnStorage) and sizes.is_backed(*storage.shape) and not storage.escapes:
            return self.allocated_before(storage)
        address = self.result(storage.as_buffer())
        return plan.Returned(address, self.size(storage.origin), self.size(storage.length), storage.dtype)

    def allocated_before(self, storage: OwnStorage) -> plan.Named:
        name = f"o{len(self.allocations)}"
        self.allocations.append(plan.Allocation(storage.array_dtype, self.all_sizes(storage.shape), storage.order))
        if storage.tensor is not None and storage.shape and not storage.tensor.is_complex:
            self.returned.append(storage.tensor.transpose(storage.order).parts[0])
            self.tensor_results.append(name)
        else:
            allocated = storage.as_buffer()
            storage.buffer = current().add_argument(allocated.type, name)
            allocated.replace_all_uses_with(storage.buffer)
            self.fresh.append(storage)
        return plan.Named(name)


def backed_size(size: Size) -> str:
    return _in_plan(sizes.source(size))


def written_inputs(recorder: StorageRecorder) -> list[InputStorage]:
    memories = (memory for storage in recorder.written for memory in storage.possible_memories())
    return [memory for memory in dict.fromkeys(memories) if isinstance(memory, InputStorage)]


def finish_function(inputs: Sequence[Input], outputs: Sequence[Any]) -> plan.Plan:
    recorder, planner, planned = storage_recorder(), _Planner(inputs, outputs), []
    for number, output in enumerate(outputs):
        planned.append(planner.output(output))
        planner.objects.setdefault(id(output), plan.Named(f"v{number}"))
    _end_function(planner.returned, planner.fresh)
    arguments = zip(recorder.top.block.arguments, recorder.argument_sources, strict=True)
    slots = [plan.Slot(slot_type(argument.type), _in_plan(source)) for argument, source in arguments]
    slots += [plan.Slot(plan.BUFFER, name) for name in planner.tensor_results]
    written = written_inputs(recorder)
    return plan.Plan(
        len(inputs),
        tuple(slots),
        tuple(planner.allocations),
        tuple(planner.results),
        tuple(planned),
        written=tuple(storage.number for storage in written),
    )


def _end_function(returned: Sequence[ir.Value], fresh: Sequence[Storage]) -> None:
    recorder = storage_recorder()
    recorder.create("func.return", returned)
    arguments = list(recorder.top.block.arguments)
    set_signature(recorder.function, [value.type for value in arguments], [value.type for value in returned])
    attributes: list[dict[str, Any]] = [{} for _ in arguments]
    for storage in recorder.input_storages:
        own = attributes[storage.argument.arg_number]
        if storage.tensor is not None:
            symbols = [lone_atom(size) for size in storage.tensor.shape if not isinstance(size, int)]
            if symbols:
                own[SIZES] = emit.attribute([symbol.value.arg_number for symbol in symbols])
        elif storage.overlapping():
            own[OVERLAPS] = emit.attribute(0)
    for result in fresh:
        attributes[result.as_buffer().arg_number][FRESH] = ir.UnitAttr.get()
    if any(attributes):
        recorder.function.attributes["arg_attrs"] = ir.ArrayAttr.get([ir.DictAttr.get(own) for own in attributes])
