"""A finished graph: its IR, the guards under which it is valid, and the way to run it."""

import functools
import hashlib
import itertools
import linecache
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...dialects import PRIMITIVES, IRError
from ...passes import pipelines
from ...passes.resolve_transforms import resolve_transforms
from ...passes.simplify import Simplify
from ...passes.target import find_target
from ...passes.walk import find
from ..dispatch import DEVICES, TRANSFORMS, KeySet
from ..errors import TransformError
from . import sizes
from .inputs import Input
from .launcher import Launch
from .outputs import OutputPlan
from .recorder import Recorder
from .storage import InputStorage

# These only describe an operand.
_UNCOUNTED = {"sw.constant", "sw.broadcast"}


class CapturedGraph:
    """Holds no MLIR object and no argument. Made while `recorder` is entered."""

    def __init__(self, recorder: Recorder, inputs: Sequence[Input], plan: OutputPlan) -> None:
        self.keys = recorder.keys if recorder.keys & DEVICES else recorder.keys | KeySet("CPU")
        if self.keys & TRANSFORMS:
            _resolve_transforms(recorder)
        Simplify().run(recorder.module)
        names = [op.name for op in find(recorder.module.operation, {*PRIMITIVES, "func.call"})]
        self.op_count = sum(name not in _UNCOUNTED for name in names)
        self.inputs = [entry.description for entry in inputs]
        self.fallbacks = recorder.fallbacks
        self.guard_globals = recorder.constants
        self.is_trivial = not names and not plan.allocations
        self._text = str(recorder.module)
        self._located_text = recorder.module.operation.get_asm(enable_debug_info=True)
        written = _written_inputs(recorder)
        self._guards = [guard for entry in inputs for guard in entry.guards]
        self._guards += _write_guards(recorder, inputs, written)
        self._guards += [
            (f"{sizes.source(size)} {relation} 0", f"sizes keep the relation used at {site.filename}:{site.line}")
            for (relation, size), site in recorder.assumptions.items()
        ]
        undone = [storage.number for storage, moment in written.items() if moment <= recorder.last_rerun]
        self._launch = Launch.of(recorder, len(inputs), plan, undone)

    def __str__(self) -> str:
        return self._text

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        return self.compiled()(*inputs)

    def guards(self, names: Sequence[str]) -> list[tuple[str, str]]:
        """(condition, reason) pairs over one variable for each input, to be tested in order."""
        return [(condition.format(*names), reason) for condition, reason in self._guards]

    @property
    def cache_key(self) -> str:
        target = find_target()
        return hashlib.sha256("\n".join([self._text, target.triple, target.features]).encode()).hexdigest()

    def ir(self, stage: str = "sw") -> str:
        return self._text if stage == "sw" else pipelines.text_at(stage, self._located_text)

    def compiled(self) -> Callable[..., tuple[Any, ...]]:
        return self._native

    @functools.cached_property
    def _native(self) -> Callable[..., tuple[Any, ...]]:
        return self._launch.bind(self._located_text)


def _resolve_transforms(recorder: Recorder) -> None:
    try:
        resolve_transforms(recorder.module, recorder.keys & TRANSFORMS)
    except IRError as error:
        location, reason = error.faults[0]
        while location.is_a_name():
            location = location.child_loc
        place = f"{location.filename}:{location.start_line}"
        source = linecache.getline(location.filename, location.start_line).strip()
        raise TransformError(f"{reason}\n  at {place}\n    {source}".rstrip()) from None


def _written_inputs(recorder: Recorder) -> dict[InputStorage, int]:
    written: dict[InputStorage, int] = {}
    for storage, moment in recorder.first_writes.items():
        for memory in storage.possible_memories():
            if isinstance(memory, InputStorage):
                written[memory] = min(moment, written.get(memory, moment))
    return written


def _write_guards(recorder: Recorder, inputs: Sequence[Input], written: dict[InputStorage, int]) -> list[Any]:
    guards = [(f"{inputs[storage.number].name}.flags.writeable", "is writeable") for storage in written]
    shares = recorder.constant_name(np.may_share_memory)
    for a, b in itertools.combinations(recorder.input_storages, 2):
        if (a in written or b in written) and not (a.overlapping() and b.overlapping()):
            guards.append((f"not {shares}({inputs[a.number].name}, {inputs[b.number].name})", "arrays do not overlap"))
    return guards
