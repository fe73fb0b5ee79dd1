"""Calls back into Python from a running graph.

The call takes buffers and scalars, one in each 8-byte slot. Its results go to buffers that the graph has allocated, so
their forms are predicted during capture. A result that turns out otherwise gives `Rerun`.
"""

import ctypes
import itertools
import operator
import struct
import types
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from mlir import ir

from ...passes import emit
from ...passes.polynomial import Size
from . import layout, sizes
from .array import Array
from .number import DTYPES, Number, python_type
from .outcomes import Rerun, Site, Unsupported, raise_at
from .recorder import current
from .traced import Dispatch, Traced, leaves
from .value import Value

# Makes a real object from the call's slots and the graph's inputs.
Reader: TypeAlias = Callable[[Sequence[Any], Sequence[Any]], Any]

# The address space as one buffer. It cannot begin at 0, which would mean no memory at all.
_BASE = 8
_MEMORY: Any = (ctypes.c_char * 2**62).from_address(_BASE)

# Constants that cannot change between calls.
_IMMUTABLE = (type(None), bool, int, float, complex, str, range, type, np.generic, np.dtype, type(...))


class Opaque(Traced):
    """An input that only callbacks can use, such as a random generator."""

    __slots__ = ("number", "python_type")

    def __init__(self, number: int, type_: type) -> None:
        self.number, self.python_type = number, type_

    def truth(self, guard: bool = True) -> Any:
        if hasattr(self.python_type, "__bool__") or hasattr(self.python_type, "__len__"):
            raise Unsupported(f"the truth of a {self.python_type.__name__} is not compiled")
        return True

    def __getattr__(self, name: str) -> Any:
        if not callable(function := getattr(self.python_type, name)):
            raise Unsupported(f"{self.python_type.__name__}.{name} is not compiled")
        return types.MethodType(lambda *args, **kwargs: Dispatch.call(function, args, kwargs), self)


@dataclass(frozen=True)
class Callback:
    """One place where the graph calls `function`. `generator` reads the random generator that it advances, if any."""

    site: Site
    errors_are_direct: bool
    function: Callable[..., Any]
    slot_format: struct.Struct
    args: Sequence[Reader]
    kwargs: Mapping[str, Reader]
    results: Sequence[tuple[type, Reader]]
    generator: Reader | None

    def run(self, calls: "Calls", address: int) -> None:
        slots, inputs = self.slot_format.unpack_from(_MEMORY, address - _BASE), calls.inputs
        if self.generator is not None:
            calls.remember(self.generator(slots, inputs))
        kwargs = {key: read(slots, inputs) for key, read in self.kwargs.items()}
        outcome = self.function(*[read(slots, inputs) for read in self.args], **kwargs)
        for result, (type_, read) in zip(members(outcome), self.results, strict=True):
            target = read(slots, inputs)
            if type(result) is not type_ or (type_ is np.ndarray and not _has_form_of(result, target)):
                raise Rerun
            target[...] = result


def members(outcome: Any) -> Sequence[Any]:
    """The results of a function that returns none, one or several."""
    return () if outcome is None else outcome if isinstance(outcome, tuple | list) else (outcome,)


def _has_form_of(result: Any, target: np.ndarray) -> bool:
    if result.shape != target.shape or result.dtype != target.dtype:
        return False
    if result.strides == target.strides or not result.size:
        return True
    return layout.order_by_strides(result.squeeze().strides) == layout.order_by_strides(target.squeeze().strides)


class Calls:
    """The callbacks of one call of a graph, as its context looks them up, with what they must undo on a `Rerun`."""

    def __init__(self, callbacks: Sequence[Callback], *inputs: Any) -> None:
        self.callbacks, self.inputs = callbacks, inputs
        self.latest = callbacks[0]
        self.states: dict[Any, Any] = {}

    def __getitem__(self, number: int) -> Callable[[int], None]:
        self.latest = self.callbacks[number]
        return self._run_latest

    def _run_latest(self, address: int) -> None:
        self.latest.run(self, address)

    def remember(self, generator: Any) -> None:
        if generator not in self.states:
            is_legacy = isinstance(generator, np.random.RandomState)
            self.states[generator] = generator.get_state(legacy=False) if is_legacy else generator.bit_generator.state

    def report(self, error: BaseException) -> None:
        """Raise what the latest callback raised, unless it calls for a `Rerun`."""
        # Its frames hold views of memory that the graph has given back.
        error.__traceback__ = error.__context__ = error.__cause__ = None
        if not isinstance(error, Exception) or (self.latest.errors_are_direct and type(error) is not Rerun):
            raise_at(self.latest.site, error)

    def undo(self) -> None:
        # Backwards, since two generators may share their bits.
        for generator, state in reversed(self.states.items()):
            if isinstance(generator, np.random.RandomState):
                generator.set_state(state)
            else:
                generator.bit_generator.state = state


