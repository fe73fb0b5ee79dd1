"""Converts between real containers and rows of words, when a call begins or ends."""

import collections
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .forms import NUMBER_TYPES, Block, Form, Inner, Leaf, Record

_SAMPLED_ITEMS = 64


def items(form: Form | None, rows: np.ndarray, pool: Any = None) -> list[Any]:
    if form is None:
        return []
    if isinstance(form, Block):
        elements = rows.view(np.float64) if form.dtype.kind == "f" else rows
        return [row.reshape(form.shape).astype(form.dtype) for row in elements]
    if isinstance(form, Inner):
        return [pool[number] for number in rows[:, 0].tolist()]
    if isinstance(form, Record):
        starts = itertools.accumulate((part.width for part in form.parts), initial=0)
        fields = [items(part, rows[:, start:], pool) for part, start in zip(form.parts, starts, strict=False)]
        found = [*zip(*fields, strict=True)] if fields else [()] * len(rows)
        return found if form.cls is tuple else [tuple.__new__(form.cls, item) for item in found]
    if form.width == 1:
        return _of_case(form, form.cases[0], rows[:, 0])
    cases = [iter(_of_case(form, case, rows[rows[:, 1] == number, 0])) for number, case in enumerate(form.cases)]
    return [next(cases[number]) for number in rows[:, 1].tolist()]


def _of_case(leaf: Leaf, case: Any, words: np.ndarray) -> list[Any]:
    if case not in NUMBER_TYPES:
        return [*map(chr, words.tolist())] if case is str else [case] * len(words)
    numbers = (words.view(np.float64) if leaf.is_float else words).astype(case)
    return list(numbers) if issubclass(case, np.generic) else numbers.tolist()


class Lists(dict[int, list[Any]]):
    """A pool's lists by number. Each is made once, so that two references to it stay one object."""

    def __init__(self, form: Form | None, rows: np.ndarray, table: np.ndarray, pool: Any) -> None:
        self._form, self._rows, self._table, self._pool = form, rows, table, pool

    def __missing__(self, number: int) -> list[Any]:
        head, size, _ = self._table[number].tolist()
        return self.setdefault(number, items(self._form, self._rows[head : head + size], self._pool))


def entries(
    key_form: Form | None, value_form: Form | None, keys: np.ndarray, values: np.ndarray, used: int, pool: Any
) -> dict[Any, Any]:
    """A table's entries. Those of a set have the value None."""
    is_present = values[:used, 0] != 0
    found = items(value_form, values[:used][is_present, 1:], pool)
    return dict(itertools.zip_longest(items(key_form, keys[:used][is_present]), found))


def set_order(form: Form | None, rows: np.ndarray) -> np.ndarray:
    positions = {item: position for position, item in enumerate(items(form, rows))}
    return np.array([positions[item] for item in set(iter(positions))], np.int64).reshape(-1, 1)


def iterator(container: Any, kind: str, first_size: int, taken: int) -> Iterator[Any]:
    """An iterator that began when `container` had `first_size` items."""
    made: Any = reversed(container) if kind == "backwards" else None
    made = made or iter(getattr(container, kind)() if kind in ("values", "items") else container)
    if type(container) is list:
        made.__setstate__(int(taken if kind == "forwards" else first_size - 1 - taken))
    elif len(container) != first_size:
        return _raising(f"{type(container).__name__} changed size during iteration")
    else:
        collections.deque(itertools.islice(made, taken), maxlen=0)
    return made


def _raising(message: str) -> Iterator[Any]:
    raise RuntimeError(message)
    yield


def form_of(real: Sequence[Any]) -> tuple[Form, Form | None] | None:
    """The form of a real list's items, and of its inner lists' items, judging by the first few."""
    kinds = {*map(type, sample := real[:_SAMPLED_ITEMS])}
    if kinds == {list}:
        inner = form_of([*itertools.islice(itertools.chain.from_iterable(real), _SAMPLED_ITEMS)])
        return (Inner(), inner[0]) if inner is not None and inner[1] is None else None
    if kinds == {tuple} and len({*map(len, sample)}) == 1:
        parts = [form_of(column) for column in zip(*sample, strict=True)]
        leaves = tuple(part[0] for part in parts if part is not None and type(part[0]) is Leaf)
        return (Record(tuple, leaves), None) if leaves and len(leaves) == len(parts) else None
    return (Leaf((*kinds,)), None) if len(kinds) == 1 and kinds <= NUMBER_TYPES else None


def rows_of(form: Form, inner: Form | None, real: Sequence[Any]) -> tuple[np.ndarray, ...]:
    """The rows of a real list, and of its pool and the pool's table. It raises if an item has another form."""
    if isinstance(form, Inner):
        assert inner is not None
        if {*map(type, real)} != {list}:
            raise TypeError
        sizes = np.fromiter(map(len, real), np.int64, len(real))
        table = np.stack([sizes.cumsum() - sizes, sizes, sizes.cumsum()], axis=1)
        return np.arange(len(real))[:, None], *rows_of(inner, None, [*itertools.chain.from_iterable(real)]), table
    if isinstance(form, Record):
        if {*map(type, real)} != {tuple}:
            raise TypeError
        fields = zip(form.parts, zip(*real, strict=True), strict=True)
        return (np.hstack([rows_of(part, None, column)[0] for part, column in fields]),)
    if isinstance(form, Block) or {*map(type, real)} != {*form.cases}:
        raise TypeError
    return (np.fromiter(real, np.float64 if form.is_float else np.int64, len(real)).view(np.int64)[:, None],)
