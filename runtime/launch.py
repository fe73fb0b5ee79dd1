"""Generates the Python function that follows a plan: it packs the inputs, calls native code and builds the outputs."""

import itertools
import re
import struct
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NoReturn, TypeAlias

import numpy as np

from . import arrays, context
from .errors import SideExit
from .expressions import in_python
from .handover import Adopter, Blocks
from .loader import CodeObject
from .plan import BUFFER, Allocation, Choice, Constant, Integer, Named, Output, Plan, Returned, Scalar, Slot, View
from .signals import call_before_handlers

Launcher: TypeAlias = Callable[..., tuple[Any, ...]]
# Takes the status of a call that has failed, and its context, which it must release. It always raises.
Fail: TypeAlias = Callable[[int, context.Context], NoReturn]

# A scalar lies at the start of its slot.
_FORMATS = {
    **{"i1": "?7x", "i8": "b7x", "ui8": "B7x", "i16": "h6x", "ui16": "H6x", "i32": "i4x", "ui32": "I4x"},
    **{"i64": "q", "ui64": "Q", "f16": "e6x", "f32": "f4x", "f64": "d", BUFFER: "q"},
}
_PYTHON_TYPES = {"b": bool, "i": int, "f": float, "c": complex}
_NAME = re.compile(r"[xov][0-9]+")
_ARRAY = re.compile(r"[xo][0-9]+(\[::-?1(, ::-?1)*\])?")
_PART = re.compile(r"x[0-9]+\.(real|imag)")


def _checked(pattern: re.Pattern[str], text: str) -> str:
    if not pattern.fullmatch(text):
        raise ValueError(f"{text!r:.80} names nothing in a call")
    return text


def python_tuple(items: Iterable[str]) -> str:
    return f"({''.join(f'{item}, ' for item in items)})"


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _sizes(sizes: Iterable[str]) -> str:
    return python_tuple(map(in_python, sizes))


def formats(types: Iterable[str]) -> struct.Struct:
    """The `struct` layout of consecutive 8-byte slots of these types."""
    return struct.Struct("=" + "".join(_FORMATS[type_] for type_ in types))


class Source:
    """Generates Python source for the parts of a plan."""

    def __init__(self, plan: Plan) -> None:
        self.inputs = [f"x{k}" for k in range(plan.input_count)]
        self.constants: dict[str, Any] = {}
        self.lines: list[str] = []
        self.adopts = False

    def constant(self, value: Any) -> str:
        self.constants[name := f"c{len(self.constants)}"] = value
        return name

    def allocation(self, allocation: Allocation) -> str:
        shape, order, dtype = allocation.shape, list(allocation.order), self.constant(allocation.dtype)
        if order == sorted(order):
            return f"empty({_sizes(shape)}, {dtype})"
        if order == sorted(order, reverse=True):
            return f"empty({_sizes(shape)}, {dtype}, 'F')"
        return f"empty({_sizes(shape[axis] for axis in order)}, {dtype}).transpose({np.argsort(order).tolist()})"

    def function(self, parameters: Sequence[str], lines: Sequence[str], names: dict[str, Any]) -> Launcher:
        text, namespace = "\n    ".join([f"def launch({', '.join(parameters)}):", *lines]), {**self.constants, **names}
        exec(compile(text, "<stepwell launcher>", "exec"), namespace)
        launch: Launcher = namespace["launch"]
        return launch

    @staticmethod
    def array(slot: Slot) -> str:
        return _checked(_ARRAY, slot.source)

    def slot(self, slot: Slot) -> str:
        if slot.type != BUFFER:
            return slot.source if _PART.fullmatch(slot.source) else in_python(slot.source)
        if "[" in (array := self.array(slot)):
            self.lines.append(f"a{len(self.lines)} = {array}")
            array = f"a{len(self.lines) - 1}"
        return f"id({array}) + {arrays.DATA_POINTER}"

    def output(self, output: Output | Returned) -> str:
        match output:
            case Named():
                return _checked(_NAME, output.name)
            case Constant():
                return self.constant(output.value)
            case Integer():
                return in_python(output.size)
            case Scalar(dtype=dtype):
                parts = ", ".join(f"r{number:d}" for number in output.results)
                type_ = self.constant(_PYTHON_TYPES[dtype.kind] if output.is_python else arrays.scalar_maker(dtype))
                return f"{type_}({f'complex({parts})' if dtype.kind == 'c' else parts})"
            case Returned():
                self.adopts = True
                place = f"{in_python(output.origin)}, r{output.result:d}, {in_python(output.length)}"
                return f"adopt(adopted, {python_tuple(self.inputs)}, {place}, {self.constant(output.dtype)})"
            case View():
                layout = f"{_sizes(output.shape)}, {_sizes(output.steps)}, {in_python(output.offset)}"
                flags = f"{bool(output.writeable)}, {bool(output.may_be_whole)}"
                return f"view({self.output(output.memory)}, {self.constant(output.dtype)}, {layout}, {flags})"
            case Choice():
                *others, last = map(self.output, output.cases)
                tag = in_python(output.tag)
                return f"({''.join(f'{case} if {tag} == {k} else ' for k, case in enumerate(others))}{last})"


