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
from ....runtime.launch import Launcher, end_failed_call, launcher
from ....runtime.loader import CodeObject
from ....runtime.plan import Plan
from ....runtime.recycler import recycling_empty
from ....runtime.signals import raised_by_signal_handler
from ... import caching
from ...errors import CompileError
from ..exceptions import INDIRECT_ERROR, SURPRISE, Callback, Check, SideExit, Surprise, raise_at
from ..host.call_state import Calls

if TYPE_CHECKING:
    from ....runtime.shortcut import Host, Shortcut

_empty = recycling_empty(lambda: CodeObject(caching.helper_code("recycler", find_target())))


@dataclass(frozen=True)
class Launch:
    plan: Plan
    checks: Sequence[Check]
    callbacks: Sequence[Callback]
    # Whether Python has to finish the call even after an interrupt, and whether an interrupt can wait for that.
    must_finish: bool = False
    is_patient: bool = False

    def bind(self, code: CodeObject, symbol: str, backend: str = CPU, stats: Any = None, weights: int = 0) -> Launcher:
        calls = functools.partial(Calls, self.callbacks, self.is_patient) if self.callbacks else None
        if backend == CPU:
            return launcher(self.plan, code, symbol, self._fail, calls, _empty, _blocks, self.must_finish)
        return DeviceLauncher(self.plan, code, symbol, backend, self._fail, calls, stats, weights)

    def shortcut(self, code: CodeObject, symbol: str, inputs: Sequence[Any]) -> "Shortcut | None":
        """A native fast path for calls whose arrays have the layouts of `inputs`, if the plan allows one."""
        from ....runtime.shortcut import Table, Unsuitable

        try:
            table = None if self.callbacks else Table(self.plan, inputs)
            return table.shortcut(_host(), code, symbol, self._fail, self.must_finish) if table else None
        except Unsuitable:
            return None

    def _fail(self, status: int, call: context.Context) -> NoReturn:
        calls, raised, latest = call.callbacks, call.raised, call.fields.request_number
        details = end_failed_call(status, call)
        if status == context.CALLBACK_RAISED:
            assert raised is not None
            callback = self.callbacks[latest]
            exits = isinstance(raised, callback.exits_for) and not raised_by_signal_handler(raised)
            # The traceback's frames hold views of memory that the graph has freed.
            raised.__traceback__ = raised.__context__ = raised.__cause__ = None
            is_surprise = isinstance(raised, Surprise)
            if not exits or (is_surprise and callback.is_draw):
                raise_at(callback.site, CompileError(SURPRISE) if is_surprise else raised)
            raise SideExit(callback.site, SURPRISE if is_surprise else INDIRECT_ERROR, None, [], [])
        check = self.checks[status - 1]
        if not isinstance(calls, Calls) or calls.exit[0] is None:
            if check.error is not None:
                raise_at(check.site, check.error(*details[: check.detail_count]))
            raise SideExit(check.site, check.reason, None, [], [])
        errors, calls.interrupts = calls.interrupts, []
        if check.error is not None and not errors:
            errors.append(check.error(*details[: check.detail_count]))
        raise SideExit(check.site, SURPRISE if calls.is_surprised else check.reason, *calls.exit, errors)


@functools.cache
def _blocks() -> Blocks:
    return Blocks(CodeObject(caching.helper_code("handover", find_target())))


@functools.cache
def _host() -> "Host":
    from ....runtime.shortcut import Host

    return Host(CodeObject(caching.helper_code("shortcut", find_target())))
