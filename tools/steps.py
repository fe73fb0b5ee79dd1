"""From pass flags and pipeline text to the passes that they name, ours and MLIR's."""

import functools
import inspect
import re
import shlex
import typing
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from mlir import ir
from mlir.passmanager import PassManager

from ..passes.base import Pass, all_passes, is_user_pass, spelled
from ..passes.importing import Normalize, simplify_sw
from ..passes.pipelines import PIPELINES, to_cpu, to_gpu
from ..passes.reproducer import changed_options
from ..passes.runner import Step
from ..passes.to_linalg import ToLinalg
from ..runtime.errors import summary
from .plugins import load_plugin, plugin_traceback

_BOOLEANS = {"true": True, "1": True, "": True, "false": False, "0": False}
_QUOTED = r""""[^"]*"|'[^']*'"""


class UsageError(Exception):
    """A command line that cannot be carried out."""


@dataclass(frozen=True)
class Upstream:
    """A pipeline element that MLIR runs. As in `mlir-opt`, one given as a flag is nested under the op that it needs."""

    name: str
    may_nest: bool = False

    def manager(self) -> PassManager:
        try:
            return PassManager.parse(f"builtin.module({self.name})")
        except ValueError as error:
            if self.may_nest and (anchor := re.search(r"restricted to '([\w.]+)'", str(error))):
                return Upstream(f"{anchor[1]}({self.name})").manager()
            if unknown := re.search(r"'([^']*)' does not refer to a registered pass", str(error)):
                nested = unknown[1] in _factories()
                reason = "'{}' runs on the module, and cannot be nested" if nested else "unknown pass or option '{}'"
                raise UsageError(reason.format(unknown[1])) from None
            reason = str(error).strip().splitlines()[0].rpartition("error: ")[2].removeprefix("<Pass-Options-Parser>: ")
            raise UsageError(f"in '{self.name}': {reason}") from None

    def run(self, module: ir.Module) -> None:
        self.manager().run(module.operation)
        if is_called(self, "cse") or is_called(self, "canonicalize"):
            simplify_sw(module)


def is_called(step: Step, name: str) -> bool:
    """An element of a pipeline may hold several of MLIR's passes."""
    return name in re.findall(r"[\w-]+", re.sub(r"\{.*?\}", "", step.name))


def is_ours(step: Step) -> bool:
    return isinstance(step, Pass) and not is_user_pass(type(step))


def as_pipeline(steps: Sequence[Pass | Upstream]) -> str:
    """The text that `--pass-pipeline` reads as these steps."""

    def element(step: Pass | Upstream) -> str:
        if isinstance(step, Upstream):
            return str(step.manager()).removeprefix("builtin.module(").removesuffix(")")
        return f"{step.name}{{{options}}}" if (options := changed_options(step)) else step.name

    return f"builtin.module({','.join(map(element, steps))})"


class PassList:
    """The passes to run, in order, and the last `cpu` option that any was given."""

    def __init__(self) -> None:
        self.steps: list[Pass | Upstream] = []
        self.cpu = ""

    def add_flag(self, flag: str) -> None:
        name, _, options = flag.partition("=")
        if not re.fullmatch(r"[\w-]+", name):
            raise UsageError(f"unknown pass or option '{name}'")
        self._add(name, options, Upstream(f"{name}{{{options}}}" if options else name, may_nest=True))

    def add_pipeline(self, text: str) -> None:
        if not (anchored := re.fullmatch(r"\s*(?:builtin\.module|any)\s*\((.*)\)\s*", text, re.DOTALL)):
            raise UsageError("a pass pipeline must be wrapped in 'builtin.module(...)'")
        for element in filter(None, _elements(anchored[1])):
            name, _, options = element.removesuffix("}").partition("{")
            self._add(name.strip(), options, Upstream(element))

    def with_normalization(self) -> list[Pass | Upstream]:
        """The steps, with `sw-normalize` before each of ours whose IR does not come straight from another of ours."""
        steps: list[Pass | Upstream] = []
        for step in self.steps:
            if step.name in _after_lowering() and not (steps and is_ours(steps[-1])):
                steps.append(Normalize(translate=bool(steps)))
            steps.append(step)
        return steps

    def _add(self, name: str, text: str, otherwise: Upstream) -> None:
        if (factory := _factories().get(name)) is None:
            self.steps.append(otherwise)
            return
        try:
            options = _parse_options(factory, text)
            made = factory(**options)
        except (ValueError, TypeError) as error:
            raise UsageError(f"in '{name}': {error}") from None
        self.steps += made if isinstance(made, list) else [made]
        self.cpu = options.get("cpu", self.cpu)


@functools.cache
def _after_lowering() -> set[str]:
    """The passes that need the normal form."""
    pipelines = ([step.name for step in make()] for make in (to_cpu, to_gpu))
    return {name for names in pipelines for name in names[names.index(ToLinalg.name) + 1 :]}


def add_plugin(name: str) -> None:
    try:
        load_plugin(name)
    except Exception as error:
        raise UsageError(f"cannot load the plugin '{name}': {summary(error)}{plugin_traceback(error)}") from None
    _factories.cache_clear()


def describe_passes() -> str:
    lines = []
    for name, factory in _factories().items():
        options = " ".join(f"{key}={spelled(option.default)}" for key, option in _options_of(factory).items())
        help_ = (factory.__doc__ or "").strip().partition("\n")[0]
        lines += [f'--{name}="{options}"' if options else f"--{name}", f"    {help_}"]
    return "\n".join(lines)


@functools.cache
def _factories() -> dict[str, Callable[..., Pass | list[Pass]]]:
    return {**PIPELINES, **all_passes()}


def _elements(pipeline: str) -> Iterator[str]:
    """Splits at the commas that no bracket or quote encloses."""
    depth = start = 0
    for token in re.finditer(_QUOTED + r"|[(){},]", pipeline):
        depth += (token[0] in "({") - (token[0] in ")}")
        if depth < 0:
            break
        if token[0] == "," and not depth:
            yield pipeline[start : token.start()].strip()
            start = token.end()
    if depth:
        raise UsageError("the pass pipeline has unbalanced brackets")
    yield pipeline[start:].strip()


def _options_of(factory: Callable[..., object]) -> dict[str, inspect.Parameter]:
    parameters = inspect.signature(factory, eval_str=True).parameters
    return {name.replace("_", "-"): parameter for name, parameter in parameters.items()}


def _parse_options(factory: Callable[..., object], text: str) -> dict[str, Any]:
    known, options = _options_of(factory), {}
    for word in shlex.split(text):
        key, _, value = word.partition("=")
        if key not in known:
            raise ValueError(f"no such option '{key}'; it has {', '.join(known) or 'none'}")
        try:
            options[known[key].name] = _convert(value, known[key].annotation)
        except (KeyError, ValueError):
            raise ValueError(f"'{value}' is not a value for option '{key}'") from None
    return options


def _convert(text: str, type_: Any) -> Any:
    if typing.get_origin(type_) is tuple:
        return tuple(_convert(item, typing.get_args(type_)[0]) for item in text.split(",") if item)
    return _BOOLEANS[text.lower()] if type_ is bool else type_(text)
