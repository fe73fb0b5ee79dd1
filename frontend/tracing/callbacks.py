"""Calls back into Python from a running graph.

The call takes buffers and scalars, one in each 8-byte slot. Its results go to buffers that the graph has allocated, so
their forms are predicted during capture. A result that turns out otherwise gives `Rerun`.
"""

import ctypes
import functools
import struct
import types
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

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
from .value import Value, part_count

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
    """One place where the graph calls Python: `run(inputs, states, address of the slots)`."""

    site: Site
    errors_are_direct: bool
    run: Callable[[Sequence[Any], dict[Any, Any], int], None]
    is_draw: bool

    def report(self, error: BaseException) -> None:
        """Raise what `run` raised, unless it calls for a `Rerun`."""
        # Its frames hold views of memory that the graph has given back.
        error.__traceback__ = error.__context__ = error.__cause__ = None
        if not isinstance(error, Exception) or (self.errors_are_direct and type(error) is not Rerun):
            raise_at(self.site, error)


class Calls(list[Callable[[int], None]]):
    """The callbacks of one call of a graph, and the state that each generator had before its first draw."""

    def __init__(self, callbacks: Sequence[Callback], *inputs: Any) -> None:
        self.states: dict[Any, Any] = {}
        super().__init__([functools.partial(callback.run, inputs, self.states) for callback in callbacks])

    def undo(self) -> None:
        # Backwards, since two generators may share their bits.
        for generator, state in reversed(self.states.items()):
            if isinstance(generator, np.random.RandomState):
                generator.set_state(state)
            else:
                generator.bit_generator.state = state


def _state_of(generator: Any) -> Any:
    is_legacy = isinstance(generator, np.random.RandomState)
    return generator.get_state(legacy=False) if is_legacy else generator.bit_generator.state


def members(outcome: Any) -> Sequence[Any]:
    """The results of a function that returns none, one or several."""
    return () if outcome is None else outcome if isinstance(outcome, tuple | list) else (outcome,)


def _order(array: np.ndarray) -> tuple[int, ...]:
    return layout.order_by_strides(array.squeeze().strides)


def _store(result: Any, target: np.ndarray) -> None:
    if result.shape != target.shape or result.dtype != target.dtype:
        raise Rerun
    if result.strides != target.strides and result.size and _order(result) != _order(target):
        raise Rerun
    target[...] = result


