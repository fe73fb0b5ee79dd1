"""Deoptimization points: places in a loop where an interrupt can leave the graph with the live variables.

The exception that a signal handler raises is deferred, and sets a flag. A point that finds the flag set passes its
values to Python, so that the program's `except` or `finally` sees them.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....dialects.types import INT64
from ..array import Array
from ..either import Either
from ..exceptions import Deoptimized, Unsupported
from ..number import Number
from ..recorder import current
from ..storage import InputStorage
from ..traced import Traced
from .call_state import Calls
from .callbacks import Source, at_start


def _flag() -> Array:
    return at_start("flag", 1, INT64, lambda source, flag: f"calls.flag = {flag}; calls.flag[0] = 0")


def look_for_signals() -> None:
    """Record an empty callback. Entering Python is enough to run its pending signal handlers."""
    _flag()
    Source().call("interrupt")


def deopt_point(number: int, values: Sequence[Any]) -> None:
    """Record a deoptimization point. A pending interrupt ends the call with `Deoptimized`."""

    def leave() -> list[Any]:
        source = Source()
        kept = ", ".join(_live_value(source, value) for value in values)
        source.lines.append(f"{source.constant(_deoptimize)}(calls, {number}, [{kept}])")
        source.call("interrupt")
        return []

    current().branch(Number.of(_flag().element_value([0]).ne(0)), leave, list)


def _deoptimize(calls: Calls, number: int, values: list[Any]) -> None:
    calls.flag = None
    raise Deoptimized(number, values, calls.interrupts.pop().with_traceback(None))


def _live_value(source: Source, value: Any) -> str:
    if isinstance(value, Either):
        return source.choice(value, lambda case: _live_value(source, case))
    if isinstance(value, Array) and not value.is_scalar:
        if isinstance(value.storage, InputStorage):
            value.storage.as_buffer()
        return f"{source.constant(_outliving_the_call)}({source.argument(value)}, inputs)"
    if isinstance(value, Traced) and not isinstance(value, Array | Number):
        raise Unsupported("an array's `flat` or `flags` outlives the graph")
    return source.argument(value)


def _outliving_the_call(view: np.ndarray, inputs: Sequence[Any]) -> np.ndarray:
    """An array that stays valid after the call: an argument, a view of one, or a copy of the graph's own memory."""
    for given in inputs:
        if isinstance(given, np.ndarray) and np.may_share_memory(view, given):
            layout = {**view.__array_interface__, "data": (view.ctypes.data, not given.flags.writeable)}
            is_whole = (view.ctypes.data, view.shape, view.strides) == (given.ctypes.data, given.shape, given.strides)
            is_same = is_whole and view.dtype == given.dtype and type(given) is np.ndarray
            return given if is_same else np.asarray(_ViewOwner(given, layout))
    return view.copy("K")


class _ViewOwner:
    """Keeps an array alive for as long as a view of its memory is."""

    def __init__(self, whole: np.ndarray, layout: dict[str, Any]) -> None:
        self.whole, self.__array_interface__ = whole, layout
