"""A program that has been exported: its IR and weights, which can be called, saved, or compiled for C."""

import functools
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...passes import pipelines
from ...passes.base import Pass
from ...passes.interrupts import interruptible
from ...passes.target import find_target, shipped
from ...runtime import artifact
from ...runtime.cuda.abi import CPU
from ...runtime.program import Program, raise_needs_python
from ...runtime.signature import Signature
from ...runtime.structure import Codec, Record
from ..errors import ArtifactError
from ..execution.stats import describe
from ..tracing import SideExit
from ..tracing.finished.launcher import Launch
from . import late_passes
from .c_object import write_c
from .compiling import compiled_for, flattened

if TYPE_CHECKING:
    from .capturing import Request
    from .origin import Origin


@dataclass(eq=False, repr=False)
class ExportedProgram:
    """Calling it, or `module()`, runs it. `str` gives its `sw` IR, and `weights` are its arrays, by name."""

    name: str
    signature: Signature
    weights: Mapping[str, Any]
    _text: str
    _launch: Launch
    _codecs: Mapping[str, Codec] = field(default_factory=dict)
    origin: "Origin | None" = None
    backend: str = CPU
    # The user's passes of the later stages. Those of the `sw` stage have already run on `_text`.
    _passes: tuple[Pass, ...] = ()

    def __str__(self) -> str:
        return self._text

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._program(*args, **kwargs)

    def ir(self, stage: str = "sw") -> str:
        if stage == "sw":
            return self._text
        return pipelines.text_at(stage, flattened(self._text), own=self._passes, backend=self.backend)

    def module(self) -> Program:
        return self._program

    def types(self, record: Record) -> Codec | None:
        return self._codecs.get(record.name)

    @functools.cached_property
    @interruptible
    def _program(self) -> Program:
        find_target().require_runs_here()
        compiled = self._compiled_for("")
        native = self._launch.bind(
            artifact.mapped(compiled, self.name), compiled.symbol, self.backend, weights=len(self.weights)
        )

        def launch(*inputs: Any) -> tuple[Any, ...]:
            try:
                return native(*inputs)
            except SideExit as exit_:
                site = exit_.args[0]
            raise_needs_python(site)

        written, recipe = self._launch.plan.written, (ExportedProgram.module, (self,))
        return Program(self.signature, self.weights, written, launch, self.types, self.backend, recipe)

    def _compiled_for(self, cpu: str) -> artifact.Compiled:
        return compiled_for(cpu, self.name, self._text, self.backend, self._passes)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles the IR and the weights. A program with fallbacks also pickles its module, and is exported again."""
        if self._launch.callbacks and self.origin:
            return _exported_again, (self.origin.capture.request, self._text, self.weights, self.backend)
        fields = self.name, self.signature, self.weights, self._text, self._launch, self._codecs, None, self.backend
        return ExportedProgram, (*fields, self._passes)

    def __copy__(self) -> "ExportedProgram":
        return replace(self)

    def manifest(self) -> artifact.Manifest:
        """Raises `ArtifactError` if the program needs Python."""
        for callback in self._launch.callbacks:
            reason = f"cannot save {self.name}: this line runs in NumPy, as a fallback, and a saved program cannot"
            raise ArtifactError(describe(reason, callback.site))
        weights = tuple(artifact.describe_weight(*pair) for pair in self.weights.items())
        failures = tuple(check.failure() for check in self._launch.checks)
        return artifact.Manifest(self.name, self.signature, self._launch.plan, failures, weights, backend=self.backend)

    @interruptible
    def save(self, path: str | os.PathLike[str], *, targets: Iterable[str] = ()) -> None:
        """Write a `.swp` file with code for each of `targets`, by default for this machine or for STEPWELL_CPU."""
        manifest, cpus = self.manifest(), [targets] if isinstance(targets, str) else [*targets] or [""]
        code = {find_target(cpu).name: self._compiled_for(cpu) for cpu in map(shipped, cpus)}
        artifact.write(Path(path), manifest, self.weights, late_passes.with_note(self._text, self._passes), code)

    @interruptible
    def save_c(self, path: str | os.PathLike[str], *, target: str = "") -> None:
        """Write `path.h` and `path.o`, which a C program links with libc, libm and pthreads alone."""
        if self.backend != CPU:
            raise ArtifactError(f"cannot save {self.name} for C: its backend is {self.backend!r}, which needs Python")
        write_c(Path(path), self.manifest(), self.weights, self._text, shipped(target), self._passes)


@interruptible
def exported(request: "Request", backend: str) -> ExportedProgram:
    """Capture a snapshot of the requested function as a program."""
    from .origin import Origin

    origin = Origin.of(request)
    signature, launch = origin.capture.signature, origin.capture.graph.launch
    late = tuple(step for step in request.passes if step.stage != "sw")
    return ExportedProgram(
        request.name, signature, origin.weights, origin.ir_text(), launch, request.codecs, origin, backend, late
    )


def _exported_again(request: "Request", text: str, weights: Mapping[str, Any], backend: str) -> ExportedProgram:
    again = exported(request, backend)
    if str(again) != text or again.weights.keys() != weights.keys():
        raise ArtifactError(f"cannot unpickle {request.name}: its code has changed since it was exported")
    assert again.origin is not None
    return replace(again, weights=weights, origin=replace(again.origin, weights=weights))
