"""Reports a compiler failure: saves the IR, and builds the `stepwell-opt` command that reproduces it."""

import contextlib
import dataclasses
import os
import shlex
import sys
import tempfile
import traceback
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from mlir import ir

from ..runtime.errors import CompileError, StepwellError, summary
from .base import Pass, is_user_pass, spelled
from .interrupts import checkpoint
from .runner import CodeGeneration, Step, observing
from .target import TargetError


@contextlib.contextmanager
def replayable(text: str) -> Iterator[None]:
    """Wraps code that parses `text` and runs passes on it. An unexpected exception becomes a `CompileError`."""
    steps: list[Step] = []

    def record(step: Step, module: ir.Module) -> contextlib.nullcontext[None]:
        steps.append(step)
        return contextlib.nullcontext()

    try:
        with observing(record):
            yield
    except (StepwellError, TargetError, MemoryError):
        raise
    except Exception as error:
        checkpoint()  # MLIR's bindings turn any error in a callback into a RuntimeError.
        heading = f"{steps[-1].name if steps else 'the parser'} failed: {summary(error)}"
        raise CompileError(f"{heading}\n{saved(error, text, steps)}") from error


def saved(error: Exception, text: str | None = None, steps: Sequence[Step] | None = None) -> str:
    """Saves the traceback and any IR, and returns a message that says where. `steps` led to the error."""
    files = {"traceback.txt": "".join(traceback.format_exception(error)), **({"input.mlir": text} if text else {})}
    try:
        folder = _private_folder(files)
    except OSError as problem:
        return f"Nothing could be saved for a report: {problem}"
    where = f"The {'IR and the traceback are' if text else 'traceback is'} saved in {folder}."
    if steps is None:
        return f"{where} No pass had failed, so there is nothing to replay."
    return f"{where} {_how_to_replay(folder / 'input.mlir', steps)}"


def _private_folder(files: Mapping[str, str]) -> Path:
    """Writes `files` so that only this user can read them, since the IR holds the user's constants and paths."""
    folder = Path(tempfile.mkdtemp(prefix="stepwell-"))
    for name, text in files.items():
        (folder / name).touch(0o600)
        (folder / name).write_text(text, encoding="utf-8", errors="backslashreplace")
    return folder


def _how_to_replay(path: Path, steps: Sequence[Step]) -> str:
    plugins: dict[str, str] = {}
    for step in (step for step in steps if is_user_pass(type(step))):
        module = sys.modules.get(type(step).__module__)
        file = getattr(module, "__file__", None)
        if file is None or getattr(module, type(step).__name__, None) is not type(step):
            return f"To replay it with stepwell-opt, define {type(step).__name__} at the top level of a file."
        plugins[type(step).__module__] = os.path.abspath(file)
    words = ["stepwell-opt", str(path), *(f"--load-pass-plugin={file}" for file in plugins.values())]
    command = shlex.join([*words, *map(_flag, steps)])
    if cpu := os.environ.get("STEPWELL_CPU"):
        command = f"STEPWELL_CPU={shlex.quote(cpu)} {command}"
    warning = " (which imports your script, and so runs its top level)" if "__main__" in plugins else ""
    return f"This command{warning} replays the failure:\n  {command}"


def changed_options(step: Pass) -> str:
    """The options that are not at their defaults, as `stepwell-opt` reads them."""
    changed = (field.name for field in dataclasses.fields(step) if getattr(step, field.name) != field.default)
    return shlex.join(f"{name.replace('_', '-')}={spelled(getattr(step, name))}" for name in changed)


def _flag(step: Step) -> str:
    if isinstance(step, CodeGeneration):
        return "--emit=asm"
    assert isinstance(step, Pass)
    options = changed_options(step)
    return f"--{step.name}={options}" if options else f"--{step.name}"
