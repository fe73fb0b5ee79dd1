"""A finished graph: its IR, the guards under which it is valid, and the way to run it."""

import functools
import itertools
from collections.abc import Callable, Container, Sequence
from typing import Any

import numpy as np

from ....passes.abi import entry_name
from ....passes.target import find_target
from ....runtime import context, overlap
from ....runtime.arrays import overlaps_itself
from ....runtime.cuda.abi import CPU
from ....runtime.loader import CodeObject
from ....runtime.plan import Plan
from ... import backends, caching
from ...dispatch import TRANSFORMS, KeySet
from .. import sizes
from ..inputs import Input
from ..storage import InputStorage, StorageRecorder
from .ir_text import COMMON_NAME, Recorded, Simplified
from .launcher import Launch
from .result_plan import written_inputs

# Sorting costs about as much for each array as testing this many pairs.
_MAX_PAIRS_PER_ARRAY = 3


class CapturedGraph:
    """Holds no MLIR object and no argument. It must be created inside the `with` block of `recorder`.

    No pass runs until its IR is asked for, or its code is needed and is not in the cache.
    """

    def __init__(self, recorder: StorageRecorder, inputs: Sequence[Input], plan: Plan, must_finish: bool) -> None:
        self.backend = backends.chosen(recorder.options.backend, recorder.device)
        self.keys = recorder.keys | KeySet("CPU" if self.backend == CPU else "CUDA")
        # If set, kernel launches on a device are counted in its `launches`.
        self.stats: Any = None
        self.name, self._options = recorder.name, recorder.options
        self.own_passes = recorder.options.passes
        self._recorded = Recorded.of(recorder)
        self.recorded_ops, self.recorded_text = self._recorded.op_count, self._recorded.located_text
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
        is_patient = must_finish and not recorder.has_loop_without_exit
        self.launch = Launch(plan, recorder.checks, recorder.callbacks, must_finish, is_patient)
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
        own = [step for step in self.own_passes if step.stage == "sw"]
        self._simplified = self._simplified or self._recorded.simplified(self.keys & TRANSFORMS, own)
        return self._simplified

    @property
    def op_count(self) -> int:
        return self.simplify().op_count

    def ir(self, stage: str = "sw") -> str:
        from ....passes import pipelines

        if stage == "sw":
            return str(self)
        return pipelines.text_at(stage, self.simplify().located_text, own=self.own_passes, backend=self.backend)

    @property
    def cache_key(self) -> str:
        return self._key().digest

    def _key(self, cpu: str = "") -> caching.Key:
        parts = {"graph": self._digest(cpu), "backend": self.backend, **self._options.in_cache_key()}
        return caching.Key(find_target(cpu), parts)

    def _digest(self, cpu: str) -> str:
        """With a user's passes, the digest is of their output. That covers their source, and all that they read."""
        if not self.own_passes:
            return self._recorded.digest
        from ....passes import pipelines

        if all(step.stage == "sw" for step in self.own_passes):
            return caching.digest_of(str(self))
        text = self.simplify().nameless_text
        return caching.digest_of(pipelines.text_at("llvm", text, cpu, self.own_passes, self.backend))

    def object_code(self, cpu: str = "") -> caching.Code:
        """It exports `entry_name(COMMON_NAME)`."""

        def compile_() -> bytes:
            from ....passes import pipelines

            return pipelines.compile_to_object(self.simplify().nameless_text, cpu, self.own_passes, self.backend)

        return caching.cached(self.name, self._key(cpu), compile_)

    def compiled(self) -> Callable[..., tuple[Any, ...]]:
        return self._native

    def load(self) -> CodeObject:
        """The object code, ready to be called."""
        self.prepare_to_run()
        contents, self.is_from_disk = self.object_code()
        return CodeObject(contents, self.name)

    @staticmethod
    def prepare_to_run() -> None:
        target = find_target()
        target.require_runs_here()
        if not context.has_support():
            context.install_support(CodeObject(caching.support_code(target)))

    def is_run_on_cpu_by(self, run: Any) -> bool:
        return self.backend == CPU and run is not None and run is vars(self).get("_native")

    def shortcut(self, inputs: Sequence[Any]) -> Callable[..., tuple[Any, ...] | None] | None:
        """A native fast path (`runtime/shortcut.py`), or None.

        `inputs` must pass all guards. The shortcut then replaces those guards that concern only arrays.
        """
        return self.launch.shortcut(self._code, entry_name(COMMON_NAME), inputs)

    @functools.cached_property
    def _code(self) -> CodeObject:
        return self.load()

    @functools.cached_property
    def _native(self) -> Callable[..., tuple[Any, ...]]:
        return self.launch.bind(self._code, entry_name(COMMON_NAME), self.backend, self.stats)


def _write_guards(recorder: StorageRecorder, inputs: Sequence[Input], written: Sequence[InputStorage]) -> list[Any]:
    guards = [(f"{inputs[storage.number].name}.flags.writeable", "is writeable") for storage in written]
    for storage in written:
        if storage.example.ndim > 1 and not storage.example.flags.forc and not overlaps_itself(storage.example):
            repeats = f"{recorder.constant_name(overlaps_itself)}({inputs[storage.number].name})"
            guards.append((f"not {repeats}", "has elements that share no memory"))
    return guards + _overlap_guards(recorder, inputs, written)


def _overlap_guards(
    recorder: StorageRecorder, inputs: Sequence[Input], written: Container[InputStorage]
) -> list[tuple[str, str]]:
    """A guard for each pair of arrays if there are few pairs, and otherwise one that sorts all of them by address."""
    storages = recorder.input_storages
    names = [inputs[storage.number].name for storage in storages]
    roles = tuple(overlap.role_of(storage in written, bool(storage.overlapping())) for storage in storages)
    by_role = [[k for k, role in enumerate(roles) if role == each] for each in overlap.ROLES]
    all_pairs = itertools.chain.from_iterable(
        itertools.combinations(by_role[a], 2) if a == b else itertools.product(by_role[a], by_role[b])
        for a, b in itertools.combinations_with_replacement(overlap.ROLES, 2)
        if overlap.must_be_apart(a, b)
    )
    most = _MAX_PAIRS_PER_ARRAY * len(storages)
    if len(pairs := sorted(map(sorted, itertools.islice(all_pairs, most + 1)))) <= most:
        shares = recorder.constant_name(np.may_share_memory)
        return [(f"not {shares}({names[a]}, {names[b]})", "arrays do not overlap") for a, b in pairs]
    test = recorder.constant_name(functools.partial(overlap.are_apart, roles))
    return [(f"{test}([{', '.join(names)}])", "and the other arrays do not overlap where one is written")]
