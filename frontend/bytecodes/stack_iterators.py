"""The iterators of running `for` loops that a graph can take over from Python."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

OF_RANGE, OF_ARRAY = type(iter(range(0))), type(iter(np.empty(0)))
_WRAPPERS = (enumerate, zip)
_KINDS = frozenset([OF_RANGE, OF_ARRAY, reversed, *_WRAPPERS])


def private_slots(state: Sequence[Any], first: int) -> tuple[int, ...]:
    """The slots from `first` on that hold the only reference to an iterator. A graph need not advance the real one."""
    return tuple(slot for slot in range(first, len(state)) if _is_private(state, slot, owners=1))


def _is_private(values: Sequence[Any], slot: int, owners: int) -> bool:
    if type(values[slot]) not in _KINDS or sys.getrefcount(values[slot]) > owners + 1:
        return False
    parts = values[slot].__reduce__()[1] if type(values[slot]) in _WRAPPERS else ()
    return all(type(parts[k]) is int or _is_private(parts, k, owners=2) for k in range(len(parts)))


def parts_of(iterator: Any) -> tuple[Any, ...]:
    """The bounds of the rest of a range, a sequence and the next index into it, or a wrapper's arguments."""
    _, arguments, *state = iterator.__reduce__()
    if type(iterator) is OF_RANGE:
        rest = arguments[0][state[0] :]
        return rest.start, rest.stop, rest.step
    return (*arguments, any(state)) if type(iterator) is zip else (*arguments, *state)