class _Source:
    """The Python side of a call, which may run on every turn of a loop and so is generated, and its operands."""

    def __init__(self) -> None:
        self.operands: list[ir.Value] = []
        self.slot_format = "="
        self.lines: list[str] = []
        self.namespace: dict[str, Any] = {}

    def constant(self, value: Any) -> str:
        self.namespace[name := f"c{len(self.namespace)}"] = value
        return name

    def slot(self, value: ir.Value, code: str = "q") -> str:
        self.operands.append(value)
        self.slot_format += code
        return f"s{len(self.operands) - 1}"

    def size(self, size: Size) -> str:
        return str(size) if isinstance(size, int) else self.slot(sizes.materialise(size))

    def argument(self, tree: Any) -> str:
        if type(tree) in (tuple, list):
            return f"{type(tree).__name__}([{', '.join(map(self.argument, tree))}])"
        if isinstance(tree, Opaque):
            return f"inputs[{tree.number}]"
        if isinstance(tree, Number):
            return self.scalar(tree.python_type, tree.value)
        if isinstance(tree, Array) and tree.is_scalar:
            return self.scalar(tree.python_type, tree.read_value())
        if isinstance(tree, Array):
            # A copy leaves the original a tensor, which its other uses can fuse.
            is_tensor = tree.storage.tensor is not None
            return self.array(Array.of(tree.read_value(), layout.order_by_strides(tree.steps)) if is_tensor else tree)
        return self.constant(tree)

    def scalar(self, type_: type, value: Value) -> str:
        code = {"f": "d", "c": "d", "u": "Q"}.get(value.dtype.kind, "q")
        parts = [value.real, value.imag] if value.is_complex else [value]
        slots = ", ".join(self.slot(part.cast(code).parts[0], code) for part in parts)
        return f"{self.constant(type_)}({f'complex({slots})' if value.is_complex else slots})"

    def array(self, array: Array) -> str:
        unit, dtype = array.storage.dtype.itemsize, self.constant(array.dtype)
        shape = "".join(f"{self.size(extent)}, " for extent in array.extents)
        strides = "".join(f"{self.size(step * unit)}, " for step in array.steps)
        start = f"{self.slot(array.storage.as_buffer())} + {self.size(array.offset * unit - _BASE)}"
        view = f"ndarray(({shape}), {dtype}, memory, {start}, ({strides}))"
        # An empty buffer may have no address.
        return f"({view} if 0 not in ({shape}) else ndarray(({shape}), {dtype}))"

    def store(self, result: str, type_: type, target: Array) -> None:
        self.lines.append(f"if type({result}) is not {self.constant(type_)}: raise Rerun")
        if type_ is np.ndarray:
            self.lines.append(f"store({result}, {self.array(target)})")
            return
        pack = self.constant(struct.Struct(target.storage.dtype.char * part_count(target.dtype)).pack_into)
        parts = f"{result}.real, {result}.imag" if target.dtype.kind == "c" else result
        self.lines.append(f"{pack}(memory, {self.slot(target.storage.as_buffer())} - {_BASE}, {parts})")

    def function(self) -> Any:
        slots = ", ".join(f"s{k}" for k in range(len(self.operands)))
        lines = [*[f"[{slots}] = unpack(memory, address - {_BASE})"] * bool(slots), *self.lines]
        names = {"memory": _MEMORY, "ndarray": np.ndarray, "store": _store, "state_of": _state_of, "Rerun": Rerun}
        names |= {"unpack": struct.Struct(self.slot_format).unpack_from, **self.namespace}
        text = "\n    ".join(["def run(inputs, states, address):", *lines])
        exec(compile(text, "<stepwell callback>", "exec"), names)
        return names["run"]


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
    recorder, source = current(), _Source()
    if not recorder.takes_fallbacks:
        raise Unsupported(f"{name} runs in NumPy, as a fallback")
    require_plain((tuple(args), dict(kwargs)))
    if written is not None:
        written.require_writeable()
        written.storage.for_writing()
    targets = [
        Array.empty(shape, np.asarray(member).dtype, layout.order_by_strides(np.asarray(member).strides))
        for member, shape in zip(members(sample), shapes, strict=True)
    ]
    arguments = [*map(source.argument, args)]
    if kwargs:
        arguments.append(f"**{{{', '.join(f'{source.constant(k)}: {source.argument(v)}' for k, v in kwargs.items())}}}")
    if generator is not None:
        arguments.insert(0, drawn := source.argument(generator))
        source.lines.append(f"if {drawn} not in states: states[{drawn}] = state_of({drawn})")
    results = [f"r{k}" for k in range(len(targets))]
    left = f"[{', '.join(results)}]" if isinstance(sample, tuple | list) else "r0"
    source.lines.append(f"{left} = {source.constant(function)}({', '.join(arguments)})")
    for result, member, target in zip(results, members(sample), targets, strict=True):
        source.store(result, type(member), target)
    _call(len(recorder.callbacks), source.operands)
    is_draw = generator is not None
    recorder.callbacks.append(Callback(recorder.site, recorder.errors_are_direct, source.function(), is_draw))
    recorder.fallbacks.append((recorder.site, name))
    recorder.last_rerun = max(recorder.last_rerun, recorder.moment())
    traced = list(map(_as_traced, members(sample), targets))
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
    symbol, symbols = f"callback.{number}", ir.SymbolTable(recorder.module.operation)
    if symbol in symbols:
        symbols[symbol].erase()
    with ir.InsertionPoint(recorder.module.body), recorder.location:
        declaration = emit.function(symbol, [operand.type for operand in operands], private=True)
    declaration.attributes["sw.callback"] = emit.attribute(number)
    recorder.create("func.call", operands, callee=ir.FlatSymbolRefAttr.get(symbol))
