"""Generates the Python function that packs a graph's inputs, calls its native code and rebuilds its outputs."""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...passes.abi import CALLBACK_RAISED, OUT_OF_MEMORY
from ...runtime import arrays, context
from ...runtime.loader import CodeObject
from .callbacks import Callback, Calls
from .outcomes import Check, Rerun, raise_at
from .outputs import OutputPlan
from .recorder import Recorder

_SCALAR_FORMATS = {
    **{"i1": "?7x", "i8": "b7x", "ui8": "B7x", "i16": "h6x", "ui16": "H6x", "i32": "i4x", "ui32": "I4x", "ui64": "Q"},
    **{"f16": "e6x", "f32": "f4x", "f64": "d"},
}


def _slot_format(type_: str) -> str:
    """A scalar lies at the start of its slot; any other slot holds an address."""
    return _SCALAR_FORMATS.get(type_, "q")


@dataclass(frozen=True)
class Launch:
    source: str
    argument_format: str
    result_format: str
    constants: dict[str, Any]
    checks: Sequence[Check]
    callbacks: Sequence[Callback]

    @staticmethod
    def of(recorder: Recorder, input_count: int, plan: OutputPlan, undone: Sequence[int]) -> "Launch":
        """`undone` lists the inputs whose contents must be put back before a `Rerun`."""
        types = [str(argument.type) for argument in recorder.top.block.arguments] + ["tensor"] * len(
            plan.tensor_results
        )
        before, slots = [f"o{k} = {allocation}" for k, allocation in enumerate(plan.allocations)], []
        for k, (type_, source) in enumerate(
            zip(types, [*recorder.argument_sources, *plan.tensor_results], strict=True)
        ):
            if type_.startswith(("tensor", "memref")):
                if "[" in source:
                    before.append(f"a{k} = {source}")
                source = f"id({f'a{k}' if '[' in source else source}) + {arrays.DATA_POINTER}"
            slots.append(source)
        saved = "".join(f"({{{number}}}, {{{number}}}.copy()), " for number in undone)
        results = "".join(f"r{k}, " for k in range(len(plan.result_types)))
        names = [f"x{k}" for k in range(input_count)]
        lines = [
            *before,
            *[f"saved = ({saved})"] * bool(saved),
            "call = acquire()",
            *[f"call.callbacks = Calls(callbacks, {', '.join(names)})"] * bool(recorder.callbacks),
            f"if status := entry(call.address, pack({', '.join(slots)}), call.results_address):",
            f"    fail(status, call, {'saved' if saved else '()'})",
            *[f"{results} = unpack(call.results)"] * bool(results),
            *["adopted = dict()"] * any("adopt(" in expression for expression in plan.expressions),
            *(f"v{k} = {expression}" for k, expression in enumerate(plan.expressions)),
            *["call.callbacks = ()"] * bool(recorder.callbacks),
            "release(call)",
            f"return ({''.join(f'v{k}, ' for k in range(len(plan.expressions)))})",
        ]
        source = f"def launch({', '.join(names)}):\n" + "".join(f"    {line}\n" for line in lines).format(*names)
        arguments, results = ("=" + "".join(map(_slot_format, each)) for each in (types, plan.result_types))
        return Launch(
            source,
            arguments,
            results,
            recorder.constants,
            recorder.checks,
            recorder.callbacks,
        )

    def bind(self, code: CodeObject, symbol: str) -> Callable[..., tuple[Any, ...]]:
        namespace = {
            **self.constants,
            "code": code,
            "entry": context.ENTRY(code.address(symbol)),
            "acquire": context.acquire,
            "release": context.release,
            "pack": struct.Struct(self.argument_format).pack,
            "unpack": struct.Struct(self.result_format).unpack_from,
            "empty": np.empty,
            "view": arrays.view,
            "adopt": arrays.adopt,
            "fail": self._fail,
            "Calls": Calls,
            "callbacks": self.callbacks,
        }
        exec(compile(self.source, "<stepwell launcher>", "exec"), namespace)
        launch: Callable[..., tuple[Any, ...]] = namespace["launch"]
        return launch

    def _fail(self, status: int, call: context.Context, saved: Sequence[tuple[np.ndarray, np.ndarray]]) -> None:
        details, calls, raised, latest = call.results[:4], call.callbacks, call.raised, call.fields.request_number
        call.callbacks, call.raised = (), None
        context.release(call)
        if status == OUT_OF_MEMORY:
            raise MemoryError("unable to allocate memory for a temporary array")
        if status == CALLBACK_RAISED:
            assert raised is not None
            self.callbacks[latest].report(raised)
        elif (check := self.checks[status - 1]).error is not None:
            raise_at(check.site, check.error(*details[: check.detail_count]))
        if isinstance(calls, Calls):
            calls.undo()
        for array, contents in saved:
            array[...] = contents
        raise Rerun
