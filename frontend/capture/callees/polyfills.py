"""Builtins and instructions written in Python, for the interpreter to inline. Only `sorted_positions` really runs."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn, TypeVar

from ...tracing import UNUSED

T = TypeVar("T")

MISSING: Any = object()


def same_item(a: object, b: object) -> bool:
    """How containers compare items. A handler replaces this body."""
    return a is b or bool(a == b)


def range_length(start: int, stop: int, step: int) -> int:
    if step > 0:
        return max((stop - start + step - 1) // step, 0)
    return max((start - stop - step - 1) // -step, 0)


def range_contains(start: int, stop: int, step: int, number: int) -> bool:
    return (start <= number < stop if step > 0 else stop < number <= start) and (number - start) % step == 0


def is_in_range(index: int, length: int) -> bool:
    return (-length <= index) & (index < length)


def from_start(index: int, length: int) -> int:
    return index + length * (index < 0)


def chosen(items: tuple[T, ...], index: int) -> T:
    half = len(items) // 2
    return items[0] if not half else chosen(items[:half], index) if index < half else chosen(items[half:], index - half)


def new_at(position: int, item: T, index: int, new: T) -> T:
    return new if index == position else item


def by_position(items: Sequence[T]) -> Iterator[T]:
    return (items[position] for position in range(len(items)))


def items_of_vector(vector: Any) -> list[object]:
    return [element.item() for element in vector]


def contains(items: Iterable[object], wanted: object) -> bool:
    for item in items:  # noqa: SIM110
        if same_item(item, wanted):
            return True
    return False


def sequences_equal(a: Sequence[object], b: Sequence[object]) -> bool:
    if len(a) != len(b):
        return False
    for position in (*range(len(a)),):  # noqa: SIM110
        if not same_item(a[position], b[position]):
            return False
    return True


def compare_tuples(compare: Callable[[Any, Any], Any], a: tuple[object, ...], b: tuple[object, ...]) -> Any:
    for first, second in zip(a, b):  # noqa: B905
        if not same_item(first, second):
            return compare(first, second)
    return compare(len(a), len(b))


def value_for(mapping: Mapping[object, T], wanted: object, default: Any = MISSING) -> Any:
    for key, value in mapping.items():
        if same_item(key, wanted):
            return value
    return raise_without_message(KeyError) if default is MISSING else default


def dicts_equal(a: Mapping[object, object], b: Mapping[object, object]) -> bool:
    return len(a) == len(b) and all_true([key in b and same_item(a[key], b[key]) for key in a])


def sequence_index(items: Iterable[object], wanted: object, /) -> int:
    for position, item in enumerate(items):
        if same_item(item, wanted):
            return position
    return raise_without_message(ValueError)


def sequence_count(items: Iterable[object], wanted: object, /) -> int:
    return sum(same_item(item, wanted) for item in items)


def sequence_remove(items: list[object], wanted: object, /) -> None:
    del items[sequence_index(items, wanted)]


def sequence_sort(items: list[Any], /, *, key: Callable[..., Any] | None = None, reverse: bool = False) -> None:
    items[:] = sorted(items, key=key, reverse=reverse)


def sort(iterable: Iterable[T], /, *, key: Callable[[T], object] | None = None, reverse: bool = False) -> list[T]:
    items = list(iterable)
    keys = items if key is None else [key(item) for item in items]
    return [items[position] for position in sorted_positions(keys, reverse)]


def sorted_positions(keys: Sequence[Any], reverse: bool) -> list[int]:
    """Runs for real, on constant keys."""
    return sorted(range(len(keys)), key=keys.__getitem__, reverse=reverse)


def raise_without_message(cls: type[BaseException]) -> NoReturn:
    """Raise `cls`, with a message that only Python knows. A handler replaces this body."""
    raise cls


def refused(what: str) -> Any:
    """Leave the current step to Python, since `what` cannot be captured. A handler replaces this body."""


def update(target: dict[object, object], other: Any) -> None:
    if hasattr(other, "keys"):
        update_from_mapping(target, other)
    else:
        for key, value in other:
            target[key] = value


def update_from_mapping(target: dict[object, object], other: Mapping[object, object]) -> None:
    for key in mapping_keys(other):
        target[key] = other[key]


def merge_keywords(target: dict[object, object], other: Mapping[object, object]) -> None:
    for key in mapping_keys(other):
        if key in target:
            raise_without_message(TypeError)
        target[key] = other[key]


def mapping_keys(mapping: object) -> Iterable[object]:
    return mapping.keys() if hasattr(mapping, "keys") else raise_without_message(TypeError)


def reversed_entries(view: Iterable[T]) -> Iterator[T]:
    yield from list(view)[::-1]


def total(items: Iterable[object], /, start: Any = 0) -> object:
    for item in items:
        start = start + item
    return start


def any_true(items: Iterable[object], /) -> bool:
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


def all_true(items: Iterable[object], /) -> bool:
    for item in items:  # noqa: SIM110
        if not item:
            return False
    return True


def product(items: Iterable[object], /, *, start: Any = 1) -> object:
    for item in items:
        start = start * item
    return start


def extreme(
    beats: Callable[[object, object], object],
    items: Iterable[T],
    /,
    *,
    key: Callable[[T], object] | None = None,
    default: object = MISSING,
) -> object:
    """`min` or `max`."""
    best: Any
    best_key: Any
    found, best, best_key = False, UNUSED, UNUSED
    for item in items:
        item_key = item if key is None else key(item)
        if not found or beats(item_key, best_key):
            found, best, best_key = True, item, item_key
    if found:
        return best
    return raise_without_message(ValueError) if default is MISSING else default


def smaller(best: object, item: Any) -> object:
    return _first(item) if best is None else item if item < best else best


def larger(best: object, item: Any) -> object:
    return _first(item) if best is None else item if item > best else best


def _first(item: T | None) -> T:
    return refused("min() or max() of None") if item is None else item


def found(best: T | None) -> T:
    return raise_without_message(ValueError) if best is None else best


def mapped(function: Callable[..., T], items: Iterable[tuple[object, ...]]) -> Iterator[T]:
    for arguments in items:
        yield function(*arguments)


def filtered(function: Callable[[T], object] | None, items: Iterable[T]) -> Iterator[T]:
    for item in items:
        if item if function is None else function(item):
            yield item


def reduce(
    function: Callable[[object, object], object], iterable: Iterable[object], initial: object = MISSING, /
) -> object:
    items = iter(iterable)
    if initial is MISSING and (initial := next(items, MISSING)) is MISSING:
        raise_without_message(TypeError)
    for item in items:
        initial = function(initial, item)
    return initial


def chain(*iterables: Iterable[T]) -> Iterator[T]:
    for iterable in iterables:
        yield from iterable


def attribute_or(value: object, name: str, default: object) -> object:
    try:
        return getattr(value, name)
    except AttributeError:
        return default


def has_attribute(value: object, name: str, /) -> bool:
    try:
        getattr(value, name)
    except AttributeError:
        return False
    return True


def namespace(value: object, /) -> object:
    """`vars`."""
    return value.__dict__ if hasattr(value, "__dict__") else raise_without_message(TypeError)


def match_keys(subject: Mapping[object, object], keys: tuple[object, ...]) -> tuple[object, ...] | None:
    values = []
    for key in keys:
        if (value := subject.get(key, MISSING)) is MISSING:
            return None
        values.append(value)
    return tuple(values)


_MATCH_THEMSELVES = (bool, bytearray, bytes, dict, float, frozenset, int, list, set, str, tuple)


def match_class(subject: object, cls: type, names: tuple[str, ...], count: int) -> tuple[object, ...] | None:
    if not isinstance(subject, cls):
        return None
    values = []
    if count == 1 and not hasattr(cls, "__match_args__") and issubclass(cls, _MATCH_THEMSELVES):
        values.append(subject)
    elif count:
        positional = getattr(cls, "__match_args__", ())[:count]
        if len(positional) < count or len({*positional, *names}) < count + len(names):
            raise_without_message(TypeError)
        names = (*positional, *names)
    for name in names:
        if (value := getattr(subject, name, MISSING)) is MISSING:
            return None
        values.append(value)
    return tuple(values)


def cartesian(*iterables: Iterable[object], repeat: int = 1) -> Iterator[tuple[object, ...]]:
    """`itertools.product`."""
    results: list[tuple[object, ...]] = [()]
    for pool in [tuple(iterable) for iterable in iterables] * repeat:
        results = [(*result, item) for result in results for item in pool]
    return chain(results)


def pair_count(length: int) -> int:
    return length * (length - 1) // 2


def pair_at(length: int, number: int) -> tuple[int, int]:
    """The indices in pair `number` of `itertools.combinations(range(length), 2)`.

    Counted from the end, the runs of pairs with the same first index have lengths 1, 2, 3 and so on.
    """
    back = max(pair_count(length) - 1 - number, 0)
    row = (math.isqrt(8 * back + 1) - 1) // 2
    return length - 2 - row, length - 1 - (back - pair_count(row + 1))


def do_nothing(*args: object) -> None:
    return None
