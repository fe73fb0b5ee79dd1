"""Calls of C functions whose addresses are known only in the process that runs the graph."""

import ctypes
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from ....dialects.attributes import NATIVE
from ....dialects.types import INT64
from ..array import Array
from ..value import Value
from .callbacks import Source, at_start, call_declared


def address_of(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def words_at_start(key: Hashable, count: int, find: Callable[..., Sequence[int]], *arguments: object) -> list[Value]:
    """The `count` words that `find(calls, *arguments)` gives when the graph begins. Equal keys share one call."""

    def fill(source: Source, vector: str) -> str:
        return f"{vector}[:] = {source.constant(find)}(calls, {', '.join(map(source.argument, arguments))})"

    words = at_start(key, count, INT64, fill)
    return [words.element_value([k]) for k in range(count)]


def call_native(name: str, address: Value, arguments: Sequence[Value | Array], result: np.dtype) -> Value:
    """An array is passed as the address of its storage, which the function may write."""
    cell = Array.empty([], result)
    operands = [x.storage.for_writing() if isinstance(x, Array) else x.parts[0] for x in (address, *arguments)]
    call_declared(f"native.{name}", [*operands, cell.storage.as_buffer()], **{NATIVE: True})
    return cell.read_value()
