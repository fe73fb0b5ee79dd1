"""Lists and deques whose items are rows of an array. The interpreter inlines this code, which never really runs."""

import collections
import operator
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, TypeVar

import numpy as np

from . import rows
from .forms import Codec
from .rows import ZERO, Words

_C = TypeVar("_C", bound=type["Container"])
_MIN_CAPACITY = 8
_INHERITED = {"__class__", "__new__", "__init__", "__getattribute__", "__setattr__", "__delattr__", "__module__"}


class Container:
    """The program sees an object of the class `POSES_AS`, so every other attribute is private."""

    POSES_AS: ClassVar[type]
    _codec: Codec


def _refusal(real: type, name: str) -> Callable[..., Any]:
    what = f"{real.__name__}.{name}"

    def refuse(self: Container, /, *args: Any, **kwargs: Any) -> Any:
        return rows.refuse(self._codec, what)

    refuse.__name__ = name
    return refuse


def poses_as(real: type, without: Iterable[str] = ()) -> Callable[[_C], _C]:
    """Give the class a method that refuses for each one of `real` that it lacks, or must do `without`."""

    def complete(cls: _C) -> _C:
        cls.POSES_AS = real
        own = {name for base in cls.__mro__[:-1] for name in vars(base)}
        for name in {*dir(real)} - own - _INHERITED - {"__init_subclass__", "__subclasshook__", "__hash__"} | {
            *without
        }:
            refusal = _refusal(real, name)
            setattr(cls, name, refusal if callable(getattr(real, name, refusal)) else property(refusal))
        return cls

    return complete


def new_pool(codec: Codec) -> Any:
    return Pool(rows.part(codec, "inner")) if rows.has_lists(codec) else None


def is_less(a: Words, b: Words) -> Any:
    """Compare two items' keys."""
    found = False
    for first, second in zip(a[::-1], b[::-1]):  # noqa: B905
        found = (first < second) | ((first == second) & found)
    return found


def require_no_nan(keys: Words) -> None:
    """With a NaN, Python's result depends on the identity of objects."""
    for key in keys:
        if key.dtype.kind == "f":
            rows.require(np.all(key == key))


class Cursor:
    """An iterator's fixed state. `kind` says what it gives, and `order` is for a set."""

    def __init__(self, container: Any, kind: str, order: Any = None) -> None:
        self._codec, self.container, self.kind = container._codec, container, kind
        self.first_size, self.order = container._size, order

    def has(self, number: int) -> Any:
        return self.container._has(self, np.int64(number))

    def at(self, number: int) -> Any:
        return self.container._item(self, np.int64(number))


