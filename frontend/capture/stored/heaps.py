"""`heapq` on a stored list, and `bisect` on any sequence, for the interpreter to inline.

A heap is a list that the program can read, so items must end where `heapq` puts them. Its way to restore a heap is to
move a hole down along the smaller children to a leaf, and to let the item rise from there.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from . import rows
from .lists import StoredList, is_less, require_no_nan
from .rows import ZERO, Words


def _precedes(heap: StoredList, a: Words, b: Words) -> Any:
    return is_less(rows.keys(heap._codec, a, True), rows.keys(heap._codec, b, True))


def _encoded(heap: StoredList, item: Any) -> Words:
    require_no_nan(rows.keys(heap._codec, words := rows.encode(heap._codec, item, None), True))
    return words


def _rise(heap: StoredList, words: Words, hole: Any, top: Any) -> None:
    while hole > top:
        parent = heap._read(above := (hole - 1) >> 1)
        if not _precedes(heap, words, parent):
            break
        heap._write(hole, parent)
        hole = above
    heap._write(hole, words)


def _settle(heap: StoredList, words: Words, top: Any) -> None:
    hole, size = top, heap._size
    while (child := 2 * hole + 1) < size:
        # Without a right child, the left one is compared with itself.
        right = np.minimum(child + 1, size - 1)
        child = child if _precedes(heap, heap._read(child), heap._read(right)) else right
        heap._write(hole, heap._read(child))
        hole = child
    _rise(heap, words, hole, top)


def heappush(heap: StoredList, item: Any, /) -> None:
    heap._push(words := _encoded(heap, item))
    _rise(heap, words, heap._size - 1, ZERO)


def heappop(heap: StoredList, /) -> Any:
    smallest = heap._at(heap._position(0, "index out of range"))
    heap._size -= 1
    _settle(heap, heap._read(heap._size), ZERO)
    return smallest


def heapreplace(heap: StoredList, item: Any, /) -> Any:
    smallest = heap._at(heap._position(0, "index out of range"))
    _settle(heap, _encoded(heap, item), ZERO)
    return smallest


def heappushpop(heap: StoredList, item: Any, /) -> Any:
    words = _encoded(heap, item)
    if heap._size > 0 and _precedes(heap, heap._read(ZERO), words):
        words, larger = heap._read(ZERO), words
        _settle(heap, larger, ZERO)
    return rows.decode(heap._codec, words, None)


def heapify(heap: StoredList, /) -> None:
    require_no_nan(heap._keys())
    for top in range(len(heap) // 2 - 1, -1, -1):
        _settle(heap, heap._read(np.int64(top)), np.int64(top))


def _bisect(a: Any, x: Any, lo: int, hi: int | None, key: Callable[[Any], Any] | None, is_right: bool) -> int:
    rows.require((lo >= 0) & (hi is None or hi >= 0))
    low, high = int(lo), len(a) if hi is None else int(hi)
    while low < high:
        middle = low + (high - low) // 2
        item = a[middle] if key is None else key(a[middle])
        if not x < item if is_right else item < x:
            low = middle + 1
        else:
            high = middle
    return low


def bisect_left(a: Any, x: Any, lo: int = 0, hi: int | None = None, *, key: Callable[[Any], Any] | None = None) -> int:
    return _bisect(a, x, lo, hi, key, False)


def bisect_right(a: Any, x: Any, lo: int = 0, hi: int | None = None, *, key: Callable[[Any], Any] | None = None) -> int:
    return _bisect(a, x, lo, hi, key, True)


def insort_left(a: Any, x: Any, lo: int = 0, hi: int | None = None, *, key: Callable[[Any], Any] | None = None) -> None:
    a.insert(_bisect(a, x if key is None else key(x), lo, hi, key, False), x)


def insort_right(
    a: Any, x: Any, lo: int = 0, hi: int | None = None, *, key: Callable[[Any], Any] | None = None
) -> None:
    a.insert(_bisect(a, x if key is None else key(x), lo, hi, key, True), x)
