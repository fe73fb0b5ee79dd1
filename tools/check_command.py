"""`stepwell check`: runs a script, and compares the calls of its compiled functions with plain Python."""

import argparse
import functools
import os
import sys
import threading
import types
from collections import Counter
from collections.abc import Callable
from typing import Any

from ..frontend.compiled import CompiledFunction
from ..frontend.execution.session import Session
from ..frontend.execution.stats import describe
from ..frontend.transforms import wrapper
from ..runtime.errors import Site
from .dry_run import MISUSED_FILE, Stopped, dry_run
from .scripts import add_script, run_script
from .snapshots import Leaf, Snapshot, Tolerance, first_difference, kind_of, largest, outer_variables, snapshot

_AGREED = "agreed"


def add_options(parser: argparse.ArgumentParser) -> None:
    add_script(parser)
    calls = "how many calls of a function to check for each set of argument types and shapes (default: 20)"
    parser.add_argument("--calls", type=int, default=20, metavar="N", help=calls)
    parser.add_argument("--rtol", type=float, help="the relative tolerance for floats")
    parser.add_argument("--atol", type=float, help="the absolute tolerance for floats")
    parser.set_defaults(run=check)


def check(options: argparse.Namespace) -> int:
    if options.calls < 1 or not all(each is None or each >= 0 for each in (options.rtol, options.atol)):
        raise ValueError("--calls must be at least 1, and no tolerance can be negative")
    checker = _Checker(options.calls, Tolerance(options.rtol, options.atol))
    status = run_script(options, checker.watch)
    sys.stdout.flush()
    for (name, verdict), count in checker.verdicts.items():
        print(f"{name}: {count} {'call' if count == 1 else 'calls'} {verdict}", file=sys.stderr)
    has_checked = any(verdict == _AGREED for _, verdict in checker.verdicts)
    print(checker.difference or ("No difference found." if has_checked else "Nothing was checked."), file=sys.stderr)
    return 1 if checker.difference else status or int(not has_checked)


class _Call:
    def __init__(self, plain: types.FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.plain, self.args, self.kwargs = plain, args, kwargs
        names = plain.__code__.co_varnames[: plain.__code__.co_argcount]
        self.arguments = {names[k] if k < len(names) else f"argument {k}": arg for k, arg in enumerate(args)} | kwargs
        self.signature = ", ".join(f"{name}: {kind_of(value)}" for name, value in self.arguments.items())

    def outcome(self, function: Callable[..., Any]) -> tuple[Any, Exception | None]:
        try:
            return function(*self.args, **self.kwargs), None
        except Exception as error:
            return None, error

    def snapshot(self, result: Any, error: Exception | None) -> Snapshot:
        ending = Leaf("returns" if error is None else f"raises {type(error).__name__}")
        after = {f"{name} afterwards": value for name, value in (outer_variables(self.plain) | self.arguments).items()}
        return {"how it ends": ending, **snapshot({"result": result, **after})}

    def in_python(self) -> Snapshot | Stopped:
        result, error = self.outcome(self.plain)
        is_stopped = isinstance(error, OSError) and error.errno in MISUSED_FILE
        return Stopped("uses an open file") if is_stopped else self.snapshot(result, error)


class _Checker:
    def __init__(self, max_calls: int, tolerance: Tolerance) -> None:
        self.max_calls, self.tolerance = max_calls, tolerance
        self.verdicts: Counter[tuple[str, str]] = Counter()
        self.difference = ""
        self._seen: Counter[tuple[Session, str]] = Counter()
        self._process, self._is_checking = os.getpid(), False

    def watch(self, session: Session, compiled: Any) -> None:
        # A generator is not compiled, and a transform has no plain form to compare with.
        if type(compiled) is CompiledFunction and session.function.__globals__ is not vars(wrapper):
            compiled.__call__ = functools.partial(self._call, compiled.__qualname__, session, compiled.__call__)

    def _call(self, name: str, session: Session, compiled: Any, /, *args: Any, **kwargs: Any) -> Any:
        if os.getpid() != self._process:
            return (session.function if self._is_checking else compiled)(*args, **kwargs)
        is_main = threading.current_thread() is threading.main_thread()
        if self.difference or (self._is_checking and is_main):
            return compiled(*args, **kwargs)
        call = _Call(session.function, args, kwargs)
        self._seen[session, call.signature] += is_main
        if not is_main or self._seen[session, call.signature] > self.max_calls:
            self.verdicts[name, f"not checked: {'past --calls' if is_main else 'not on the main thread'}"] += 1
            return compiled(*args, **kwargs)
        self._is_checking = True
        try:
            return self._both_ways(name, call, compiled)
        finally:
            self._is_checking = False

    def _both_ways(self, name: str, call: _Call, compiled: Any) -> Any:
        given = snapshot(call.arguments)
        scale = max((largest(leaf.value) for leaf in given.values()), default=0)
        arguments = [f"  {each}: {given[each].kind}{_shown(given[each])}" for each in call.arguments]
        expected = dry_run(call.in_python)
        again: Any = expected if type(expected) is Stopped else dry_run(call.in_python)
        if type(again) is Stopped or first_difference(again, expected, self.tolerance, scale):
            reason = again.reason if type(again) is Stopped else "gives other results each time in plain Python"
            self.verdicts[name, f"not checked: it {reason}"] += 1
            return compiled(*call.args, **call.kwargs)
        result, error = call.outcome(compiled)
        if difference := first_difference(call.snapshot(result, error), expected, self.tolerance, scale):
            self.difference = _described(name, call, arguments, difference)
        self.verdicts[name, "differed" if difference else _AGREED] += 1
        if error is not None:
            raise error
        return result


def _described(name: str, call: _Call, arguments: list[str], difference: str) -> str:
    frame, code = sys._getframe(), call.plain.__code__
    while frame.f_code.co_filename == __file__ and frame.f_back:
        frame = frame.f_back
    lines = [f"{name} differs from plain Python {difference}", f"  defined at {code.co_filename}:{code.co_firstlineno}"]
    site = Site(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)
    lines.append(describe("  called", site).replace("\n  at", " at", 1))
    return "\n".join([*lines, *arguments])


def _shown(leaf: Leaf) -> str:
    return (
        ""
        if leaf.value is None or getattr(leaf.value, "size", 1) > 8
        else f" = {' '.join(str(leaf.value).split()):.200}"
    )
