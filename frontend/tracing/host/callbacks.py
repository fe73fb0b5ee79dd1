"""Calls back into Python from a running graph.

The call takes buffers and scalars, one in each 8-byte slot. Its results go to buffers that the graph has allocated, so
their forms are predicted during capture. A result that turns out otherwise takes a side exit.
"""

import ctypes
import struct
import types
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from mlir import ir

from ....dialects.attributes import CALLBACK
from ....dialects.types import BOOL
from ....passes import emit
from ....passes.analysis.polynomial import Size
from ....passes.walk import ops_in
from ....runtime.arrays import scalar_maker
from ....runtime.signals import raised_by_signal_handler
from .. import checks, layout, sizes
from ..array import Array
from ..either import Either
from ..exceptions import INDIRECT_ERROR, SURPRISE, Callback, Surprise, Unsupported
from ..number import DTYPES, Number, python_type
from ..recorder import Scope, current
from ..storage import OwnStorage, storage_recorder
from ..traced import Dispatch, Traced, leaves
from ..value import Value, is_nonnumeric, part_count
from .call_state import Calls

# The whole address space as one buffer. It cannot begin at 0, which would be a null pointer.
_BASE = 8
_MEMORY: Any = (ctypes.c_char * 2**62).from_address(_BASE)

_MAX_COPIED_ELEMENTS = 2**12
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


def members(outcome: Any) -> Sequence[Any]:
    """The results of a function that returns none, one or several."""
    return () if outcome is None else outcome if isinstance(outcome, tuple | list) else (outcome,)


def _order(array: np.ndarray) -> tuple[int, ...]:
    return layout.order_by_strides(array.squeeze().strides)


def _store(result: Any, target: np.ndarray, keeps_order: bool) -> None:
    # A result that is an argument, or a view of one, must not become a copy.
    is_shared = result.base is _MEMORY or getattr(result.base, "base", None) is _MEMORY
    if is_shared or result.shape != target.shape or result.dtype != target.dtype:
        raise Surprise
    if keeps_order and result.strides != target.strides and result.size and _order(result) != _order(target):
        raise Surprise
    target[...] = result


class Source:
    """Generates the Python side of a callback, and collects the operands that the graph passes to it.

    It is generated code because it may run in every iteration of a loop.
    """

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
            is_large_argument = tree.storage.origin != -1 and sizes.estimate(tree.storage.length) > _MAX_COPIED_ELEMENTS
            is_tensor = tree.storage.tensor is not None and not (is_large_argument and current().can_hand_over)
            return self.array(Array.of(tree.read_value(), layout.order_by_strides(tree.steps)) if is_tensor else tree)
        return self.constant(tree)

    def choice(self, either: Either, expression: Callable[[Any], str]) -> str:
        *others, last = map(expression, either.cases)
        tag = self.slot(sizes.materialise(either.tag))
        return f"({''.join(f'{case} if {tag} == {k} else ' for k, case in enumerate(others))}{last})"

    def scalar(self, type_: type, value: Value) -> str:
        if value.dtype.kind in "mM":
            return f"{self.constant(scalar_maker(value.dtype))}({self.slot(value.parts[0])})"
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

    def store(self, result: str, type_: type, target: Array, keeps_order: bool = True) -> None:
        self.lines.append(f"if type({result}) is not {self.constant(type_)}: raise Surprise")
        if type_ is np.ndarray:
            self.lines.append(f"store({result}, {self.array(target)}, {keeps_order})")
            return
        if is_nonnumeric(target.dtype):
            raise Unsupported(f"a call from the graph cannot give a {type_.__name__}")
        pack = self.constant(struct.Struct(target.storage.dtype.char * part_count(target.dtype)).pack_into)
        parts = f"{result}.real, {result}.imag" if target.dtype.kind == "c" else result
        self.lines.append(f"{pack}(memory, {self.slot(target.storage.as_buffer())} - {_BASE}, {parts})")

    def function(self) -> Any:
        slots = ", ".join(f"s{k}" for k in range(len(self.operands)))
        lines = [*[f"[{slots}] = unpack(memory, address - {_BASE})"] * bool(slots), *self.lines]
        names = {"memory": _MEMORY, "ndarray": np.ndarray, "store": _store, "Surprise": Surprise}
        names |= {"unpack": struct.Struct(self.slot_format).unpack_from, **self.namespace}
        text = "\n    ".join(["def run(calls, address):", "inputs = calls.inputs", *lines])
        exec(compile(text, "<stepwell callback>", "exec"), names)
        return names["run"]

    def call(self, purpose: str, exits_for: type[Exception] | tuple[()] = (), is_draw: bool = False) -> None:
        """Record the call. Its symbol begins with `purpose`. The other arguments are `Callback`'s."""
        recorder = current()
        call_declared(f"{purpose}.{len(recorder.callbacks)}", self.operands, **{CALLBACK: len(recorder.callbacks)})
        recorder.callbacks.append(Callback(purpose, recorder.site, self.function(), exits_for, is_draw))

    def call_or_exit(self, may_surprise: bool, is_draw: bool = False) -> None:
        """Record the call. After a `Surprise`, or an error that cannot simply be raised, Python makes it again."""
        recorder = current()
        recorder.work.append(None)
        exits_for = Exception if not recorder.errors_are_direct else Surprise if may_surprise else ()
        if not exits_for:
            return self.call("callback", is_draw=is_draw)
        if (point := recorder.resume_point) is not None and point.hand_over is None:
            point.uses += 1
            return self.call("callback", exits_for, is_draw)
        succeeded = Array.empty([], BOOL)
        guarded, self.lines = [f"    {line}" for line in self.lines], []
        self.store("succeeded", bool, succeeded)
        handler = (
            f"except {self.constant(exits_for)} as error: succeeded = {self.constant(_note_failure)}(calls, error)"
        )
        self.lines[:0] = ["try:", *guarded, handler, "else: succeeded = True"]
        self.call("callback", is_draw=is_draw)
        checks.require(succeeded.read_value(), INDIRECT_ERROR if exits_for is Exception else SURPRISE)


