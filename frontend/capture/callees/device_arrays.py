"""Captures operations on PyTorch and CuPy arrays on a device. `frontend/device_libraries/` defines their semantics."""

import functools
import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ....runtime.cuda import dlpack
from ....runtime.cuda.libraries import Torch, library_of
from ... import transform_stack
from ...device_array import DeviceArray
from ...device_libraries import exchange
from ...device_libraries.rules import LibraryArray, Rules
from ...device_libraries.torch_rules import TorchRules
from ...tracing import Array
from ..boundary import constants
from ..boundary.guards import ExternalValue
from ..exceptions import Opaque, Rewind, refuse
from ..values import Forced, Foreign, Partial, Symbolic

if TYPE_CHECKING:
    from ..context import Context


def _operate(array: "ForeignArray", rule: str, *args: object) -> Any:
    """A placeholder that never runs. Its handler calls the method `rule` of the array's `Rules`."""
    raise NotImplementedError


def _call_method(array: object, name: str, /, *args: object, **kwargs: object) -> object:
    return getattr(array, name)(*args, **kwargs)


def _as_number(convert: Callable[..., object]) -> Callable[["ForeignArray"], Any]:
    return lambda self: _operate(self, "number", self, convert)


class ForeignArray(NDArrayOperatorsMixin):
    """The special methods of a `Foreign` array, for capture to inline. This class has no instances."""

    __slots__ = ()
    __bool__, __int__, __float__, __complex__ = map(_as_number, (bool, int, float, complex))
    __index__ = _as_number(operator.index)

    def __getattribute__(self, name: str) -> object:
        return _operate(self, "attribute", self, name)

    def __setattr__(self, name: str, value: object) -> None:
        _operate(self, "attribute", self, f"{name}, to change it,")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: object, **kwargs: object) -> object:
        return _operate(self, "function", ufunc if method == "__call__" else getattr(ufunc, method), args, kwargs)

    def __array_function__(self, function: object, types: object, args: object, kwargs: object) -> object:
        return _operate(self, "function", function, args, kwargs)

    def __getitem__(self, index: object) -> object:
        return _operate(self, "get", self, index)

    def __setitem__(self, index: object, value: object) -> None:
        _operate(self, "set", self, index, value)

    def __len__(self) -> int:
        return _operate(self, "length", self)

    def __iter__(self) -> Iterator[object]:
        return map(functools.partial(operator.getitem, self), range(len(self)))

    def __contains__(self, item: object) -> bool:
        return _operate(self, "attribute", self, "__contains__")


def is_exact_array(cls: type) -> bool:
    """Whether `cls` is exactly a library's array type. A subclass may change what operations mean."""
    return (library := library_of(cls)) is not None and cls is library.array_type


def memory_of(cx: "Context", source: ExternalValue) -> ExternalValue | None:
    """The array's memory as an external value, or None if it is not on a CUDA device."""
    memory = source.through(exchange.borrowed, source.label)
    # If this step causes a graph break, that version is guarded to arrays whose memory is equally usable or unusable.
    cx.forced_in_step.append(memory)
    cx.guards.typed(memory)
    if type(memory.value) is str:
        raise Opaque(f"{source.label} is left to its own library: {memory.value}")
    if memory.value is None:
        return None
    device, backend = memory.value.home, cx.graph.options.backend
    if cx.graph.device not in (None, device) or backend not in (None, device.backend):
        wanted = backend if cx.graph.device is None else cx.graph.device.name
        raise Opaque(f"{source.label} is on {device.name}, but the graph runs on {wanted}")
    return memory


def force_array(cx: "Context", source: ExternalValue, memory: ExternalValue) -> Foreign:
    library, dtype = library_of(type(source.value)), source.value.dtype
    assert library is not None
    cx.guards.check(source, f".dtype == {cx.guards.constant(dtype)}", f"has dtype {dtype}")
    is_bfloat16 = isinstance(library, Torch) and dtype is library.module.bfloat16
    return Foreign(ForeignArray, None, library, cx.force(memory), is_bfloat16, source=source)


