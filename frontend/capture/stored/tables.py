"""Dicts and sets as hash tables with linear probing. Entries are kept in the order of their insertion, as in Python.

The interpreter inlines this code, which never really runs.
"""

import collections
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from . import rows
from .forms import Codec
from .lists import Container, Cursor, new_pool, poses_as, require_no_nan
from .rows import ZERO, Words

_MIN_CAPACITY = 8
_MISSING: Any = object()


class Table(Container):
    """An entry is a row of `_keys` and one of `_values`, whose first word says that it has not been removed.

    `_slots` has twice as many rows as those can have. Each is an entry's number plus 1, or 0 if it is free.
    """

    def __init__(self, codec: Codec) -> None:
        self._codec, self._value_codec = codec, rows.part(codec, "values")
        self._pool, self._used, self._size = new_pool(self._value_codec), ZERO, ZERO
        self._allocate(np.int64(_MIN_CAPACITY))

    def _allocate(self, capacity: Any) -> None:
        self._keys = rows.new(rows.width(self._codec), capacity)
        self._values = rows.new(1 + rows.width(self._value_codec), capacity)
        self._slots = rows.new(1, 2 * capacity, True)

    def _find(self, key: Any) -> tuple[Words, Any, Any]:
        """The key's words, its slot, and its entry's number or -1."""
        words = rows.encode(self._codec, key, None)
        wanted, mask = rows.keys(self._codec, words, False), rows.capacity(self._slots) - 1
        require_no_nan(wanted)
        slot = rows.hash_of(wanted) & mask
        while (entry := rows.read(self._slots, slot)[0] - 1) >= 0:
            is_same = rows.first_word(self._values, entry) != 0 if rows.has_removals(self._codec) else True
            for mine, theirs in zip(rows.keys(self._codec, rows.read(self._keys, entry), False), wanted):  # noqa: B905
                is_same = is_same & (mine == theirs)
            if is_same:
                break
            slot = (slot + 1) & mask
        return words, slot, entry

    def _insert(self, slot: Any, key: Words, value: Words) -> None:
        rows.write(self._keys, self._used, key)
        rows.write(self._values, self._used, (ZERO + 1, *value))
        self._used, self._size = self._used + 1, self._size + 1
        rows.write(self._slots, slot, (self._used,))
        if self._used == rows.capacity(self._keys):
            self._rebuild(self._used * (1 + (2 * self._size > self._used)))

    def _rebuild(self, capacity: Any) -> None:
        """Move the entries that have not been removed to new arrays."""
        keys, values, count, mask = self._keys, self._values, ZERO, 2 * capacity - 1
        self._allocate(capacity)
        for entry in range(rows.length(self._used)):
            key, value = rows.read(keys, entry), rows.read_item(self._value_codec, values, entry, 1)
            if rows.first_word(values, entry) != 0:
                slot = rows.hash_of(rows.keys(self._codec, key, False)) & mask
                while rows.read(self._slots, slot)[0] != 0:
                    slot = (slot + 1) & mask
                rows.write(self._keys, count, key)
                rows.write(self._values, count, (ZERO + 1, *value))
                count += 1
                rows.write(self._slots, slot, (count,))
        self._used = count

    def _remove(self, entry: Any) -> None:
        rows.has_removals(self._codec, True)
        rows.write(self._values, entry, (ZERO,))
        self._size -= 1

    def _compact(self) -> None:
        if rows.has_removals(self._codec) and self._used != self._size:
            self._rebuild(rows.capacity(self._keys))

    def _key_at(self, entry: Any) -> Any:
        return rows.decode(self._codec, rows.read(self._keys, entry), None)

    def __len__(self) -> int:
        return rows.length(self._size)

    def __contains__(self, key: Any) -> Any:
        return self._find(key)[2] >= 0

    def clear(self) -> None:
        self._used = self._size = ZERO
        self._allocate(np.int64(_MIN_CAPACITY))


