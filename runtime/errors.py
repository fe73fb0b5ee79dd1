"""The errors that a program can raise without the compiler, and the source locations that they report."""

from typing import NamedTuple, NoReturn


class StepwellError(Exception):
    """The base of Stepwell's own errors."""


class GraphBreakError(StepwellError):
    """Code that must be captured whole needs a graph break or a fallback."""


class ShapeError(StepwellError, ValueError):
    """An argument's shape breaks a declared constraint."""


class ArtifactError(StepwellError):
    """A program cannot be saved, or a saved one cannot be loaded."""


class DeviceError(StepwellError, RuntimeError):
    """A GPU or its driver is missing or has failed, or the simulator has found a fault in a kernel."""


class CompileError(StepwellError):
    """The compiler itself failed."""


class SideExit(Exception):
    """The graph has stopped, and Python goes on from a state of the program that it describes. Nothing is undone.

    The arguments are the site, the reason, the number of the exit, its live values, and a list with the interrupt to
    raise there, if there is one. The number is None for the graph's entry, and `END` for its end.
    """

    END = -1


class Site(NamedTuple):
    """A line of the user's program."""

    filename: str
    line: int
    function_name: str


def summary(error: BaseException) -> str:
    # MLIR's bindings wrap an exception from a walk in one whose text is the whole traceback.
    text = f"{type(error).__name__}: {error}".strip()
    return text.splitlines()[-1] if "Traceback (most recent" in text else text


def raise_at(site: Site, error: BaseException) -> NoReturn:
    """Raise `error` from a frame that shows the user's line."""
    code = compile("raise error", site.filename, "exec").replace(co_name=site.function_name, co_firstlineno=site.line)
    exec(code, {"error": error})
    raise AssertionError("unreachable")
