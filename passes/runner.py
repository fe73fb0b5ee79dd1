"""Runs a list of passes. Timing, IR printing, progress and failure reports are observers of each step."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import NamedTuple, Protocol

from mlir import ir

from ..dialects import verify
from .base import is_user_pass
from .interrupts import checkpoint


class Step(Protocol):
    @property
    def name(self) -> str: ...


class Runnable(Step, Protocol):
    def run(self, module: ir.Module) -> None: ...


class CodeGeneration(NamedTuple):
    """The step after the last pass, in which LLVM makes machine code."""

    name: str = "code generation"


# An observer returns a context manager, which is entered around the step.
Observer = Callable[[Step, ir.Module], contextlib.AbstractContextManager[object]]

_observers: ContextVar[tuple[Observer, ...]] = ContextVar("observers", default=())


@contextlib.contextmanager
def observing(observer: Observer) -> Iterator[None]:
    """Inside this block, `observer` is called for each step that this thread runs."""
    token = _observers.set((*_observers.get(), observer))
    try:
        yield
    finally:
        _observers.reset(token)


@contextlib.contextmanager
def observed(step: Step, module: ir.Module) -> Iterator[None]:
    checkpoint()
    with contextlib.ExitStack() as stack:
        for observer in _observers.get():
            stack.enter_context(observer(step, module))
        yield


def run_passes(module: ir.Module, steps: Iterable[Runnable]) -> None:
    for step in steps:
        with observed(step, module):
            step.run(module)
            # On malformed IR, a later pass could abort the process or generate wrong code.
            if is_user_pass(type(step)):
                module.operation.verify()
                verify(module)
