"""Tests many arrays for overlap in n log n time. As for `np.may_share_memory`, only their bounds count."""

import bisect
from collections.abc import Sequence
from typing import Generic, TypeVar

import numpy as np

from .arrays import data_address
from .cuda.memory import Resident, ghost_of

T = TypeVar("T")

# The bits of an array's role. Arrays that are ALIASED may overlap each other, since the code was compiled for that.
WRITTEN, ALIASED = 1, 2
ROLES = range(4)


def role_of(is_written: bool, is_aliased: bool = False) -> int:
    return WRITTEN * is_written | ALIASED * is_aliased


def must_be_apart(role: int, other: int) -> bool:
    return bool((role | other) & WRITTEN and not role & other & ALIASED)


_RIVALS = [[other for other in ROLES if must_be_apart(role, other)] for role in ROLES]


def byte_bounds(array: np.ndarray | Resident) -> tuple[int, int]:
    """The lowest address of the array, and the end of its highest element. They are equal if it is empty."""
    laid_out = array if isinstance(array, np.ndarray) else ghost_of(array)
    low = data_address(laid_out)
    if laid_out.flags.forc:
        return low, low + laid_out.nbytes
    high = low + laid_out.itemsize
    for size, stride in zip(laid_out.shape, laid_out.strides, strict=True):
        if stride < 0:
            low += (size - 1) * stride
        else:
            high += (size - 1) * stride
    return low, high


def are_apart(roles: Sequence[int], arrays: Sequence[np.ndarray | Resident]) -> bool:
    """Whether no two arrays overlap whose roles forbid it."""
    if len({id(array) for array in arrays if type(array) is np.ndarray and array.flags.owndata}) == len(arrays):
        return True
    ends, reach = [0] * len(ROLES), 0
    for low, high, role in sorted([(*byte_bounds(array), role) for array, role in zip(arrays, roles, strict=True)]):
        if low < high:
            if low < reach and max(map(ends.__getitem__, _RIVALS[role])) > low:
                return False
            if high > ends[role]:
                ends[role], reach = high, max(reach, high)
    return True


class Index(Generic[T]):
    """Finds the overlaps among arrays that come one at a time."""

    def __init__(self) -> None:
        self._spans: list[tuple[int, int, T]] = []
        self._longest = 0

    def add(self, array: np.ndarray | Resident, label: T) -> list[T]:
        """Returns the labels of the earlier arrays that this one overlaps."""
        low, high = byte_bounds(array)
        found = self.overlapping(low, high)
        if low < high:
            self._spans.insert(self._position(low), (low, high, label))
            self._longest = max(self._longest, high - low)
        return found

    def overlapping(self, low: int, high: int) -> list[T]:
        """The labels of the arrays that have a byte within these bounds."""
        first, last = self._position(low - self._longest), self._position(high)
        return [label for _, end, label in self._spans[first:last] if end > low] if low < high else []

    def _position(self, address: int) -> int:
        return bisect.bisect_left(self._spans, address, key=lambda span: span[0])