class _Converter(constants.Converter):
    def __init__(self, cx: "Context", first: Foreign) -> None:
        super().__init__(cx, lambda traced: traced)
        self.library = first.library

    def real(self, value: Symbolic, depth: int = 0) -> object:
        if type(value := self.cx.force(value)) is not Foreign:
            return super().real(value, depth)
        if value.library is not self.library or type(value.data) is not Array:
            refuse("an operation on arrays of two libraries, or whose types are known only at run time,")
        made = LibraryArray(value.data, value.is_bfloat16, value.is_paired)
        self.models[id(made)] = made, value
        return made

    def value(self, real: object) -> Symbolic:
        if type(real) is not LibraryArray or id(real) in self.models:
            return super().value(real)
        made = Foreign(ForeignArray, None, self.library, real.array, real.is_bfloat16, real.is_paired)
        made.step = self.cx.step
        return made


def _operation(cx: "Context", array: Symbolic, rule: str, *args: Symbolic) -> Symbolic:
    array, graph = cx.force_as(Foreign, array), cx.graph
    rules = TorchRules() if isinstance(array.library, Torch) else Rules()
    if transform_stack.active():
        refuse("an array of another library inside a transform")
    if rule == "attribute" and (found := _known_attribute(cx, rules, array, cx.force_as(str, args[1]))) is not None:
        return found
    converter = _Converter(cx, array)
    operands = [converter.real(arg) for arg in args]
    is_an_operator = rule == "function" and type(operands[0]).__name__ == "ufunc"
    takes_fallbacks = graph.takes_fallbacks

    def traced() -> object:
        # Prefer the library's own function to a NumPy fallback on the host, and let the library raise its own errors.
        graph.takes_fallbacks &= not rules.has_numpy_functions
        graph.errors_are_direct &= not (rules.has_numpy_functions or is_an_operator)
        try:
            return getattr(rules, rule)(*operands)
        finally:
            graph.takes_fallbacks = takes_fallbacks

    return converter.value(cx.trace(traced))


def _known_attribute(cx: "Context", rules: Rules, array: Foreign, name: str) -> Forced:
    if name == "__class__" and not array.is_paired:
        return array.library.array_type
    if rules.has_method(name) or name in ("__array_ufunc__", "__dlpack_device__"):
        return cx.new(Partial(functools.partial, _call_method, (array, name), {}))
    return None


def _method(cx: "Context", array: Symbolic, name: Symbolic, /, *args: Symbolic, **kwargs: Symbolic) -> Symbolic:
    if type(array := cx.force(array)) is not Foreign:
        refuse("this call of a method")
    if (name := cx.force(name)) == "__dlpack_device__":
        assert cx.graph.device is not None
        return dlpack.device_code(cx.graph.device)
    return _operation(cx, array, "method", array, name, args, cx.new_dict(kwargs))


def class_of(array: Foreign) -> type:
    """The type that plain Python would see."""
    return refuse("the type of this result") if array.is_paired else array.library.array_type


def rebuilding(cx: "Context", array: Foreign, data: str) -> str:
    """Source that creates the library's array, given the source `data` for its elements."""
    if array.is_paired:
        raise Rewind("the values and indices of max or min are left to PyTorch", array.step)
    function, library, device = map(cx.guards.constant, (exchange.to_library, array.library, cx.graph.device))
    return f"{function}({data}, {library}, {device}, {array.is_bfloat16})"


def copies_results_to_host(cx: "Context") -> bool:
    """Whether only other libraries' arrays put the graph on a device. NumPy results are then copied to the host."""
    there = [source for source in cx.inputs if type(source.value) is DeviceArray]
    return bool(there) and all(source.uses == (exchange.borrowed,) for source in there)


HANDLED: dict[Callable[..., object], Callable[..., object]] = {_operate: _operation, _call_method: _method}