def launcher(
    plan: Plan,
    code: CodeObject,
    symbol: str,
    fail: Fail,
    callbacks: Callable[..., AbstractContextManager[Any]] | None = None,
    empty: Callable[..., np.ndarray] = np.empty,
    get_blocks: Callable[[], Blocks] | None = None,
    must_finish: bool = False,
) -> Launcher:
    """Generate the launcher for `plan`.

    `callbacks(*inputs)` is a context manager that yields the callbacks for one call. If Python `must_finish` the call
    after the native code, an interrupt that comes later than that code's last poll is reported in a `SideExit`.
    """
    source = Source(plan)
    lines, inputs = source.lines, ", ".join(source.inputs)
    lines += [f"o{k} = {source.allocation(allocation)}" for k, allocation in enumerate(plan.allocations)]
    slots, outputs = ", ".join(map(source.slot, plan.slots)), [*map(source.output, plan.outputs)]
    packed = ["call.address", f"pack({slots})", "call.results_address"]
    entry = call_before_handlers("status", "entry", packed) if must_finish else f"status = entry({', '.join(packed)})"
    running = [entry, "if status: fail(status, call)"]
    if callbacks:
        # Such a call enters Python when it polls, on whichever thread, since its callbacks may have work to do there.
        opening = ["call.fields.signal_thread = get_ident()", f"with callbacks({inputs}) as calls:"]
        running = [*opening, *_indented(["call.callbacks = calls", *running])]
    building = [
        *[f"{python_tuple(f'r{k}' for k in range(len(plan.results)))} = unpack(call.results)"] * bool(plan.results),
        *(f"v{k} = {output}" for k, output in enumerate(outputs)),
        f"made = {python_tuple(f'v{k}' for k in range(len(outputs)))}",
    ]
    ending = [*["forget_callbacks(call)"] * bool(callbacks), "release(call)"]
    running += [*building, *ending, "return made"]
    if must_finish:
        # Once the outputs are made the context may have been released, which must not happen twice.
        salvage = ["if status == 0:", "    if made is None:", *_indented(_indented([*building, *ending]))]
        salvage.append("    raise SideExit(None, '', SideExit.END, made, [error])")
        if callbacks:
            salvage.insert(0, "if status is not None: calls.unlock()")
            salvage.append("if status and calls.exit[0] is not None: raise SideExit(None, '', *calls.exit, [error])")
        handlers = ["except SideExit: raise", "except BaseException as error:", *_indented([*salvage, "raise"])]
        running = ["status = made = None", "try:", *_indented(running), *handlers]
    lines.append("call = acquire()")
    lines += ["if adopter.blocks: adopter.blocks.reclaim(call.address)", "adopted = call, {}"] * source.adopts
    lines += running
    names = {
        "code": code,
        "entry": context.ENTRY(code.address(symbol)),
        "acquire": context.acquire,
        "release": context.release,
        "pack": formats(slot.type for slot in plan.slots).pack,
        "unpack": formats(plan.results).unpack_from,
        "empty": empty,
        "view": arrays.view,
        "adopter": (adopter := Adopter(empty, get_blocks)),
        "adopt": adopter.adopt,
        "fail": fail,
        "callbacks": callbacks,
        "forget_callbacks": _forget_callbacks,
        "get_ident": threading.get_ident,
        "starmap": itertools.starmap,
        "SideExit": SideExit,
    }
    return source.function(source.inputs, lines, names)


def _forget_callbacks(call: context.Context) -> None:
    call.callbacks, call.fields.signal_thread = (), threading.main_thread().ident


def end_failed_call(status: int, call: context.Context) -> list[int]:
    """Release the context and return the failed check's details. Raises if the call was cancelled or out of memory."""
    details: list[int] = call.results[:4]
    raised = call.raised
    call.raised, call.fields.cancel = None, 0
    _forget_callbacks(call)
    context.release(call)
    if status == context.CANCELLED:
        raise (raised or KeyboardInterrupt()).with_traceback(None)
    if status == context.OUT_OF_MEMORY:
        raise MemoryError("unable to allocate memory for a temporary array")
    return details