def _note_failure(calls: Calls, error: Exception) -> bool:
    if raised_by_signal_handler(error):
        raise error
    calls.is_surprised = isinstance(error, Surprise)
    return False


def at_start(key: Hashable, length: int, dtype: np.dtype, fill: Callable[[Source, str], str]) -> Array:
    """A vector that Python fills once, when the graph begins. `fill(source, vector)` returns the statement."""
    recorder = storage_recorder()
    if key not in recorder.at_start:
        # Inputs are still being added, so allocate at the very top, which depends on none of them.
        first = next(iter(ops_in(recorder.top.block)), None)
        with recorder.inside(Scope(recorder.top.block, open_op=first)):
            storage = OwnStorage([length], dtype, [0], None)
        storage.scope, storage.born, site = recorder.top, 0, recorder.site

        def record() -> None:
            ops = [*ops_in(recorder.top.block), None]
            following = ops[ops.index(storage.as_buffer().owner) + 1]
            with recorder.inside(Scope(recorder.top.block, open_op=following)):
                source, recorder.site = Source(), site
                source.lines.append(fill(source, source.array(Array.owning(storage))))
                source.call("setup")

        recorder.at_start[key] = storage, record
    return Array.owning(recorder.at_start[key][0])


def require_plain(arguments: Any) -> None:
    """Refuse an argument that the graph could not keep, since it may change or run the user's code."""
    for leaf in leaves(arguments):
        if not isinstance(leaf, (Array, Number, Opaque, *_IMMUTABLE)):
            raise Unsupported(f"a {python_type(leaf).__name__} cannot be passed from a graph to NumPy")


def call_back(
    name: str,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    sample: Any,
    shapes: Sequence[Sequence[Size]],
    generator: Any = None,
    written: Sequence[Array] = (),
    also_read: Sequence[Array] = (),
    has_effects: bool = False,
) -> Any:
    """Call `function` when the graph runs. Its results have the types of `sample`, and these `shapes`.

    A `generator` is passed before `args`. Of the arrays among the arguments, only those in `written` may change. The
    function may reach those in `also_read` in some other way. One that `has_effects` is never called again.
    """
    recorder, source = current(), Source()
    if not recorder.takes_fallbacks:
        raise Unsupported(f"{name} runs in NumPy, as a fallback")
    require_plain((tuple(args), dict(kwargs)))
    for array in written:
        array.require_writeable()
    for array in (*written, *also_read):
        source.slot(array.storage.as_buffer())
    has_effects |= generator is not None
    targets = [
        Array.empty(shape, np.asarray(member).dtype, layout.order_by_strides(np.asarray(member).strides))
        for member, shape in zip(members(sample), shapes, strict=True)
    ]
    arguments = [*map(source.argument, args)]
    if kwargs:
        arguments.append(f"**{{{', '.join(f'{source.constant(k)}: {source.argument(v)}' for k, v in kwargs.items())}}}")
    if generator is not None:
        arguments.insert(0, drawn := source.argument(generator))
        source.lines.append(f"calls.before_draw({drawn})")
    results = [f"r{k}" for k in range(len(targets))]
    left = f"[{', '.join(results)}]" if isinstance(sample, tuple | list) else "r0"
    opening = f"calls.once({source.constant(function)}, " if has_effects else f"{source.constant(function)}("
    source.lines.append(f"{left} = {opening}{', '.join(arguments)})")
    for result, member, target in zip(results, members(sample), targets, strict=True):
        source.store(result, type(member), target, keeps_order=not has_effects)
    # Python cannot draw again, so a draw whose result was mispredicted is an error. Its memory order is not promised.
    source.call_or_exit(may_surprise=bool(targets) and not has_effects, is_draw=has_effects)
    if has_effects:
        recorder.note_effect()
    for array in written:
        array.storage.for_writing()
    recorder.fallbacks.append((recorder.site, f"{name} runs in NumPy"))
    traced = list(map(_as_traced, members(sample), targets))
    if isinstance(sample, tuple | list):
        return getattr(sample, "_make", type(sample))(traced)
    return traced[0] if traced else None


def _as_traced(sample: Any, target: Array) -> Any:
    if type(sample) is np.ndarray:
        return target
    return (Number.of if type(sample) in DTYPES else Array.result)(target.read_value())


def call_declared(symbol: str, operands: Sequence[ir.Value], **attributes: Any) -> None:
    """Declare `symbol` and call it. An older declaration is replaced, since a retraced loop body reuses its names."""
    recorder = current()
    symbols = ir.SymbolTable(recorder.module.operation)
    if symbol in symbols:
        symbols[symbol].erase()
    with ir.InsertionPoint(recorder.module.body), recorder.location:
        declaration = emit.function(symbol, [operand.type for operand in operands], private=True)
    for name, value in attributes.items():
        declaration.attributes[name] = emit.attribute(value)
    recorder.create("func.call", operands, callee=ir.FlatSymbolRefAttr.get(symbol))
