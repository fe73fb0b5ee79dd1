"""The base class of passes. Defining a subclass makes it a `stepwell-opt` flag, with its fields as options."""

import importlib
import pkgutil
import re
from dataclasses import dataclass
from typing import Any, ClassVar

from mlir import ir
from mlir.passmanager import PassManager

_PASSES: dict[str, type["Pass"]] = {}


@dataclass(frozen=True)
class Pass:
    """Rewrites a module in place. The first line of a subclass's docstring is its help text.

    `run` is called with the module's context and a location active. It raises `IRError` for unsupported IR. A pass that
    is given to `compile` runs once the IR has reached its `stage`.
    """

    name: ClassVar[str]
    stage: ClassVar[str] = "sw"

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "name" in vars(cls):
            if is_user_pass(cls) and (cls.name.startswith("sw-") or not re.fullmatch(r"\w[\w-]+", cls.name)):
                raise ValueError(f"a pass cannot be called {cls.name!r}: use a word such as 'my-pass', without 'sw-'")
            _PASSES[cls.name] = cls

    def run(self, module: ir.Module) -> None:
        raise NotImplementedError


def is_user_pass(cls: type) -> bool:
    """Whether the pass class is defined outside Stepwell, by a user or a plugin."""
    return cls.__module__.partition(".")[0] != __name__.partition(".")[0]


def spelled(option: object) -> str:
    """Formats an option's value as it is written on the command line."""
    if isinstance(option, tuple):
        return ",".join(map(spelled, option))
    return str(option).lower() if isinstance(option, bool) else str(option)


def all_passes() -> dict[str, type[Pass]]:
    package = importlib.import_module(__package__)
    for found in pkgutil.walk_packages(package.__path__, f"{__package__}."):
        importlib.import_module(found.name)
    return dict(sorted(_PASSES.items()))


def run_upstream(module: ir.Module, pipeline: str) -> None:
    """Run MLIR's own passes, given as in `--pass-pipeline` without the outer `builtin.module(...)`."""
    PassManager.parse(f"builtin.module({pipeline})").run(module.operation)
