"""A graph under capture: the inputs, control flow and outputs that the bytecode interpreter records."""

from collections.abc import Callable, Sequence
from typing import Any

from mlir import ir

from ...dialects.attributes import CONTINUED
from ...passes.analysis.polynomial import Size
from ...runtime.context import RESULT_SLOTS
from ..dispatch import own_keys
from ..options import Options
from . import checks, control, either, number
from .exceptions import Unsupported
from .finished.captured import CapturedGraph
from .finished.result_plan import finish_function
from .host.callbacks import Opaque
from .inputs import Input, trace_input
from .storage import StorageRecorder


class Graph(StorageRecorder):
    """Records ops inside a `with` block. Set `site` before each operation.

    Clear `errors_are_direct` while an error cannot simply be raised from the graph's call: inside `try`, or with side
    effects waiting to be replayed. Every failed check then takes a side exit.

    Control flow takes and returns flat lists. Identical objects pass through, numbers and arrays merge, and differing
    types become an `Either`. An arm or a loop body that always ends the call returns None.
    """

    def __init__(self, name: str, options: Options) -> None:
        super().__init__(name, options)
        self.inputs: list[Input] = []
        # Whether code that was not traced may go on with the graph's values. See `sw.continued`.
        self.is_continued = False

    def input(self, value: Any, dynamic: Sequence[int] = (), extents: Sequence[Size] = ()) -> Any:
        """The stand-in for a scalar, or for an ndarray with symbolic `dynamic` axes or with these `extents`."""
        entry = Input(len(self.inputs))
        entry.traced = trace_input(entry, value, tuple(dynamic), extents)
        self.inputs.append(entry)
        self.keys |= own_keys(value)
        return entry.traced

    def opaque_input(self, value: Any) -> Opaque:
        """The stand-in for an object that only callbacks use, such as a random generator."""
        entry = Input(len(self.inputs), type(value).__name__, traced := Opaque(len(self.inputs), type(value)))
        entry.guards.append((f"type({entry.name}) is {self.constant_name(type(value))}", f"is {entry.description}"))
        self.inputs.append(entry)
        return traced

    def require(self, condition: Any, error: Callable[[], BaseException] | str | None = None) -> None:
        """Fail the call unless `condition` is true. It raises `error()`, or exits if `error` is a reason or None."""
        holds = either.truth(condition, guard=False)
        if holds is False and not callable(error) and self.resume_point and self.resume_point.hand_over:
            self.is_continued = True
        checks.require(holds if isinstance(holds, bool) else holds.value, error)

    def finish(self, outputs: Sequence[Any], is_continued: bool = False, must_finish: bool = False) -> CapturedGraph:
        if is_continued or self.is_continued:
            self.function.attributes[CONTINUED] = ir.UnitAttr.get()
        for _, record in self.at_start.values():
            record()
        plan = finish_function(self.inputs, outputs)
        if len(plan.results) > RESULT_SLOTS:
            raise Unsupported(f"a graph can give no more than {RESULT_SLOTS} scalars and sizes")
        return CapturedGraph(self, self.inputs, plan, must_finish)

    truth = staticmethod(either.truth)
    negate = staticmethod(number.negate)
    bound = staticmethod(either.bound)
    branch = staticmethod(control.branch)
    loop = staticmethod(control.loop)
    counted_loop = staticmethod(control.counted_loop)