class Sequence(Container):
    """The items are `_size` rows from `_head` on."""

    _rows: Any
    _head: Any
    _size: Any
    _pool: Any

    def _reserve(self, extra: Any) -> None:
        if self._head + self._size + extra > rows.capacity(self._rows):
            self._move(2 * (self._size + extra), ZERO)

    def _move(self, capacity: Any, head: Any) -> None:
        larger = rows.new(rows.width(self._codec), capacity)
        rows.copy(larger, head, self._rows, self._head, self._size)
        self._rows, self._head = larger, head

    def _read(self, position: Any) -> Words:
        return rows.read_item(self._codec, self._rows, self._head + position)

    def _write(self, position: Any, words: Words) -> None:
        rows.write(self._rows, self._head + position, words)

    def _require_comparable(self) -> None:
        if rows.has_arrays(self._codec):
            rows.refuse(self._codec, "comparing the arrays in a list")

    def _at(self, position: Any) -> Any:
        return rows.decode(self._codec, self._read(position), self._pool)

    def _push(self, words: Words) -> None:
        self._reserve(1)
        self._write(self._size, words)
        self._size += 1

    def _position(self, index: Any, message: str) -> Any:
        position, size = np.int64(operator.index(index)), self._size
        if (position < -size) | (position >= size):
            raise IndexError(message)
        return position + size * (position < 0)

    def _remove_at(self, position: Any) -> None:
        rows.copy(self._rows, self._head + position, self._rows, self._head + position + 1, self._size - position - 1)
        self._size -= 1

    def _section(self) -> Any:
        return rows.section(self._rows, self._head, self._size)

    def _keys(self) -> Words:
        """The keys of all the items, as columns."""
        self._require_comparable()
        section = self._section()
        return rows.keys(self._codec, tuple([section[:, k] for k in (*range(rows.width(self._codec)),)]), True)

    def _as_array(self) -> Any:
        if not rows.has_lists(self._codec):
            return rows.as_array(self._codec, self._section())
        rows.require(self._size > 0)
        count, inner = len(self[0]), self._pool
        flat = rows.new(rows.width(inner._codec), self._size * count)
        for position in range(len(self)):
            row = self._at(np.int64(position))
            rows.require(row._size == count)
            rows.copy(flat, position * row._size, row._rows, row._head, row._size)
        items = rows.as_array(inner._codec, flat)
        return items.reshape((len(self), count, *items.shape[1:]))

    def _cursor(self, kind: str = "forwards") -> Cursor:
        return Cursor(self, kind)

    def _has(self, cursor: Cursor, number: Any) -> Any:
        position = number if cursor.kind == "forwards" else cursor.first_size - 1 - number
        return (position >= 0) & (position < self._size)

    def _item(self, cursor: Cursor, number: Any) -> Any:
        return self._at(number if cursor.kind == "forwards" else cursor.first_size - 1 - number)

    def _unpacked(self, count: int) -> tuple[Any, ...]:
        rows.require(self._size == count)
        return tuple([self._at(np.int64(position)) for position in (*range(count),)])

    def __len__(self) -> int:
        return rows.length(self._size)

    def __getitem__(self, index: Any) -> Any:
        return self._at(self._position(index, f"{self.POSES_AS.__name__} index out of range"))

    def __contains__(self, wanted: Any) -> bool:
        return self._index(wanted) >= 0

    def _index(self, wanted: Any) -> int:
        self._require_comparable()
        for position in range(len(self)):
            if (self._at(np.int64(position)),) == (wanted,):
                return position
        return -1

    def index(self, wanted: Any, /) -> int:
        rows.require((position := self._index(wanted)) >= 0)
        return position

    def count(self, wanted: Any, /) -> int:
        self._require_comparable()
        return sum((item,) == (wanted,) for item in self)  # type: ignore[attr-defined]

    def remove(self, wanted: Any, /) -> None:
        self._remove_at(np.int64(self.index(wanted)))

    def append(self, item: Any, /) -> None:
        self._push(rows.encode(self._codec, item, self._pool))

    def extend(self, items: Iterable[Any], /) -> None:
        if items is self:
            rows.refuse(self._codec, "extending a list by itself")
        for item in items:
            self.append(item)

    def clear(self) -> None:
        self._size = ZERO


