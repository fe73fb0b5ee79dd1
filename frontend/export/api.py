"""`export`, `swap_modules` and `load`. Only `load` works without the compiler."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...passes.interrupts import interruptible
from ..backends import require_known
from ..compiled import with_passes_of
from ..controls import require_callable
from ..errors import ArtifactError
from ..options import checked_passes
from . import late_passes, trees

if TYPE_CHECKING:
    from ...passes.base import Pass
    from ...runtime.artifact import Artifact, Compiled
    from ...runtime.program import Program
    from .programs import ExportedProgram
    from .swapping import SwappedProgram


@interruptible
def export(
    module: Any,
    /,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    preserve_module_call_signature: Iterable[str] = (),
    strict: bool = True,
    backend: str = "cpu",
    passes: "Sequence[Pass]" = (),
) -> "ExportedProgram":
    """Capture a module or a function whole, for calls like `module(*args, **kwargs)`.

    `dynamic_shapes` gives the arguments' axes their `Dim`s, by position or by name. `preserve_module_call_signature`
    lists the children that `swap_modules` may replace. With `strict`, the bytecode is read; without, the code runs on
    traced values. The arrays that the code reaches, other than its arguments, are copied and become the weights.
    `passes` are as for `compile`, and a compiled function keeps its own.
    """
    from .programs import exported
    from .request import request_for

    require_callable(module, "export")
    if not isinstance(args, tuple | list):
        raise TypeError(f"args must be a tuple of the example's arguments, not {type(args).__name__}")
    require_known(backend)
    passes = with_passes_of(module, checked_passes(passes))
    request = request_for(module, args, kwargs or {}, dynamic_shapes, preserve_module_call_signature, bool(strict))
    return exported(replace(request, passes=passes), backend)


@interruptible
def swap_modules(program: "ExportedProgram", replacements: Mapping[str, Any]) -> "SwappedProgram":
    """A callable like `program`, in which the preserved child at each path is a module or callable of your choice."""
    from .programs import ExportedProgram
    from .swapping import SwappedProgram

    if not isinstance(program, ExportedProgram):
        raise TypeError(f"swap_modules takes what export returns, not a {type(program).__name__}")
    return SwappedProgram(program, replacements)


@interruptible
def load(path: str | os.PathLike[str]) -> "Program":
    """The program in a `.swp` file. The file holds native code: trust it as you would a shared library."""
    from ...runtime import artifact

    contents = artifact.read(Path(path))
    with artifact.blaming(Path(path)):
        return contents.program(trees.registered, _recompiled)


def _recompiled(contents: "Artifact") -> "Compiled":
    abi = contents.manifest.abi
    held = [code.target + " in another calling convention" * (code.abi != abi) for code in contents.manifest.code]
    lack = f"this machine cannot run its code ({', '.join(held) or 'it has none'})"
    if names := late_passes.noted_in(contents.ir):
        advice = "export it again, and save it with a target that this machine runs"
        raise ArtifactError(f"{lack}, and recompiling it would leave out the passes {names}: {advice}")
    try:
        from ...passes.target import TargetError, find_target
        from .compiling import compiled_for
    except ImportError as error:
        advice = "save it with a target that this machine runs, or install Stepwell's compiler here"
        raise ArtifactError(f"{lack}, and MLIR, which would recompile it, is not installed: {advice}") from error
    try:
        find_target().require_runs_here()
    except TargetError as error:
        raise ArtifactError(f"{lack}, and it cannot be recompiled: {error}") from error
    return compiled_for("", contents.manifest.name, contents.ir, contents.manifest.backend)
