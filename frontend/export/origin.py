"""Captures a snapshot of a module. A program keeps the result, for swapping children and for pickling."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..errors import ExportError, StepwellError
from .boundaries import with_functions
from .capturing import Capture, Request, capture
from .snapshots import Snapshot


@dataclass(frozen=True)
class Origin:
    """The capture that a program came from, and the program's weights."""

    capture: Capture
    weights: Mapping[str, Any]

    @staticmethod
    def of(request: Request) -> "Origin":
        """Capture a copy of the request's function, so that later changes to the original do not reach the program."""
        snapshot = Snapshot(request.function)
        captured = capture(replace(request, function=snapshot.root))
        _require_no_aliased_writes(captured, snapshot)
        weights = {
            name: np.array(value, order="K")
            if type(value) is np.ndarray and id(value) not in snapshot.originals
            else value
            for name, value in captured.weights.items()
        }
        snapshot.originals.clear()
        return Origin(captured, weights)

    def ir_text(self) -> str:
        return with_functions(str(self.capture.graph))

    def require_unchanged(self) -> Callable[[], bool]:
        """Capture the module again, and raise unless that gives the same program.

        Returns a function that tests, by the new capture's guards, whether the program is still the same.
        """
        name = self.capture.request.name
        changed = f"cannot swap in {name}: %s has changed since it was exported. Export it again"
        try:
            again = Capture(self.capture.request)
        except StepwellError as error:
            raise ExportError(changed % "its code") from error
        if not self.capture.is_like(again):
            raise ExportError(changed % "its code, or a value that the code reads,")
        first, segment = len(again.signature.inputs), again.segment
        outside = {
            position: (label, own)
            for position, (label, own) in enumerate(self.weights.items())
            if again.weights[label] is not own
        }
        for position, (label, own) in outside.items():
            if first + position in again.graph.launch.plan.written:
                raise ExportError(f"cannot swap in {name}: it writes to {label}, which lies outside the module")
            if not _is_equal(again.weights[label], own):
                raise ExportError(changed % label)
        lines = [
            f"{g.target} = {g.source}" if g.target else f"if not ({g.source}): return False" for g in segment.guards
        ]
        lines += [f"if not equal({segment.inputs[first + k]}, outside[{k}][1]): return False" for k in outside]
        namespace = {**segment.constants, "a0": again, "equal": _is_equal, "outside": outside}
        exec("\n    ".join(["def is_unchanged():", *lines, "return True"]), namespace)
        is_unchanged: Callable[[], bool] = namespace["is_unchanged"]
        return is_unchanged


def _is_equal(a: Any, b: Any) -> bool:
    return isinstance(a, np.ndarray | np.generic) and (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())


def _require_no_aliased_writes(captured: Capture, snapshot: Snapshot) -> None:
    """Each weight is copied separately, so a write to one would no longer be seen in another that it aliases."""
    weights = [(name, snapshot.originals.get(id(value), value)) for name, value in captured.weights.items()]
    for number in captured.graph.launch.plan.written:
        if (position := number - len(captured.signature.inputs)) >= 0:
            name, written = weights[position]
            for other, array in weights:
                if other != name and type(array) is np.ndarray and np.shares_memory(written, array):
                    raise ExportError(f"the code writes to {name}, which shares memory with {other}")