@poses_as(list)
class StoredList(Sequence):
    def __init__(self, codec: Codec, pool: Any, capacity: Any = _MIN_CAPACITY) -> None:
        self._codec, self._pool = codec, pool
        self._rows, self._head, self._size = rows.new(rows.width(codec), capacity), ZERO, ZERO

    def __getitem__(self, index: Any) -> Any:
        if type(index) is not slice:
            return self._at(self._position(index, "list index out of range"))
        return self._of_rows(self._section()[index])

    def _of_rows(self, chosen: Any) -> "StoredList":
        rows.share_items(self._codec)
        size = rows.capacity(chosen)
        made = StoredList(self._codec, self._pool, size)
        rows.copy(made._rows, ZERO, chosen, ZERO, size)
        made._size = size
        return made

    def __setitem__(self, index: Any, item: Any) -> None:
        if type(index) is slice:
            rows.refuse(self._codec, "assigning to a slice of a list")
        position = self._position(index, "list assignment index out of range")
        self._write(position, rows.encode(self._codec, item, self._pool))

    def __delitem__(self, index: Any) -> None:
        if type(index) is slice:
            rows.refuse(self._codec, "deleting a slice of a list")
        self._remove_at(self._position(index, "list assignment index out of range"))

    def __iadd__(self, items: Any) -> "StoredList":
        if type(items) not in (list, tuple, range):
            rows.refuse(self._codec, "this `+=` on a list")
        self.extend(items)
        return self

    def __add__(self, items: Any) -> "StoredList":
        if type(items) is not list:
            rows.refuse(self._codec, "this `+` on a list")
        return self.copy().__iadd__(items)

    def _repeat(self, items: tuple[Any, ...], count: int) -> None:
        """`items * count`, on an empty list."""
        encoded = [rows.encode(self._codec, item, None) for item in items]
        rows.share_items(self._codec)
        rows.require(count < 2**32)
        self._reserve(np.int64(max(count, 0)) * len(items))
        for number in range(count):
            for offset, words in enumerate(encoded):
                self._write(np.int64(number) * len(items) + offset, words)
        self._size = np.int64(max(count, 0)) * len(items)

    def copy(self) -> "StoredList":
        return self._of_rows(self._section())

    def pop(self, index: Any = -1, /) -> Any:
        if self._size == 0:
            raise IndexError("pop from empty list")
        position = self._position(index, "pop index out of range")
        item = self._at(position)
        if rows.is_constant(index, -1):
            self._size -= 1
        elif rows.is_constant(index, 0):
            self._drop_first()
        else:
            self._remove_at(position)
        return item

    def _drop_first(self) -> None:
        self._head, self._size = self._head + 1, self._size - 1

    def insert(self, index: Any, item: Any, /) -> None:
        wanted, size = np.int64(operator.index(index)), self._size
        position = np.minimum(np.maximum(wanted + size * (wanted < 0), 0), size)
        words = rows.encode(self._codec, item, self._pool)
        self._reserve(1)
        rows.copy(self._rows, self._head + position + 1, self._rows, self._head + position, size - position)
        self._write(position, words)
        self._size += 1

    def reverse(self) -> None:
        rows.copy(self._rows, self._head, self._section()[::-1], ZERO, self._size)

    def sort(self, *, key: Callable[[Any], Any] | None = None, reverse: bool = False) -> None:
        ranked = self
        if key is not None:
            ranked = StoredList(rows.part(self._codec, "sort keys"), None, self._size)
            for position in range(len(self)):
                ranked.append(key(self._at(np.int64(position))))
        keys, step = ranked._keys(), -1 if reverse else 1
        require_no_nan(keys)
        # Equal items keep their order in a reversed sort too.
        order = np.arange(len(self))[::step]
        for column in keys[::-1]:
            order = order[np.argsort(column[order], kind="stable")]
        rows.copy(self._rows, self._head, self._section()[order[::step]], ZERO, self._size)


class Pool:
    """The lists inside one container. Each has a block of `_rows`, and a row of `_table`: head, size and end."""

    def __init__(self, codec: Codec) -> None:
        self._codec, self._pool = codec, new_pool(codec)
        self._rows, self._used = rows.new(rows.width(codec), _MIN_CAPACITY), ZERO
        self._table, self._count = rows.new(3, _MIN_CAPACITY), ZERO

    def _block(self, count: Any) -> Any:
        start = self._used
        if start + count > rows.capacity(self._rows):
            larger = rows.new(rows.width(self._codec), 2 * (start + count))
            rows.copy(larger, ZERO, self._rows, ZERO, start)
            self._rows = larger
        self._used = start + count
        return start

    def _add(self, items: Any) -> Any:
        """Move in a list that nothing else refers to, and return its number."""
        if not rows.has_codec(items, self._codec) or self._pool is not None:
            given, items = items, StoredList(self._codec, self._pool)
            items.extend(given)
        number, start = self._count, self._block(items._size)
        if number == rows.capacity(self._table):
            larger = rows.new(3, 2 * number)
            rows.copy(larger, ZERO, self._table, ZERO, number)
            self._table = larger
        rows.copy(self._rows, start, items._rows, items._head, items._size)
        rows.write(self._table, number, (start, items._size, start + items._size))
        self._count = number + 1
        return number


