"""Binds a graph's plan to its native code, and to the Python side of its checks and callbacks."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

from ....passes.target import find_target
from ....runtime import context
from ....runtime.cuda.abi import CPU
from ....runtime.cuda.launch import DeviceLauncher
from ....runtime.handover import Blocks
from ....runtime.launch import Launcher, Saved, end_failed_call, launcher, restore
from ....runtime.loader import CodeObject
from ....runtime.plan import Plan
from ....runtime.recycler import recycling_empty
from ... import caching
from ..exceptions import INDIRECT_ERROR, Callback, Check, Rerun, raise_at
from ..host.call_state import Calls

if TYPE_CHECKING:
    from ....runtime.shortcut import Host, Shortcut

_empty = recycling_empty(lambda: CodeObject(caching.helper_code("recycler", find_target())))


@dataclass(frozen=True)
class Launch:
    plan: Plan
    checks: Sequence[Check]
    callbacks: Sequence[Callback]

    def bind(self, code: CodeObject, symbol: str, backend: str = CPU, stats: Any = None, weights: int = 0) -> Launcher:
        calls = functools.partial(Calls, self.callbacks) if self.callbacks else None
        if backend == CPU:
            return launcher(self.plan, code, symbol, self._fail, calls, _empty, _blocks)
        return DeviceLauncher(self.plan, code, symbol, backend, self._fail, calls, stats, weights)

    def shortcut(self, code: CodeObject, symbol: str, inputs: Sequence[Any]) -> "Shortcut | None":
        """A native fast path for calls whose arrays have the layouts of `inputs`, if the plan allows one."""
        from ....runtime.shortcut import Table, Unsuitable

        try:
            return None if self.callbacks else Table(self.plan, inputs).shortcut(_host(), code, symbol, self._fail)
        except Unsuitable:
            return None

    def _fail(self, status: int, call: context.Context, saved: Saved) -> NoReturn:
        calls, raised, latest = call.callbacks, call.raised, call.fields.request_number
        details = end_failed_call(status, call)
        if status == context.CALLBACK_RAISED:
            assert raised is not None
            self.callbacks[latest].report(raised)
            site = self.callbacks[latest].site
            reason = "this result has an unforeseen type, shape or layout" if type(raised) is Rerun else INDIRECT_ERROR
        else:
            check = self.checks[status - 1]
            if check.error is not None:
                raise_at(check.site, check.error(*details[: check.detail_count]))
            site, reason = check.site, check.reason
        if isinstance(calls, Calls):
            calls.undo()
        restore(saved)
        raise Rerun(site, reason, calls.echo if isinstance(calls, Calls) else None)


@functools.cache
def _blocks() -> Blocks:
    return Blocks(CodeObject(caching.helper_code("handover", find_target())))


@functools.cache
def _host() -> "Host":
    from ....runtime.shortcut import Host

    return Host(CodeObject(caching.helper_code("shortcut", find_target())))
