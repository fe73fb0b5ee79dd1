"""Ends a graph's function, and plans how its results become the objects that the plain function returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from mlir import ir

from ...dialects.verifier import OVERLAPS, SIZES
from ...passes import emit
from ...passes.polynomial import Size, lone_atom
from . import layout, sizes
from .array import Array
from .either import Either
from .inputs import Input
from .number import Number
from .outcomes import Unsupported
from .recorder import current
from .storage import InputStorage, OwnStorage, Storage
from .traced import Traced
from .value import Value


@dataclass
class OutputPlan:
    """Python source over the inputs `{0}`, `{1}`..., the function's scalar and buffer results `r0`, `r1`..., and
    the arrays `o0`, `o1`... that `allocations` make before the call."""

    allocations: list[str] = field(default_factory=list)
    # The allocations that take the function's tensor results, in order.
    tensor_results: list[str] = field(default_factory=list)
    result_types: list[str] = field(default_factory=list)
    expressions: list[str] = field(default_factory=list)


class _Planner:
    def __init__(self, inputs: Sequence[Input]) -> None:
        self.inputs = inputs
        self.plan = OutputPlan()
        self.returned: list[ir.Value] = []
        self.memories: dict[Storage, str] = {}
        self.objects: dict[int, str] = {id(entry.traced): entry.name for entry in inputs}

    def expression(self, value: Any) -> str:
        if isinstance(value, Either):
            *others, last = [self.expression(case) for case in value.cases]
            tag = self.size(value.tag)
            return "(" + "".join(f"{case} if {tag} == {k} else " for k, case in enumerate(others)) + f"{last})"
        if id(value) in self.objects:
            return self.objects[id(value)]
        if isinstance(value, Number):
            return self.size(value.polynomial) if value.python_type is int else self.scalar(value, value.value)
        if not isinstance(value, Array):
            if isinstance(value, Traced):
                raise Unsupported("an array's `flat` or `flags` outlives the graph")
            return current().constant_name(value)
        return self.scalar(value, value.read_value()) if value.is_scalar else self.array(value)

    def result(self, value: ir.Value) -> str:
        self.returned.append(value)
        self.plan.result_types.append(str(value.type))
        return f"r{len(self.plan.result_types) - 1}"

    def size(self, size: Size) -> str:
        return f"({sizes.source(size)})" if sizes.is_backed(size) else self.result(sizes.materialise(size))

    def all_sizes(self, all_sizes: Sequence[Size]) -> str:
        return f"({''.join(f'{self.size(size)}, ' for size in all_sizes)})"

    def scalar(self, traced: Array | Number, value: Value) -> str:
        parts = ", ".join(map(self.result, value.parts))
        return f"{current().constant_name(traced.python_type)}({f'complex({parts})' if value.is_complex else parts})"

    def array(self, array: Array) -> str:
        storage, name = array.storage, current().constant_name
        if storage not in self.memories:
            self.memories[storage] = self.memory(storage)
        memory = self.memories[storage]
        if isinstance(storage, OwnStorage) and memory in self.plan_names and array.writeable:
            layout_of_whole = (storage.array_dtype, storage.shape, storage.strides, 0)
            if (array.dtype, array.extents, array.steps, array.offset) == layout_of_whole:
                return memory
        shape, steps, offset = self.all_sizes(array.extents), self.all_sizes(array.steps), self.size(array.offset)
        # Control flow may hand on the very array, where a view is always a new object.
        may_be_whole = not isinstance(storage, InputStorage)
        return f"view({memory}, {name(array.dtype)}, {shape}, {steps}, {offset}, {array.writeable}, {may_be_whole})"

    @property
    def plan_names(self) -> list[str]:
        return [f"o{k}" for k in range(len(self.plan.allocations))]

    def memory(self, storage: Storage) -> str:
        """An array that spans the storage."""
        recorder = current()
        if isinstance(storage, InputStorage):
            return self.inputs[storage.number].name
        if isinstance(storage, OwnStorage) and sizes.is_backed(*storage.shape) and not storage.escapes:
            return self.allocated_before(storage)
        inputs = "".join(f"{entry.name}, " for entry in self.inputs)
        address, dtype = self.result(storage.as_buffer()), recorder.constant_name(storage.dtype)
        return (
            f"adopt(adopted, ({inputs}), {self.size(storage.origin)}, {address}, {self.size(storage.length)}, {dtype})"
        )

    def allocated_before(self, storage: OwnStorage) -> str:
        recorder, order, name = current(), storage.order, f"o{len(self.plan.allocations)}"
        shape, dtype = [storage.shape[axis] for axis in order], recorder.constant_name(storage.array_dtype)
        if order == tuple(sorted(order)):
            self.plan.allocations.append(f"empty({self.all_sizes(shape)}, {dtype})")
        elif order == tuple(sorted(order, reverse=True)):
            self.plan.allocations.append(f"empty({self.all_sizes(storage.shape)}, {dtype}, 'F')")
        else:
            self.plan.allocations.append(f"empty({self.all_sizes(shape)}, {dtype}).transpose({layout.inverse(order)})")
        if storage.tensor is not None and storage.shape and not storage.tensor.is_complex:
            self.returned.append(storage.tensor.transpose(order).parts[0])
            self.plan.tensor_results.append(name)
        else:
            allocated = storage.as_buffer()
            storage.buffer = recorder.add_argument(allocated.type, name)
            allocated.replace_all_uses_with(storage.buffer)
        return name


def finish_function(inputs: Sequence[Input], outputs: Sequence[Any]) -> OutputPlan:
    recorder, planner = current(), _Planner(inputs)
    for output in outputs:
        expression = planner.expression(output)
        planner.objects.setdefault(id(output), f"v{len(planner.plan.expressions)}")
        planner.plan.expressions.append(expression)
    recorder.create("func.return", planner.returned)
    arguments = list(recorder.top.block.arguments)
    signature = ir.FunctionType.get([value.type for value in arguments], [value.type for value in planner.returned])
    recorder.function.attributes["function_type"] = ir.TypeAttr.get(signature)
    attributes: list[dict[str, Any]] = [{} for _ in arguments]
    for storage in recorder.input_storages:
        own = attributes[storage.argument.arg_number]
        if storage.tensor is not None:
            symbols = [lone_atom(size) for size in storage.tensor.shape if not isinstance(size, int)]
            if symbols:
                own[SIZES] = emit.attribute([symbol.value.arg_number for symbol in symbols])
        elif storage.overlapping():
            own[OVERLAPS] = emit.attribute(0)
    if any(attributes):
        recorder.function.attributes["arg_attrs"] = ir.ArrayAttr.get([ir.DictAttr.get(own) for own in attributes])
    return planner.plan
