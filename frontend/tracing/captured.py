"""A finished graph: its IR, the guards under which it is valid, and the way to run it."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...passes.abi import entry_name
from ...passes.target import find_target
from ...runtime import context
from ...runtime.loader import CodeObject
from ...runtime.plan import Plan
from .. import caching
from ..dispatch import DEVICES, TRANSFORMS, KeySet
from . import sizes
from .inputs import Input
from .launcher import Launch
from .outputs import written_inputs
from .recorder import Recorder
from .storage import InputStorage
from .texts import COMMON_NAME, Recorded, Simplified


class CapturedGraph:
    """Holds no MLIR object and no argument. Made while `recorder` is entered.

    No pass runs until its IR is asked for, or code that the cache lacks.
    """

    def __init__(self, recorder: Recorder, inputs: Sequence[Input], plan: Plan) -> None:
        self.keys = recorder.keys if recorder.keys & DEVICES else recorder.keys | KeySet("CPU")
        self.name, self._options = recorder.name, recorder.options
        self._recorded = Recorded.of(recorder)
        self.recorded_ops = self._recorded.op_count
        self.inputs = [entry.description for entry in inputs]
        self.fallbacks = recorder.fallbacks
        self.guard_globals = recorder.constants
        self.is_trivial = self._recorded.does_nothing and not plan.allocations
        self.is_from_disk = False
        written = written_inputs(recorder)
        self._guards = [guard for entry in inputs for guard in entry.guards]
        self._guards += _write_guards(recorder, inputs, written)
        self._guards += [
            (f"{sizes.source(size)} {relation} 0", f"sizes keep the relation used at {site.filename}:{site.line}")
            for (relation, size), site in recorder.assumptions.items()
        ]
        self.launch = Launch(plan, recorder.checks, recorder.callbacks)
        self._simplified: Simplified | None = None

    def __str__(self) -> str:
        return self.simplify().text

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        return self.compiled()(*inputs)

    def guards(self, names: Sequence[str]) -> list[tuple[str, str]]:
        """(condition, reason) pairs over one variable for each input, to be tested in order."""
        return [(condition.format(*names), reason) for condition, reason in self._guards]

    def simplify(self) -> Simplified:
        """Raises `TransformError` where `grad` or `vmap` has no rule."""
        self._simplified = self._simplified or self._recorded.simplified(self.keys & TRANSFORMS)
        return self._simplified

    @property
    def op_count(self) -> int:
        return self.simplify().op_count

    def ir(self, stage: str = "sw") -> str:
        from ...passes import pipelines

        return str(self) if stage == "sw" else pipelines.text_at(stage, self.simplify().located_text)

    @property
    def cache_key(self) -> str:
        return self._key().digest

    def _key(self, cpu: str = "") -> caching.Key:
        return caching.Key(find_target(cpu), {"graph": self._recorded.digest, **self._options.in_cache_key()})

    def object_code(self, cpu: str = "") -> caching.Code:
        """It exports `entry_name(COMMON_NAME)`."""

        def compile_() -> bytes:
            from ...passes import pipelines

            return pipelines.compile_to_object(self.simplify().nameless_text, cpu)

        return caching.cached(self.name, self._key(cpu), compile_)

    def compiled(self) -> Callable[..., tuple[Any, ...]]:
        return self._native

    def load(self) -> CodeObject:
        """The object code, ready to be called."""
        target = find_target()
        target.require_runs_here()
        contents, self.is_from_disk = self.object_code()
        if not context.has_support():
            context.install_support(CodeObject(caching.support_code(target)))
        return CodeObject(contents)

    @functools.cached_property
    def _native(self) -> Callable[..., tuple[Any, ...]]:
        return self.launch.bind(self.load(), entry_name(COMMON_NAME))


def _write_guards(recorder: Recorder, inputs: Sequence[Input], written: dict[InputStorage, int]) -> list[Any]:
    guards = [(f"{inputs[storage.number].name}.flags.writeable", "is writeable") for storage in written]
    shares = recorder.constant_name(np.may_share_memory)
    for a, b in itertools.combinations(recorder.input_storages, 2):
        if (a in written or b in written) and not (a.overlapping() and b.overlapping()):
            guards.append((f"not {shares}({inputs[a.number].name}, {inputs[b.number].name})", "arrays do not overlap"))
    return guards