class _Operands:
    """Gathers a call's operands. The readers that it makes hold nothing of the capture."""

    def __init__(self) -> None:
        self.values: list[ir.Value] = []
        self.format = "="

    def slot(self, value: ir.Value, code: str = "q") -> int:
        self.values.append(value)
        self.format += code
        return len(self.values) - 1

    def tree(self, tree: Any) -> Reader:
        if type(tree) in (tuple, list):
            kind, readers = type(tree), [self.tree(item) for item in tree]
            return lambda slots, inputs: kind([read(slots, inputs) for read in readers])
        if isinstance(tree, Opaque):
            number = tree.number
            return lambda slots, inputs: inputs[number]
        if isinstance(tree, Number):
            return self.scalar(tree.python_type, tree.value)
        if isinstance(tree, Array) and tree.is_scalar:
            return self.scalar(tree.python_type, tree.read_value())
        if isinstance(tree, Array):
            # A copy leaves the original a tensor, which its other uses can fuse.
            is_tensor = tree.storage.tensor is not None
            return self.array(Array.of(tree.read_value(), layout.order_by_strides(tree.steps)) if is_tensor else tree)
        return lambda slots, inputs: tree

    def scalar(self, type_: type, value: Value) -> Reader:
        code = {"f": "d", "c": "d", "u": "Q"}.get(value.dtype.kind, "q")
        first, *imaginary = [self.slot(part.parts[0], code) for part in _widened_parts(value, np.dtype(code))]
        if imaginary:
            return lambda slots, inputs: type_(complex(slots[first], slots[first + 1]))
        return lambda slots, inputs: type_(slots[first])

    def sizes(self, all_sizes: Sequence[Size]) -> Callable[[Sequence[Any]], Sequence[int]]:
        if all(isinstance(size, int) for size in all_sizes):
            constants: Any = tuple(all_sizes)
            return lambda slots: constants
        first = len(self.values)
        for size in all_sizes:
            self.slot(sizes.materialise(size))
        return operator.itemgetter(slice(first, len(self.values)))

    def array(self, array: Array) -> Reader:
        dtype, unit = array.dtype, array.storage.dtype.itemsize
        address = self.slot(array.storage.as_buffer())
        read_shape = self.sizes(array.extents)
        read_layout = self.sizes([size * unit for size in (array.offset, *array.steps)])

        def read(slots: Sequence[Any], inputs: Sequence[Any]) -> np.ndarray:
            shape, (offset, *strides) = read_shape(slots), read_layout(slots)
            if 0 in shape:
                return np.empty(shape, dtype)
            return np.ndarray(shape, dtype, _MEMORY, slots[address] + offset - _BASE, strides)

        return read


def _widened_parts(value: Value, dtype: np.dtype) -> list[Value]:
    return [part.cast(dtype) for part in ([value.real, value.imag] if value.is_complex else [value])]


def require_plain(arguments: Any) -> None:
    """Refuse an argument that the graph could not keep, since it may change or run the user's code."""
    for leaf in leaves(arguments):
        if not isinstance(leaf, (Array, Number, *_IMMUTABLE)):
            raise Unsupported(f"a {python_type(leaf).__name__} cannot be passed from a graph to NumPy")


def call_back(
    name: str,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    sample: Any,
    shapes: Sequence[Sequence[Size]],
    generator: Any = None,
    written: Array | None = None,
) -> Any:
    """Call `function` when the graph runs. It returns what `sample` is, but in these `shapes`.

    A `generator` is passed before `args`. Of the arrays among the arguments, only `written` may change.
    """
    recorder, operands = current(), _Operands()
    if recorder.fullgraph:
        raise Unsupported(f"{name} runs in NumPy, as a fallback")
    require_plain((tuple(args), dict(kwargs)))
    if written is not None:
        written.require_writeable()
        written.storage.for_writing()
    targets = [
        Array.empty(shape, np.asarray(member).dtype, layout.order_by_strides(np.asarray(member).strides))
        for member, shape in zip(members(sample), shapes, strict=True)
    ]
    readers = [operands.tree(each) for each in ([] if generator is None else [generator]) + list(args)]
    keywords = {key: operands.tree(each) for key, each in kwargs.items()}
    results = [(type(member), operands.array(target)) for member, target in zip(members(sample), targets, strict=True)]
    number, advanced = len(recorder.callbacks), None if generator is None else readers[0]
    slots = struct.Struct(operands.format)
    direct = recorder.errors_are_direct
    recorder.callbacks.append(Callback(recorder.site, direct, function, slots, readers, keywords, results, advanced))
    recorder.fallbacks.append((recorder.site, name))
    recorder.last_rerun = max(recorder.last_rerun, recorder.moment())
    _call(number, operands.values)
    traced = list(itertools.starmap(_as_traced, zip(members(sample), targets, strict=True)))
    if isinstance(sample, tuple | list):
        return getattr(sample, "_make", type(sample))(traced)
    return traced[0] if traced else None


def _as_traced(sample: Any, target: Array) -> Any:
    if type(sample) is np.ndarray:
        return target
    return (Number.of if type(sample) in DTYPES else Array.result)(target.read_value())


def _call(number: int, operands: Sequence[ir.Value]) -> None:
    """A loop's body may be traced again, and then takes the numbers of its callbacks anew."""
    recorder = current()
    symbol, symbols = f"{recorder.name}.callback.{number}", ir.SymbolTable(recorder.module.operation)
    if symbol in symbols:
        symbols[symbol].erase()
    with ir.InsertionPoint(recorder.module.body), recorder.location:
        declaration = emit.function(symbol, [operand.type for operand in operands], private=True)
    declaration.attributes["sw.callback"] = emit.attribute(number)
    recorder.create("func.call", operands, callee=ir.FlatSymbolRefAttr.get(symbol))