@poses_as(dict)
class StoredDict(Table):
    def _value_at(self, entry: Any) -> Any:
        return rows.decode(self._value_codec, rows.read_item(self._value_codec, self._values, entry, 1), self._pool)

    def _cursor(self, kind: str = "keys") -> Cursor:
        if kind == "backwards":
            rows.refuse(self._codec, "reversing a dict")
        self._compact()
        return Cursor(self, kind)

    def _has(self, cursor: Cursor, number: Any) -> Any:
        if self._size != cursor.first_size:
            raise RuntimeError("dictionary changed size during iteration")
        rows.require(not rows.has_removals(self._codec) or self._used == self._size)
        return number < self._size

    def _item(self, cursor: Cursor, number: Any) -> Any:
        if cursor.kind == "items":
            return self._key_at(number), self._value_at(number)
        return self._key_at(number) if cursor.kind == "keys" else self._value_at(number)

    def _added(self, slot: Any, key: Words, value: Any) -> Any:
        words = rows.encode(self._value_codec, value, self._pool)
        self._insert(slot, key, words)
        return rows.decode(self._value_codec, words, self._pool)

    def _missing(self, slot: Any, key: Words) -> Any:
        rows.require(False)

    def __getitem__(self, key: Any) -> Any:
        words, slot, entry = self._find(key)
        return self._missing(slot, words) if entry < 0 else self._value_at(entry)

    def __setitem__(self, key: Any, value: Any) -> None:
        words, slot, entry = self._find(key)
        encoded = rows.encode(self._value_codec, value, self._pool)
        if entry < 0:
            self._insert(slot, words, encoded)
        else:
            rows.write(self._values, entry, (ZERO + 1, *encoded))

    def __delitem__(self, key: Any) -> None:
        self.pop(key)

    def get(self, key: Any, default: Any = None, /) -> Any:
        return default if (entry := self._find(key)[2]) < 0 else self._value_at(entry)

    def setdefault(self, key: Any, default: Any = None, /) -> Any:
        words, slot, entry = self._find(key)
        return self._added(slot, words, default) if entry < 0 else self._value_at(entry)

    def pop(self, key: Any, default: Any = _MISSING, /) -> Any:
        if (entry := self._find(key)[2]) < 0:
            rows.require(default is not _MISSING)
            return default
        value = self._value_at(entry)
        self._remove(entry)
        return value

    def update(self, other: Any = (), /) -> None:
        for key, value in other.items() if isinstance(other, dict) else other:
            self[key] = value

    def keys(self) -> "View":
        return Keys(self, "keys")

    def values(self) -> "View":
        return Values(self, "values")

    def items(self) -> "View":
        return Items(self, "items")


@poses_as(collections.defaultdict)
class StoredDefaultDict(StoredDict):
    def __init__(self, codec: Codec, factory: Callable[[], Any] | None) -> None:
        Table.__init__(self, codec)
        self._factory = factory

    def _missing(self, slot: Any, key: Words) -> Any:
        if self._factory is None:
            return rows.require(False)
        # The factory could be the program's own code, and change this dict.
        used, value = self._used, self._factory()
        rows.require(self._used == used)
        return self._added(slot, key, value)


@poses_as(collections.Counter, without=("__delitem__", "__eq__", "__ne__", "__or__", "__ior__"))
class StoredCounter(StoredDict):
    def _missing(self, slot: Any, key: Words) -> Any:
        return 0

    def update(self, other: Any = (), /) -> None:
        if other is None or isinstance(other, dict):
            rows.refuse(self._codec, "this update of a Counter")
        for key in other:
            self[key] = self.get(key, 0) + 1


class View(Container):
    def __init__(self, mapping: StoredDict, kind: str) -> None:
        self._codec, self._mapping, self._kind = mapping._codec, mapping, kind

    def _cursor(self, kind: str = "forwards") -> Cursor:
        return self._mapping._cursor(self._kind if kind == "forwards" else kind)

    def __len__(self) -> int:
        return len(self._mapping)


@poses_as(type({}.keys()))
class Keys(View):
    def __contains__(self, key: Any) -> Any:
        return key in self._mapping


@poses_as(type({}.values()), without=["__contains__"])
class Values(View):
    pass


@poses_as(type({}.items()))
class Items(View):
    pass


@poses_as(set)
class StoredSet(Table):
    """A real set's order depends on all that was done to it. Only a series of `add`s can be done again."""

    def _cursor(self, kind: str = "forwards") -> Cursor:
        if kind == "unordered":
            self._compact()
            return Cursor(self, kind)
        if kind == "backwards" or rows.has_removals(self._codec):
            rows.refuse(self._codec, "iterating over a set from which items are removed")
        return Cursor(self, kind, rows.set_order(self._codec, rows.section(self._keys, ZERO, self._size)))

    def _has(self, cursor: Cursor, number: Any) -> Any:
        if self._size != cursor.first_size:
            raise RuntimeError("Set changed size during iteration")
        return number < self._size

    def _item(self, cursor: Cursor, number: Any) -> Any:
        return self._key_at(number if cursor.order is None else rows.read(cursor.order, number)[0])

    def add(self, item: Any, /) -> None:
        words, slot, entry = self._find(item)
        if entry < 0:
            self._insert(slot, words, ())

    def update(self, items: Iterable[Any] = (), /) -> None:
        # Python sizes its table differently for these.
        rows.has_removals(self._codec, isinstance(items, (set, frozenset, dict)))
        for item in items:
            self.add(item)

    def discard(self, item: Any, /) -> None:
        if (entry := self._find(item)[2]) >= 0:
            self._remove(entry)

    def remove(self, item: Any, /) -> None:
        rows.require((entry := self._find(item)[2]) >= 0)
        self._remove(entry)
