"""A graph's plan, with the Python objects that serve it: the errors of its checks, and its callbacks."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from ...runtime import context
from ...runtime.cuda.abi import CPU
from ...runtime.cuda.launch import DeviceLauncher
from ...runtime.launch import Launcher, Saved, end_failed_call, launcher, restore
from ...runtime.loader import CodeObject
from ...runtime.plan import Plan
from .hosting import Callback, Calls
from .outcomes import Check, Rerun, raise_at


@dataclass(frozen=True)
class Launch:
    plan: Plan
    checks: Sequence[Check]
    callbacks: Sequence[Callback]

    def bind(self, code: CodeObject, symbol: str, backend: str = CPU, stats: Any = None, weights: int = 0) -> Launcher:
        calls = functools.partial(Calls, self.callbacks) if self.callbacks else None
        if backend == CPU:
            return launcher(self.plan, code, symbol, self._fail, calls)
        return DeviceLauncher(self.plan, code, symbol, backend, self._fail, calls, stats, weights)

    def _fail(self, status: int, call: context.Context, saved: Saved) -> NoReturn:
        calls, raised, latest = call.callbacks, call.raised, call.fields.request_number
        details = end_failed_call(status, call)
        if status == context.CALLBACK_RAISED:
            assert raised is not None
            self.callbacks[latest].report(raised)
            site = self.callbacks[latest].site
        else:
            check = self.checks[status - 1]
            if check.error is not None:
                raise_at(check.site, check.error(*details[: check.detail_count]))
            site = check.site
        if isinstance(calls, Calls):
            calls.undo()
        restore(saved)
        raise Rerun(site)