@poses_as(list)
class PooledList(StoredList):
    """A reference to one of a pool's lists."""

    def __init__(self, owner: Pool, number: Any) -> None:
        self._codec, self._pool, self._owner, self._number = owner._codec, owner._pool, owner, number

    @property
    def _rows(self) -> Any:
        return self._owner._rows

    @property
    def _head(self) -> Any:
        return rows.read(self._owner._table, self._number)[0]

    @property
    def _size(self) -> Any:
        return rows.read(self._owner._table, self._number)[1]

    @_size.setter
    def _size(self, size: Any) -> None:
        head, _, end = rows.read(self._owner._table, self._number)
        rows.write(self._owner._table, self._number, (head, size, end))

    def _drop_first(self) -> None:
        head, size, end = rows.read(self._owner._table, self._number)
        rows.write(self._owner._table, self._number, (head + 1, size - 1, end))

    def _reserve(self, extra: Any) -> None:
        head, size, end = rows.read(self._owner._table, self._number)
        if head + size + extra > end:
            start = self._owner._block(capacity := 2 * (size + extra))
            rows.copy(self._rows, start, self._rows, head, size)
            rows.write(self._owner._table, self._number, (start, size, start + capacity))


@poses_as(list)
class ListView(StoredList):
    """A list from outside, whose rows are an input. They are read-only, so a change leaves it to Python."""

    def __init__(self, codec: Codec, pool: Any, items: Any) -> None:
        self._codec, self._pool, self._rows, self._head, self._size = codec, pool, items, ZERO, rows.capacity(items)


class PoolView(Pool):
    def __init__(self, codec: Codec, items: Any, table: Any) -> None:
        self._codec, self._pool, self._rows, self._table = codec, None, items, table


@poses_as(collections.deque)
class StoredDeque(Sequence):
    def __init__(self, codec: Codec, maxlen: int | None) -> None:
        self._codec, self._pool, self._maxlen = codec, new_pool(codec), maxlen
        self._rows, self._head, self._size = rows.new(rows.width(codec), _MIN_CAPACITY), ZERO, ZERO
        rows.require(maxlen is None or maxlen >= 0)

    @property
    def maxlen(self) -> int | None:
        return self._maxlen

    def _has(self, cursor: Cursor, number: Any) -> Any:
        if self._size != cursor.first_size:
            raise RuntimeError("deque mutated during iteration")
        return number < self._size

    def __setitem__(self, index: Any, item: Any) -> None:
        position = self._position(index, "deque index out of range")
        self._write(position, rows.encode(self._codec, item, self._pool))

    def append(self, item: Any, /) -> None:
        limit = None if self._maxlen is None else np.int64(self._maxlen)
        self._push(rows.encode(self._codec, item, self._pool))
        if limit is not None and self._size > limit:
            self._head, self._size = self._head + 1, limit

    def appendleft(self, item: Any, /) -> None:
        limit = None if self._maxlen is None else np.int64(self._maxlen)
        words = rows.encode(self._codec, item, self._pool)
        if self._head == 0:
            self._move(3 * self._size + _MIN_CAPACITY, self._size + 1)
        self._head, self._size = self._head - 1, self._size + 1 if limit is None else np.minimum(self._size + 1, limit)
        self._write(ZERO, words)

    def pop(self) -> Any:
        item = self._at(self._position(-1, "pop from an empty deque"))
        self._size -= 1
        return item

    def popleft(self) -> Any:
        item = self._at(self._position(0, "pop from an empty deque"))
        self._head, self._size = self._head + 1, self._size - 1
        return item


class CallStack:
    """What the activations of a recursive function have saved. Each entry's last word is the number of its site."""

    def __init__(self) -> None:
        self._rows, self._used = rows.new(1, 32 * _MIN_CAPACITY), ZERO

    def push(self, codec: Codec, values: tuple[Any, ...], site: Any) -> None:
        words, used = (*rows.encode(codec, values, None), site), self._used
        if used + len(words) > rows.capacity(self._rows):
            larger = rows.new(1, 2 * (used + len(words)))
            rows.copy(larger, ZERO, self._rows, ZERO, used)
            self._rows = larger
        for offset, word in enumerate(words):
            rows.write(self._rows, used + offset, (word,))
        self._used = used + len(words)

    def top(self) -> Any:
        return rows.read(self._rows, self._used - 1)[0]

    def pop(self, codec: Codec) -> Any:
        self._used -= rows.width(codec) + 1
        words = [rows.read(self._rows, self._used + offset)[0] for offset in (*range(rows.width(codec)),)]
        return rows.decode(codec, tuple(words), None)
